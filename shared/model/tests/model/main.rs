//! The engine against values from transformers, and against itself.

mod critic;
mod device;
mod families;
mod files;
mod invariants;
mod parity;

use std::path::{Path, PathBuf};

use reroll_model::{Continuation, Gradients, KvCache, Model, Precision, Row, TokenValues, Weights};

const TINY: [&str; 5] = ["llama-gqa-tied", "llama3-rope", "qwen2", "qwen3", "qwen2-sharded-bf16"];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/models")
}

fn model_in(folder: &Path) -> Model {
    // Tests run side by side, and threads that outnumber the cores mostly wait for each other.
    reroll_model::set_threads(1);
    Model { weights: Weights::read(folder).unwrap(), precision: Precision::F32 }
}

fn tiny(name: &str) -> Model {
    model_in(&fixtures().join(name))
}

fn copy_of(folder: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let bytes = std::fs::read(entry.path()).unwrap();
        std::fs::write(copy.path().join(entry.file_name()), bytes).unwrap();
    }
    copy
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (a, b)) in found.iter().zip(expected).enumerate() {
        assert!((a - b).abs() <= tolerance, "{what}[{index}] is {a}, not {b}");
    }
}

fn norm(values: impl IntoIterator<Item = f32>) -> f64 {
    values.into_iter().map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

/// Adds the gradient of `per_log_prob` · Σ log-probs + `per_entropy` · Σ entropies.
fn backpropagate(
    model: &Model,
    rows: &[Row],
    (per_log_prob, per_entropy): (f32, f32),
    totals: &mut Gradients,
) {
    let gradient = |row: &Row| TokenValues {
        log_probs: vec![per_log_prob; row.response.len()],
        entropies: vec![per_entropy; row.response.len()],
    };
    let gradients: Vec<_> = rows.iter().map(gradient).collect();
    model.forward(rows, 1.0, usize::MAX).unwrap().backward(&gradients, totals).unwrap();
}

/// Decodes all prompts together, always taking the best token. Gives each one's ids and log-probs.
fn greedy(model: &Model, prompts: &[&[u32]], tokens: usize) -> Vec<(Vec<u32>, Vec<f32>)> {
    let (prompt_caches, mut logits) = model.prefill(prompts).unwrap();
    let cache = |_| KvCache::new(model.weights.architecture(), tokens).unwrap();
    let mut caches: Vec<_> = prompts.iter().map(cache).collect();
    let mut responses = vec![(Vec::new(), Vec::new()); prompts.len()];
    for _ in 0..tokens {
        let mut batch = Vec::new();
        for (index, (prompt, response)) in prompt_caches.iter().zip(&mut caches).enumerate() {
            let row = logits.row(index);
            let best = (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
            responses[index].0.push(best as u32);
            responses[index].1.push(reroll_model::Softmax::new(row, 1.0).log_prob(row[best]));
            batch.push(Continuation { prompt, response, token: best as u32 });
        }
        logits = model.decode(&mut batch).unwrap();
    }
    responses
}
