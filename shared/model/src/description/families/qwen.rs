//! Qwen2 has biases, and Qwen3 norms each head of its queries and keys.

use serde_json::json;

use super::{experts, with_usual_defaults};
use crate::description::architecture::{Architecture, ExpertTensors, QkNorm};
use crate::description::keys::{COUNT_MAX, Described, Keys};

pub(super) fn qwen2(keys: Keys) -> Described<Architecture> {
    // It always has these biases, and no key says so.
    Ok(Architecture { qkv_bias: true, output_bias: false, ..with_late_windows(keys)? })
}

pub(super) fn qwen3(keys: Keys) -> Described<Architecture> {
    let model = with_late_windows(keys.or(json!({"head_dim": 128})))?;
    Ok(Architecture { qk_norm: Some(QkNorm::EachHead), ..model })
}

pub(super) fn qwen3_moe(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys.or(json!({
        "num_key_value_heads": 4, "sliding_window": 4096, "decoder_sparse_step": 1,
        "num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
    })));
    let model = Architecture::usual(&keys)?.windowed(&keys, |_| keys.flag("use_sliding_window"))?;
    let parts = ["gate_proj", "up_proj", "down_proj"];
    let tensors = ExpertTensors::Apart { module: "mlp.experts", parts };
    let mut experts = experts(&keys, "moe_intermediate_size", "mlp.gate", tensors)?;
    let step = keys.size("decoder_sparse_step", COUNT_MAX)?;
    experts.normalizes = keys.flag("norm_topk_prob");
    experts.dense_layers = keys.get("mlp_only_layers")?.unwrap_or_default();
    experts
        .dense_layers
        .extend((0..model.layers).filter(|layer| !(layer + 1).is_multiple_of(step)));
    Ok(Architecture { qk_norm: Some(QkNorm::EachHead), experts: Some(experts), ..model })
}

/// If there is a window, it applies from layer `max_window_layers` on.
fn with_late_windows(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys.or(json!({"sliding_window": 4096})));
    let first = keys.get("max_window_layers")?.unwrap_or(28);
    Architecture::usual(&keys)?
        .windowed(&keys, |layer| keys.flag("use_sliding_window") && layer >= first)
}
