//! Hydra's composition: parse, merge `defaults`, apply overrides, resolve interpolations.

mod defaults;
mod dialect;
mod interpolate;
mod override_value;
mod overrides;
mod python;
mod yaml;

use std::collections::HashSet;
use std::path::Path;

pub(crate) use interpolate::{Outside, resolve};
pub(crate) use overrides::{Action, Override};
pub(crate) use yaml::parse as parse_yaml;

use crate::error::ConfigError;
use crate::node::Node;

/// A file after composition, before any default.
pub(crate) struct Composed {
    pub root: Node,
    /// Top-level keys whose values are used elsewhere, by interpolation or by a YAML alias.
    pub sources: HashSet<String>,
    /// Top-level keys that an included file sets.
    pub from_fragments: HashSet<String>,
    pub notices: Vec<String>,
}

pub(crate) fn compose(
    path: &Path,
    overrides: &[String],
    outside: &Outside,
) -> Result<Composed, ConfigError> {
    let defaults::Merged { mut root, anchored: mut sources, from_fragments } =
        defaults::read(path)?;
    // An override may replace a key's only use, which does not make the key a mistake.
    interpolate::collect_sources(&root, &mut sources);
    let notices = Override::apply_all(&Override::parse_all(overrides)?, &mut root)?;
    root.remove("hydra");
    interpolate::collect_sources(&root, &mut sources);
    Ok(Composed { root: resolve(&root, outside)?, sources, from_fragments, notices })
}
