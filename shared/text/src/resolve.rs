//! From a model's name to its folder, and to the digests of its files.

use crate::folder::{ADAPTER_CONFIG, read_json};
use std::path::{Path, PathBuf};

use reroll_protocol::{Digest, ModelSource};

use crate::folder::{CONFIG, OPTIONAL, TOKENIZER, WORD_LIST, expand_home, weight_files};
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
    source_in(resolve_model(name_or_folder)?, name_or_folder)
}

/// As [`model_source`], for a model that has been found in `folder`.
pub fn source_in(folder: PathBuf, name_or_folder: &str) -> Result<ModelSource> {
    let mut names = weight_files(&folder)?;
    let others = [CONFIG, TOKENIZER, WORD_LIST].into_iter().chain(OPTIONAL);
    names.extend(others.filter(|name| folder.join(name).is_file()).map(str::to_owned));
    let digest = |name: String| {
        let path = folder.join(&name);
        Ok((name, Digest::of_file(&path).map_err(|error| Error::bad_file(&path, error))?))
    };
    let files = names.into_iter().map(digest).collect::<Result<_>>()?;
    Ok(ModelSource { name: name_or_folder.to_owned(), folder, files })
}

/// A PEFT adapter, which transformers applies to its base when it loads the adapter's folder.
pub struct Adapter {
    pub folder: PathBuf,
    /// The folder or hub name of its base: the model beside it, or else the one that it names.
    pub base: String,
    /// Where the merged model is kept: in the cache of models, which workers share.
    pub merged_root: PathBuf,
}

/// The adapter that a folder or a repository on the hub holds, downloaded if need be.
pub fn find_adapter(name_or_folder: &str) -> Result<Option<Adapter>> {
    let (hub, local) = (Hub::from_env()?, expand_home(name_or_folder));
    let folder = if local.exists() { Some(local) } else { hub.adapter(name_or_folder)? };
    let Some(folder) = folder.filter(|it| it.join(ADAPTER_CONFIG).is_file()) else {
        return Ok(None);
    };
    let path = folder.join(ADAPTER_CONFIG);
    let base = match read_json(&path)?["base_model_name_or_path"].as_str() {
        _ if folder.join(CONFIG).is_file() && weight_files(&folder).is_ok() => {
            name_or_folder.to_owned()
        }
        Some(named) if !named.is_empty() => named.to_owned(),
        _ => {
            return Err(Error::bad_file(
                &path,
                "the adapter names no base_model_name_or_path, and no model lies beside it",
            ));
        }
    };
    let merged_root = std::path::absolute(hub.cache.join(".reroll-merged"));
    Ok(Some(Adapter {
        folder,
        base,
        merged_root: merged_root.map_err(|error| Error::bad_file(&hub.cache, error))?,
    }))
}
