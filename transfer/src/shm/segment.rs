//! Anonymous memory files, which a peer opens through `/proc`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::memory::{Mapping, Storage};
use crate::{Error, ErrorKind, Gpu, Memory, Result, random};

/// What a segment is for. It is part of the segment's name, so that a key to one kind never opens another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Buffer,
    Window,
    Inbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub(super) process: u32,
    pub(super) descriptor: i32,
    /// A random number that identifies the segment, because process and descriptor numbers get reused.
    pub(super) nonce: u64,
    pub(super) purpose: Purpose,
    /// Whether the segment holds only a handle to GPU memory.
    pub(super) is_on_gpu: bool,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    file: File,
}

impl Segment {
    pub(super) fn create(len: usize, memory: Memory, purpose: Purpose) -> Result<(Self, Mapping)> {
        let len = Mapping::whole_pages(len, memory)?;
        let mut id = SegmentId {
            process: std::process::id(),
            descriptor: 0,
            nonce: u64::from_ne_bytes(random()?),
            purpose,
            is_on_gpu: matches!(memory, Memory::Gpu(_)),
        };
        let mut flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        flags.set(MFdFlags::MFD_HUGETLB, memory == Memory::Huge);
        let file = File::from(memfd_create(id.name().as_str(), flags).map_err(|cause| {
            match cause {
                Errno::EMFILE => {
                    Error::new(ErrorKind::OutOfResources, "could not make shared memory: too many open files")
                        .with_remedy("a higher `ulimit -n`, or fewer and larger buffers")
                        .with_source(cause)
                }
                _ => Error::system("make shared memory", cause),
            }
        })?);
        file.set_len(len.get() as u64).map_err(|cause| Error::system("size shared memory", cause))?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))
            .map_err(|cause| Error::system("seal shared memory", cause))?;
        let mapping = Mapping::shared(&file, len, memory)?;
        id.descriptor = file.as_raw_fd();
        Ok((Self { id, file }, mapping))
    }

    /// Duplicates the file's descriptor. Peers know only the original's number, so they cannot open the file through
    /// this one.
    pub(super) fn duplicate_file(&self) -> Result<File> {
        self.file.try_clone().map_err(|cause| Error::system("keep shared memory open", cause))
    }
}

impl SegmentId {
    fn name(&self) -> String {
        format!("railgauge-{}{:?}-{:016x}", if self.is_on_gpu { "Gpu" } else { "" }, self.purpose, self.nonce)
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", self.process, self.descriptor).into()
    }

    fn is_at(&self, link: &Path) -> io::Result<()> {
        let is_ours = fs::read_link(link)?.to_string_lossy().starts_with(&format!("/memfd:{} ", self.name()));
        if is_ours { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Whether its owner is alive, and has not freed it.
    pub(super) fn exists(&self) -> bool {
        self.is_at(&self.path()).is_ok()
    }

    fn open(&self) -> io::Result<(File, NonZeroUsize)> {
        self.is_at(&self.path())?;
        let file = File::options().read(true).write(true).open(self.path())?;
        // The owner may have closed the descriptor, and opened another file, since the first check.
        self.is_at(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
        let len = NonZeroUsize::new(file.metadata()?.len() as usize).ok_or(io::ErrorKind::NotFound)?;
        Ok((file, len))
    }

    pub(super) fn map(&self) -> Result<Mapping> {
        let (file, len) = self.open().map_err(|cause| self.unreachable(cause))?;
        Mapping::shared(&file, len, Memory::Host)
    }

    /// Opens the file and takes a shared lock on it. The owner is sure to see the lock before it frees the GPU
    /// memory.
    pub(super) fn lock(&self) -> Result<File> {
        let lock = || {
            let (file, _) = self.open()?;
            file.try_lock_shared()?;
            // The owner closes its descriptor before it looks for locks. If that is still open now, the lock was
            // taken in time.
            self.is_at(&self.path()).map(|()| file)
        };
        lock().map_err(|cause| self.unreachable(cause))
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        let message = format!("could not open the shared memory of process {}: {cause}", self.process);
        Error::new(ErrorKind::Transfer, message).with_source(cause).with_remedy(
            "keep the peer and its memory alive; run both as one user, on one host and in one container",
        )
    }
}

/// The peer's segments that are mapped here.
#[derive(Default)]
pub(super) struct PeerSegments {
    mapped: HashMap<SegmentId, Arc<Storage>>,
    bytes_since_sweep: usize,
    bytes_after_sweep: usize,
}

impl PeerSegments {
    pub(super) fn get(&mut self, id: SegmentId, gpu: Option<Gpu>) -> Result<Arc<Storage>> {
        if let Some(mapping) = self.mapped.get(&id) {
            return Ok(mapping.clone());
        }
        let mapping = super::device::open(id, gpu)?;
        self.bytes_since_sweep += mapping.len();
        // A mapping keeps a segment's pages allocated after the peer has freed it. Such mappings are swept whenever
        // the mapped bytes have doubled, which bounds the waste and takes linear time overall.
        if self.bytes_since_sweep > self.bytes_after_sweep {
            self.sweep();
        }
        self.mapped.insert(id, mapping.clone());
        Ok(mapping)
    }

    /// Unmaps the segments that the peer has freed.
    pub(super) fn sweep(&mut self) {
        self.mapped.retain(|id, _| id.exists());
        self.bytes_after_sweep = self.mapped.values().map(|mapping| mapping.len()).sum();
        self.bytes_since_sweep = 0;
    }
}
