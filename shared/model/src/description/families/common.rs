//! What the families' descriptions start from.

use crate::description::architecture::{Architecture, Attention, Norms, Output, Rope, Scales};
use crate::description::keys::{COUNT_MAX, Described, Fault, Keys, WIDTH_MAX};

impl Architecture {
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
}
