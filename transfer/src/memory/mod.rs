//! Registered memory, in the three ways that it can be owned.

mod mapping;
mod owner;
mod racy;
mod region;
mod storage;
mod window;

use std::ops::{Deref, Range};
use std::sync::Arc;

pub(crate) use mapping::Mapping;
pub(crate) use owner::Owner;
pub(crate) use racy::racy_copy;
pub use region::Region;
pub(crate) use region::{Key, Registration, Rights};
pub(crate) use storage::Backing;
pub use storage::Storage;
pub use window::{RemoteWindow, Window};

use crate::{Error, Result};

/// Where memory lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary pages of the host.
    #[default]
    Host,
    /// Huge pages of the host's default size, which the administrator has reserved. There is no fallback to ordinary
    /// pages.
    Huge,
    /// Ordinary pages that are pinned through the GPU of this ordinal, so that GPUs copy them at full speed.
    Pinned(usize),
    /// The memory of the GPU with this [ordinal](crate::GpuInfo::ordinal). An adapter reaches it by
    /// [`GpuDirect`](crate::GpuDirect), and [`Shm`](crate::Shm) by CUDA IPC. It is never staged through the host.
    Gpu(usize),
    /// The adapter's own memory, of which all its users share [a little](crate::Limits::nic_memory). The CPU
    /// copies it in words of 4 bytes, so a write that ends within a word rewrites the rest of that word.
    #[doc(alias("device memory", "ibv_dm", "MEMIC"))]
    Nic,
}

impl Memory {
    /// Whether the CPU can reach the bytes in place.
    #[inline]
    pub fn is_in_host(self) -> bool {
        !matches!(self, Self::Gpu(_) | Self::Nic)
    }
}

/// A memory region with one owner and no remote access. Posting it hands it to the queue pair until the completion.
#[derive(Debug)]
#[doc(alias("memory region", "MR", "lkey"))]
pub struct Buffer(Box<Region>);

impl Buffer {
    pub(crate) fn new(region: Region) -> Self {
        Self(Box::new(region))
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Where the bytes live.
    pub fn memory(&self) -> Memory {
        self.0.memory()
    }

    /// As [`Window::as_ptr`].
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.start()
    }

    /// The bytes in place, if they live where the CPU can reach them.
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: no peer has a key to a buffer, and a queue that may write to it holds it by value.
        self.memory().is_in_host().then(|| unsafe { std::slice::from_raw_parts(self.0.start(), self.len()) })
    }

    /// As [`as_slice`](Self::as_slice), to change them.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as in `as_slice`; a queue that may read it holds it by value or behind a `SharedBuffer`.
        self.memory()
            .is_in_host()
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.len()) })
    }

    /// Copies the bytes at `offset` into `out`.
    ///
    /// # Errors
    /// The range goes past the end of the memory.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.0.read(offset, out)
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    /// The range goes past the end of the memory.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `&mut self` rules out any reference to the bytes.
        unsafe { self.0.write(offset, bytes) }
    }

    /// Gives up writing, so that many batches can use the buffer as their source at once.
    pub fn share(self) -> SharedBuffer {
        SharedBuffer(Arc::new(self))
    }
}

/// A [`Buffer`] that nothing writes. Clones of it can be in flight together.
#[derive(Clone, Debug)]
pub struct SharedBuffer(Arc<Buffer>);

impl SharedBuffer {
    /// Makes the buffer writable again.
    ///
    /// # Errors
    /// Gives `self` back while another clone exists, in flight or not.
    pub fn unshare(self) -> Result<Buffer, Self> {
        Arc::try_unwrap(self.0).map_err(Self)
    }
}

impl Deref for SharedBuffer {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.0
    }
}

/// The local side of a batch or a receive.
#[derive(Debug)]
#[non_exhaustive]
pub enum LocalMemory {
    /// A source or a destination, which the queue pair owns while it is in flight.
    Buffer(Buffer),
    /// A source only.
    Shared(SharedBuffer),
    /// A source or a destination, which other clones of the window may use at the same time.
    Window(Window),
}

impl LocalMemory {
    /// The buffer, if this is one.
    pub fn into_buffer(self) -> Option<Buffer> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            Self::Shared(_) | Self::Window(_) => None,
        }
    }

    /// A copy of the bytes in `range`.
    ///
    /// # Errors
    /// The range goes past the end of the memory.
    pub fn to_vec(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; checked_range(&range, self.region().len())?.len()];
        self.region().read(range.start, &mut bytes)?;
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn region(&self) -> &Region {
        match self {
            Self::Buffer(buffer) => &buffer.0,
            Self::Shared(shared) => &shared.0.0,
            Self::Window(window) => window.region(),
        }
    }

    pub(crate) fn is_writable(&self) -> bool {
        !matches!(self, Self::Shared(_))
    }
}

impl From<Buffer> for LocalMemory {
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<SharedBuffer> for LocalMemory {
    fn from(shared: SharedBuffer) -> Self {
        Self::Shared(shared)
    }
}

impl From<Window> for LocalMemory {
    fn from(window: Window) -> Self {
        Self::Window(window)
    }
}

#[inline]
pub(crate) fn checked_range(range: &Range<usize>, len: usize) -> Result<Range<usize>> {
    if range.start > range.end || range.end > len {
        return Err(Error::invalid(format!("could not reach bytes {range:?} of {len}")));
    }
    Ok(range.clone())
}
