//! Keeps what loading has found out about a data set's rows, so that they are tokenized only once:
//! not again by the sampler after the launch's check, nor after a restart.

use reroll_protocol::{Digest, VERSION, decode, encode};
use serde::{Serialize, de::DeserializeOwned};
use std::io::Write;
use std::path::PathBuf;
use std::{cmp::Reverse, env, fs};

/// The newest ones stay. One takes about 50 bytes a row.
const ENTRIES_MAX: usize = 32;

/// One data set's entry. Whatever goes wrong with it only costs the time to load the rows again.
pub(crate) struct Entry(PathBuf);

impl Entry {
    pub fn of(key: Digest) -> Option<Self> {
        // Another build of the same version may tokenize differently.
        let built = env::current_exe().ok()?.metadata().ok()?.modified().ok()?;
        let name = Digest::of(&encode(&(key, VERSION, built))).to_string();
        Some(Self(reroll_config::cache_folder()?.join("data").join(name)))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = fs::read(&self.0).ok()?;
        let (digest, content) = bytes.split_first_chunk()?;
        decode(content).ok().filter(|_| Digest::of(content).0 == *digest)
    }

    pub fn write(&self, rows: &impl Serialize) -> Option<()> {
        let (folder, content) = (self.0.parent()?, encode(rows));
        fs::create_dir_all(folder).ok()?;
        let mut draft = tempfile::NamedTempFile::new_in(folder).ok()?;
        draft.write_all(&[&Digest::of(&content).0[..], &content].concat()).ok()?;
        draft.persist(&self.0).ok()?;
        let mut all = Vec::from_iter(fs::read_dir(folder).ok()?.flatten());
        all.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
        all.iter().skip(ENTRIES_MAX).try_for_each(|old| fs::remove_file(old.path())).ok()
    }
}
