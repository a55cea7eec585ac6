//! The one description of a decoder, which every backend reads.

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
    pub const PLAIN: Self = Self { window: None, rope: Some(0) };
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    /// Radians a position, for each pair of values that rotates. The rest of a head stays as it is.
    pub frequencies: Vec<f32>,
    /// LongRoPE: a sequence of more than this many tokens takes these frequencies throughout.
    pub long: Option<(usize, Vec<f32>)>,
    /// Multiplies what has been rotated.
    pub scale: f32,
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
