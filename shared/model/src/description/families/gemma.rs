//! Gemma norms both ends of each block, and gives most layers a window.

use serde_json::json;

use super::with_usual_defaults;
use crate::description::architecture::{Architecture, Norms, QkNorm, Rope, Scales};
use crate::description::keys::{COUNT_MAX, Described, Fault, Keys};

pub(super) fn gemma2(keys: Keys) -> Described<Architecture> {
    let keys = with_defaults(
        keys.or(json!({"attn_logit_softcapping": 50, "final_logit_softcapping": 30})),
    );
    let mut model = gemma(&keys, Rope::usual(&keys)?, 2)?;
    model.scales.attention_cap = keys.positive_if_set("attn_logit_softcapping")?;
    Ok(model)
}

/// Its layers with a window have a rope of their own.
pub(super) fn gemma3(keys: Keys) -> Described<Architecture> {
    let keys = with_defaults(keys.or(json!({
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6, "vocab_size": 262_208,
    })));
    let settings = |kind: &str, theta: &str| {
        Ok(keys.within("rope_parameters")?.within(kind)?.or(json!({"rope_theta": keys.0[theta]})))
    };
    let mut global = settings("full_attention", "rope_theta")?;
    global.0.extend(keys.within("rope_scaling")?.0);
    let period = keys.size("sliding_window_pattern", COUNT_MAX)?;
    let mut model = gemma(&keys, Rope::new(&keys, &global)?, period)?;
    model.ropes.push(Rope::new(&keys, &settings("sliding_attention", "rope_local_base_freq")?)?);
    let types = keys.for_each_layer::<String>("layer_types", model.layers)?;
    for (layer, attention) in model.attention.iter_mut().enumerate() {
        let usually = !(layer + 1).is_multiple_of(period);
        let is_local = types.as_ref().map_or(usually, |types| types[layer] == "sliding_attention");
        attention.rope = Some(usize::from(is_local));
    }
    Ok(Architecture { qk_norm: Some(QkNorm::EachHead), ..model })
}

fn with_defaults(keys: Keys) -> Keys {
    with_usual_defaults(keys).or(json!({
        "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    }))
}

/// One layer in every `period` has no window.
fn gemma(keys: &Keys, rope: Rope, period: usize) -> Described<Architecture> {
    if keys.flag("use_bidirectional_attention") {
        return Err(Fault::Unsupported("use_bidirectional_attention".to_owned()));
    }
    let model = Architecture::plain(keys, rope)?;
    let scales = Scales {
        embedding: (model.hidden_size as f64).sqrt(),
        attention: Some(keys.positive("query_pre_attn_scalar")?.sqrt().recip()),
        logit_cap: keys.positive_if_set("final_logit_softcapping")?,
        ..Scales::PLAIN
    };
    Ok(Architecture {
        qkv_bias: keys.flag("attention_bias"),
        output_bias: keys.flag("attention_bias"),
        norms: Norms::Around,
        has_centred_norms: true,
        activation: keys.activation("hidden_activation")?,
        scales,
        ..model.windowed(keys, |layer| !(layer + 1).is_multiple_of(period))?
    })
}
