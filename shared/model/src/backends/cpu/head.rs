//! From the last layer to log-probs. Logits exist only where a response token is predicted, and a
//! chunk of such rows at a time.

use crate::rows::{Sites, Target};
use std::collections::BTreeMap;

use reroll_algorithms::likeliest;

use crate::backends::cpu::network::{Network, spend};
use crate::backends::cpu::recall::{Source, merge, missing};
use crate::kernels::buffer::{Element, convert};
use crate::kernels::matrix::Matrix;
use crate::kernels::parallel;
use crate::kernels::softmax::Softmax;
use crate::{Likeliest, Result, TokenValues};

/// Large enough that reading the head's weights again for each chunk costs little.
const CHUNK_ROWS_MAX: usize = 512;

/// What the backward pass needs of one chunk of sites.
pub(crate) struct Chunk<E> {
    distributions: Vec<Softmax>,
    /// None if they are to be recalled or recomputed.
    logits: Option<Matrix<E>>,
}

/// The last layer's output at some sites, with those sites and where the sampler has their logits.
type Outputs<'a, E> = (&'a Matrix<f32>, &'a Sites, &'a [Source<E>]);

/// Nearly equal runs of the sites.
fn chunks<'a, E>(
    (stream, sites, sources): Outputs<'a, E>,
) -> impl Iterator<Item = (Result<Matrix<f32>>, &'a Sites, &'a [Source<E>])> {
    let count = sites.len().div_ceil(CHUNK_ROWS_MAX).max(1);
    let len = sites.len().div_ceil(count).max(1);
    (0..).step_by(len).zip(sites.chunks(len)).map(|(first, sites)| {
        let rows = first..first + sites.len();
        (Matrix::gather(stream, stream.width, rows.clone()), sites, &sources[rows])
    })
}

impl<E: Element> Network<'_, E> {
    pub fn logits(&self, stream: &Matrix<f32>) -> Result<Matrix<E>> {
        self.linear(&self.layout.head, &self.norm(&self.layout.final_norm).forward(stream)?)
    }

    fn recalled_logits(&self, stream: &Matrix<f32>, sources: &[Source<E>]) -> Result<Matrix<E>> {
        merge(sources, self.logits(&stream.pick(&missing(sources))?)?, |pass| &pass.logits)
    }

    /// Fills in `outputs`, keeping logits while they fit in `bytes_left`.
    pub fn predict(
        &self,
        last: Outputs<E>,
        temperature: f32,
        bytes_left: &mut usize,
        outputs: &mut [TokenValues],
    ) -> Result<Vec<Chunk<E>>> {
        let predict_chunk =
            |(input, sites, sources): (Result<Matrix<f32>>, &Sites, &[Source<E>])| {
                let logits = self.recalled_logits(&input?, sources)?;
                let distributions = parallel::map(
                    logits.chunks(logits.width),
                    #[inline(always)]
                    |row| Softmax::measure(row, temperature, |_| ()),
                );
                for (row, ((_, targets), softmax)) in sites.iter().zip(&distributions).enumerate() {
                    for &Target { token, response, index } in targets {
                        let logit = logits.row(row)[token as usize].widen();
                        outputs[response].log_probs[index] = softmax.log_prob(logit);
                        outputs[response].entropies[index] = softmax.entropy();
                    }
                }
                let is_kept =
                    sources.iter().any(Option::is_none) && spend(bytes_left, size_of_val(&*logits));
                let logits = is_kept.then_some(logits);
                Ok(Chunk { distributions, logits })
            };
        chunks(last).map(predict_chunk).collect()
    }

    /// Fills in `outputs`, with the `width` likeliest among the first `ids` ids at each token.
    pub fn rank(
        &self,
        last: Outputs<E>,
        (width, ids): (usize, usize),
        outputs: &mut [Likeliest],
    ) -> Result<()> {
        for (input, sites, sources) in chunks(last) {
            let logits: Matrix<f32> = self.recalled_logits(&input?, sources)?.converted()?;
            let ranked =
                parallel::map(logits.chunks(logits.width), |row| likeliest(&row[..ids], width));
            for (row, ((_, targets), best)) in sites.iter().zip(ranked).enumerate() {
                for &Target { response, index, .. } in targets {
                    for (at, &id) in (index * width..).zip(&best) {
                        outputs[response].ids[at] = id;
                        outputs[response].logits[at] = logits.row(row)[id as usize];
                    }
                }
            }
        }
        Ok(())
    }

    /// The gradient of `stream`, from those of the outputs.
    pub fn predict_backward(
        &self,
        last @ (stream, ..): Outputs<E>,
        saved: Vec<Chunk<E>>,
        gradients: &[TokenValues],
        totals: &mut [f32],
    ) -> Result<Matrix<f32>> {
        let (norm, head) = (self.norm(&self.layout.final_norm), &self.layout.head);
        let mut stream_gradient = Matrix::zeros(stream.rows, stream.width)?;
        let mut filled = 0;
        for ((input, sites, sources), Chunk { distributions, logits }) in chunks(last).zip(saved) {
            let input = input?;
            let normed = norm.forward(&input)?;
            let mut logits = logits.map_or_else(|| self.recalled_logits(&input, sources), Ok)?;
            logits.for_each_row(
                #[inline(always)]
                |index, row| {
                    let (picks, entropy) = site_gradients(&sites[index].1, gradients);
                    distributions[index].backward(row, &picks, entropy);
                },
            );
            let gradient = self.linear_backward(head, &normed, &logits, totals)?;
            let mut input_gradient = Matrix::zeros(input.rows, input.width)?;
            self.norm_totals(&self.layout.final_norm, totals, |own| {
                norm.backward(&input, &gradient, &mut input_gradient, own)
            });
            convert(&input_gradient, &mut stream_gradient[filled..]);
            filled += input_gradient.len();
        }
        Ok(stream_gradient)
    }
}

/// Sums the gradients of all responses that pass through one site: by token, and for the entropy.
fn site_gradients(targets: &[Target], gradients: &[TokenValues]) -> (Vec<(u32, f32)>, f32) {
    let (mut picks, mut entropy) = (BTreeMap::new(), 0.0);
    for &Target { token, response, index } in targets {
        *picks.entry(token).or_default() += gradients[response].log_probs[index];
        entropy += gradients[response].entropies[index];
    }
    (picks.into_iter().collect(), entropy)
}
