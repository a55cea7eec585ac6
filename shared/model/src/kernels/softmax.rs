//! The distribution over the next token. Sampler and trainer both take their log-probs from here.

use super::buffer::{Element, convert};
use super::simd;

/// Tokens handled at a time, so that intermediate values stay in the nearest cache.
const BLOCK: usize = 256;

/// softmax(logits / temperature), summarised.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    sharpness: f32,
    max: f32,
    log_total: f32,
    entropy: f32,
}

impl Softmax {
    /// The distribution of `logits` at a `temperature` above 0.
    pub fn new(logits: &[f32], temperature: f32) -> Self {
        simd::widest(
            #[inline(always)]
            || Self::measure(logits, temperature, |_| ()),
        )
    }

    /// Tokens in each block of [`Softmax::with_masses`].
    pub const BLOCK: usize = BLOCK;

    /// Also returns the probability of each block of tokens, up to a common factor. A sampler can
    /// pick a block from these and look at that block's tokens alone.
    pub fn with_masses(logits: &[f32], temperature: f32) -> (Self, Vec<f32>) {
        let mut masses = Vec::with_capacity(logits.len().div_ceil(BLOCK));
        let softmax = simd::widest(
            #[inline(always)]
            || Self::measure(logits, temperature, |mass| masses.push(mass)),
        );
        (softmax, masses)
    }

    #[inline(always)]
    pub(crate) fn measure<E: Element>(
        logits: &[E],
        temperature: f32,
        mut on_mass: impl FnMut(f32),
    ) -> Self {
        let sharpness = temperature.recip().min(f32::MAX);
        let (mut shifted, mut weights) = ([0.0f32; BLOCK], [0.0f32; BLOCK]);
        let mut max = f32::NEG_INFINITY;
        for block in logits.chunks(BLOCK) {
            convert(block, &mut shifted);
            max = max.max(simd::max(&shifted[..block.len()]));
        }
        let (mut total, mut weighted) = (0.0f64, 0.0f64);
        for block in logits.chunks(BLOCK) {
            let (shifted, weights) = (&mut shifted[..block.len()], &mut weights[..block.len()]);
            for ((shifted, weight), logit) in shifted.iter_mut().zip(&mut *weights).zip(block) {
                // The floor keeps an impossible token from adding 0 · ∞ to the entropy.
                *shifted = ((logit.widen() - max) * sharpness).clamp(f32::MIN, 0.0);
                *weight = simd::exp(*shifted);
            }
            let mass = simd::sum(weights);
            on_mass(mass);
            total += f64::from(mass);
            weighted += f64::from(simd::dot(weights, shifted));
        }
        let entropy = (total.ln() - weighted / total) as f32;
        Self { sharpness, max, log_total: total.ln() as f32, entropy }
    }

    /// The log-probability of a token with this logit.
    #[inline(always)]
    pub fn log_prob(&self, logit: f32) -> f32 {
        (logit - self.max) * self.sharpness - self.log_total
    }

    pub fn entropy(&self) -> f32 {
        self.entropy
    }

    /// The part of a scaled logit's gradient that comes through the normaliser and the entropy.
    #[inline(always)]
    fn slope(&self, logit: f32, picked: f32, entropy: f32) -> f32 {
        let log_prob = self.log_prob(logit);
        -simd::exp(log_prob) * entropy.mul_add(log_prob + self.entropy, picked)
    }

    /// Overwrites `logits` with their gradient, given the gradients of some tokens' log-probs (each
    /// token at most once) and of the entropy.
    #[inline(always)]
    pub(crate) fn backward<E: Element>(
        &self,
        logits: &mut [E],
        picks: &[(u32, f32)],
        entropy: f32,
    ) {
        let picked: f32 = picks.iter().map(|(_, gradient)| gradient).sum();
        // A likely token's two terms nearly cancel, so they meet before any rounding to bf16.
        let exact: Vec<f32> = picks
            .iter()
            .map(|&(token, own)| own + self.slope(logits[token as usize].widen(), picked, entropy))
            .collect();
        for logit in logits.iter_mut() {
            *logit = E::narrow(self.slope(logit.widen(), picked, entropy) * self.sharpness);
        }
        for (&(token, _), gradient) in picks.iter().zip(exact) {
            logits[token as usize] = E::narrow(gradient * self.sharpness);
        }
    }
}
