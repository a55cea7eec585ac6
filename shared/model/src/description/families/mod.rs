//! Each family's file turns its `config.json` into an [`Architecture`]. It states the defaults that
//! transformers gives to absent keys, and how the family differs from a Llama.

mod common;
mod gemma;
mod granite;
mod llama;
mod mistral;
mod olmo;
mod phi;
mod qwen;
mod smollm;

use serde_json::json;

use super::architecture::{Architecture, ExpertTensors, Experts};
use super::keys::{COUNT_MAX, Described, Fault, Keys, WIDTH_MAX};

/// The endings of the transformers class names that a policy, and a critic, may have.
pub(super) const POLICY_CLASSES: [&str; 1] = ["ForCausalLM"];
pub(super) const CRITIC_CLASSES: [&str; 3] =
    ["ForCausalLM", "ForSequenceClassification", "ForTokenClassification"];

type Describe = fn(Keys) -> Described<Architecture>;

/// Each `model_type`, with the start of its classes' names.
const FAMILIES: [(&str, &str, Describe); 13] = [
    ("gemma2", "Gemma2", gemma::gemma2),
    ("gemma3_text", "Gemma3", gemma::gemma3),
    ("granite", "Granite", granite::granite),
    ("granitemoe", "GraniteMoe", granite::granite_moe),
    ("llama", "Llama", llama::llama),
    ("mistral", "Mistral", mistral::mistral),
    ("mixtral", "Mixtral", mistral::mixtral),
    ("olmo2", "Olmo2", olmo::olmo2),
    ("phi3", "Phi3", phi::phi3),
    ("qwen2", "Qwen2", qwen::qwen2),
    ("qwen3", "Qwen3", qwen::qwen3),
    ("qwen3_moe", "Qwen3Moe", qwen::qwen3_moe),
    ("smollm3", "SmolLM3", smollm::smollm3),
];

/// The `model_type`s that the built-in engine computes.
pub fn model_types() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|family| family.0)
}

/// The model's class must have one of these `endings`.
pub(super) fn describe(keys: Keys, endings: &[&str]) -> Described<Architecture> {
    if keys.has("quantization_config") {
        let method: Option<String> = keys.within("quantization_config")?.get("quant_method")?;
        let method = method.as_deref().unwrap_or("quantization_config");
        return Err(Fault::Invalid(format!("a quantised model ({method}) cannot be trained")));
    }
    let model_type: Option<String> = keys.get("model_type")?;
    let model_type = model_type.ok_or(Fault::Invalid("model_type is missing".to_owned()))?;
    let class = keys.get::<Vec<String>>("architectures")?.and_then(|it| it.into_iter().next());
    let is_class = |start: &str, name: &str| {
        name.starts_with(start) && endings.iter().any(|ending| name.ends_with(ending))
    };
    let family = FAMILIES.iter().find(|(own_type, start, _)| {
        *own_type == model_type && class.as_ref().is_none_or(|name| is_class(start, name))
    });
    let Some((.., describe)) = family else {
        let name = class.as_ref().unwrap_or(&model_type);
        return Err(Fault::Unsupported(format!("the architecture {name} (type {model_type})")));
    };
    describe(keys)
}

/// Llama's defaults, which most families share.
fn with_usual_defaults(keys: Keys) -> Keys {
    keys.or(json!({"rms_norm_eps": 1e-6, "rope_theta": 1e4}))
}

/// Experts in every layer, whose weights add up to 1. `size_key` gives their width.
fn experts(
    keys: &Keys,
    size_key: &str,
    router: &'static str,
    tensors: ExpertTensors,
) -> Described<Experts> {
    let count_key = if keys.has("num_experts") { "num_experts" } else { "num_local_experts" };
    let count = keys.size(count_key, COUNT_MAX)?;
    Ok(Experts {
        count,
        per_token: keys.size("num_experts_per_tok", count)?,
        intermediate_size: keys.size(size_key, WIDTH_MAX)?,
        normalizes: true,
        dense_layers: Vec::new(),
        router,
        tensors,
    })
}
