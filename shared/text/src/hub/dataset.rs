//! A data set on the hub: the names of its files, and any of those on request.

use std::fs;
use std::path::PathBuf;

use super::cache::{RepoCache, create};
use super::{Client, Hub, Kind, fetch};
use crate::folder::{is_plain_name, read_json};
use crate::{Error, Result};

pub struct HubDataset<'a> {
    client: Client<'a>,
    repo: RepoCache,
    commit: String,
    is_offline: bool,
    /// Its folder in the cache, which holds only the files that have been fetched.
    pub folder: PathBuf,
    /// The paths of all its files, from that folder. None if only Python has cached it, and the
    /// hub may not be asked.
    pub files: Option<Vec<String>>,
}

impl Hub {
    /// A data set that has been listed before needs no network, and stays at that commit.
    pub fn dataset<'a>(&'a self, name: &'a str) -> Result<HubDataset<'a>> {
        let repo = RepoCache::new(&self.cache, Kind::Dataset, name)?;
        let client = Client::new(self, Kind::Dataset, name);
        let cached = repo.main().map(|snapshot| snapshot.commit);
        let listed =
            |commit: &String| serde_json::from_value(read_json(&repo.listing(commit)).ok()?).ok();
        let (commit, files) = match (cached.as_ref().and_then(listed), cached) {
            (files, Some(commit)) if files.is_some() || self.offline => (commit, files),
            _ if self.offline => {
                return Err(Error::Input(format!(
                    "there is no file or folder `{name}`, {} holds no such data set, and HF_HUB_OFFLINE forbids a download",
                    self.cache.display()
                )));
            }
            _ => list(&client, &repo).map(|(commit, files)| (commit, Some(files)))?,
        };
        let folder = repo.snapshot(&commit).folder;
        Ok(HubDataset { client, repo, commit, is_offline: self.offline, folder, files })
    }
}

fn list(client: &Client, repo: &RepoCache) -> Result<(String, Vec<String>)> {
    let info = client.info()?;
    let (Some(commit), Some(files)) =
        (info["sha"].as_str().filter(|it| is_plain_name(it)), info["siblings"].as_array())
    else {
        return Err(client.unreachable("its answer names no commit and files, so it is not a hub"));
    };
    // A name must not lead out of the cache.
    let is_inside =
        |name: &&str| name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
    let names = files.iter().filter_map(|file| file["rfilename"].as_str()).filter(is_inside);
    let names = Vec::from_iter(names.map(str::to_owned));
    create(&repo.listing(commit), |path| fs::write(path, serde_json::json!(names).to_string()))?;
    repo.set_main(&repo.snapshot(commit))?;
    Ok((commit.to_owned(), names))
}

impl HubDataset<'_> {
    /// Brings one of its `files` into its `folder`.
    pub fn fetch(&self, file: &str) -> Result<()> {
        let snapshot = self.repo.snapshot(&self.commit);
        match snapshot.has(file) || !self.is_offline && fetch(&self.client, &snapshot, file)? {
            true => Ok(()),
            false if self.is_offline => Err(Error::Input(format!(
                "{file} is not cached, and HF_HUB_OFFLINE forbids a download"
            ))),
            false => Err(self.client.unreachable(format!("it lists {file}, but does not have it"))),
        }
    }
}
