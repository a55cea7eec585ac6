//! Model folders as they come, whole or not, and the files that the engine writes.

use std::collections::BTreeMap;
use std::fs;

use reroll_model::{Architecture, export};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::*;

/// Shapes and values by name.
type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

pub fn edit_tensors(folder: &Path, edit: impl FnOnce(&mut Tensors)) {
    let path = folder.join("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        let values = view.data().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        tensors.insert(name, (view.shape().to_vec(), values.collect()));
    }
    edit(&mut tensors);
    let views = tensors.iter().map(|(name, (shape, values))| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

fn with_config(name: &str, changes: &Value) -> tempfile::TempDir {
    let copy = copy_of(&fixtures().join(name));
    let path = copy.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(path, config.to_string()).unwrap();
    copy
}

pub fn llama_with_all_biases() -> tempfile::TempDir {
    let copy = with_config("llama3-rope", &json!({"attention_bias": true, "mlp_bias": true}));
    edit_tensors(copy.path(), |tensors| {
        for (name, (shape, values)) in tensors.clone() {
            if let Some(stem) = name.strip_suffix("_proj.weight") {
                tensors.insert(
                    format!("{stem}_proj.bias"),
                    (vec![shape[0]], values[..shape[0]].to_vec()),
                );
            }
        }
    });
    copy
}

#[test]
fn other_maths_is_refused_by_name() {
    for (changes, named) in [
        (
            json!({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "hidden_size": null}),
            "GPT2LMHeadModel",
        ),
        (json!({"model_type": "qwen2_moe", "architectures": null}), "qwen2_moe"),
        (json!({"architectures": ["Qwen2ForSequenceClassification"]}), "SequenceClassification"),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 4.0}}), "dynamic"),
        (json!({"rope_parameters": {"rope_type": "linear"}}), "factor"),
        (json!({"rope_scaling": {"rope_type": "llama3"}}), "factor"),
        (json!({"rope_scaling": {"rope_type": "longrope", "short_factor": [1]}}), "short_factor"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "linear_attention"),
        (json!({"layer_types": ["full_attention"]}), "layer_types"),
        (json!({"hidden_act": "relu2"}), "relu2"),
        (
            json!({"model_type": "mixtral", "architectures": null, "num_experts_per_tok": 9}),
            "per_tok",
        ),
        (json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        (json!({"num_key_value_heads": 0}), "num_key_value_heads"),
        (json!({"num_hidden_layers": 1_000_000_000}), "num_hidden_layers"),
    ] {
        let error =
            Architecture::read(with_config("qwen2", &changes).path()).unwrap_err().to_string();
        assert!(error.contains(named) && error.contains("config.json"), "{error}");
    }
}

#[test]
fn a_window_that_no_layer_uses_and_a_byte_order_mark_change_nothing() {
    let copy = with_config("qwen2", &json!({"use_sliding_window": true, "sliding_window": 8}));
    let path = copy.path().join("config.json");
    fs::write(&path, format!("\u{feff}{}\r\n", fs::read_to_string(&path).unwrap())).unwrap();
    assert_eq!(&Architecture::read(copy.path()).unwrap(), tiny("qwen2").weights.architecture());
}

#[test]
fn missing_and_misshapen_tensors_and_files_are_named() {
    let error = |folder: &Path| Weights::read(folder).unwrap_err().to_string();
    let untied = with_config("qwen3", &json!({"tie_word_embeddings": false}));
    assert!(error(untied.path()).contains("tensor lm_head.weight is missing"));
    let wider = with_config("qwen3", &json!({"intermediate_size": 100}));
    assert!(error(wider.path()).contains("layers.0.mlp.gate_proj.weight has shape [96, 48]"));

    let (sharded, name) = (copy_of(&fixtures().join(TINY[4])), "model-00002-of-00002.safetensors");
    let bytes = fs::read(sharded.path().join(name)).unwrap();
    for len in [0, 5, 100, bytes.len() - 1] {
        fs::write(sharded.path().join(name), &bytes[..len]).unwrap();
        assert!(error(sharded.path()).contains(name));
    }
    fs::remove_file(sharded.path().join(name)).unwrap();
    assert!(error(sharded.path()).contains(name));
}

#[test]
fn f16_files_are_widened() {
    let copy = copy_of(&fixtures().join("qwen2"));
    let path = copy.path().join("model.safetensors");
    let (original, bytes) = (tiny("qwen2").weights, fs::read(&path).unwrap());
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let narrow = |values: &[f32]| {
        values.iter().flat_map(|&v| half::f16::from_f32(v).to_le_bytes()).collect()
    };
    let halves: Vec<(&str, Vec<u8>)> =
        original.tensors().unwrap().map(|(name, v)| (name, narrow(v))).collect();
    let views = halves.iter().map(|(name, bytes)| {
        (
            name,
            TensorView::new(Dtype::F16, file.tensor(name).unwrap().shape().to_vec(), bytes)
                .unwrap(),
        )
    });
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
    for ((name, found), (_, expected)) in
        Weights::read(copy.path()).unwrap().tensors().unwrap().zip(original.tensors().unwrap())
    {
        assert_close(found, expected, 1e-3, name);
    }
}

#[test]
fn a_flipped_bit_is_refused_and_a_failed_save_leaves_nothing() {
    let (weights, folder) = (tiny("qwen3").weights, tempfile::tempdir().unwrap());
    let path = folder.path().join("weights");
    weights.save(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    let error = Weights::load(&path, weights.architecture(), weights.digest()).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");

    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    let error = weights.save(&path).unwrap_err();
    assert!(error.to_string().starts_with("cannot write"), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_export_is_the_same_model_in_f32() {
    let (source, folder) = (copy_of(&fixtures().join(TINY[4])), tempfile::tempdir().unwrap());
    fs::write(source.path().join("chat_template.jinja"), "{{ messages }}").unwrap();
    let (weights, folder) = (Weights::read(source.path()).unwrap(), folder.path().join("new"));
    export(
        reroll_model::Trained::Weights(&weights),
        source.path(),
        &folder,
        Some(reroll_model::Dtype::F32),
    )
    .unwrap();
    assert_eq!(Weights::read(&folder).unwrap().digest(), weights.digest());
    let config: Value =
        serde_json::from_slice(&fs::read(folder.join("config.json")).unwrap()).unwrap();
    assert_eq!(config["dtype"], "float32");
    assert_eq!(fs::read_to_string(folder.join("chat_template.jinja")).unwrap(), "{{ messages }}");
}
