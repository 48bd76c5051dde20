//! Copies out of another process of this host, which the receiving process makes itself.

use std::ops::Range;

use nix::errno::Errno;
use nix::libc;

use super::engine::{CopyEngine, copier};
use super::segment::PeerSegments;
use crate::memory::{Key, Storage, checked_range, racy_copy};
use crate::{Error, RemoteWindow, Result};

/// Copies are started by the two `read` calls, and are over when [`finish`](Self::finish) returns.
pub(crate) struct PeerMemory {
    process: libc::pid_t,
    segments: PeerSegments,
    copies: CopyEngine,
}

impl PeerMemory {
    pub(crate) fn of_process(process: u32) -> Self {
        Self {
            process: process as libc::pid_t,
            segments: PeerSegments::default(),
            copies: CopyEngine::default(),
        }
    }

    /// Copies from `offset` of a window in shared memory.
    ///
    /// # Safety
    /// `to` is writable, and stays alive with no reference to those bytes until `finish` has returned.
    pub(crate) unsafe fn read_shared(
        &mut self,
        from: &RemoteWindow,
        offset: usize,
        to: &Storage,
        range: Range<usize>,
    ) -> Result<()> {
        let Key::Shm(id) = from.key else { return Err(from.unreachable()) };
        let from = self.segments.get(id, to.gpu())?;
        let len = checked_range(&range, to.len())?.len();
        checked_range(&(offset..offset.saturating_add(len)), from.len())?;
        let (source, target) = (from.start().wrapping_add(offset), to.start().wrapping_add(range.start));
        // SAFETY: both ranges were checked, and the rest is the caller's promise. A GPU's copy ends before its source
        // can be swept, since the owner keeps that until it is told.
        unsafe {
            match copier(to, Some(&from))? {
                Some(gpu) => self.copies.start(gpu, source, target, len)?,
                None => racy_copy(source, target, len),
            }
        }
        Ok(())
    }

    /// Copies from any host memory at `address`, through the kernel. That needs the right to trace the process.
    ///
    /// # Safety
    /// `to` is writable host memory, with no reference to those bytes.
    pub(crate) unsafe fn read_private(&self, address: u64, to: &Storage, range: Range<usize>) -> Result<()> {
        let len = checked_range(&range, to.len())?.len();
        let local = libc::iovec { iov_base: to.start().wrapping_add(range.start).cast(), iov_len: len };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: len };
        // SAFETY: the local range was checked, and the kernel checks the other.
        let copied = Errno::result(unsafe { libc::process_vm_readv(self.process, &local, 1, &remote, 1, 0) });
        copied.and_then(|copied| if copied as usize == len { Ok(()) } else { Err(Errno::EFAULT) }).map_err(
            |cause| Error::system(format_args!("read the memory of process {}", self.process), cause),
        )
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.copies.finish()
    }

    /// Unmaps what the peer has freed.
    pub(crate) fn sweep(&mut self) {
        self.segments.sweep();
    }
}
