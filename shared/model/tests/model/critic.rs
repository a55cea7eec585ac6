//! The value head. `critic.py` writes the expected numbers.

use std::path::Path;

use reroll_model::{Backend, Critic, Error, Gradients, Precision, Row, Weights};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, from_value};

use crate::{assert_close, copy_of, device, fixtures, norm, tiny};

const PROMPT: &[u32] = &[3, 9, 4, 7];
const ROWS: [Row; 3] = [
    Row { prompt: PROMPT, response: &[5, 6, 2] },
    Row { prompt: PROMPT, response: &[5, 8, 8, 1, 2] },
    Row { prompt: PROMPT, response: &[11] },
];
const BIAS: f32 = 0.25;

/// How a library saves a model with a value head.
struct Saved {
    class: &'static str,
    backbone_prefix: &'static str,
    head: &'static str,
    outputs: usize,
    has_bias: bool,
}

const TOKEN_CLASSIFIER: Saved = Saved {
    class: "ForTokenClassification",
    backbone_prefix: "",
    head: "score",
    outputs: 1,
    has_bias: true,
};

fn with_head(name: &str, saved: &Saved) -> tempfile::TempDir {
    let folder = copy_of(&fixtures().join(name));
    let (config, weights) =
        (folder.path().join("config.json"), folder.path().join("model.safetensors"));
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&config, text.replace("ForCausalLM", saved.class)).unwrap();
    let hidden = serde_json::from_str::<Value>(&text).unwrap()["hidden_size"].as_u64().unwrap();

    let bytes = std::fs::read(&weights).unwrap();
    let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.retain(|(name, _)| name != "lm_head.weight");
    tensors.iter_mut().for_each(|(name, _)| name.insert_str(0, saved.backbone_prefix));
    let head = Vec::from_iter((0..hidden).map(|at| ((at % 7) as f32 - 3.0) / 16.0));
    let head = head.repeat(saved.outputs);
    let view = |shape, values| {
        TensorView::new(Dtype::F32, shape, bytemuck::cast_slice::<f32, u8>(values)).unwrap()
    };
    tensors.push((
        format!("{}.weight", saved.head),
        view(vec![saved.outputs, hidden as usize], &head),
    ));
    if saved.has_bias {
        tensors.push((format!("{}.bias", saved.head), view(vec![1], &[BIAS])));
    }
    std::fs::write(&weights, safetensors::serialize(tensors, None).unwrap()).unwrap();
    folder
}

fn critic_in(folder: &Path) -> Critic {
    reroll_model::set_threads(1);
    Critic { weights: Weights::read_critic(folder).unwrap(), precision: Precision::F32 }
}

fn expected(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("critic.json")).unwrap()[name].take()
}

fn expected_values(name: &str) -> Vec<f32> {
    from_value::<Vec<Vec<f32>>>(expected(name)["values"].take()).unwrap().concat()
}

/// Of half the sum of the squared values.
fn gradients(critic: &Critic, kept_bytes_max: usize) -> Gradients {
    let mut totals = Gradients::new(&critic.weights).unwrap();
    let pass = critic.forward(&ROWS, kept_bytes_max).unwrap();
    let values = pass.outputs().to_vec();
    assert_eq!(values, critic.values(&ROWS).unwrap());
    pass.backward(&values, &mut totals).unwrap();
    totals
}

#[test]
fn values_and_gradients_equal_those_of_transformers() {
    for name in ["llama-gqa-tied", "qwen3"] {
        let critic = critic_in(with_head(name, &TOKEN_CLASSIFIER).path());
        let values = critic.values(&ROWS).unwrap().concat();
        assert_close(&values, &expected_values(name), 1e-5, name);
        let (totals, wanted) = (gradients(&critic, usize::MAX), expected(name)["gradients"].take());
        assert_eq!(totals.tensors().count(), wanted.as_object().unwrap().len());
        for (tensor, gradient) in totals.tensors() {
            let wanted: [f32; 2] = from_value(wanted[tensor].clone()).unwrap();
            let found = [norm(gradient.iter().copied()) as f32, gradient.iter().sum()];
            assert_close(&found, &wanted, 1e-5 + 1e-4 * wanted[0], tensor);
        }
        assert!(gradients(&critic, 0).tensors().eq(totals.tensors()), "recomputation is exact");

        let narrow = Critic { precision: Precision::Bf16, ..critic };
        assert_close(&narrow.values(&ROWS).unwrap().concat(), &values, 0.05, name);
        assert!((gradients(&narrow, usize::MAX).norm() / totals.norm() - 1.0).abs() < 0.05);
    }
}

#[test]
fn parity_of_values_and_gradients_on_devices() {
    for (backend, name) in
        device::devices().into_iter().flat_map(|on| [(on, "llama-gqa-tied"), (on, "qwen3")])
    {
        let mut role =
            device::trained(&critic_in(with_head(name, &TOKEN_CLASSIFIER).path()).weights);
        for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 0.05)] {
            let mut turn = device::turn(&mut role, Backend { precision, ..backend });
            assert_close(
                &turn.values(&ROWS).unwrap().concat(),
                &expected_values(name),
                tolerance,
                name,
            );
            turn.backpropagate_values(&ROWS, |values| Ok::<_, Error>(values.to_vec())).unwrap();
            let wanted = expected(name)["gradients"].take();
            for (tensor, gradient) in turn.gradients().unwrap().tensors() {
                let wanted: [f32; 2] = from_value(wanted[tensor].clone()).unwrap();
                let found = [norm(gradient.iter().copied()) as f32, gradient.iter().sum()];
                match precision {
                    Precision::F32 => {
                        assert_close(&found, &wanted, 1e-5 + 1e-4 * wanted[0], tensor)
                    }
                    Precision::Bf16 => {
                        assert_close(&found[..1], &wanted[..1], 0.1 * wanted[0], tensor)
                    }
                }
            }
        }
    }
}

#[test]
fn a_head_is_read_from_each_librarys_layout() {
    let trl = Saved { class: "ForCausalLM", head: "v_head.summary", ..TOKEN_CLASSIFIER };
    let wrapped = Saved { backbone_prefix: "pretrained_model.", ..trl };
    let sequences =
        Saved { class: "ForSequenceClassification", has_bias: false, ..TOKEN_CLASSIFIER };
    for saved in [trl, wrapped, sequences] {
        let mut values =
            critic_in(with_head("qwen3", &saved).path()).values(&ROWS).unwrap().concat();
        values.iter_mut().filter(|_| !saved.has_bias).for_each(|value| *value += BIAS);
        assert_close(&values, &expected_values("qwen3"), 1e-5, saved.head);
    }
    let two_labels = with_head("qwen3", &Saved { outputs: 2, ..TOKEN_CLASSIFIER });
    let refusal = Weights::read_critic(two_labels.path()).unwrap_err().to_string();
    assert!(refusal.contains("a critic or a reward model has one output"), "{refusal}");
    assert!(Weights::read(two_labels.path()).is_err(), "a classifier is no policy");
}

#[test]
fn a_language_model_always_gets_the_same_random_head() {
    let name = "qwen2-sharded-bf16";
    let (critic, policy) = (critic_in(&fixtures().join(name)), tiny(name));
    assert_eq!(critic.weights.digest(), critic_in(&fixtures().join(name)).weights.digest());
    let (_, head) =
        critic.weights.tensors().unwrap().find(|(name, _)| *name == "score.weight").unwrap();
    let spread =
        (head.iter().map(|weight| weight * weight).sum::<f32>() / head.len() as f32).sqrt();
    assert!((0.015..0.025).contains(&spread), "{spread}");
    let in_backbone = |(name, _): &(&str, &[f32])| name.starts_with("model.");
    let backbone = policy.weights.tensors().unwrap().filter(in_backbone);
    assert!(critic.weights.tensors().unwrap().filter(in_backbone).eq(backbone));
}
