//! OLMo 2 norms the output of each block, and its queries and keys over all heads.

use serde_json::json;

use super::with_usual_defaults;
use crate::description::architecture::{Architecture, Norms, QkNorm};
use crate::description::keys::{Described, Keys};

pub(super) fn olmo2(keys: Keys) -> Described<Architecture> {
    let model = Architecture::usual(&with_usual_defaults(keys.or(json!({"rms_norm_eps": 1e-5}))))?;
    Ok(Architecture { norms: Norms::After, qk_norm: Some(QkNorm::AllHeads), ..model })
}
