//! Scoring and differentiating whole responses.

use crate::rows::{Choices, Likeliest, Row, Site, Target, TokenValues, check_prompt, lay_out};

use crate::backends::cpu::network::Network;
use crate::kernels::buffer::Element;
use crate::rows::pack::Pack;
use crate::{Architecture, Error, Gradients, Precision, Result, Weights};

/// Weights, and the precision to compute with them in. It is cheap to make and to clone.
#[derive(Clone, Debug)]
pub struct Model {
    pub weights: Weights,
    pub precision: Precision,
}

type Backward<'a, T> = Box<dyn FnOnce(&[T], &mut [f32]) -> Result<()> + 'a>;

/// A forward pass that can be differentiated. `T` holds one row's outputs.
pub struct Pass<'a, T = TokenValues> {
    pub(crate) outputs: Vec<T>,
    pub(crate) same_shape: fn(&T, &T) -> bool,
    pub(crate) backward: Backward<'a, T>,
}

impl<T> Pass<'_, T> {
    /// One for each row.
    pub fn outputs(&self) -> &[T] {
        &self.outputs
    }

    /// Adds the gradient of Σ output · gradient to `totals`.
    pub fn backward(self, gradients: &[T], totals: &mut Gradients) -> Result<()> {
        let fits = |(gradient, output)| (self.same_shape)(gradient, output);
        if gradients.len() != self.outputs.len() || !gradients.iter().zip(&self.outputs).all(fits) {
            return Err(Error::misshapen_gradients());
        }
        (self.backward)(gradients, totals.totals()?)
    }
}

/// Evaluates `$body` with `$network` bound to the model's network, whichever its number type.
macro_rules! with_network {
    ($model:expr, $network:ident => $body:expr) => {
        match $model.weights.architecture().check_kernels().map(|()| $model.precision)? {
            $crate::Precision::F32 => {
                let $network = $crate::backends::cpu::network::Network::in_f32(&$model.weights)?;
                $body
            }
            $crate::Precision::Bf16 => {
                let $network = $crate::backends::cpu::network::Network::in_bf16(&$model.weights)?;
                $body
            }
        }
    };
}
pub(crate) use with_network;

impl Architecture {
    pub(crate) fn check_kernels(&self) -> Result<()> {
        let refusal =
            |what| Error::Input(format!("the CPU's kernels cannot compute the model's {what}"));
        self.beyond_kernels().map(refusal).map_or(Ok(()), Err)
    }
}

impl Model {
    /// The outputs for each row under softmax(logits / `temperature`), keeping no activations.
    pub fn score(&self, rows: &[Row], temperature: f32) -> Result<Vec<TokenValues>> {
        self.score_at(rows, None, temperature)
    }

    pub(crate) fn score_at(
        &self,
        rows: &[Row],
        choices: Option<Choices>,
        temperature: f32,
    ) -> Result<Vec<TokenValues>> {
        with_network!(self, network => network.score((rows, choices), temperature))
    }

    pub(crate) fn likeliest(
        &self,
        rows: &[Row],
        width: usize,
        ids: usize,
    ) -> Result<Vec<Likeliest>> {
        let blank = |row: &Row| {
            let len = row.response.len() * width;
            Likeliest { ids: vec![0; len], logits: vec![0.0; len] }
        };
        let mut outputs = Vec::from_iter(rows.iter().map(blank));
        with_network!(self, network => {
            let (pack, sites) = network.pack(rows)?;
            let recalled = network.recall(&pack, &sites);
            let stream = network.infer_sites((&pack, &sites, &recalled))?;
            network.rank((&stream, &sites, &recalled.sites), (width, ids), &mut outputs)
        })?;
        Ok(outputs)
    }

    /// Like [`Model::score`], ready for a backward pass. Activations beyond `kept_bytes_max` are
    /// recomputed there (gradient checkpointing), which takes longer and changes no result.
    pub fn forward(
        &self,
        rows: &[Row],
        temperature: f32,
        kept_bytes_max: usize,
    ) -> Result<Pass<'_>> {
        self.forward_at((rows, None), temperature, kept_bytes_max)
    }

    pub(crate) fn forward_at(
        &self,
        asked: Asked,
        temperature: f32,
        kept_bytes_max: usize,
    ) -> Result<Pass<'_>> {
        with_network!(self, network => network.forward(asked, temperature, kept_bytes_max))
    }
}

type Asked<'a> = (&'a [Row<'a>], Option<Choices<'a>>);

impl<'a, E: Element> Network<'a, E> {
    pub fn pack(&self, rows: &[Row]) -> Result<(Pack, Vec<Site>)> {
        for row in rows {
            check_prompt(row.prompt)?;
            self.architecture.check_tokens(row.response)?;
        }
        Ok(lay_out(rows))
    }

    fn pack_at(&self, (rows, choices): Asked) -> Result<(Pack, Vec<Site>)> {
        let (pack, mut sites) = self.pack(rows)?;
        let Some(choices @ Choices { width, ids }) = choices else { return Ok((pack, sites)) };
        choices.check(rows)?;
        ids.iter().try_for_each(|ids| self.architecture.check_tokens(ids))?;
        let chosen = |&Target { response, index, .. }: &Target| {
            let indices = index * width..(index + 1) * width;
            indices.map(move |index| Target { token: ids[response][index], response, index })
        };
        for (_, targets) in &mut sites {
            *targets = targets.iter().flat_map(chosen).collect();
        }
        Ok((pack, sites))
    }

    fn score(self, (rows, choices): Asked, temperature: f32) -> Result<Vec<TokenValues>> {
        let (pack, sites) = self.pack_at((rows, choices))?;
        let recalled = self.recall(&pack, &sites);
        let stream = self.infer_sites((&pack, &sites, &recalled))?;
        let mut outputs: Vec<_> = rows.iter().map(|row| TokenValues::zeros(row, choices)).collect();
        self.predict((&stream, &sites, &recalled.sites), temperature, &mut 0, &mut outputs)?;
        Ok(outputs)
    }

    fn forward(
        self,
        (rows, choices): Asked,
        temperature: f32,
        mut bytes_left: usize,
    ) -> Result<Pass<'a>> {
        let (pack, sites) = self.pack_at((rows, choices))?;
        let recalled = self.recall(&pack, &sites);
        let (stream, tape) = self.record((&pack, &sites, &recalled), &mut bytes_left)?;
        let mut outputs: Vec<_> = rows.iter().map(|row| TokenValues::zeros(row, choices)).collect();
        let last = (&stream, &sites[..], &recalled.sites[..]);
        let chunks = self.predict(last, temperature, &mut bytes_left, &mut outputs)?;
        let backward = move |gradients: &[TokenValues], totals: &mut [f32]| {
            let last = (&stream, &sites[..], &recalled.sites[..]);
            let gradient = self.predict_backward(last, chunks, gradients, totals)?;
            self.backward((&pack, &sites, &recalled), tape, gradient, totals)
        };
        Ok(Pass { outputs, same_shape: TokenValues::same_shape, backward: Box::new(backward) })
    }
}
