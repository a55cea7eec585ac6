//! A model's `config.json` alone, for what can be decided without its weights.

use std::path::PathBuf;

use super::{Client, Hub, RepoCache, download};
use crate::Result;
use crate::folder::{CONFIG, expand_home, is_plain_name};

/// The folder that holds the model's `config.json`, if that is on this machine. With `may_download`
/// it is fetched from the hub, and nothing else is. [`resolve_model`](crate::resolve_model) says
/// what is wrong with a model that gives `None`.
pub fn peek_model(name_or_folder: &str, may_download: bool) -> Result<Option<PathBuf>> {
    let (name, folder) = (name_or_folder, expand_home(name_or_folder));
    if folder.exists() || name.split('/').count() > 2 || !name.split('/').all(is_plain_name) {
        return Ok(folder.join(CONFIG).is_file().then_some(folder));
    }
    let hub = Hub::from_env()?;
    let repo = RepoCache::new(&hub.cache, name)?;
    if let Some(snapshot) = repo.main().filter(|snapshot| snapshot.has(CONFIG)) {
        return Ok(Some(snapshot.folder));
    }
    if hub.offline || !may_download {
        return Ok(None);
    }
    let client = Client::new(&hub, name);
    let Some(config) = client.describe("main", CONFIG)? else { return Ok(None) };
    let snapshot = repo.snapshot(&config.commit);
    download::store(&client, &snapshot, CONFIG, &config)?;
    Ok(Some(snapshot.folder))
}
