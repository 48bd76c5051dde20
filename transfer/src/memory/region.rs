//! Storage with its registration on one transport.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Storage;
use crate::shm::{Segment, SegmentId};
use crate::verbs::MemoryRegion;
use crate::{Error, GpuDirect, Result};

#[derive(Debug)]
pub(crate) enum Registration {
    Verbs(MemoryRegion, Option<GpuDirect>),
    Shm(Segment),
    /// Another process's window, mapped here.
    ShmPeer(SegmentId),
    /// Memory outside any shared segment, so only this process's own requests can use it.
    ShmPrivate,
}

/// The remote key that gives a peer access to a region.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Key {
    Verbs(u32),
    Shm(SegmentId),
    None,
}

/// What an adapter may do with a region, beside reading it for this process's own requests.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rights {
    pub local_write: bool,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
}

impl Rights {
    /// A window's rights if it is `exposed`, and otherwise a buffer's.
    pub(crate) fn of_writable(exposed: bool) -> Self {
        Self { local_write: true, remote_read: exposed, remote_write: exposed, remote_atomic: exposed }
    }
}

#[derive(Debug)]
pub struct Region {
    // This field drops first, so that no peer can reach the storage while that is freed.
    pub(crate) registration: Registration,
    pub(crate) storage: Arc<Storage>,
    domain: u64,
}

impl Region {
    pub(crate) fn new(storage: Arc<Storage>, registration: Registration, domain: u64) -> Self {
        Self { registration, storage, domain }
    }

    pub(crate) fn remote_key(&self) -> (Key, u64) {
        match &self.registration {
            Registration::Verbs(region, _) => (Key::Verbs(region.remote_key), self.start() as u64),
            Registration::Shm(Segment { id, .. }) | Registration::ShmPeer(id) => (Key::Shm(*id), 0),
            Registration::ShmPrivate => (Key::None, 0),
        }
    }

    pub(crate) fn gpu_direct(&self) -> Option<GpuDirect> {
        if let Registration::Verbs(_, method) = self.registration { method } else { None }
    }

    #[inline]
    pub(crate) fn check_domain(&self, domain: u64) -> Result<()> {
        if self.domain != domain {
            return Err(Error::invalid("could not use memory that another transport allocated"));
        }
        Ok(())
    }
}

impl Deref for Region {
    type Target = Storage;

    #[inline]
    fn deref(&self) -> &Storage {
        &self.storage
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // If deregistration fails, the adapter may still write to the memory. It is then leaked, so that its
        // addresses are never reused.
        if let Registration::Verbs(region, _) = &mut self.registration
            && !region.deregister()
        {
            std::mem::forget(self.storage.clone());
        }
    }
}
