//! An allocation of any kind of memory, independent of the transports that it is registered with.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};

use super::{Mapping, Owner, checked_range, racy_copy};
use crate::gpu::{DeviceMemory, Pin};
use crate::verbs::NicMemory;
use crate::{Error, Gpu, Memory, Result};

#[derive(Debug)]
pub(crate) enum Backing {
    Pages { _mapping: Mapping },
    CallersPages,
    Gpu(DeviceMemory),
    Nic(NicMemory),
}

#[derive(Debug)]
pub struct Storage {
    // This field drops before the pages that it pins.
    pin: OnceLock<Result<Pin>>,
    pub(crate) backing: Backing,
    /// The first byte's address. It is null for NIC memory, which is addressed by offsets.
    start: *mut u8,
    len: usize,
    memory: Memory,
    /// What keeps a caller's bytes allocated.
    pub(crate) owner: Option<Owner>,
}

// SAFETY: storage only hands out its address. The code that uses the address is responsible for its accesses.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}

impl Storage {
    fn new(backing: Backing, start: *mut u8, len: usize, memory: Memory) -> Arc<Self> {
        Arc::new(Self { pin: OnceLock::new(), backing, start, len, memory, owner: None })
    }

    pub(crate) fn in_pages(mapping: Mapping, len: usize, memory: Memory) -> Result<Arc<Self>> {
        assert!(len <= mapping.len());
        let start = mapping.start();
        let storage = Self::new(Backing::Pages { _mapping: mapping }, start, len, memory);
        if let Memory::Pinned(ordinal) = memory {
            storage.pin_for(Gpu::open(ordinal)?)?;
        }
        Ok(storage)
    }

    pub(crate) fn on_gpu(memory: DeviceMemory) -> Arc<Self> {
        let start = memory.start as *mut u8;
        let len = memory.len;
        let kind = Memory::Gpu(memory.gpu.ordinal());
        Self::new(Backing::Gpu(memory), start, len, kind)
    }

    pub(crate) fn on_nic(memory: NicMemory, len: usize) -> Arc<Self> {
        Self::new(Backing::Nic(memory), std::ptr::null_mut(), len, Memory::Nic)
    }

    /// # Safety
    /// As for [`Transport::register`](crate::Transport::register).
    pub(crate) unsafe fn of_caller(start: *mut u8, len: usize, memory: Memory) -> Result<Arc<Self>> {
        match memory {
            _ if len == 0 || start.is_null() => Err(Error::invalid("could not register no bytes")),
            Memory::Nic => Err(Error::invalid("could not register NIC memory by its address: it has none")),
            Memory::Gpu(ordinal) => {
                Ok(Self::on_gpu(DeviceMemory::of_caller(Gpu::open(ordinal)?, start as u64, len)?))
            }
            Memory::Host | Memory::Huge | Memory::Pinned(_) => {
                Ok(Self::new(Backing::CallersPages, start, len, memory))
            }
        }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn memory(&self) -> Memory {
        self.memory
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<Gpu> {
        if let Backing::Gpu(memory) = &self.backing { Some(memory.gpu) } else { None }
    }

    /// Pins the pages, so that a GPU copies them at full speed. Pages that the caller allocated are left for the
    /// caller to pin.
    pub(crate) fn pin_for(&self, gpu: Gpu) -> Result<()> {
        if !matches!(self.backing, Backing::Pages { .. }) {
            return Ok(());
        }
        // SAFETY: the pin drops before the mapping.
        let pin = self.pin.get_or_init(|| unsafe { Pin::new(gpu, self.start, self.len) });
        pin.as_ref().map(drop).map_err(Error::clone)
    }

    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        checked_range(&(offset..offset.saturating_add(out.len())), self.len)?;
        match &self.backing {
            Backing::Nic(memory) => memory.read(offset, out),
            // SAFETY: the source was checked to be in bounds, and `out` is exclusive.
            _ => unsafe { self.copy(self.start.wrapping_add(offset), out.as_mut_ptr(), out.len()) },
        }
    }

    /// # Safety
    /// No reference to the bytes exists, other than atomic ones.
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        checked_range(&(offset..offset.saturating_add(bytes.len())), self.len)?;
        match &self.backing {
            Backing::Nic(memory) => memory.write(offset, bytes),
            // SAFETY: the target was checked to be in bounds; the rest is the caller's promise.
            _ => unsafe { self.copy(bytes.as_ptr(), self.start.wrapping_add(offset), bytes.len()) },
        }
    }

    /// # Safety
    /// As for `racy_copy`, with one range in this storage and the other in the host.
    #[inline]
    unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.gpu() {
                Some(gpu) if len > 0 => return gpu.copy_now(from, to, len),
                Some(_) => {}
                None => {
                    // The fences are needed because such a copy may read or write a flag, and AArch64 reorders plain
                    // loads and stores.
                    fence(Ordering::Release);
                    racy_copy(from, to, len);
                    fence(Ordering::Acquire);
                }
            }
        }
        Ok(())
    }
}
