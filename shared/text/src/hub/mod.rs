//! Models and data sets by name from huggingface.co, through the cache that Python's `huggingface_hub` uses.
//!
//! The hf-hub crate (1.0) would add 52 crates to the build. By its source, it also neither resumes a
//! plain download nor checks its checksum, and puts no time limit on the request that precedes it.
//! `tests/hub.rs` needs all three.

mod cache;
mod client;
mod dataset;
mod download;
mod peek;

use crate::folder::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, PROCESSOR_FILES};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::folder::{
    self, CONFIG, OPTIONAL, TOKENIZER, WEIGHTS, WEIGHTS_INDEX, expand_home, is_plain_name,
};
use crate::{Error, Result};
use cache::{RepoCache, Snapshot};
use client::Client;
pub use dataset::HubDataset;
pub use peek::{is_at_hand, peek_model};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, thiserror::Error, Debug)]
enum Kind {
    #[error("model")]
    Model,
    #[error("data set")]
    Dataset,
}

impl Kind {
    /// Its name in the cache and in the hub's API.
    fn folder(self) -> &'static str {
        if self == Self::Model { "models" } else { "datasets" }
    }
}

/// Where models come from and where they are kept. It has no `Debug`, since it holds a token.
#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// The longest silence from the hub before an attempt is given up.
    pub timeout: Duration,
}

impl Hub {
    /// Reads the variables that `huggingface_hub` reads.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let first = |names: &[&str]| {
            let values = names.iter().filter_map(|name| lookup(name));
            values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
        };
        let path = |names: &[&str]| first(names).as_deref().map(expand_home);
        let home = path(&["HF_HOME"]).unwrap_or_else(|| {
            path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| expand_home("~/.cache")).join("huggingface")
        });
        let token = first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| {
            let file = path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home.join("token"));
            Some(folder::read_text(&file).ok()??.trim().to_owned())
                .filter(|token| !token.is_empty())
        });
        let timeout = match first(&["HF_HUB_DOWNLOAD_TIMEOUT"]) {
            None => DEFAULT_TIMEOUT,
            Some(text) => match text.parse::<u32>() {
                Ok(seconds @ 1..) => Duration::from_secs(seconds.into()),
                _ => {
                    let message = format!(
                        "HF_HUB_DOWNLOAD_TIMEOUT is `{text}`, not a positive number of seconds"
                    );
                    return Err(Error::Input(message));
                }
            },
        };
        Ok(Self {
            endpoint: first(&["HF_ENDPOINT"])
                .unwrap_or_else(|| "https://huggingface.co".to_owned()),
            cache: path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
                .unwrap_or_else(|| home.join("hub")),
            token,
            offline: first(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).is_some_and(|value| {
                ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str())
            }),
            timeout,
        })
    }

    /// The snapshot folder of the model `name`. `check` sees it once `config.json` is there,
    /// before any weights are downloaded. A complete cached snapshot needs no network.
    pub fn model(
        &self,
        name: &str,
        check: impl Fn(&Path) -> std::result::Result<(), String>,
    ) -> Result<PathBuf> {
        if !is_hub_name(name) {
            return Err(Error::Input(format!("the model folder `{name}` does not exist")));
        }
        let repo = RepoCache::new(&self.cache, Kind::Model, name)?;
        let client = Client::new(self, Kind::Model, name);
        let vet = |snapshot: &Snapshot| check(&snapshot.folder).map_err(Error::Input);

        if let Some(snapshot) = repo.main().filter(Snapshot::has_required_files) {
            vet(&snapshot)?;
            // Python fetches files as it needs them, so it may never have asked for these.
            if !self.offline
                && let Err(error) = fetch_optional_files(&client, &snapshot)
            {
                eprintln!("using the cached files of {name}, which may be incomplete: {error}");
            }
            return Ok(snapshot.folder);
        }
        if self.offline {
            return Err(Error::Input(format!(
                "the model `{name}` is not a folder, {} holds no complete copy, and HF_HUB_OFFLINE forbids a download",
                self.cache.display()
            )));
        }

        let snapshot = fetch_config(&client, &repo)?.ok_or_else(|| client.unknown())?;
        vet(&snapshot)?;
        fetch_rest(&client, &snapshot, name)?;
        // Last, so that `main` never moves from a whole snapshot to a partial one.
        repo.set_main(&snapshot)?;
        Ok(snapshot.folder)
    }

    /// The snapshot folder of `name`, if that repository holds a PEFT adapter. Of a model that is
    /// cached, only the cache is asked.
    pub(crate) fn adapter(&self, name: &str) -> Result<Option<PathBuf>> {
        if !is_hub_name(name) {
            return Ok(None);
        }
        let repo = RepoCache::new(&self.cache, Kind::Model, name)?;
        let is_whole = |it: &Snapshot| {
            it.has(ADAPTER_WEIGHTS) || it.has_required_files() && !it.has(ADAPTER_CONFIG)
        };
        if let Some(snapshot) = repo.main().filter(|it| self.offline || is_whole(it)) {
            return Ok(Some(snapshot.folder));
        }
        let client = Client::new(self, Kind::Model, name);
        let remote =
            (!self.offline).then(|| client.describe("main", ADAPTER_CONFIG)).transpose()?;
        let Some(remote) = remote.flatten() else { return Ok(None) };
        let snapshot = repo.snapshot(&remote.commit);
        if fetch(&client, &snapshot, CONFIG)?
            && [WEIGHTS, WEIGHTS_INDEX]
                .iter()
                .any(|it| matches!(fetch(&client, &snapshot, it), Ok(true)))
        {
            fetch_rest(&client, &snapshot, name)?;
        }
        for file in OPTIONAL.into_iter().chain([TOKENIZER, ADAPTER_CONFIG, ADAPTER_WEIGHTS]) {
            fetch(&client, &snapshot, file)?;
        }
        repo.set_main(&snapshot).map(|()| Some(snapshot.folder))
    }
}

/// `NAME` or `OWNER/NAME`.
pub fn is_hub_name(name: &str) -> bool {
    name.split('/').count() <= 2 && name.split('/').all(is_plain_name)
}

/// The snapshot of the hub's latest commit, with its `config.json`; `None` if it has no such file.
fn fetch_config<'a>(client: &Client, repo: &'a RepoCache) -> Result<Option<Snapshot<'a>>> {
    let Some(config) = client.describe("main", CONFIG)? else { return Ok(None) };
    let snapshot = repo.snapshot(&config.commit);
    download::store(client, &snapshot, CONFIG, &config)?;
    Ok(Some(snapshot))
}

fn fetch_rest(client: &Client, snapshot: &Snapshot, name: &str) -> Result<()> {
    let require = |file: &str| match fetch(client, snapshot, file)? {
        true => Ok(()),
        false => Err(Error::Input(format!("the model `{name}` has no {file}"))),
    };
    require(TOKENIZER).or_else(|lacking| require(folder::WORD_LIST).map_err(|_| lacking))?;
    fetch_optional_files(client, snapshot)?;
    if fetch(client, snapshot, WEIGHTS)? {
        return Ok(());
    }
    if !fetch(client, snapshot, WEIGHTS_INDEX)? {
        return Err(Error::Input(format!(
            "the model `{name}` has no weights in safetensors format"
        )));
    }
    folder::shard_names(&snapshot.folder)?.iter().try_for_each(|shard| require(shard))
}

fn fetch_optional_files(client: &Client, snapshot: &Snapshot) -> Result<()> {
    let config = folder::read_json(&snapshot.folder.join(CONFIG))?;
    let has_processor = ["vision_config", "audio_config"].iter().any(|it| config.get(it).is_some());
    let of_processor = PROCESSOR_FILES.iter().filter(|_| has_processor);
    OPTIONAL.iter().chain(of_processor).try_for_each(|file| fetch(client, snapshot, file).map(drop))
}

/// Brings `file` into the snapshot; false if the model has no such file.
fn fetch(client: &Client, snapshot: &Snapshot, file: &str) -> Result<bool> {
    if snapshot.has(file) {
        return Ok(true);
    }
    if snapshot.is_known_absent(file) {
        return Ok(false);
    }
    match client.describe(&snapshot.commit, file)? {
        Some(remote) => download::store(client, snapshot, file, &remote).map(|()| true),
        None => snapshot.mark_absent(file).map(|()| false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Result<Hub> {
        Hub::from_variables(|name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
    }

    #[test]
    fn the_more_specific_variable_wins() {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().join("huggingface");
        std::fs::create_dir(&home).unwrap();
        std::fs::write(home.join("token"), "from-file\r\n").unwrap();
        let xdg = ("XDG_CACHE_HOME", root.path().to_str().unwrap());

        let plain = hub(&[xdg, ("HF_TOKEN", ""), ("HF_HUB_OFFLINE", "0")]).unwrap();
        assert_eq!(
            (plain.cache, plain.token.as_deref(), plain.offline),
            (home.join("hub"), Some("from-file"), false)
        );

        let moved = hub(&[xdg, ("HF_HOME", "/nowhere"), ("HF_HUB_OFFLINE", "yes")]).unwrap();
        assert_eq!((moved.cache, moved.token, moved.offline), ("/nowhere/hub".into(), None, true));

        let direct = hub(&[xdg, ("HF_HUB_CACHE", "/models"), ("HF_TOKEN", "direct")]).unwrap();
        assert_eq!((direct.cache, direct.token.as_deref()), ("/models".into(), Some("direct")));

        assert!(
            hub(&[xdg, ("HF_HUB_DOWNLOAD_TIMEOUT", "soon")]).is_err_and(|error| error.is_input())
        );
    }
}
