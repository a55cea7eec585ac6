//! Phi-3 and Phi-4 fuse their projections, and may rotate only a part of each head.

use serde_json::json;

use super::with_usual_defaults;
use crate::description::architecture::{Architecture, Rope};
use crate::description::keys::{Described, Keys};

pub(super) fn phi3(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys.or(json!({
        "rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
    })));
    let mut settings = Rope::settings(&keys)?;
    // Its first releases had other names for LongRoPE.
    if ["su", "yarn"].contains(&Rope::kind(&settings)?.as_str()) {
        settings.0.insert("rope_type".to_owned(), "longrope".into());
    }
    let model = Architecture::plain(&keys, Rope::new(&keys, &settings)?)?;
    Ok(Architecture { has_fused_tensors: true, ..model.windowed(&keys, |_| true)? })
}
