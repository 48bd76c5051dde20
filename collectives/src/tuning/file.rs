//! Writing a file that other jobs may be reading or writing. It is whole at every moment.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Waits until no other job is changing the file, and keeps them out until the result is dropped. None if there
/// is no file.
pub(super) fn lock(path: &Path) -> io::Result<Option<File>> {
    loop {
        // NFS locks only a file that is open for writing.
        let file = match File::options().append(true).open(path).or_else(|_| File::open(path)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // Some file systems have no locks. Reading just before writing is then the best that can be done.
        let _ = file.lock();
        // The last holder of the lock has put a new file in the place of this one, if it wrote.
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(Some(file));
        }
    }
}

pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let (draft, target) = draft(path, text)?;
    draft.persist(target)?;
    Ok(())
}

/// False if another job has made the file first.
pub(super) fn create(path: &Path, text: &str) -> io::Result<bool> {
    let (draft, target) = draft(path, text)?;
    match draft.persist_noclobber(&target) {
        Ok(_) => Ok(true),
        Err(_) if target.exists() => Ok(false),
        // What is in the way may be a link that leads nowhere.
        Err(refusal) => Ok(refusal.file.persist(target).map(|_| true)?),
    }
}

/// With the file that it is to become, at the end of any links.
fn draft(path: &Path, text: &str) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.parent().unwrap_or(&target))?;
    draft.write_all(text.as_bytes())?;
    Ok((draft, target))
}
