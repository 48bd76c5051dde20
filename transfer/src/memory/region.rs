//! An allocation with its registration. Other kinds of memory, such as a GPU's, plug in here: everything
//! above reaches the bytes through `read` and `write`, or through a view that may be refused.

use std::mem::ManuallyDrop;

use serde::{Deserialize, Serialize};

use super::{Mapping, checked_range, racy_copy};
use crate::shm::{Segment, SegmentId};
use crate::verbs::MemoryRegion;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum Registration {
    Verbs(MemoryRegion),
    Shm(Segment),
}

/// What lets a peer into a region.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Key {
    Verbs(u32),
    Shm(SegmentId),
}

#[derive(Debug)]
pub struct Region {
    pub(crate) registration: Registration,
    mapping: ManuallyDrop<Mapping>,
    len: usize,
    domain: u64,
}

impl Region {
    pub(crate) fn new(mapping: Mapping, len: usize, registration: Registration, domain: u64) -> Self {
        assert!(len <= mapping.len());
        Self { registration, mapping: ManuallyDrop::new(mapping), len, domain }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn remote_key(&self) -> (Key, u64) {
        match &self.registration {
            Registration::Verbs(region) => (Key::Verbs(region.remote_key), self.start() as u64),
            Registration::Shm(segment) => (Key::Shm(segment.id), 0),
        }
    }

    #[inline]
    pub(crate) fn check_domain(&self, domain: u64) -> Result<()> {
        if self.domain != domain {
            return Err(Error::invalid("could not use memory that another transport allocated"));
        }
        Ok(())
    }

    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        checked_range(&(offset..offset.saturating_add(out.len())), self.len)?;
        // SAFETY: the source was checked to be in bounds, and `out` is exclusive.
        unsafe { racy_copy(self.start().add(offset), out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    /// # Safety
    /// No reference to the bytes exists, other than atomic ones.
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        checked_range(&(offset..offset.saturating_add(bytes.len())), self.len)?;
        // SAFETY: the target was checked to be in bounds; the rest is the caller's promise.
        unsafe { racy_copy(bytes.as_ptr(), self.start().add(offset), bytes.len()) };
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // Memory that the adapter will not let go of is leaked, since its addresses must not be used again.
        if let Registration::Verbs(region) = &mut self.registration
            && !region.deregister()
        {
            return;
        }
        // SAFETY: dropped once, here, and not used afterwards.
        unsafe { ManuallyDrop::drop(&mut self.mapping) }
    }
}
