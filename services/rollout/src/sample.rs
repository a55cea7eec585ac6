//! From one row of logits to a token: repetition penalty, temperature, top-k, then top-p.

use std::borrow::Cow;

use reroll_config::Sampling;
use reroll_model::Softmax;

pub struct Sampler<'a> {
    pub settings: &'a Sampling,
    pub log_prob_temperature: f32,
}

/// A token and its logit.
type Candidate = (u32, f32);

impl Sampler<'_> {
    /// The token that `uniform`, in [0, 1), selects after the `history` so far. Its log-prob is that
    /// of the whole, unpenalised distribution, as the trainer computes it. None if the logits are
    /// not finite.
    pub fn draw(&self, logits: &[f32], history: [&[u32]; 2], uniform: f64) -> Option<(u32, f32)> {
        let (reported, masses) = Softmax::with_masses(logits, self.log_prob_temperature);
        if !reported.entropy().is_finite() {
            return None;
        }
        let temperature = self.settings.temperature as f32;
        let adjusted = self.penalise(logits, history);
        let distribution = || match adjusted {
            Cow::Borrowed(_) if temperature == self.log_prob_temperature => (reported, masses),
            _ => Softmax::with_masses(&adjusted, temperature),
        };
        let top_p = self.settings.top_p;
        let token = match self.settings.top_k.filter(|&k| k < logits.len()) {
            _ if temperature == 0.0 => likeliest(&adjusted, 1).first()?.0,
            Some(k) => {
                let candidates = likeliest(&adjusted, k);
                let kept: Vec<_> = candidates.iter().map(|&(_, logit)| logit).collect();
                from_nucleus(&candidates, &Softmax::new(&kept, temperature), top_p, uniform)?
            }
            None if top_p < 1.0 => {
                let (softmax, _) = distribution();
                from_nucleus(&plausible(&adjusted, &softmax, top_p), &softmax, top_p, uniform)?
            }
            None => {
                let (softmax, masses) = distribution();
                let (block, uniform) = pick(masses.iter().map(|&mass| f64::from(mass)), uniform)?;
                let tokens = adjusted.chunks(Softmax::BLOCK).nth(block)?;
                let (offset, _) =
                    pick(tokens.iter().map(|&logit| probability(&softmax, logit)), uniform)?;
                (block * Softmax::BLOCK + offset) as u32
            }
        };
        Some((token, reported.log_prob(logits[token as usize])))
    }

    /// The `count` likeliest tokens, with log-probs as in [`Sampler::draw`].
    pub fn alternatives(&self, logits: &[f32], count: usize) -> Vec<(u32, f32)> {
        if count == 0 {
            return Vec::new();
        }
        let (softmax, _) = Softmax::with_masses(logits, self.log_prob_temperature);
        let entry = |(token, logit)| (token, softmax.log_prob(logit));
        likeliest(logits, count).into_iter().map(entry).collect()
    }

    /// Moves the logit of each token in the prompt or the response down, once.
    fn penalise<'a>(&self, logits: &'a [f32], history: [&[u32]; 2]) -> Cow<'a, [f32]> {
        let penalty = self.settings.repetition_penalty as f32;
        if penalty == 1.0 {
            return logits.into();
        }
        let mut adjusted = logits.to_vec();
        for token in history.into_iter().flatten().map(|&token| token as usize) {
            let logit = logits[token];
            adjusted[token] = if logit > 0.0 { logit / penalty } else { logit * penalty };
        }
        adjusted.into()
    }
}

fn probability(softmax: &Softmax, logit: f32) -> f64 {
    softmax.log_prob(logit).exp().into()
}

/// Orders tokens by falling logit, and equal logits by rising id.
fn rank(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// The `k` best tokens in order. Most fall below the running floor, and cost one comparison.
fn likeliest(logits: &[f32], k: usize) -> Vec<Candidate> {
    let mut best = Vec::with_capacity(2 * k);
    let mut floor = f32::NEG_INFINITY;
    for (token, &logit) in (0..).zip(logits) {
        if logit > floor {
            best.push((token, logit));
            if best.len() == 2 * k {
                floor = best.select_nth_unstable_by(k - 1, rank).1.1;
                best.truncate(k);
            }
        }
    }
    best.sort_unstable_by(rank);
    best.truncate(k);
    best
}

/// The tokens that can be in the nucleus. All the others together hold less than the
/// mass that it leaves out.
fn plausible(logits: &[f32], softmax: &Softmax, top_p: f64) -> Vec<Candidate> {
    let floor = (0.5 * (1.0 - top_p) / logits.len() as f64).ln() as f32;
    let all = (0..).zip(logits.iter().copied());
    all.filter(|&(_, logit)| softmax.log_prob(logit) >= floor).collect()
}

/// Draws from the fewest likeliest candidates that hold `top_p` of the mass.
fn from_nucleus(
    candidates: &[Candidate],
    softmax: &Softmax,
    top_p: f64,
    uniform: f64,
) -> Option<u32> {
    let weighed =
        candidates.iter().map(|&candidate| (candidate, probability(softmax, candidate.1)));
    let mut weighed: Vec<_> = weighed.filter(|&(_, probability)| probability > 0.0).collect();
    let nucleus = leading(&mut weighed, top_p);
    let drawn = uniform * mass(nucleus);
    leading(nucleus, drawn).last().map(|&((token, _), _)| token)
}

fn mass(weighed: &[(Candidate, f64)]) -> f64 {
    weighed.iter().map(|(_, probability)| probability).sum()
}

/// The fewest likeliest candidates that hold the `wanted` mass, with the least likely of them last.
/// It halves the range in which that one lies, and so takes linear time where a sort would not.
fn leading(weighed: &mut [(Candidate, f64)], mut wanted: f64) -> &mut [(Candidate, f64)] {
    let (mut low, mut high) = (0, weighed.len());
    while high - low > 1 {
        let half = (high - low) / 2;
        let better =
            mass(weighed[low..high].select_nth_unstable_by(half, |a, b| rank(&a.0, &b.0)).0);
        if better >= wanted {
            high = low + half;
        } else {
            (low, wanted) = (low + half, wanted - better);
        }
    }
    &mut weighed[..high]
}

/// The index that `uniform` selects in proportion to `weights`, and where it fell within that
/// weight, which is uniform again. A weight of 0 is never selected.
fn pick(weights: impl Iterator<Item = f64> + Clone, uniform: f64) -> Option<(usize, f64)> {
    let mut rest = uniform * weights.clone().sum::<f64>();
    let mut chosen = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        chosen = Some((index, rest / weight));
        if rest < weight {
            break;
        }
        rest -= weight;
    }
    chosen
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn settings(
        temperature: f64,
        top_k: Option<usize>,
        top_p: f64,
        repetition_penalty: f64,
    ) -> Sampling {
        Sampling {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            ..reroll_config::Config::default().sampling()
        }
    }

    /// Each token's share of evenly spaced draws.
    fn shares(settings: &Sampling, logits: &[f32], history: &[u32]) -> Vec<f64> {
        const DRAWS: u32 = 2000;
        let (sampler, mut shares) =
            (Sampler { settings, log_prob_temperature: 1.0 }, vec![0.0; logits.len()]);
        let plain = Softmax::new(logits, 1.0);
        for draw in 0..DRAWS {
            let uniform = (f64::from(draw) + 0.5) / f64::from(DRAWS);
            let (token, log_prob) = sampler.draw(logits, [history, &[]], uniform).unwrap();
            assert_eq!(log_prob, plain.log_prob(logits[token as usize]));
            shares[token as usize] += 1.0 / f64::from(DRAWS);
        }
        shares
    }

    #[track_caller]
    fn assert_shares(found: &[f64], weights: &[f64]) {
        let total: f64 = weights.iter().sum();
        for (token, (found, weight)) in found.iter().zip(weights).enumerate() {
            let tolerance = if *weight == 0.0 { 0.0 } else { 6e-4 };
            assert!(
                (found - weight / total).abs() <= tolerance,
                "token {token} has {found}, not {}",
                weight / total
            );
        }
    }

    #[test]
    fn each_setting_shapes_the_distribution() {
        let logits = [0.1f32, 0.4, 0.2, 0.3].map(f32::ln);
        for (settings, weights) in [
            (settings(1.0, None, 1.0, 1.0), [1.0, 4.0, 2.0, 3.0]),
            (settings(0.5, None, 1.0, 1.0), [1.0, 16.0, 4.0, 9.0]),
            (settings(0.0, None, 1.0, 1.0), [0.0, 1.0, 0.0, 0.0]),
            (settings(1e-40, None, 1.0, 1.0), [0.0, 1.0, 0.0, 0.0]),
            (settings(1.0, Some(3), 1.0, 1.0), [0.0, 4.0, 2.0, 3.0]),
            (settings(1.0, Some(9), 0.75, 1.0), [0.0, 4.0, 2.0, 3.0]),
            (settings(1.0, Some(3), 0.75, 1.0), [0.0, 4.0, 0.0, 3.0]),
            (settings(1.0, None, 0.0, 1.0), [0.0, 1.0, 0.0, 0.0]),
            (settings(1.0, None, 1.0, 2.0), [1.0, 1.6, 2.0, 3.0]),
            (settings(0.0, None, 1.0, 2.0), [0.0, 0.0, 0.0, 1.0]),
        ] {
            assert_shares(&shares(&settings, &logits, &[1, 1]), &weights);
        }
    }

    #[test]
    fn large_vocabularies_agree_with_a_full_sort() {
        for seed in 0..12 {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let logits: Vec<f32> =
                (0..700).map(|_| rng.random_range(-2.0f32..2.0).powi(3)).collect();
            let (top_k, top_p) =
                ([None, Some(5), Some(300)][seed as usize % 3], [1.0, 0.8][seed as usize % 2]);
            let mut order: Vec<_> = (0..logits.len()).collect();
            order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            order.truncate(top_k.unwrap_or(usize::MAX));
            let weight = |token: usize| (f64::from(logits[token]) / 0.9).exp();
            let mut left = top_p * order.iter().map(|&token| weight(token)).sum::<f64>();
            let mut weights = vec![0.0; logits.len()];
            for token in order {
                weights[token] = if left > 0.0 || top_p == 1.0 { weight(token) } else { 0.0 };
                left -= weight(token);
            }
            assert_shares(&shares(&settings(0.9, top_k, top_p, 1.0), &logits, &[]), &weights);
        }
    }

    #[test]
    fn case_7_the_log_prob_follows_the_temperature() {
        let sampler =
            Sampler { settings: &settings(0.5, None, 1.0, 1.0), log_prob_temperature: 0.5 };
        let (token, log_prob) = sampler.draw(&[2.0, 0.0], [&[], &[]], 0.3).unwrap();
        assert_eq!(token, 0);
        assert!((log_prob + 0.01815).abs() < 1e-5, "{log_prob}");
    }

    #[test]
    fn broken_logits_give_no_token() {
        let sampler =
            Sampler { settings: &settings(0.0, None, 1.0, 1.0), log_prob_temperature: 1.0 };
        for broken in [f32::NAN, f32::INFINITY] {
            assert_eq!(sampler.draw(&[0.0, broken, 1.0], [&[], &[]], 0.5), None);
        }
    }
}
