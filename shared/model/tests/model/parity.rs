//! Values computed by transformers and PyTorch.

use std::collections::BTreeMap;

use reroll_model::{ActiveRole, AdamW, AdamWSettings, Architecture, Backend, Role};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::*;

#[derive(Deserialize)]
struct Expected {
    input_ids: Vec<Vec<u32>>,
    log_probs: Vec<Vec<f32>>,
    entropy: Vec<Vec<f32>>,
    last_logits_seq1: Vec<f32>,
    greedy: Vec<Greedy>,
    prompt_lens: Vec<usize>,
    loss_tokens: usize,
    nll_loss: f32,
    grad_norms: BTreeMap<String, f64>,
    adamw: AdamWSteps,
    rope_inv_freq: Option<Vec<f32>>,
}

#[derive(Deserialize)]
struct Greedy {
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    log_probs: Vec<f32>,
}

#[derive(Deserialize)]
struct AdamWSteps {
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    weight_decay: f64,
    max_grad_norm: f64,
    grad_norm_before_clip: Vec<f64>,
    loss_after_step: Vec<f32>,
    param_norms_after: BTreeMap<String, f64>,
}

impl AdamWSteps {
    fn settings(&self) -> AdamWSettings {
        AdamWSettings {
            learning_rate: self.lr,
            beta1: self.beta1,
            beta2: self.beta2,
            epsilon: self.eps,
            weight_decay: self.weight_decay,
            max_grad_norm: self.max_grad_norm,
        }
    }
}

impl Expected {
    fn loss_rows(&self) -> Vec<Row<'_>> {
        let splits =
            self.input_ids.iter().zip(&self.prompt_lens).map(|(ids, &len)| ids.split_at(len));
        splits.map(|(prompt, response)| Row { prompt, response }).collect()
    }

    fn loss(&self, model: &Model) -> f32 {
        self.loss_of(&model.score(&self.loss_rows(), 1.0).unwrap())
    }

    fn loss_of(&self, outputs: &[TokenValues]) -> f32 {
        let log_probs = outputs.iter().flat_map(|output| &output.log_probs);
        (-log_probs.map(|&value| f64::from(value)).sum::<f64>() / self.loss_tokens as f64) as f32
    }

    fn add_loss_gradient(&self, model: &Model, totals: &mut Gradients) {
        backpropagate(model, &self.loss_rows(), (-1.0 / self.loss_tokens as f32, 0.0), totals);
    }
}

fn reference() -> PathBuf {
    std::env::var_os("REROLL_REFERENCE")
        .map_or_else(fixtures, |root| Path::new(&root).join("models"))
}

fn read<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Checks every tiny checkpoint under each style of config that its folder holds.
fn for_each_checkpoint(check: impl Fn(&str, Model, &Expected)) {
    let folders = std::fs::read_dir(reference()).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("expected.json").exists()).collect();
    assert!(!folders.is_empty(), "no checkpoints in {}", reference().display());
    for folder in folders {
        let (expected, copy) = (read(&folder.join("expected.json")), copy_of(&folder));
        for style in
            ["config.json", "config.v5.json", "config.hub.json"].map(|name| folder.join(name))
        {
            if style.exists() {
                std::fs::write(copy.path().join("config.json"), std::fs::read(&style).unwrap())
                    .unwrap();
                check(&style.display().to_string(), model_in(copy.path()), &expected);
            }
        }
    }
}

#[track_caller]
fn assert_norms<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a [f32])>,
    expected: &BTreeMap<String, f64>,
    tolerance: f64,
    what: &str,
) {
    let found: BTreeMap<_, _> =
        tensors.map(|(name, values)| (name, norm(values.iter().copied()))).collect();
    assert!(found.keys().eq(expected.keys()), "{what} has other tensors");
    for ((name, found), expected) in found.iter().zip(expected.values()) {
        assert!(
            (found / expected - 1.0).abs() < tolerance,
            "{what}: {name} has {found}, not {expected}"
        );
    }
}

#[test]
fn log_probs_entropies_and_logits() {
    for_each_checkpoint(|name, model, expected| {
        let splits = expected.input_ids.iter().map(|ids| ids.split_at(1));
        let rows: Vec<_> = splits.map(|(prompt, response)| Row { prompt, response }).collect();
        let outputs = model.score(&rows, 1.0).unwrap();
        assert_eq!(model.forward(&rows, 1.0, usize::MAX).unwrap().outputs(), outputs);
        for (index, output) in outputs.iter().enumerate() {
            assert_close(&output.log_probs, &expected.log_probs[index], 1e-4, name);
            assert_close(&output.entropies, &expected.entropy[index], 1e-4, name);
        }
        let (_, logits) = model.prefill(&[&expected.input_ids[1]]).unwrap();
        assert_close(logits.row(0), &expected.last_logits_seq1, 1e-4, name);
        if let Some(frequencies) = &expected.rope_inv_freq {
            let found = Architecture::rope_frequencies(model.weights.architecture());
            let ratios: Vec<_> = found.iter().zip(frequencies).map(|(a, b)| a / b).collect();
            assert_close(&ratios, &vec![1.0; frequencies.len()], 1e-6, name);
        }
    });
}

#[test]
fn greedy_decoding() {
    for_each_checkpoint(|name, model, expected| {
        let prompts: Vec<_> = expected.greedy.iter().map(|case| &case.prompt[..]).collect();
        let responses = greedy(&model, &prompts, expected.greedy[0].tokens.len());
        for ((ids, log_probs), case) in responses.iter().zip(&expected.greedy) {
            assert_eq!(ids, &case.tokens, "{name}");
            assert_close(log_probs, &case.log_probs, 1e-4, name);
        }
    });
}

#[test]
fn loss_and_gradient_norms() {
    for_each_checkpoint(|name, model, expected| {
        assert_close(&[expected.loss(&model)], &[expected.nll_loss], 2e-5, name);
        let mut gradients = Gradients::new(&model.weights).unwrap();
        expected.add_loss_gradient(&model, &mut gradients);
        assert_norms(gradients.tensors(), &expected.grad_norms, 1e-3, name);
    });
}

#[test]
fn adamw_steps() {
    for_each_checkpoint(|name, mut model, expected| {
        let steps = &expected.adamw;
        let settings = steps.settings();
        let mut optimizer = AdamW::new(&model.weights).unwrap();
        let mut gradients = Gradients::new(&model.weights).unwrap();
        for (grad_norm, &loss) in steps.grad_norm_before_clip.iter().zip(&steps.loss_after_step) {
            expected.add_loss_gradient(&model, &mut gradients);
            let update = optimizer.step(&model.weights, &mut gradients, &settings).unwrap();
            assert!(
                (update.grad_norm / grad_norm - 1.0).abs() < 1e-3,
                "{name}: {}",
                update.grad_norm
            );
            model.weights = update.weights;
            assert_close(&[expected.loss(&model)], &[loss], 3e-5, name);
        }
        assert_norms(model.weights.tensors().unwrap(), &steps.param_norms_after, 1e-5, name);
    });
}

#[test]
fn log_probs_and_greedy_decoding_on_devices() {
    for backend in device::devices() {
        for_each_checkpoint(|name, model, expected| {
            let mut role = Role::frozen(model.weights);
            let turn = device::turn(&mut role, backend);
            let splits = expected.input_ids.iter().map(|ids| ids.split_at(1));
            let rows: Vec<_> = splits.map(|(prompt, response)| Row { prompt, response }).collect();
            let outputs = turn.score(&rows, 1.0).unwrap();
            for (index, log_probs) in expected.log_probs.iter().enumerate() {
                assert_close(&outputs[index].log_probs, log_probs, 1e-4, name);
                assert_close(&outputs[index].entropies, &expected.entropy[index], 1e-4, name);
            }
            let prompts: Vec<_> = expected.greedy.iter().map(|case| &case.prompt[..]).collect();
            let responses = device::greedy(&turn, &prompts, expected.greedy[0].tokens.len());
            for ((ids, log_probs), case) in responses.iter().zip(&expected.greedy) {
                assert_eq!(ids, &case.tokens, "{name}");
                assert_close(log_probs, &case.log_probs, 1e-4, name);
            }
        });
    }
}

#[test]
fn gradients_and_adamw_steps_on_devices() {
    for backend in device::devices() {
        for_each_checkpoint(|name, model, expected| {
            let (steps, rows) = (&expected.adamw, expected.loss_rows());
            let mut role = device::trained(&model.weights);
            let mut turn = device::turn(&mut role, backend);
            let loss = |turn: &ActiveRole| [expected.loss_of(&turn.score(&rows, 1.0).unwrap())];
            assert_close(&loss(&turn), &[expected.nll_loss], 2e-5, name);
            for (step, grad_norm) in steps.grad_norm_before_clip.iter().enumerate() {
                device::add_gradient(&mut turn, &rows, (-1.0 / expected.loss_tokens as f32, 0.0));
                if step == 0 {
                    assert_norms(
                        turn.gradients().unwrap().tensors(),
                        &expected.grad_norms,
                        1e-3,
                        name,
                    );
                }
                let found = turn.update(&steps.settings()).unwrap();
                assert!((found / grad_norm - 1.0).abs() < 1e-3, "{name}: {found}");
                assert_close(&loss(&turn), &[steps.loss_after_step[step]], 3e-5, name);
            }
            drop(turn);
            assert_norms(
                role.weights().unwrap().tensors().unwrap(),
                &steps.param_norms_after,
                1e-5,
                name,
            );
        });
    }
}

#[derive(Deserialize)]
struct RealModel {
    model: String,
    cases: Vec<Chat>,
}

#[derive(Deserialize)]
struct Chat {
    name: String,
    prompt_ids: Vec<u32>,
    response_ids: Vec<u32>,
    response_log_probs: Vec<f32>,
    greedy_ids: Vec<u32>,
}

#[test]
fn smollm2_in_f32_and_bf16() {
    let RealModel { model, cases } = read(&reference().join("smollm2-135m-instruct.json"));
    let mut model = model_in(&reroll_text::resolve_model(&model).unwrap());
    let rows: Vec<_> = cases
        .iter()
        .map(|case| Row { prompt: &case.prompt_ids, response: &case.response_ids })
        .collect();
    let prompts: Vec<_> = rows.iter().map(|row| row.prompt).collect();
    let responses = greedy(&model, &prompts, cases[0].greedy_ids.len());
    for ((case, output), (ids, _)) in
        cases.iter().zip(model.score(&rows, 1.0).unwrap()).zip(responses)
    {
        assert_close(&output.log_probs, &case.response_log_probs, 5e-4, &case.name);
        assert_eq!(ids, case.greedy_ids, "{}", case.name);
    }

    model.precision = Precision::Bf16;
    let mut drifts = Vec::new();
    for (case, output) in cases.iter().zip(model.score(&rows, 1.0).unwrap()) {
        assert_close(&output.log_probs, &case.response_log_probs, 0.5, &case.name);
        drifts.extend(
            output.log_probs.iter().zip(&case.response_log_probs).map(|(a, b)| (a - b).abs()),
        );
    }
    let mean = drifts.iter().sum::<f32>() / drifts.len() as f32;
    assert!(mean < 0.08, "bf16 drifts by {mean} on average");
}

#[test]
fn smollm2_on_devices() {
    let RealModel { model, cases } = read(&reference().join("smollm2-135m-instruct.json"));
    let mut role = Role::frozen(model_in(&reroll_text::resolve_model(&model).unwrap()).weights);
    let rows: Vec<_> = cases
        .iter()
        .map(|case| Row { prompt: &case.prompt_ids, response: &case.response_ids })
        .collect();
    let expected: Vec<_> = cases.iter().flat_map(|case| case.response_log_probs.clone()).collect();
    for backend in device::devices() {
        for (precision, most, usual) in [(Precision::F32, 5e-4, 5e-4), (Precision::Bf16, 0.5, 0.08)]
        {
            let outputs =
                device::turn(&mut role, Backend { precision, ..backend }).score(&rows, 1.0);
            let found: Vec<_> =
                outputs.unwrap().into_iter().flat_map(|row| row.log_probs).collect();
            let drifts = found.iter().zip(&expected).map(|(a, b)| (a - b).abs());
            let mean = drifts.sum::<f32>() / found.len() as f32;
            assert!(mean < usual, "{precision:?} drifts by {mean} on average");
            assert_close(&found, &expected, most, &model);
        }
    }
}
