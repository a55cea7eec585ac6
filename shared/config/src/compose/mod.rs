//! Hydra's composition: parse, merge `defaults`, apply overrides, resolve interpolations.

mod defaults;
mod dialect;
mod environment;
mod interpolate;
mod override_value;
mod overrides;
mod python;
mod yaml;

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

pub(crate) use interpolate::Outside;
pub(crate) use override_value::alternatives;
pub(crate) use overrides::{Action, Override, split_signs};
pub(crate) use yaml::parse as parse_yaml;

use crate::error::{ConfigError, Problem};
use crate::node::Node;
use crate::secrets;

/// A file after composition, before any default.
pub(crate) struct Composed {
    /// References to secrets are left for the worker to resolve.
    pub root: Node,
    /// As Hydra would give it, but without secrets.
    pub json: Value,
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
    finish(defaults::read(path)?, overrides, outside)
}

/// As [`compose`], from a tree in place of a file.
pub(crate) fn compose_tree(
    root: Node,
    overrides: &[String],
    outside: &Outside,
) -> Result<Composed, ConfigError> {
    finish(defaults::Merged { root, ..Default::default() }, overrides, outside)
}

fn finish(
    merged: defaults::Merged,
    overrides: &[String],
    outside: &Outside,
) -> Result<Composed, ConfigError> {
    let defaults::Merged { mut root, anchored: mut sources, from_fragments } = merged;
    // An override may replace a key's only use, which does not make the key a mistake.
    interpolate::collect_sources(&root, &mut sources);
    let notices = Override::apply_all(&Override::parse_all(overrides)?, &mut root)?;
    root.remove("hydra");
    interpolate::collect_sources(&root, &mut sources);
    let marked = interpolate::resolve(&root, outside);
    let json = secrets::redacted(&environment::fill_in_variables(&marked, outside, true)?);
    let root = settle(&marked, outside)?;
    Ok(Composed { root, json, sources, from_fragments, notices })
}

/// A copy of `root` without templates, but for the references that workers resolve.
pub(crate) fn resolve(root: &Node, outside: &Outside) -> Result<Node, ConfigError> {
    settle(&interpolate::resolve(root, outside), outside)
}

fn settle(marked: &(Node, Vec<Problem>), outside: &Outside) -> Result<Node, ConfigError> {
    let mut root = environment::fill_in_variables(marked, outside, false)?;
    environment::expand_home(&mut root, outside);
    Ok(root)
}
