//! Writes a file so that it appears whole or not at all.
//!
//! Nothing here syncs: checkpoints and exports do that once they are complete, and weights that are
//! only handed over can be rebuilt.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use reroll_protocol::SPARE_WEIGHTS;
use rustix::fs::{FallocateFlags, fallocate};
use tempfile::TempPath;

use crate::{Error, Result};

pub(crate) fn write_by_rename(path: &Path, parts: &[&[u8]]) -> Result<()> {
    fill_by_rename(path, parts.iter().map(|part| part.len()).sum(), |file| {
        parts.iter().try_for_each(|part| file.write_all(part)).map_err(Error::write(path))
    })
}

/// `fill` must write all of the file's `len` bytes.
pub(super) fn fill_by_rename(
    path: &Path,
    len: usize,
    fill: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (mut file, draft) = open_draft(folder, len as u64).map_err(Error::write(path))?;
    fill(&mut file)?;
    draft.persist(path).map_err(|error| Error::write(path)(error.into()))
}

/// A file under a temporary name: the folder's [`SPARE_WEIGHTS`] if there is one, or else a new one.
fn open_draft(folder: &Path, len: u64) -> io::Result<(File, TempPath)> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tmp").permissions(Permissions::from_mode(0o666));
    fs::create_dir_all(folder)?;
    let (mut file, draft) = builder.tempfile_in(folder)?.into_parts();
    let spare = folder.join(SPARE_WEIGHTS);
    // A file with a second name belongs to a snapshot of the folder too, and must stay as it is.
    let is_own = |found: fs::Metadata| {
        found.is_file()
            && found.nlink() == 1
            && file.metadata().is_ok_and(|new| new.uid() == found.uid())
    };
    if spare.symlink_metadata().is_ok_and(is_own) && fs::rename(&spare, &draft).is_ok() {
        file = File::options().write(true).open(&draft)?;
    }
    // Taking all blocks at once speeds up the writes, which report any lack of room themselves.
    _ = fallocate(&file, FallocateFlags::empty(), 0, len);
    file.set_len(len)?;
    Ok((file, draft))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spare_file_is_written_over_unless_it_has_another_name() {
        let folder = tempfile::tempdir().unwrap();
        let [spare, path, link] = [SPARE_WEIGHTS, "new", "link"].map(|it| folder.path().join(it));
        fs::write(&spare, "a longer content").unwrap();
        let inode = spare.metadata().unwrap().ino();
        write_by_rename(&path, &[b"ne", b"w"]).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert!(path.metadata().unwrap().ino() == inode && !spare.exists());

        fs::write(&link, "kept").and_then(|()| fs::hard_link(&link, &spare)).unwrap();
        write_by_rename(&path, &[b"newer"]).unwrap();
        assert_eq!([&path, &link].map(|it| fs::read_to_string(it).unwrap()), ["newer", "kept"]);
    }
}
