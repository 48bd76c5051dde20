//! Opening files and block devices, with nothing written that the caller did not ask for.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc::{O_DIRECT, O_EXCL};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use railgauge_transfer::{Error, ErrorKind, Result};

use super::uring::Uring;
use super::{Backend, Bounds, Medium, Store, Stripes, check_proxies, invalid};

/// Settings for [`Store::open`] and [`Store::create`]. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileOptions {
    /// Lets [`Store::open`] write to files and devices that exist. Default: false.
    pub overwrite: bool,
    /// The bytes that go to one of several files before the next has its turn: a power of two from 4 KiB to
    /// 1 GiB, and at least a line. Default: 64 KiB.
    pub stripe: u64,
    /// Host threads, each with an io_uring and a core of its own. Default: 1.
    pub proxies: usize,
    /// The requests that one of them has in flight. Default: 256.
    pub depth: usize,
    /// The longest wait of the host's own reads and writes. Default: 30 seconds.
    pub timeout: Duration,
}

impl Default for FileOptions {
    fn default() -> Self {
        Self { overwrite: false, stripe: 64 << 10, proxies: 1, depth: 256, timeout: Duration::from_secs(30) }
    }
}

impl FileOptions {
    fn stripes(&self, files: usize) -> Result<Stripes> {
        let stripes = Stripes::new(files, self.stripe, "files")?;
        check_proxies(self.proxies, self.depth).map(|()| stripes)
    }
}

pub struct Member {
    pub file: File,
    pub path: PathBuf,
}

impl Store {
    /// Stripes a store over files and block devices that exist. Each gives as much as the smallest has.
    ///
    /// # Errors
    /// One is missing, empty, named twice or of another kind; its file system has no `O_DIRECT`; a device to
    /// overwrite is mounted; or io_uring is turned off.
    pub fn open(paths: &[impl AsRef<Path>], options: &FileOptions) -> Result<Self> {
        let stripes = options.stripes(paths.len())?;
        let mut members = Vec::new();
        let mut seen = HashSet::new();
        let mut shortest = u64::MAX;
        let mut has_file = false;
        for path in paths.iter().map(AsRef::as_ref) {
            let refuse = |cause: &str| invalid(format!("could not open {}: {cause}", path.display()));
            // The type is checked before opening, because opening a pipe would wait for its other end.
            let found = fs::metadata(path).map_err(|cause| refused("open", path, cause))?;
            let is_device = found.file_type().is_block_device();
            if !is_device && !found.is_file() {
                return Err(refuse("it is neither a file nor a block device"));
            }
            if !seen.insert(if is_device { (None, found.rdev()) } else { (Some(found.dev()), found.ino()) }) {
                return Err(refuse("it is named twice"));
            }
            // With `O_EXCL` the kernel refuses a device that is mounted or part of an array.
            let exclusive = if is_device && options.overwrite { O_EXCL } else { 0 };
            let mut file = (File::options().read(true).write(options.overwrite))
                .custom_flags(O_DIRECT | exclusive)
                .open(path)
                .map_err(|cause| refused("open", path, cause))?;
            let len = file.seek(SeekFrom::End(0)).map_err(|cause| refused("measure", path, cause))?;
            let unit = stripes.unit();
            if len < unit {
                return Err(refuse(&format!("it has {len} bytes, and needs at least {unit}")));
            }
            shortest = shortest.min(len - len % unit);
            has_file |= !is_device;
            members.push(Member { file, path: path.into() });
        }
        Self::stripe(members, shortest, options.overwrite, has_file, options)
    }

    /// Makes new files that hold at least `len` zero bytes together. On an error none is left behind.
    ///
    /// # Errors
    /// A path exists, or there is no room; otherwise as for [`open`](Self::open).
    pub fn create(paths: &[impl AsRef<Path>], len: u64, options: &FileOptions) -> Result<Self> {
        let stripes = options.stripes(paths.len())?;
        let each = len.div_ceil(paths.len() as u64).checked_next_multiple_of(stripes.unit().max(4096));
        let each = each.and_then(|each| i64::try_from(each).ok()).filter(|&each| each > 0);
        let each = each.ok_or_else(|| invalid(format!("could not make a store of {len} bytes")))?;
        let mut made = Vec::new();
        let members = paths.iter().map(AsRef::as_ref).map(|path| {
            let refuse = |cause: io::Error| refused("make", path, cause);
            // The file is created and opened in two steps. A failed open with O_DIRECT would leave a file that is not
            // in `made`.
            File::create_new(path).map_err(refuse)?;
            made.push(path);
            let file =
                File::options().read(true).write(true).custom_flags(O_DIRECT).open(path).map_err(refuse)?;
            match fallocate(&file, FallocateFlags::empty(), 0, each) {
                Err(Errno::EOPNOTSUPP) => file.set_len(each as u64).map_err(refuse)?,
                reserved => reserved.map_err(|cause| refuse(cause.into()))?,
            }
            Ok(Member { file, path: path.into() })
        });
        let store = members
            .collect::<Result<_>>()
            .and_then(|members| Self::stripe(members, each as u64, true, true, options));
        // Failures of the clean-up are ignored, so that the first error is the one reported.
        store.inspect_err(|_| made.iter().for_each(|path| _ = fs::remove_file(path)))
    }

    fn stripe(
        members: Vec<Member>,
        each: u64,
        is_writable: bool,
        has_file: bool,
        options: &FileOptions,
    ) -> Result<Self> {
        let is_in_memory = |member: &Member| {
            member.file.metadata().is_ok_and(|found| found.is_file())
                && fstatfs(&member.file).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC)
        };
        let medium = match (members.iter().any(is_in_memory), has_file) {
            (true, _) => Medium::MemoryFiles,
            (false, true) => Medium::Files,
            (false, false) => Medium::Devices,
        };
        let stripes = options.stripes(members.len())?;
        let bounds =
            Bounds { len: each.saturating_mul(members.len() as u64), stripe: stripes.len(), is_writable };
        let members: Arc<[Member]> = members.into();
        let backend =
            |_| Ok(Box::new(Uring::new(members.clone(), stripes, options.depth)?) as Box<dyn Backend>);
        let backends = (0..options.proxies).map(backend).collect::<Result<_>>()?;
        Self::new(backends, Box::new(|window| Ok(window.clone())), bounds, medium, options.timeout)
    }
}

fn refused(action: &str, path: &Path, cause: io::Error) -> Error {
    let errno = Errno::from_raw(cause.raw_os_error().unwrap_or(0));
    let message = |cause: &str| format!("could not {action} {}: {cause}", path.display());
    let error = match errno {
        Errno::EINVAL => Error::new(ErrorKind::Unavailable, message("its file system has no O_DIRECT"))
            .with_remedy("a file on ext4 or XFS, or a block device"),
        Errno::EBUSY => invalid(message("it is mounted or otherwise in use")),
        Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG => {
            Error::new(ErrorKind::OutOfResources, message(errno.desc()))
        }
        Errno::UnknownErrno => invalid(message(&cause.to_string())),
        _ => invalid(message(errno.desc())),
    };
    error.with_source(cause)
}
