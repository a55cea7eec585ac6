//! SmolLM3 leaves some layers without a rope. Earlier SmolLMs are Llamas.

use serde_json::json;

use super::with_usual_defaults;
use crate::description::architecture::Architecture;
use crate::description::keys::{COUNT_MAX, Described, Keys};

pub(super) fn smollm3(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys.or(json!({
        "rope_theta": 2e6, "num_key_value_heads": 4, "no_rope_layer_interval": 4, "tie_word_embeddings": true,
    })));
    let model = Architecture { mlp_bias: keys.flag("mlp_bias"), ..Architecture::usual(&keys)? };
    let interval = keys.size("no_rope_layer_interval", COUNT_MAX)?;
    // Despite the key's name, 1 stands for a layer that has a rope.
    let listed = keys.for_each_layer::<u8>("no_rope_layers", model.layers)?;
    let rotates = |layer: usize| {
        listed.as_ref().map_or(!(layer + 1).is_multiple_of(interval), |listed| listed[layer] != 0)
    };
    let mut model =
        model.windowed(&keys, |layer| keys.flag("use_sliding_window") && !rotates(layer))?;
    for (layer, attention) in model.attention.iter_mut().enumerate() {
        attention.rope = rotates(layer).then_some(0);
    }
    Ok(model)
}
