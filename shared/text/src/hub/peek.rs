//! A model's `config.json` alone, for what can be decided without its weights.

use std::path::PathBuf;

use super::{Client, Hub, Kind, RepoCache, fetch_config, is_hub_name};
use crate::Result;
use crate::folder::{ADAPTER_CONFIG, CONFIG, TOKENIZER, expand_home, read_json};

/// The folder that holds the model's `config.json`, if that is on this machine. With `may_download`
/// it is fetched from the hub, and nothing else is. [`resolve_model`](crate::resolve_model) says
/// what is wrong with a model that gives `None`.
pub fn peek_model(name_or_folder: &str, may_download: bool) -> Result<Option<PathBuf>> {
    let (name, folder) = (name_or_folder, expand_home(name_or_folder));
    if folder.exists() || !is_hub_name(name) {
        return Ok(folder.join(CONFIG).is_file().then_some(folder));
    }
    let hub = Hub::from_env()?;
    let repo = RepoCache::new(&hub.cache, Kind::Model, name)?;
    if let Some(snapshot) = repo.main().filter(|snapshot| snapshot.has(CONFIG)) {
        return Ok(Some(snapshot.folder));
    }
    if hub.offline || !may_download {
        return Ok(None);
    }
    Ok(fetch_config(&Client::new(&hub, Kind::Model, name), &repo)?.map(|snapshot| snapshot.folder))
}

/// Whether the model's tokenizer and weights are on this machine too, so that nothing has to be
/// downloaded.
pub fn is_at_hand(name_or_folder: &str) -> bool {
    let adapter = expand_home(name_or_folder).join(ADAPTER_CONFIG);
    let settings = read_json(&adapter).unwrap_or_default();
    let base = settings["base_model_name_or_path"]
        .as_str()
        .filter(|_| !adapter.with_file_name(CONFIG).exists());
    let name_or_folder = base.unwrap_or(name_or_folder);
    let Ok(Some(folder)) = peek_model(name_or_folder, false) else { return false };
    let mut files = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    folder.join(TOKENIZER).exists()
        && files.any(|file| file.path().extension() == Some("safetensors".as_ref()))
}
