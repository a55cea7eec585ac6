//! From a model's name to its folder, and to the digests of its files.

use std::path::{Path, PathBuf};

use reroll_protocol::{Digest, ModelSource};

use crate::folder::{CONFIG, OPTIONAL, TOKENIZER, expand_home, weight_files};
use crate::{Error, Hub, Result};

/// The folder of a model given as a folder or as a name on the hub, downloaded if need be.
pub fn resolve_model(name_or_folder: &str) -> Result<PathBuf> {
    resolve_model_with(name_or_folder, |_| Ok(()))
}

/// Like [`resolve_model`], but `check` may refuse the model before its weights are downloaded.
/// It is given the model's folder, in which only `config.json` is sure to exist.
pub fn resolve_model_with(
    name_or_folder: &str,
    check: impl Fn(&Path) -> std::result::Result<(), String>,
) -> Result<PathBuf> {
    let folder = expand_home(name_or_folder);
    if folder.is_file() {
        return Err(Error::bad_file(
            &folder,
            "this is a file; name the folder that holds config.json",
        ));
    }
    if !folder.is_dir() {
        return Hub::from_env()?.model(name_or_folder, check);
    }
    if !folder.join(CONFIG).is_file() {
        return Err(Error::bad_file(&folder, "not a model folder: it has no config.json"));
    }
    check(&folder).map_err(Error::Input)?;
    weight_files(&folder)?;
    std::path::absolute(&folder).map_err(|error| Error::bad_file(&folder, error))
}

/// Resolves a model and takes the digest of every file that can change a result.
pub fn model_source(name_or_folder: &str) -> Result<ModelSource> {
    let folder = resolve_model(name_or_folder)?;
    let mut names = weight_files(&folder)?;
    let others = [CONFIG, TOKENIZER].into_iter().chain(OPTIONAL);
    names.extend(others.filter(|name| folder.join(name).is_file()).map(str::to_owned));
    let digest = |name: String| {
        let path = folder.join(&name);
        Ok((name, Digest::of_file(&path).map_err(|error| Error::bad_file(&path, error))?))
    };
    let files = names.into_iter().map(digest).collect::<Result<_>>()?;
    Ok(ModelSource { name: name_or_folder.to_owned(), folder, files })
}
