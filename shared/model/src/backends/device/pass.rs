//! Scoring and differentiating whole responses.

use tch::{Kind, Tensor};

use super::attention::Unfolding;
use super::network::{Network, Shared};
use super::stage::{Parameters, Stage};
use super::{download, indices, scaled, upload};
use crate::rows::check_prompt;
use crate::rows::pack::Pack;
use crate::{Choices, Result, Row};

/// What is computed for each response token.
#[derive(Clone, Copy)]
pub(crate) enum Head<'a> {
    /// Two columns: the token's log-prob, and the entropy.
    Distribution {
        temperature: f32,
        choices: Option<Choices<'a>>,
    },
    /// Two columns: the `width` likeliest among the first `ids` ids, and their logits.
    Likeliest {
        width: usize,
        ids: usize,
    },
    Value,
}

/// For each of a head's outputs, the numbers of every response token of all rows.
pub(crate) type Columns = Vec<Vec<f32>>;

/// Some response tokens, whose logits exist together.
struct Chunk {
    /// The rows of the tree that predict them.
    sites: Tensor,
    /// A row of ids for each.
    tokens: Tensor,
}

/// A stage's input, and its graph unless that is to be recomputed.
type Taped = (Tensor, Option<Stage>);

/// A forward pass over one tree of tokens.
pub(crate) struct Pass<'a> {
    network: Network<'a>,
    head: Head<'a>,
    tokens: Tensor,
    shared: Shared,
    /// The row of the tree that predicts each response token.
    sites: Vec<usize>,
    unfolding: Unfolding,
    chunks: Vec<Chunk>,
    /// The layers, then the chunks.
    tape: Vec<Taped>,
}

impl<'a> Pass<'a> {
    /// None if the rows have no response token.
    pub fn new(network: Network<'a>, rows: &[Row], head: Head<'a>) -> Result<Option<Self>> {
        let (mut pack, mut paths) = (Pack::default(), Vec::new());
        let (mut sites, mut targets) = (Vec::new(), Vec::new());
        for row in rows {
            check_prompt(row.prompt)?;
            // The last token predicts nothing, so it is never run.
            let Some((_, inputs)) = row.response.split_last() else { continue };
            let is_long = network.architecture.is_long(row.prompt.len() + row.response.len());
            let path = pack.insert_as(row.prompt.iter().chain(inputs).copied(), is_long);
            sites.extend_from_slice(&path[row.prompt.len() - 1..]);
            targets.extend_from_slice(row.response);
            // A trajectory comes as a row for each turn, each of which holds those before it.
            paths.pop_if(|earlier: &mut Vec<usize>| {
                path.len() > earlier.len() && path.starts_with(earlier)
            });
            paths.push(path);
        }
        if paths.is_empty() {
            return Ok(None);
        }
        let (model, device) = (network.architecture, network.device());
        let chunked =
            indices(sites.iter().copied(), device)?.f_split(model.head_chunk_rows() as i64, 0)?;
        let count = targets.len() as i64;
        if let Head::Distribution { choices: Some(choices), .. } = head {
            choices.check(rows)?;
            targets = choices.ids.concat();
        }
        let targets = network
            .token_indices(&targets)?
            .f_view([count, -1])?
            .f_split(model.head_chunk_rows() as i64, 0)?;
        let chunks =
            chunked.into_iter().zip(targets).map(|(sites, tokens)| Chunk { sites, tokens });
        Ok(Some(Self {
            network,
            head,
            tokens: network.token_indices(&pack.tokens)?,
            shared: network.shared(&pack.positions, &pack.are_long)?,
            sites,
            unfolding: Unfolding::new(&paths, pack.tokens.len(), model.heads, device)?,
            chunks: chunks.collect(),
            tape: Vec::new(),
        }))
    }

    /// Runs one stage: a layer, or past the layers a chunk of the head.
    fn run(
        &self,
        stage: usize,
        parameters: &mut Parameters,
        input: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let (network, layers) = (&self.network, &self.network.layout.layers);
        if stage < layers.len() {
            let attend = |qkv: &Tensor, scoring| self.unfolding.attend(qkv, scoring);
            return Ok(vec![network.layer(parameters, stage, (input, &self.shared), attend)?]);
        }
        let temperature = match self.head {
            Head::Distribution { temperature, .. } => temperature,
            Head::Value => return Ok(vec![network.value_head(parameters, input)?]),
            Head::Likeliest { width, ids } => {
                let logits = network.logits(parameters, input)?.f_narrow(1, 0, ids as i64)?;
                let (logits, ids) = logits.f_topk(width as i64, 1, true, true)?;
                return Ok(vec![ids.f_to_kind(Kind::Float)?.f_reshape(-1)?, logits.f_reshape(-1)?]);
            }
        };
        let mut logits = network.logits(parameters, input)?;
        if temperature != 1.0 {
            logits = logits.f_div_scalar(f64::from(temperature))?;
        }
        let all = logits.f_log_softmax(1, Kind::Float)?;
        drop(logits);
        let tokens = &self.chunks[stage - layers.len()].tokens;
        let entropies = all.f_exp()?.f_mul(&all)?.f_sum_dim_intlist(1, true, None)?.f_neg()?;
        let entropies = entropies.f_expand_as(tokens)?.f_reshape(-1)?;
        Ok(vec![all.f_gather(1, tokens, false)?.f_reshape(-1)?, entropies])
    }

    /// After the forward pass: a checksum of the experts behind each response token, if there are any.
    pub fn routes(&self) -> impl Iterator<Item = u32> {
        self.sites.iter().filter_map(|&site| self.shared.routes.of(site))
    }

    /// With a budget of bytes it prepares for [`Pass::backward`], and keeps the graphs that fit.
    pub fn forward(&mut self, budget: Option<usize>) -> Result<Columns> {
        let (network, model) = (self.network, self.network.architecture);
        let width = network.kind.elt_size_in_bytes();
        let (rows, unfolded) = (self.tokens.numel(), self.unfolding.tokens);
        let layer_bytes = model.layer_bytes(rows, unfolded, width);
        // Many responses to a long prompt unfold into more tokens than `working_bytes` allowed for.
        let unforeseen = layer_bytes.saturating_sub(model.usual_layer_bytes(rows, width));
        let mut budget = budget.map(|bytes| bytes.saturating_sub(2 * unforeseen));
        // A graph also holds the frozen weights that were widened for it.
        let widened =
            if network.values.kind() == network.kind { 0 } else { network.layout.len * width };
        let layer_bytes = layer_bytes + widened / model.layers;
        let mut tape = Vec::new();
        let mut run = |stage: usize, input: Tensor, bytes: usize| -> Result<Vec<Tensor>> {
            let Some(left) = &mut budget else {
                return self.run(stage, &mut Parameters::default(), &input);
            };
            let Some(rest) = left.checked_sub(bytes) else {
                tape.push((input.shallow_clone(), None));
                return self.run(stage, &mut Parameters::default(), &input);
            };
            *left = rest;
            let kept = Stage::record(&input, network.adapter.is_some(), |parameters, input| {
                self.run(stage, parameters, input)
            })?;
            let outputs = kept.outputs.iter().map(|output| Ok(output.f_detach()?)).collect();
            tape.push((input, Some(kept)));
            outputs
        };
        let mut stream = network.embed(&self.tokens)?;
        for stage in 0..model.layers {
            stream = run(stage, stream, layer_bytes)?.remove(0);
        }
        let mut outputs = Vec::new();
        for (stage, chunk) in (model.layers..).zip(&self.chunks) {
            let input = stream.f_index_select(0, &chunk.sites)?;
            let bytes = model.head_bytes(chunk.sites.numel());
            outputs.push(Tensor::f_stack(&run(stage, input, bytes)?, 0)?);
        }
        self.tape = tape;
        let outputs = Tensor::f_cat(&outputs, 1)?;
        let len = outputs.size2()?.1 as usize;
        Ok(download(&outputs)?.chunks(len).map(<[f32]>::to_vec).collect())
    }

    /// Adds the gradient of Σ output · gradient to `totals`.
    pub fn backward(mut self, gradients: &[Vec<f32>], totals: &Tensor) -> Result<()> {
        let (network, model) = (self.network, self.network.architecture);
        // Most losses leave the entropy alone, and its gradient is several passes over the logits.
        let used = gradients.iter().rposition(|column| column.iter().any(|&value| value != 0.0));
        let columns = &gradients[..=used.unwrap_or(0)];
        let columns =
            upload(&columns.concat(), network.device())?.f_view([columns.len() as i64, -1])?;
        let chunk_gradients = columns.f_split(self.chunks[0].tokens.numel() as i64, 1)?;

        let mut tape = std::mem::take(&mut self.tape);
        let mut last_stage = |gradients: &[Tensor]| {
            let (input, kept) = tape.pop().expect("the forward pass taped every stage");
            let run = |parameters: &mut _, input: &_| self.run(tape.len(), parameters, input);
            kept.map_or_else(|| Stage::record(&input, network.adapter.is_some(), run), Ok)?
                .backward(gradients, totals)
        };
        let shape = [self.tokens.numel() as i64, model.hidden_size as i64];
        let mut stream = Tensor::f_zeros(shape, (Kind::Float, network.device()))?;
        for (chunk, gradients) in self.chunks.iter().zip(chunk_gradients).rev() {
            let gradient = last_stage(&gradients.f_unbind(0)?)?.f_to_kind(Kind::Float)?;
            stream = stream.f_index_add_(0, &chunk.sites, &gradient)?;
        }
        stream = stream.f_to_kind(network.kind)?;
        for _ in 0..model.layers {
            stream = last_stage(&[stream])?;
        }
        if network.adapter.is_some() {
            return Ok(());
        }
        let stream = scaled(stream.f_to_kind(Kind::Float)?, model.scales.embedding)?;
        let _ = network.embeddings(totals)?.f_index_add_(0, &self.tokens, &stream)?;
        Ok(())
    }
}
