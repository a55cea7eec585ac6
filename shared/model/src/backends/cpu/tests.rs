//! Every instruction set that this CPU has, in both precisions, through a whole tiny model.

use std::path::Path;

use crate::kernels::simd::{CEILING, Vectors};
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
