//! Puts an exported model into the user's folder without losing anything that is there.

use anyhow::{Context, Result};
use reroll_protocol::Failure;
use reroll_sandbox::Janitor;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub const CONFIG_FILE: &str = "config.json";
/// A folder counts as a model or an adapter once it has one of these, so they go in last.
const MARKERS: [&str; 2] = [CONFIG_FILE, "adapter_config.json"];
const DRAFT_PREFIX: &str = ".tmp-export-";

/// What an export holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Adapter,
    /// The whole model, with each tensor in the type that it has in the run's initial model.
    Model,
    ModelIn(Precision),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Float32,
    Bfloat16,
    Float16,
}

/// Whether transformers would read this file as a part of the model in its folder.
fn is_of_a_model(name: &str) -> bool {
    let stem = name.strip_suffix(".safetensors").or(name.strip_suffix(".safetensors.index.json"));
    let shard = stem.and_then(|stem| stem.trim_start_matches("adapter_").strip_prefix("model"));
    let is_weights = shard.is_some_and(|shard| {
        ["", "--of-"].contains(&shard.replace(|c: char| c.is_ascii_digit(), "").as_str())
    });
    is_weights || MARKERS.contains(&name) || reroll_text::is_companion_file(name)
}

fn names(dir: &Path) -> io::Result<Vec<String>> {
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let mut names = fs::read_dir(dir)?.map(name).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with(DRAFT_PREFIX));
    names.sort();
    Ok(names)
}

/// Refuses a folder within one that is `in_use`, and without `force` one that holds anything.
pub fn check_target(
    dir: &Path,
    in_use: impl Iterator<Item = PathBuf>,
    force: bool,
) -> Result<(), Failure> {
    let refuse = |why: String| Err(Failure::invalid(format!("{} {why}", dir.display())));
    let found = match names(dir) {
        Ok(found) => found,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return refuse(format!("cannot be exported to: {error}")),
    };
    let own = dir.canonicalize().unwrap_or_default();
    let mut in_use = in_use.filter_map(|used| used.canonicalize().ok());
    match found.first() {
        Some(_) if in_use.any(|used| own.starts_with(used)) => {
            refuse("holds a model that the run needs; export to another folder".to_owned())
        }
        Some(name) if !force => refuse(format!(
            "is not empty (it has {name}); export to another folder, or pass --force to replace the model files in it"
        )),
        _ => Ok(()),
    }
}

/// Lets `write` fill a draft, and makes that the model in `dir` once all of it is durable.
pub fn write<T>(dir: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let unwritable = || format!("cannot write in {}", dir.display());
    let draft = dir.join(format!("{DRAFT_PREFIX}{}", std::process::id()));
    let _janitor = Janitor::removing(&draft).with_context(unwritable)?;
    let outcome = write(&draft)?;
    let replace = || {
        let mut new = names(&draft)?;
        new.iter().try_for_each(|name| reroll_journal::sync(&draft.join(name)))?;
        new.sort_by_key(|name| MARKERS.contains(&name.as_str()));
        // What is left of an earlier model would be loaded in place of the new one, or on top of it.
        let mut stale = names(dir)?;
        stale.retain(|name| {
            MARKERS.contains(&name.as_str()) || is_of_a_model(name) && !new.contains(name)
        });
        stale.iter().try_for_each(|name| fs::remove_file(dir.join(name)))?;
        new.iter().try_for_each(|name| fs::rename(draft.join(name), dir.join(name)))?;
        reroll_journal::sync(dir)
    };
    replace().with_context(unwritable).map(|()| outcome)
}
