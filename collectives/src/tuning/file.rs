//! Atomic updates of a file that other jobs may be reading or writing.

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
        // If the lock's last holder wrote, it replaced the file. This lock is then on the old one, and the loop tries
        // again.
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

/// Creates the file. Returns false if another job has created it first.
pub(super) fn create(path: &Path, text: &str) -> io::Result<bool> {
    let (draft, target) = draft(path, text)?;
    match draft.persist_noclobber(&target) {
        Ok(_) => Ok(true),
        Err(_) if target.exists() => Ok(false),
        // The path may be a dangling symbolic link, which is then replaced.
        Err(refusal) => Ok(refusal.file.persist(target).map(|_| true)?),
    }
}

/// Writes `text` to a temporary file. Returns that, and the path to rename it to, with symbolic links resolved.
fn draft(path: &Path, text: &str) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.parent().unwrap_or(&target))?;
    draft.write_all(text.as_bytes())?;
    Ok((draft, target))
}
