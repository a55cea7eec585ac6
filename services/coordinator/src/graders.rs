//! The user's grader, environment and agent files. A run stores their content, so an edit counts
//! only once it is logged.

use crate::imports::local_modules;
use reroll_config::Changes;
use reroll_protocol::{Blobs, Digest, Failure, Inputs, Program, Setup, shell_word};
use std::{io, path::Path};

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
        setup.inputs.graders.insert(domain.to_owned(), file);
    }
    Ok(setup)
}

fn pin(path: &Path) -> io::Result<Program> {
    let digest_of = |path: &Path| {
        let metadata = path.metadata()?;
        if !metadata.is_file() || metadata.len() > FILE_MIB_MAX << 20 {
            let path = path.display();
            return Err(io::Error::other(format!(
                "{path} must be a file of up to {FILE_MIB_MAX} MiB"
            )));
        }
        Digest::of_file(path)
    };
    let (digest, path) = (digest_of(path)?, std::path::absolute(path)?);
    let is_python = path.extension().is_none_or(|extension| extension == "py");
    let module = |module: std::path::PathBuf| {
        let name = path.parent().and_then(|folder| module.strip_prefix(folder).ok());
        Ok((name.unwrap_or(&module).display().to_string(), digest_of(&module)?))
    };
    let modules = is_python.then(|| local_modules(&path)).transpose()?.unwrap_or_default();
    let modules = modules.into_iter().map(module).collect::<io::Result<_>>()?;
    Ok(Program { path, digest, modules })
}

/// Puts each grader into `target`: from `source` if that has it, or else from its file.
pub fn store_graders(
    inputs: &Inputs,
    source: &dyn Blobs,
    target: &dyn Blobs,
) -> Result<(), Failure> {
    for file in inputs.graders.values().flat_map(Program::files) {
        target.put(&source.get(file.digest).or_else(|_| file.read())?)?;
    }
    Ok(())
}

/// A notice for each file whose edit will have no effect, since `changes` does not name it.
pub fn edited_graders(setup: &Setup, changes: &Changes) -> Vec<String> {
    let edited = |(domain, key, _): (&str, String, _)| {
        let program = setup.inputs.graders.get(domain).filter(|_| !changes.contains_key(&key))?;
        let differs = |it: &reroll_protocol::FileSource| it.path.is_file() && it.verify().is_err();
        let (edited, main) = (program.files().find(differs)?, program.path.display().to_string());
        // Hydra's grammar gives these characters a meaning.
        let needs_quotes = main.contains([',', '(', ')', '[', ']', '{', '}', '\'']);
        let argument = match setup.config.get(&key) {
            command if command.is_array() => format!("{key}={command}"),
            _ if needs_quotes => format!("{key}={main:?}"),
            _ => format!("{key}={main}"),
        };
        Some(format!(
            "{} differs from the logged version, which stays in use; to use the file, give `set`, `fork` or `replay` the argument {}",
            edited.path.display(),
            shell_word(&argument)
        ))
    };
    setup.config.own_files().filter_map(edited).collect()
}
