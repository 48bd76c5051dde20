//! Memory that peers can reach.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use serde::{Deserialize, Serialize};

use super::{Key, Region, Registration};
use crate::{GpuDirect, Memory, Result};

/// A memory region with remote access (not a verbs memory window). Peers may change it at any moment, so it is never
/// seen as a `&[u8]`. Clones share the bytes.
///
/// A copy that overlaps a transfer gets a mix of old and new bytes. Wait for a completion, an immediate or
/// a flag first.
#[derive(Clone, Debug)]
#[doc(alias("memory region", "MR", "ibv_mr"))]
pub struct Window(Arc<Region>);

impl Window {
    pub(crate) fn new(region: Region) -> Self {
        Self(Arc::new(region))
    }

    pub(crate) fn region(&self) -> &Region {
        &self.0
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Where the bytes live.
    #[inline]
    pub fn memory(&self) -> Memory {
        self.0.memory()
    }

    /// The address of the first byte: a device pointer for GPU memory, and null for NIC memory.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.start()
    }

    /// How the adapter reaches the bytes, if they are a GPU's.
    pub fn gpu_direct(&self) -> Option<GpuDirect> {
        self.0.gpu_direct()
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The address and remote key that a peer needs. The window has to outlive the peer's requests.
    pub fn remote(&self) -> RemoteWindow {
        let (key, start) = self.0.remote_key();
        RemoteWindow { key, start, len: self.len() as u64 }
    }

    /// The key by which this process's own requests name it, if it is registered with an adapter.
    #[doc(alias = "lkey")]
    pub fn local_key(&self) -> Option<u32> {
        if let Registration::Verbs(region, _) = &self.0.registration { Some(region.local_key) } else { None }
    }

    /// Copies the bytes at `offset` into `out`.
    ///
    /// # Errors
    /// The range goes past the end of the window.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.0.read(offset, out)
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    /// The range goes past the end of the window.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the only references to a window's bytes are atomic.
        unsafe { self.0.write(offset, bytes) }
    }

    /// The bytes in place, to poll a flag, if they live where the CPU can reach them.
    #[inline]
    pub fn cells(&self) -> Option<&[AtomicU8]> {
        // SAFETY: the region is mapped for as long as `self` lives, and atomics allow others to write.
        self.memory()
            .is_in_host()
            .then(|| unsafe { std::slice::from_raw_parts(self.0.start().cast(), self.len()) })
    }
}

/// The address and remote key of a peer's [`Window`], or of the rest of it from some offset.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[doc(alias("rkey", "remote key", "remote_addr"))]
pub struct RemoteWindow {
    pub(crate) key: Key,
    /// An address for verbs, an offset for shared memory.
    pub(crate) start: u64,
    len: u64,
}

impl RemoteWindow {
    #[cold]
    pub(crate) fn unreachable(&self) -> crate::Error {
        crate::Error::invalid(match self.key {
            Key::None => "could not reach host memory that shared memory did not allocate",
            _ => "could not reach a window of another transport",
        })
    }

    /// The address of its first byte, and its key on an adapter, as other verbs software takes them.
    #[doc(alias = "rkey")]
    pub fn address_and_key(&self) -> Option<(u64, u32)> {
        let Key::Verbs(key) = self.key else { return None };
        Some((self.start, key))
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether [`at`](Self::at) has gone to the end or past it.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part from `offset` on. Past the end it is empty, so that a request on it is refused.
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        let offset = self.len.min(offset as u64);
        Self { start: self.start.wrapping_add(offset), len: self.len - offset, ..self }
    }
}
