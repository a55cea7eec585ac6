//! Every instruction set that this CPU has, in both precisions, through a whole tiny model.

use std::collections::BTreeSet;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{network::Network, recall::missing};
use crate::kernels::simd::{CEILING, Vectors};
use crate::rows::lay_out;
use crate::{Continuation, Gradients, KvCache, Model, Precision, Row, Softmax, Weights};

/// The log-probs of a response by decoding and by training, and the gradient.
fn compute(model: &Model) -> [Vec<f32>; 3] {
    // Each spans more than one page.
    let tokens: Vec<u32> = (0..40).map(|index| index * 37 % 251).collect();
    let (prompt, response) = tokens.split_at(21);
    let (prompts, mut logits) = model.prefill(&[prompt]).unwrap();
    let mut cache = KvCache::new(model.weights.architecture(), 0).unwrap();
    let mut decoded = Vec::new();
    for &token in response {
        decoded.push(Softmax::new(logits.row(0), 1.0).log_prob(logits.row(0)[token as usize]));
        let next = Continuation { prompt: &prompts[0], response: &mut cache, token };
        logits = model.decode(&mut [next]).unwrap();
    }
    let pass = model.forward(&[Row { prompt, response }], 1.0, usize::MAX).unwrap();
    let (outputs, mut totals) = (pass.outputs().to_vec(), Gradients::new(&model.weights).unwrap());
    pass.backward(&outputs, &mut totals).unwrap();
    [decoded, outputs[0].log_probs.clone(), totals.values.to_vec()]
}

#[test]
fn recalling_any_part_of_a_pass_changes_no_bit() {
    crate::kernels::set_threads(1);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/models/qwen3");
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut recalled_counts = BTreeSet::new();
    for case in 0..60 {
        let precision = [Precision::F32, Precision::Bf16][case % 2];
        let model = Model { weights: Weights::read(&folder).unwrap(), precision };
        // With two ids, rows share prefixes, and one row's prompt is often another's response.
        let mut ids =
            || Vec::from_iter((0..rng.random_range(1..12)).map(|_| rng.random_range(0..2)));
        let texts = Vec::from_iter((0..5).map(|_| (ids(), ids())));
        let rows = Vec::from_iter(texts.iter().map(|(prompt, response)| Row { prompt, response }));
        let kept_bytes = [usize::MAX, 0, 20_000][case % 3];
        let train = || {
            let pass = model.forward(&rows, 0.7, kept_bytes).unwrap();
            let (outputs, mut totals) =
                (pass.outputs().to_vec(), Gradients::new(&model.weights).unwrap());
            pass.backward(&outputs, &mut totals).unwrap();
            (model.score(&rows, 0.7).unwrap(), outputs, totals.values.to_vec())
        };
        let computed = train();

        let token_bytes = model.weights.architecture().sizes(precision).recorded_per_token();
        model.weights.record_up_to(rng.random_range(0..80) * token_bytes);
        for row in &rows {
            let (prompts, _) = model.prefill(&[row.prompt]).unwrap();
            let mut cache = KvCache::new(model.weights.architecture(), 0).unwrap();
            for &token in row.response {
                let next = Continuation { prompt: &prompts[0], response: &mut cache, token };
                model.decode(&mut [next]).unwrap();
            }
        }
        assert!(train() == computed, "case {case}");
        let (network, (pack, sites)) = (Network::in_f32(&model.weights).unwrap(), lay_out(&rows));
        let left = missing(&network.recall(&pack, &sites).rows).len();
        recalled_counts.insert((left > 0, left < pack.tokens.len()));
    }
    assert_eq!(recalled_counts.len(), 3, "none, some and all of the rows were recalled");
}

fn relative_distance(found: &[f32], expected: &[f32]) -> f32 {
    let squares: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn every_instruction_set_and_precision_computes_the_same_model() {
    crate::kernels::set_threads(1);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/models/qwen3");
    let weights = Weights::read(&folder).unwrap();
    let (widest, model) = (Vectors::detect(), Model { weights, precision: Precision::F32 });
    let [_, log_probs, gradient] = compute(&model);
    let all = [Vectors::Portable, Vectors::Avx2, Vectors::Avx512];
    for vectors in all.into_iter().filter(|&vectors| vectors <= widest) {
        CEILING.set(vectors);
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 0.1)] {
            let found = compute(&Model { precision, ..model.clone() });
            assert_eq!(
                found[0], found[1],
                "decoding and training differ on {vectors:?} in {precision:?}"
            );
            for (found, expected) in found.iter().zip([&log_probs, &log_probs, &gradient]) {
                let distance = relative_distance(found, expected);
                assert!(distance < tolerance, "{vectors:?} in {precision:?} is off by {distance}");
            }
        }
    }
}
