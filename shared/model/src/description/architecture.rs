//! What a model's `config.json` says about its maths.

use std::f32::consts::TAU;
use std::path::Path;

use reroll_protocol::{Failure, ModelSource};
use serde::Deserialize;

use crate::description::{CONFIG_FILE, read_json};
use crate::{Error, Result};

/// Model types that the engine computes, each with the start of its classes' names.
const FAMILIES: [(&str, &str); 3] = [("llama", "Llama"), ("qwen2", "Qwen2"), ("qwen3", "Qwen3")];
/// The endings of the transformers class names that a policy, and a critic, may have.
const POLICY_CLASSES: [&str; 1] = ["ForCausalLM"];
const CRITIC_CLASSES: [&str; 3] =
    ["ForCausalLM", "ForSequenceClassification", "ForTokenClassification"];

/// Far above any real model, and low enough that no product of sizes overflows.
const WIDTH_MAX: usize = 1 << 22;
const COUNT_MAX: usize = 1 << 11;

/// The shape of a supported decoder-only transformer.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
    pub(crate) norm_epsilon: f32,
    pub(crate) rope_frequencies: Vec<f32>,
    pub(crate) output: Output,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    pub(crate) mlp_bias: bool,
    pub(crate) qk_norm: bool,
}

/// What the last layer feeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Output {
    /// Logits, from the embedding matrix.
    TiedLogits,
    Logits,
    /// One number for each token.
    Value,
}

/// The attention heads of one layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    /// Query heads that share one key/value head.
    pub fn group(self) -> usize {
        self.query / self.key_value
    }

    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }
}

impl Architecture {
    /// Reads `config.json` in `folder`, and refuses by name whatever the engine would compute
    /// differently from transformers. It opens no weights, so it is cheap.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_one_of(folder, &POLICY_CLASSES)
    }

    /// Like [`Architecture::read`], with a value head in place of the model's own.
    pub fn read_critic(folder: &Path) -> Result<Self> {
        Ok(Self { output: Output::Value, ..Self::read_one_of(folder, &CRITIC_CLASSES)? })
    }

    fn read_one_of(folder: &Path, classes: &[&str]) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
        let unsupported = |feature| Error::Unsupported { path: path.clone(), feature };
        // Other families lay their files out differently, so the family is judged first.
        read_json::<Family>(&path)?.check(classes).map_err(unsupported)?;
        let file: ConfigFile = read_json(&path)?;
        file.check_features().map_err(unsupported)?;
        file.architecture().map_err(|problem| Error::invalid(&path, problem))
    }

    /// Reads the architecture of a run's model. Fails if its `config.json` has changed.
    pub fn read_source(source: &ModelSource) -> std::result::Result<Self, Failure> {
        source.verify(|name| name == CONFIG_FILE)?;
        Ok(Self::read(&source.folder)?)
    }

    /// Token ids run from 0 to one less than this.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let size = self.vocab_size;
        match tokens.iter().find(|&&token| token as usize >= size) {
            Some(token) => Err(Error::Input(format!(
                "token id {token} is outside the model's vocabulary of {size}"
            ))),
            None => Ok(()),
        }
    }

    /// Rotary frequencies in radians a position, after any scaling.
    pub fn rope_frequencies(&self) -> &[f32] {
        &self.rope_frequencies
    }
}

#[derive(Deserialize)]
struct Family {
    model_type: String,
    architectures: Option<Vec<String>>,
}

impl Family {
    fn check(&self, endings: &[&str]) -> std::result::Result<(), String> {
        let named = self.architectures.as_ref().and_then(|names| names.first());
        let classes = FAMILIES.iter().flat_map(|(model_type, start)| {
            endings.iter().map(move |ending| (*model_type, format!("{start}{ending}")))
        });
        let supported = classes.clone().any(|(model_type, class)| {
            self.model_type == model_type && named.is_none_or(|name| *name == class)
        });
        if supported {
            return Ok(());
        }
        let name = named.unwrap_or(&self.model_type);
        let classes = classes.map(|(_, class)| class).collect::<Vec<_>>().join(", ");
        Err(format!("reroll runs {classes}; architecture {name} (type {})", self.model_type))
    }
}

#[derive(Deserialize)]
struct ConfigFile {
    model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    attention_dropout: Option<f64>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    partial_rotary_factor: Option<f64>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<String>>,
    quantization_config: Option<Quantization>,
}

#[derive(Clone, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    legacy_type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

#[derive(Deserialize)]
struct Quantization {
    quant_method: Option<String>,
}

impl ConfigFile {
    fn rope(&self) -> Rope {
        self.rope_scaling.clone().or_else(|| self.rope_parameters.clone()).unwrap_or_default()
    }

    fn check_features(&self) -> std::result::Result<(), String> {
        if let Some(quantization) = &self.quantization_config {
            let method = quantization.quant_method.as_deref().unwrap_or("quantization_config");
            return Err(format!("a quantised model ({method})"));
        }
        if let Some(name) = self.hidden_act.as_deref().filter(|n| !matches!(*n, "silu" | "swish")) {
            return Err(format!("hidden_act {name}"));
        }
        let rope = self.rope();
        if !matches!(rope.kind(), "default" | "llama3") {
            return Err(format!("rope type {}", rope.kind()));
        }
        let partial = rope.partial_rotary_factor.or(self.partial_rotary_factor);
        if let Some(factor) = partial.filter(|factor| *factor != 1.0) {
            return Err(format!("partial_rotary_factor {factor}"));
        }
        if let Some(rate) = self.attention_dropout.filter(|rate| *rate != 0.0) {
            return Err(format!("attention_dropout {rate}"));
        }
        if let Some(kind) = self.layer_types.iter().flatten().find(|k| *k != "full_attention") {
            return Err(format!("layer type {kind}"));
        }
        // Without `layer_types`, the window applies from layer `max_window_layers` on.
        let windowed = self.max_window_layers.unwrap_or(28) < self.num_hidden_layers;
        if self.layer_types.is_none() && self.use_sliding_window == Some(true) && windowed {
            return Err("sliding-window attention (use_sliding_window)".into());
        }
        Ok(())
    }

    fn heads(&self) -> std::result::Result<Heads, String> {
        let query = within("num_attention_heads", self.num_attention_heads, COUNT_MAX)?;
        let key_value = self.num_key_value_heads.unwrap_or(query);
        if !query.is_multiple_of(key_value) {
            return Err(format!(
                "num_key_value_heads {key_value} does not divide num_attention_heads {query}"
            ));
        }
        let usual_size = if self.model_type == "qwen3" { 128 } else { self.hidden_size / query };
        let size = within("head_dim", self.head_dim.unwrap_or(usual_size), COUNT_MAX)?;
        if !size.is_multiple_of(2) {
            return Err(format!("head_dim {size} is odd, so its values cannot rotate in pairs"));
        }
        Ok(Heads { query, key_value, size })
    }

    fn architecture(&self) -> std::result::Result<Architecture, String> {
        let heads = self.heads()?;
        let rope = self.rope();
        let theta = rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0);
        let tied = self.tie_word_embeddings == Some(true);
        let qwen2 = self.model_type == "qwen2";
        let attention_bias = self.attention_bias == Some(true);
        Ok(Architecture {
            vocab_size: within("vocab_size", self.vocab_size, WIDTH_MAX)?,
            hidden_size: within("hidden_size", self.hidden_size, WIDTH_MAX)?,
            intermediate_size: within("intermediate_size", self.intermediate_size, WIDTH_MAX)?,
            layers: within("num_hidden_layers", self.num_hidden_layers, COUNT_MAX)?,
            heads,
            norm_epsilon: positive("rms_norm_eps", self.rms_norm_eps.or(Some(1e-6)))?,
            rope_frequencies: rope.frequencies(positive("rope_theta", Some(theta))?, heads.size)?,
            output: if tied { Output::TiedLogits } else { Output::Logits },
            // Qwen2 always has these biases, and no key says so.
            qkv_bias: qwen2 || attention_bias,
            output_bias: !qwen2 && attention_bias,
            mlp_bias: self.model_type == "llama" && self.mlp_bias == Some(true),
            qk_norm: self.model_type == "qwen3",
        })
    }
}

impl Rope {
    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.legacy_type.as_deref()).unwrap_or("default")
    }

    fn frequencies(&self, theta: f32, head_size: usize) -> std::result::Result<Vec<f32>, String> {
        let plain =
            (0..head_size).step_by(2).map(|i| theta.powf(i as f32 / head_size as f32).recip());
        if self.kind() != "llama3" {
            return Ok(plain.collect());
        }
        let factor = positive("the rope's factor", self.factor)?;
        let low = positive("low_freq_factor", self.low_freq_factor)?;
        let high = positive("high_freq_factor", self.high_freq_factor)?;
        let context =
            positive("original_max_position_embeddings", self.original_max_position_embeddings)?;
        if high < low {
            return Err(format!("high_freq_factor {high} is below low_freq_factor {low}"));
        }
        // Waves that turn often within the original context stay; slow ones are stretched.
        let scaled = plain.map(|frequency| {
            let turns = context * frequency / TAU;
            let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
            (1.0 - kept) * frequency / factor + kept * frequency
        });
        Ok(scaled.collect())
    }
}

fn within(key: &str, value: usize, max: usize) -> std::result::Result<usize, String> {
    if (1..=max).contains(&value) {
        Ok(value)
    } else {
        Err(format!("{key} is {value}, but must be between 1 and {max}"))
    }
}

fn positive(key: &str, value: Option<f32>) -> std::result::Result<f32, String> {
    value.filter(|v| v.is_finite() && *v > 0.0).ok_or(format!("{key} must be a positive number"))
}
