//! From a batch of logits to tokens, on the device: repetition penalty, temperature, top-k, then
//! top-p. A uniform selects the token that it selects in the CPU's sampler.

use reroll_config::Sampling;
use tch::{Kind, Tensor};

use super::{download, indices, upload};
use crate::{Error, Result};

/// How many tokens are ranked in the hope that they hold `top_p`. A vocabulary has a hundred times more.
const NUCLEUS_GUESS: i64 = 2048;

/// A sampled token. Log-probs are those of the whole, unpenalised distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct Drawn {
    pub token: u32,
    pub log_prob: f32,
    /// The likeliest tokens and their log-probs, in order.
    pub alternatives: Vec<(u32, f32)>,
}

/// What the host contributes to a step's draws.
pub(super) struct TokenSampler<'a> {
    settings: &'a Sampling,
    uniforms: Tensor,
    /// Each sequence's tokens so far, padded with repeats. None without a penalty.
    histories: Option<Tensor>,
}

impl<'a> TokenSampler<'a> {
    /// Each sequence comes as its prompt and response, and its uniform.
    pub fn new(
        settings: &'a Sampling,
        sequences: &[([&[u32]; 2], f64)],
        device: tch::Device,
    ) -> Result<Self> {
        let uniforms: Vec<_> = sequences.iter().map(|&(_, uniform)| uniform).collect();
        let longest = sequences.iter().map(|([prompt, response], _)| prompt.len() + response.len());
        let longest = longest.max().unwrap_or(0);
        let histories = (settings.repetition_penalty != 1.0).then(|| {
            let tokens = sequences.iter().flat_map(|([prompt, response], _)| {
                prompt.iter().chain(*response).cycle().take(longest)
            });
            indices(tokens.map(|&token| token as usize), device)
        });
        let histories = histories.transpose()?.map(|all| all.f_view([-1, longest as i64]));
        let uniforms = upload(&uniforms, device)?.f_unsqueeze(1)?;
        Ok(Self { settings, uniforms, histories: histories.transpose()? })
    }

    /// Each row's token. None where the logits are not finite.
    pub fn draw(
        &self,
        logits: &Tensor,
        log_prob_temperature: f32,
        alternatives: usize,
    ) -> Result<Vec<Option<Drawn>>> {
        let mut tokens = self.choose(&self.penalise(logits)?)?;
        if alternatives > 0 {
            let (_, likeliest) =
                logits.f_topk(logits.size2()?.1.min(alternatives as i64), 1, true, true)?;
            tokens = Tensor::f_cat(&[tokens, likeliest], 1)?;
        }
        let width = tokens.size2()?.1 as usize;
        let log_probs = scaled(logits, log_prob_temperature)?.f_log_softmax(1, Kind::Float)?;
        let log_probs = log_probs.f_gather(1, &tokens, false)?;
        let pairs = [tokens.f_to_kind(Kind::Double)?, log_probs.f_to_kind(Kind::Double)?];
        let pairs = download::<f64>(&Tensor::f_cat(&pairs, 1)?)?;
        let drawn = |row: &[f64]| {
            let mut entries = (0..width).map(|at| (row[at] as u32, row[width + at] as f32));
            let (token, log_prob) = entries.next().filter(|(_, log_prob)| !log_prob.is_nan())?;
            Some(Drawn { token, log_prob, alternatives: entries.collect() })
        };
        Ok(pairs.chunks(2 * width).map(drawn).collect())
    }

    fn penalise(&self, logits: &Tensor) -> Result<Tensor> {
        let Some(histories) = &self.histories else { return Ok(logits.shallow_clone()) };
        let (seen, penalty) =
            (logits.f_gather(1, histories, false)?, self.settings.repetition_penalty);
        let lowered = seen
            .f_div_scalar(penalty)?
            .f_where_self(&seen.f_gt(0.0)?, &seen.f_mul_scalar(penalty)?)?;
        // A token that was seen twice gets the same value twice.
        Ok(logits.f_scatter(1, histories, &lowered)?)
    }

    /// Each row's token, as a tensor of [rows, 1].
    fn choose(&self, logits: &Tensor) -> Result<Tensor> {
        let (temperature, top_p) = (self.settings.temperature as f32, self.settings.top_p);
        if temperature == 0.0 {
            return Ok(logits.f_argmax(1, true)?);
        }
        let vocabulary = logits.size2()?.1;
        let probabilities =
            |logits| Ok::<_, Error>(scaled(logits, temperature)?.f_softmax(1, Kind::Float)?);
        let running_sums = |values: &Tensor| values.f_cumsum(1, Kind::Double);
        let top_k = self.settings.top_k.filter(|k| *k < vocabulary as usize);
        if let Some(k) = top_k {
            let (ranked, ids) = likeliest(logits, k as i64)?;
            let masses = running_sums(&probabilities(&ranked)?)?;
            let rank = self.pick(&masses, &last_column(&masses)?.f_mul_scalar(top_p)?)?;
            return Ok(ids.f_gather(1, &rank, false)?);
        }
        let all = probabilities(logits)?;
        if top_p >= 1.0 {
            let masses = running_sums(&all)?;
            return self.pick(&masses, &last_column(&masses)?);
        }
        let nucleus = all.f_sum_dim_intlist(1, true, Kind::Double)?.f_mul_scalar(top_p)?;
        let rank = |count| {
            let (_, ids) = likeliest(logits, count)?;
            Ok::<_, Error>((running_sums(&all.f_gather(1, &ids, false)?)?, ids))
        };
        let (mut masses, mut ids) = rank(NUCLEUS_GUESS.min(vocabulary))?;
        if download::<bool>(&last_column(&masses)?.f_lt_tensor(&nucleus)?)?.contains(&true) {
            (masses, ids) = rank(vocabulary)?;
        }
        Ok(ids.f_gather(1, &self.pick(&masses, &nucleus)?, false)?)
    }

    /// The column that each uniform selects, among the fewest leading ones that hold the `nucleus`.
    /// `masses` are running sums.
    fn pick(&self, masses: &Tensor, nucleus: &Tensor) -> Result<Tensor> {
        let last = masses.size2()?.1 - 1;
        // Clamped, so that even logits that are not numbers give an index within the row.
        let find = |mass: &Tensor, side: &str| {
            let found = mass.f_searchsorted(masses, false, side == "right", side, None::<Tensor>);
            found?.f_clamp_max(last)
        };
        let end = find(nucleus, "left")?;
        let target = masses.f_gather(1, &end, false)?.f_mul(&self.uniforms)?;
        Ok(find(&target, "right")?.f_minimum(&end)?)
    }
}

fn last_column(values: &Tensor) -> Result<Tensor> {
    Ok(values.f_narrow(1, -1, 1)?.f_contiguous()?)
}

/// The `count` highest logits in order, and their ids. Those in bf16 are often equal, and then the
/// lower id goes first. Which of several equal ones gets the last place is libtorch's choice.
fn likeliest(logits: &Tensor, count: i64) -> Result<(Tensor, Tensor)> {
    let (ids, _) = logits.f_topk(count, 1, true, false)?.1.f_sort(1, false)?;
    let (ranked, order) = logits.f_gather(1, &ids, false)?.f_sort_stable(true, 1, true)?;
    Ok((ranked, ids.f_gather(1, &order, false)?))
}

/// logits / temperature, shifted first so that no temperature overflows them.
fn scaled(logits: &Tensor, temperature: f32) -> Result<Tensor> {
    if temperature == 1.0 {
        return Ok(logits.shallow_clone());
    }
    let sharpness = f64::from(temperature.recip().min(f32::MAX));
    Ok(logits.f_sub(&logits.f_amax(1, true)?)?.f_mul_scalar_(sharpness)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nucleus_is_the_same_whether_or_not_the_guess_holds_it() {
        let defaults = reroll_config::Config::default().sampling();
        let settings = Sampling { temperature: 1.0, top_k: None, top_p: 0.9, ..defaults };
        let count = 4 * NUCLEUS_GUESS as usize;
        // Probabilities fall by a constant factor with the rank, so the nucleus has a known size.
        for fall in [0.01, 0.0002] {
            let id_of = |rank: usize| rank * 5 % count;
            let mut logits = vec![0.0; count];
            (0..count).for_each(|rank| logits[id_of(rank)] = (-fall * rank as f64) as f32);
            let last = -(1.0 - 0.9 * (1.0 - (-fall * count as f64).exp())).ln() / fall;
            assert_eq!(last > NUCLEUS_GUESS as f64, fall < 0.01);
            let sequences = [0.0, 1.0 - 1e-9].map(|uniform| ([&[0][..], &[]], uniform));
            let sampler = TokenSampler::new(&settings, &sequences, tch::Device::Cpu).unwrap();
            let drawn = sampler.draw(&Tensor::from_slice(&logits).repeat([2, 1]), 1.0, 0).unwrap();
            let tokens = Vec::from_iter(drawn.iter().flatten().map(|it| it.token as usize));
            assert_eq!(tokens, [0, id_of(last as usize)]);
        }
    }

    #[test]
    fn broken_logits_give_no_token_and_spare_the_other_rows() {
        let logits = [0.0, f32::NAN, 1.0, 0.0, f32::INFINITY, 1.0, f32::NEG_INFINITY, 2.0, -1e9];
        let logits = Tensor::from_slice(&logits).view([3, 3]);
        for (temperature, top_k) in [(0.0, None), (1.0, None), (0.5, Some(2)), (1e-40, None)] {
            let defaults = reroll_config::Config::default().sampling();
            let settings = Sampling { temperature, top_k, top_p: 1.0, ..defaults };
            for uniform in [0.0, 1.0 - f64::EPSILON / 2.0] {
                let sequences = [([&[0][..], &[]], uniform); 3];
                let sampler = TokenSampler::new(&settings, &sequences, tch::Device::Cpu).unwrap();
                let sure = Drawn { token: 1, log_prob: 0.0, alternatives: vec![(1, 0.0)] };
                assert_eq!(sampler.draw(&logits, 1.0, 1).unwrap(), [None, None, Some(sure)]);
            }
        }
    }
}
