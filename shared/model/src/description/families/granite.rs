//! Granite is a Llama with four constant factors, with or without experts.

use serde_json::json;

use super::{experts, with_usual_defaults};
use crate::description::architecture::{Architecture, ExpertTensors, Scales};
use crate::description::keys::{Described, Keys};

pub(super) fn granite(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys);
    let factor = |key| Ok(keys.positive_if_set(key)?.unwrap_or(1.0));
    let scales = Scales {
        embedding: factor("embedding_multiplier")?,
        attention: Some(factor("attention_multiplier")?),
        residual: factor("residual_multiplier")?,
        logits: factor("logits_scaling")?.recip(),
        ..Scales::PLAIN
    };
    Ok(Architecture { mlp_bias: keys.flag("mlp_bias"), scales, ..Architecture::usual(&keys)? })
}

pub(super) fn granite_moe(keys: Keys) -> Described<Architecture> {
    let keys = keys.or(json!({"num_local_experts": 8, "num_experts_per_tok": 2}));
    let tensors = ExpertTensors::Stacked {
        gate_up: "block_sparse_moe.input_linear",
        down: "block_sparse_moe.output_linear",
    };
    let experts = experts(&keys, "intermediate_size", "block_sparse_moe.router.layer", tensors)?;
    Ok(Architecture { experts: Some(experts), ..granite(keys)? })
}
