//! The file that `--out` names.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use railgauge_transfer::Result;
use tempfile::NamedTempFile;

use crate::model::{invalid, system_error};

#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    /// A pipe or a device is written once, at the end.
    is_file: bool,
}

impl Destination {
    /// Checks before the run that the results can be written. It changes nothing.
    pub fn check(path: &Path) -> Result<Self> {
        // The shell manages the target of such a descriptor, so it is never replaced, even if it is a file.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|place| path.starts_with(place));
        let is_file =
            !is_descriptor && fs::metadata(path).ok().is_none_or(|found| found.is_file() || found.is_dir());
        let destination =
            Self { path: path.canonicalize().ok().filter(|_| is_file).unwrap_or(path.into()), is_file };
        let usable = if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            Err(io::ErrorKind::IsADirectory.into())
        } else if is_file {
            destination.draft().map(drop)
        } else {
            Ok(())
        };
        usable
            .map_err(|cause| invalid(format!("could not write to {}: {}", path.display(), cause.kind())))?;
        Ok(destination)
    }

    pub fn is_file(&self) -> bool {
        self.is_file
    }

    pub fn has_contents(&self) -> bool {
        self.is_file && fs::metadata(&self.path).is_ok_and(|found| found.len() > 0)
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let permissions =
            fs::metadata(&self.path).map_or(Permissions::from_mode(0o666), |found| found.permissions());
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        tempfile::Builder::new().permissions(permissions).tempfile_in(folder.unwrap_or(Path::new(".")))
    }

    /// Replaces the file in one step, so that it is whole at every moment.
    pub fn write(&self, text: &str) -> Result<()> {
        self.write_with(|out| out.write_all(text.as_bytes()))
    }

    /// As [`write`](Self::write), for text that is too long to hold in memory.
    pub fn write_with(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &fs::File| {
            let mut out = io::BufWriter::new(file);
            fill(&mut out).and_then(|()| out.flush())
        };
        let write = || {
            if !self.is_file {
                return fill(&fs::File::options().append(true).open(&self.path)?);
            }
            let draft = self.draft()?;
            fill(draft.as_file())?;
            draft.persist(&self.path).map(drop).map_err(io::Error::from)
        };
        write().map_err(|cause| system_error(format_args!("write to {}", self.path.display()), cause))
    }
}
