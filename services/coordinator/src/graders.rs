//! The user's grader and environment files. A run stores their content, so an edit counts only
//! once it is logged.

use reroll_config::Changes;
use reroll_protocol::{Blobs, Digest, Failure, FileSource, Inputs, Setup};
use std::path::Path;

const FILE_MIB_MAX: u64 = 16;

/// Takes today's content of each file that is new to `setup`, or whose key `changes` names.
pub fn pin_graders(mut setup: Setup, changes: &Changes) -> Result<Setup, Failure> {
    let mut known = std::mem::take(&mut setup.inputs.graders);
    for (domain, key, path) in setup.config.own_files() {
        let named = [&key, "rewards", "custom_envs"].iter().any(|key| changes.contains_key(*key));
        let file = match known.remove(domain) {
            Some(file) if !named => file,
            _ => pin(path.as_ref())
                .map_err(|cause| Failure::invalid(format!("{key}: cannot read {path}: {cause}")))?,
        };
        setup.inputs.graders.insert(domain.clone(), file);
    }
    Ok(setup)
}

fn pin(path: &Path) -> std::io::Result<FileSource> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > FILE_MIB_MAX << 20 {
        return Err(std::io::Error::other(format!(
            "it must be a file of up to {FILE_MIB_MAX} MiB"
        )));
    }
    Ok(FileSource { path: std::path::absolute(path)?, digest: Digest::of_file(path)? })
}

/// Puts each grader into `target`: from `source` if that has it, or else from its file.
pub fn store_graders(
    inputs: &Inputs,
    source: &dyn Blobs,
    target: &dyn Blobs,
) -> Result<(), Failure> {
    for file in inputs.graders.values() {
        target.put(&source.get(file.digest).or_else(|_| file.read())?)?;
    }
    Ok(())
}

/// A notice for each file whose edit will have no effect, since `changes` does not name it.
pub fn edited_graders(setup: &Setup, changes: &Changes) -> Vec<String> {
    let edited = |(domain, key, _): (&String, String, _)| {
        let file = setup.inputs.graders.get(domain)?;
        let path = file.path.display();
        let differs = pin(&file.path).is_ok_and(|today| today.digest != file.digest);
        (differs && !changes.contains_key(&key)).then(|| {
            format!(
                "{path} differs from the logged version, which stays in use; to use the file, give `set`, `fork` or `replay` the argument {key}={path}"
            )
        })
    };
    setup.config.own_files().filter_map(edited).collect()
}
