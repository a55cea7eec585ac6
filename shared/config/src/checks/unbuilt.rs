//! Valid values of honoured keys that need something which is not built yet.

use super::rules::template_keys;
use crate::Config;
use crate::error::{Place, Problem};

/// Says that `key` needs `what`.
pub(crate) fn needs(place: &Place, key: &str, what: &str) -> Problem {
    Problem::new(place, key, format!("not built yet: {what}"))
}

/// Each such key, with what it needs.
pub(crate) fn unbuilt_keys(config: &Config) -> Vec<(String, String)> {
    let mut unbuilt = Vec::new();
    for (key, template) in template_keys(config) {
        if ["base", "longCOT_qwen2.5"].contains(&template) {
            unbuilt.push((key, format!("the {template} template")));
        }
    }
    unbuilt
}
