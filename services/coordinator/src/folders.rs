//! Finds, lists and deletes what is in a run's folder.

use anyhow::{Context, Result};
use reroll_protocol::{RunFolder, is_own_name};
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn own_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder)
        .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_own_name))
}

/// Deletes a file or folder. Errors are ignored, since the next clean-up tries again.
pub(crate) fn delete(path: &Path) {
    let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
}

/// Workers in other folders must find the run, so its path is absolute.
pub(crate) fn canonical(folder: &RunFolder) -> Result<RunFolder> {
    let path = folder.0.canonicalize().or_else(|_| std::path::absolute(&folder.0));
    Ok(RunFolder(path.with_context(|| format!("cannot find {}", folder.0.display()))?))
}
