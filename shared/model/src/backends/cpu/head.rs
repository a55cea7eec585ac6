//! From the last layer to log-probs. Logits exist only where a response token is predicted, and a
//! chunk of such rows at a time.

use crate::rows::{Sites, Target};
use std::collections::BTreeMap;

use reroll_algorithms::likeliest;

use crate::backends::cpu::network::{Network, spend};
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
    /// None if they are to be recomputed.
    logits: Option<Matrix<E>>,
}

/// Nearly equal runs of sites, each with its rows of `stream`, which has one for every site.
fn chunks<'a>(
    stream: &Matrix<f32>,
    sites: &'a Sites,
) -> impl Iterator<Item = (Result<Matrix<f32>>, &'a Sites)> {
    let count = sites.len().div_ceil(CHUNK_ROWS_MAX).max(1);
    let len = sites.len().div_ceil(count).max(1);
    (0..).step_by(len).zip(sites.chunks(len)).map(|(first, sites)| {
        (Matrix::gather(stream, stream.width, first..first + sites.len()), sites)
    })
}

impl<E: Element> Network<'_, E> {
    pub fn logits(&self, stream: &Matrix<f32>) -> Result<Matrix<E>> {
        self.linear(&self.layout.head, &self.norm(&self.layout.final_norm).forward(stream)?)
    }

    /// Fills in `outputs`, keeping logits while they fit in `bytes_left`.
    pub fn predict(
        &self,
        (stream, sites): (&Matrix<f32>, &Sites),
        temperature: f32,
        bytes_left: &mut usize,
        outputs: &mut [TokenValues],
    ) -> Result<Vec<Chunk<E>>> {
        let predict_chunk = |(input, sites): (Result<Matrix<f32>>, &Sites)| {
            let logits = self.logits(&input?)?;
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
            let logits = spend(bytes_left, size_of_val(&*logits)).then_some(logits);
            Ok(Chunk { distributions, logits })
        };
        chunks(stream, sites).map(predict_chunk).collect()
    }

    /// Fills in `outputs`, with the `width` likeliest among the first `ids` ids at each token.
    pub fn rank(
        &self,
        (stream, sites): (&Matrix<f32>, &Sites),
        (width, ids): (usize, usize),
        outputs: &mut [Likeliest],
    ) -> Result<()> {
        for (input, sites) in chunks(stream, sites) {
            let logits: Matrix<f32> = self.logits(&input?)?.converted()?;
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
        (stream, sites): (&Matrix<f32>, &Sites),
        saved: Vec<Chunk<E>>,
        gradients: &[TokenValues],
        totals: &mut [f32],
    ) -> Result<Matrix<f32>> {
        let (norm, head) = (self.norm(&self.layout.final_norm), &self.layout.head);
        let mut stream_gradient = Matrix::zeros(stream.rows, stream.width)?;
        let mut filled = 0;
        for ((input, sites), Chunk { distributions, logits }) in chunks(stream, sites).zip(saved) {
            let input = input?;
            let normed = norm.forward(&input)?;
            let mut logits = logits.map_or_else(|| self.linear(head, &normed), Ok)?;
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
