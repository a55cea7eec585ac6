//! The one description of a decoder, which every backend reads.

use std::path::Path;

use reroll_protocol::{Failure, ModelSource};

use super::families::{self, CRITIC_CLASSES, POLICY_CLASSES};
use super::keys::{COUNT_MAX, Described, Fault, Keys, WIDTH_MAX};
use super::rope::Rope;
use super::{CONFIG_FILE, read_json};
use crate::{Error, Result};

/// The shape and the maths of a decoder-only transformer.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
    pub(crate) output: Output,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    pub(crate) mlp_bias: bool,
    /// Whether the files hold `qkv_proj` and `gate_up_proj`, each as one tensor.
    pub(crate) has_fused_tensors: bool,
    /// Whether the config says that the files are in bf16.
    pub(crate) is_stored_in_bf16: bool,
    pub(crate) norms: Norms,
    pub(crate) norm_epsilon: f32,
    /// Whether a norm multiplies by 1 plus its weight.
    pub(crate) has_centred_norms: bool,
    pub(crate) qk_norm: Option<QkNorm>,
    pub(crate) activation: Activation,
    pub(crate) ropes: Vec<Rope>,
    /// One for each layer.
    pub(crate) attention: Vec<Attention>,
    pub(crate) scales: Scales,
    pub(crate) experts: Option<Experts>,
}

/// Where attention and the MLP each have a norm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Norms {
    Before,
    After,
    Around,
}

/// What queries and keys are normed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum QkNorm {
    EachHead,
    AllHeads,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Silu,
    Gelu,
    GeluTanh,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    /// How many tokens each one sees, itself included. None for all before it.
    pub window: Option<usize>,
    /// An index into `ropes`. None if the layer does not rotate.
    pub rope: Option<usize>,
}

impl Attention {
    const PLAIN: Self = Self { window: None, rope: Some(0) };
}

/// Factors, and the caps that `tanh` keeps values within.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scales {
    pub embedding: f64,
    /// None for 1/√head size.
    pub attention: Option<f64>,
    pub attention_cap: Option<f64>,
    /// Of what attention and the MLP add to the stream.
    pub residual: f64,
    pub logits: f64,
    pub logit_cap: Option<f64>,
}

impl Scales {
    pub const PLAIN: Self = Self {
        embedding: 1.0,
        attention: None,
        attention_cap: None,
        residual: 1.0,
        logits: 1.0,
        logit_cap: None,
    };
}

/// Several small MLPs in place of one, of which a router picks a few for each token.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Experts {
    pub count: usize,
    pub per_token: usize,
    pub intermediate_size: usize,
    /// Whether the picked experts' weights are scaled to add up to 1.
    pub normalizes: bool,
    /// The layers that keep a plain MLP.
    pub dense_layers: Vec<usize>,
    /// The router's name within a layer.
    pub router: &'static str,
    pub tensors: ExpertTensors,
}

/// How the experts' tensors are named within a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExpertTensors {
    /// `{module}.{expert}.{part}`, for the gate, the up and the down projection.
    Apart { module: &'static str, parts: [&'static str; 3] },
    /// Two tensors that each hold all experts.
    Stacked { gate_up: &'static str, down: &'static str },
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
        families::describe(Keys(read_json(&path)?), classes).map_err(|fault| match fault {
            Fault::Invalid(problem) => Error::invalid(&path, problem),
            Fault::Unsupported(feature) => Error::Unsupported { path, feature },
        })
    }

    /// What all families have in common: a Llama without biases.
    pub(super) fn plain(keys: &Keys, rope: Rope) -> Described<Self> {
        let layers = keys.size("num_hidden_layers", COUNT_MAX)?;
        let dtype = keys.get::<String>("dtype")?.or(keys.get("torch_dtype")?);
        let is_tied = keys.flag("tie_word_embeddings");
        Ok(Self {
            vocab_size: keys.size("vocab_size", WIDTH_MAX)?,
            hidden_size: keys.size("hidden_size", WIDTH_MAX)?,
            intermediate_size: keys.size("intermediate_size", WIDTH_MAX)?,
            layers,
            heads: keys.heads()?,
            output: if is_tied { Output::TiedLogits } else { Output::Logits },
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
            has_fused_tensors: false,
            is_stored_in_bf16: dtype.as_deref() == Some("bfloat16"),
            norms: Norms::Before,
            norm_epsilon: keys.positive("rms_norm_eps")? as f32,
            has_centred_norms: false,
            qk_norm: None,
            activation: keys.activation("hidden_act")?,
            ropes: vec![rope],
            attention: vec![Attention::PLAIN; layers],
            scales: Scales::PLAIN,
            experts: None,
        })
    }

    /// As [`Architecture::plain`], with the usual rope and the biases of `attention_bias`.
    pub(super) fn usual(keys: &Keys) -> Described<Self> {
        let bias = keys.flag("attention_bias");
        Ok(Self { qkv_bias: bias, output_bias: bias, ..Self::plain(keys, Rope::usual(keys)?)? })
    }

    /// Gives `sliding_window` to the layers that `layer_types` names, or else to those that `slide`.
    pub(super) fn windowed(
        mut self,
        keys: &Keys,
        slides: impl Fn(usize) -> bool,
    ) -> Described<Self> {
        let listed = keys.for_each_layer::<String>("layer_types", self.layers)?;
        let context = keys.get("max_position_embeddings")?.unwrap_or(usize::MAX);
        for (index, attention) in self.attention.iter_mut().enumerate() {
            let slides = match listed.as_ref().map(|types| types[index].as_str()) {
                None => slides(index) && keys.has("sliding_window"),
                Some("full_attention") => false,
                Some("sliding_attention") => true,
                Some(other) => return Err(Fault::Unsupported(format!("layer type {other}"))),
            };
            let window = slides.then(|| keys.size("sliding_window", usize::MAX)).transpose()?;
            attention.window = window.filter(|window| *window < context);
        }
        Ok(self)
    }

    /// The first thing about it that the CPU's own kernels cannot compute. libtorch's backend can.
    pub fn beyond_kernels(&self) -> Option<&'static str> {
        let rope = &self.ropes[0];
        let has_plain_norms = self.norms == Norms::Before
            && !self.has_centred_norms
            && self.qk_norm != Some(QkNorm::AllHeads);
        let has_plain_rope = rope.long.is_none()
            && rope.scale == 1.0
            && 2 * rope.frequencies.len() == self.heads.size;
        let features = [
            (self.experts.is_some(), "experts"),
            (!has_plain_norms, "norms"),
            (self.attention.iter().any(|it| it.window.is_some()), "sliding window"),
            (
                !has_plain_rope || self.attention.iter().any(|it| *it != Attention::PLAIN),
                "rotary embedding",
            ),
            (self.scales != Scales::PLAIN, "scales"),
            (self.activation != Activation::Silu, "activation"),
        ];
        features.into_iter().find_map(|(has, name)| has.then_some(name))
    }

    /// The MLP's width for one token, over all of its experts.
    pub(crate) fn active_intermediate_size(&self) -> usize {
        let of_experts = |it: &Experts| it.per_token * (it.intermediate_size + self.hidden_size);
        self.experts.as_ref().map_or(self.intermediate_size, of_experts)
    }

    /// Whether a sequence of this many tokens takes LongRoPE's second set of frequencies.
    pub(crate) fn is_long(&self, tokens: usize) -> bool {
        self.ropes[0].long.as_ref().is_some_and(|(context, _)| tokens > *context)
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

    /// The first rope's frequencies in radians a position, after any scaling.
    pub fn rope_frequencies(&self) -> &[f32] {
        &self.ropes[0].frequencies
    }
}
