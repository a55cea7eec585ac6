//! Llama, and the many models that share its class.

use super::with_usual_defaults;
use crate::description::architecture::Architecture;
use crate::description::keys::{Described, Keys};

pub(super) fn llama(keys: Keys) -> Described<Architecture> {
    let keys = with_usual_defaults(keys);
    Ok(Architecture { mlp_bias: keys.flag("mlp_bias"), ..Architecture::usual(&keys)? })
}
