//! A memory region that is registered with an adapter.

use std::sync::Arc;

use nix::errno::Errno;

use super::handles::{Domain, Raw, extended};
use super::sys::*;

#[derive(Debug)]
pub(crate) struct MemoryRegion {
    raw: Option<Raw<ibv_mr>>,
    pub(crate) local_key: u32,
    pub(crate) remote_key: u32,
    domain: Arc<Domain>,
}

impl MemoryRegion {
    /// # Safety
    /// The memory stays allocated until `deregister` has returned true.
    pub(super) unsafe fn register(
        domain: &Arc<Domain>,
        start: *mut u8,
        len: usize,
        access: u32,
    ) -> Result<Self, Errno> {
        let register = domain.context.library.ibv_reg_mr_iova2;
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(domain, register(domain.raw.get(), start.cast(), len, start as u64, access)) }
    }

    /// # Safety
    /// A registering verb has just returned `raw` for `domain`.
    pub(super) unsafe fn adopt(domain: &Arc<Domain>, raw: *mut ibv_mr) -> Result<Self, Errno> {
        let raw = Raw::created(raw)?;
        // SAFETY: the caller's promise.
        let (local_key, remote_key) = unsafe { ((*raw.get()).lkey, (*raw.get()).rkey) };
        Ok(Self { raw: Some(raw), local_key, remote_key, domain: domain.clone() })
    }

    /// Deregisters the memory, and returns whether that succeeded.
    pub(crate) fn deregister(&mut self) -> bool {
        // SAFETY: taken, so deregistered once.
        self.raw
            .take()
            .is_some_and(|raw| unsafe { (self.domain.context.library.ibv_dereg_mr)(raw.get()) } == 0)
    }
}

/// A memory region with no memory: reading it gives zeros, and what is written to it is discarded.
pub(super) struct NullRegion(MemoryRegion);

impl NullRegion {
    pub(super) fn new(domain: &Arc<Domain>) -> Result<Self, Errno> {
        let allocate = extended!(domain.context, alloc_null_mr).ok_or(Errno::EOPNOTSUPP)?;
        // SAFETY: the domain is alive, and the region is from it.
        unsafe { MemoryRegion::adopt(domain, allocate(domain.raw.get())) }.map(Self)
    }

    pub(super) fn local_key(&self) -> u32 {
        self.0.local_key
    }
}

impl Drop for NullRegion {
    fn drop(&mut self) {
        self.0.deregister();
    }
}
