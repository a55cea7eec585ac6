//! The layout of `huggingface_hub`'s cache:
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG               contents
//!                     snapshots/COMMIT/FILE    links to blobs
//!                     refs/main                a commit
//!                     .no_exist/COMMIT/FILE    marks a file that the commit lacks
//!                     trees/COMMIT.json        lists the commit's files; only Python writes it
//! .locks/models--OWNER--NAME/ETAG.lock         held while a blob is downloaded
//! ```

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::folder::{self, CONFIG, TOKENIZER, is_plain_name};
use crate::{Error, Result};

pub(super) struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

pub(super) struct Snapshot<'a> {
    repo: &'a RepoCache,
    pub commit: String,
    pub folder: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, kind: super::Kind, name: &str) -> Result<Self> {
        let cache = std::path::absolute(cache).map_err(|error| Error::bad_file(cache, error))?;
        let entry = format!("{}--{}", kind.folder(), name.replace('/', "--"));
        Ok(Self { root: cache.join(&entry), locks: cache.join(".locks").join(entry) })
    }

    pub fn main(&self) -> Option<Snapshot<'_>> {
        let commit = fs::read_to_string(self.root.join("refs/main")).ok()?;
        is_plain_name(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    /// Where the names of a commit's files are kept, so that a cached data set needs no network.
    pub fn listing(&self, commit: &str) -> PathBuf {
        self.root.join(".reroll").join(format!("{commit}.json"))
    }

    pub fn set_main(&self, snapshot: &Snapshot) -> Result<()> {
        create(&self.root.join("refs/main"), |path| {
            let mut file = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(&self.root)?;
            file.write_all(snapshot.commit.as_bytes())?;
            file.persist(path)?;
            Ok(())
        })
    }

    pub fn snapshot(&self, commit: &str) -> Snapshot<'_> {
        Snapshot {
            repo: self,
            commit: commit.to_owned(),
            folder: self.root.join("snapshots").join(commit),
        }
    }
}

impl Snapshot<'_> {
    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    pub fn has_required_files(&self) -> bool {
        self.has(CONFIG)
            && (self.has(TOKENIZER) || self.has(folder::WORD_LIST))
            && folder::weight_files(&self.folder).is_ok()
    }

    pub fn is_known_absent(&self, file: &str) -> bool {
        let tree = self.repo.root.join("trees").join(format!("{}.json", self.commit));
        self.absence_mark(file).is_file()
            || folder::read_json(&tree).is_ok_and(|tree| {
                tree["format_version"] == 1
                    && tree["files"].as_object().is_some_and(|files| !files.contains_key(file))
            })
    }

    pub fn mark_absent(&self, file: &str) -> Result<()> {
        create(&self.absence_mark(file), |path| fs::write(path, ""))
    }

    fn absence_mark(&self, file: &str) -> PathBuf {
        self.repo.root.join(".no_exist").join(&self.commit).join(file)
    }

    pub fn blobs(&self) -> PathBuf {
        self.repo.root.join("blobs")
    }

    pub fn lock_path(&self, etag: &str) -> PathBuf {
        self.repo.locks.join(format!("{etag}.lock"))
    }

    pub fn link(&self, file: &str, etag: &str) -> Result<()> {
        create(&self.folder.join(file), |path| {
            let staging = tempfile::tempdir_in(&self.repo.root)?;
            let (link, depth) = (staging.path().join("link"), file.split('/').count() + 1);
            symlink(format!("{}blobs/{etag}", "../".repeat(depth)), &link)?;
            fs::rename(link, path)
        })
    }
}

/// Calls `make` on `path` once its parent exists.
pub(super) fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
    parent.and_then(|()| make(path)).map_err(|error| Error::disk(path, error))
}
