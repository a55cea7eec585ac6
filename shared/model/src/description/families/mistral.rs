//! Mistral has a window in every layer, and Mixtral has experts too.

use serde_json::json;

use super::{experts, with_usual_defaults};
use crate::description::architecture::{Architecture, ExpertTensors, Rope};
use crate::description::keys::{Described, Keys};

pub(super) fn mistral(keys: Keys) -> Described<Architecture> {
    let keys =
        with_usual_defaults(keys.or(json!({"num_key_value_heads": 8, "sliding_window": 4096})));
    Architecture::plain(&keys, Rope::usual(&keys)?)?.windowed(&keys, |_| true)
}

pub(super) fn mixtral(keys: Keys) -> Described<Architecture> {
    let keys = keys.or(json!({
        "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
        "num_local_experts": 8, "num_experts_per_tok": 2,
    }));
    let tensors =
        ExpertTensors::Apart { module: "block_sparse_moe.experts", parts: ["w1", "w3", "w2"] };
    let experts = experts(&keys, "intermediate_size", "block_sparse_moe.gate", tensors)?;
    Ok(Architecture { experts: Some(experts), ..mistral(keys)? })
}
