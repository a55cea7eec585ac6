//! Records the sampler's passes, and finds a training pass's rows among them.

use std::sync::Arc;

use crate::backends::cpu::network::{Activations, Network};
use crate::kernels::buffer::Element;
use crate::kernels::matrix::Matrix;
use crate::rows::Sites;
use crate::rows::pack::Pack;
use crate::weights::recordings::{Place, Prefix};
use crate::{Result, lock};

/// All that one of the sampler's passes computed.
pub(crate) struct Recording<E> {
    /// Each layer's input and activations.
    pub layers: Vec<(Matrix<f32>, Activations<E>)>,
    /// The last layer's output at the rows that predict a token.
    pub output: Matrix<f32>,
    pub logits: Matrix<E>,
}

/// The pass that has a row already, and its number there.
pub(crate) type Source<E> = Option<(Arc<Recording<E>>, usize)>;

/// A source for each row of a pack, and for each of its sites.
pub(crate) struct Recalled<E> {
    pub rows: Vec<Source<E>>,
    pub sites: Vec<Source<E>>,
}

impl<E: Element> Network<'_, E> {
    /// Takes room for a pass of so many `rows`, of which `sites` predict a token, if the weights have it.
    pub fn reserve(&self, rows: usize, sites: usize) -> bool {
        let sizes = self.architecture.sizes(E::PRECISION);
        let bytes =
            rows * sizes.recorded_per_token() - rows.saturating_sub(sites) * sizes.logits_per_token;
        lock(self.recordings).reserve(bytes)
    }

    /// The logits at the `wanted` rows, as for [`Network::infer`]. A pass that has reserved room comes
    /// with the `prefixes` of its rows, and stays with the weights under those.
    pub fn sample(
        &self,
        inputs: (&[u32], &[usize]),
        (wanted, prefixes): (&[usize], Option<Vec<Prefix>>),
        attend: impl FnMut(usize, &Matrix<f32>) -> Result<Matrix<E>>,
    ) -> Result<Matrix<f32>> {
        let mut layers = Vec::new();
        let output = self.infer(inputs, wanted, attend, |input, activations| {
            layers.extend(prefixes.is_some().then_some((input, activations)))
        })?;
        let logits = self.logits(&output)?;
        let widened = logits.converted()?;
        if let Some(prefixes) = prefixes {
            let mut sites = vec![None; inputs.0.len()];
            wanted.iter().enumerate().for_each(|(site, &row)| sites[row] = Some(site));
            let pass = Arc::new(Recording { layers, output, logits });
            let mut recordings = lock(self.recordings);
            for (row, (prefix, site)) in prefixes.into_iter().zip(sites).enumerate() {
                recordings.insert(prefix, Place { pass: pass.clone(), row, site });
            }
        }
        Ok(widened)
    }

    /// A site counts as recorded only if the sampler predicted from it too.
    pub fn recall(&self, pack: &Pack, sites: &Sites) -> Recalled<E> {
        let mut recalled =
            Recalled { rows: vec![None; pack.tokens.len()], sites: vec![None; sites.len()] };
        let recordings = lock(self.recordings);
        if recordings.is_empty() {
            return recalled;
        }
        let mut sites = sites.iter().zip(&mut recalled.sites).peekable();
        for (at, (prefix, source)) in prefixes(pack).iter().zip(&mut recalled.rows).enumerate() {
            let own_site = sites.next_if(|((row, _), _)| *row == at);
            let Some(Place { pass, row, site }) = recordings.get(prefix).cloned() else { continue };
            let Ok(pass) = pass.downcast::<Recording<E>>() else { continue };
            match (own_site, site) {
                (Some(_), None) => continue,
                (Some((_, source)), Some(site)) => *source = Some((pass.clone(), site)),
                (None, _) => {}
            }
            *source = Some((pass, row));
        }
        recalled
    }
}

/// The prefix of each row.
pub(crate) fn prefixes(pack: &Pack) -> Vec<Prefix> {
    let mut prefixes = Vec::with_capacity(pack.tokens.len());
    for segment in &pack.segments {
        let tokens = Vec::from_iter(segment.path.iter().map(|&row| pack.tokens[row]));
        prefixes.extend(segment.rows.clone().map(|row| prefix(&[&tokens[..=pack.positions[row]]])));
    }
    prefixes
}

/// The prefix that ends with the last token of these `parts`.
pub(crate) fn prefix(parts: &[&[u32]]) -> Prefix {
    blake3::hash(bytemuck::cast_slice(&parts.concat()))
}

/// The indices of the rows that have to be computed.
pub(crate) fn missing<E>(sources: &[Source<E>]) -> Vec<usize> {
    (0..sources.len()).filter(|&at| sources[at].is_none()).collect()
}

/// A row for each of the `sources`: from that `part` of its recording, or else the next of `own`.
pub(crate) fn merge<E, T: Element>(
    sources: &[Source<E>],
    own: Matrix<T>,
    part: impl Fn(&Recording<E>) -> &Matrix<T>,
) -> Result<Matrix<T>> {
    if own.rows == sources.len() {
        return Ok(own);
    }
    let mut computed = own.chunks(own.width);
    let rows = sources.iter().filter_map(|source| match source {
        Some((pass, row)) => Some(part(pass).row(*row)),
        None => computed.next(),
    });
    Matrix::stack(own.width, &Vec::from_iter(rows))
}
