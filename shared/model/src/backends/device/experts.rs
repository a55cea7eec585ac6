//! A mixture of experts: each token goes through the few MLPs that a router picks for it.

use tch::{Kind, Tensor};

use super::network::Network;
use super::routes::Routes;
use super::stage::Parameters;
use super::{download, indices};
use crate::Result;
use crate::description::architecture::Experts;
use crate::description::layout::Layer;

impl Network<'_> {
    /// The host waits for the router, and then gives each expert its tokens in one product.
    pub(super) fn mix(
        &self,
        parameters: &mut Parameters,
        (index, layer, experts): (usize, &Layer, &Experts),
        (input, routes): (&Tensor, &Routes),
    ) -> Result<Tensor> {
        let (each, device) = (experts.per_token, self.device());
        let logits =
            parameters.linear(self.values, &layer.router, input)?.f_to_kind(Kind::Float)?;
        let (best, picked) = logits.f_topk(each as i64, 1, true, true)?;
        let weights = match experts.normalizes {
            true => best.f_softmax(1, Kind::Float)?,
            false => logits.f_softmax(1, Kind::Float)?.f_gather(1, &picked, false)?,
        };
        let picked = download::<i64>(&picked.f_contiguous()?)?;
        routes.record(index, &picked, each);

        // A slot is one of a token's picks.
        let mut slots = Vec::from_iter(0..picked.len());
        slots.sort_by_key(|&slot| picked[slot]);
        let runs = Vec::from_iter(slots.chunk_by(|&a, &b| picked[a] == picked[b]));
        let sorted =
            input.f_index_select(0, &indices(slots.iter().map(|slot| slot / each), device)?)?;
        let shares =
            sorted.f_split_with_sizes(Vec::from_iter(runs.iter().map(|it| it.len() as i64)), 0)?;
        let outputs = runs.iter().zip(&shares).map(|(run, share)| {
            let [gate_up, down] = &layer.experts[picked[run[0]] as usize];
            self.mlp(parameters, [gate_up, down], share)
        });
        let outputs = Tensor::f_cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?;

        let mut places = vec![0; slots.len()];
        slots.iter().enumerate().for_each(|(place, &slot)| places[slot] = place);
        let (rows, width) = input.size2()?;
        let outputs =
            outputs.f_index_select(0, &indices(places, device)?)?.f_view([rows, -1, width])?;
        let weights = weights.f_to_kind(self.kind)?.f_unsqueeze(2)?;
        Ok(outputs.f_mul(&weights)?.f_sum_dim_intlist(1, false, None)?)
    }
}
