//! Memory on the adapter. The CPU reaches it only through the provider's copies, in whole words.

use std::sync::Arc;

use nix::errno::Errno;

use super::failure::creation_failed;
use super::handles::{Domain, Raw, extended};
use super::memory_region::MemoryRegion;
use super::sys::*;
use crate::error::human;
use crate::{Error, ErrorKind, Result};

const WORD: usize = 4;
/// ConnectX hands its memory out in blocks of this size. Atomics need the alignment.
const BLOCK: usize = 64;

#[derive(Debug)]
pub(crate) struct NicMemory {
    raw: Raw<ibv_dm>,
    domain: Arc<Domain>,
}

impl NicMemory {
    /// Allocates `len` zero bytes, of the `total` that the adapter has.
    pub(super) fn allocate(domain: &Arc<Domain>, len: usize, total: usize) -> Result<Self> {
        let device = &domain.context.name;
        if len == 0 {
            return Err(Error::invalid("could not allocate 0 bytes"));
        }
        if total == 0 {
            return Err(Error::new(ErrorKind::Unavailable, format!("has no NIC memory on {device}"))
                .with_remedy(
                    "a ConnectX-5 or later; in a virtual machine, the whole adapter passed through",
                ));
        }
        let action = format!("allocate {} of NIC memory", human(len));
        let memory = match if len > total { Err(Errno::EINVAL) } else { Self::claim(domain, len) } {
            Ok(memory) => memory,
            Err(Errno::ENOMEM | Errno::EINVAL) => {
                let (free, total) = (human(Self::largest_free(domain, total)), human(total));
                let message = format!("could not {action} on {device}: {free} of its {total} is free");
                return Err(Error::new(ErrorKind::OutOfResources, message)
                    .with_remedy("a smaller size; all processes on the adapter share this memory"));
            }
            Err(cause) => return Err(creation_failed(&action, device, cause)),
        };
        memory.write(0, &vec![0; len.next_multiple_of(WORD)])?;
        Ok(memory)
    }

    fn claim(domain: &Arc<Domain>, len: usize) -> Result<Self, Errno> {
        let allocate = extended!(domain.context, alloc_dm).ok_or(Errno::EOPNOTSUPP)?;
        let mut attributes = ibv_alloc_dm_attr {
            length: len.next_multiple_of(BLOCK),
            log_align_req: BLOCK.ilog2(),
            comp_mask: 0,
        };
        // SAFETY: the context is open and the attributes are valid.
        let raw = Raw::created(unsafe { allocate(domain.context.raw.get(), &mut attributes) })?;
        Ok(Self { raw, domain: domain.clone() })
    }

    /// The largest allocation that would succeed now. No verb reports it, so this bisects with trial allocations.
    pub(super) fn largest_free(domain: &Arc<Domain>, total: usize) -> usize {
        let mut fits = 0;
        let mut too_many = total / BLOCK + 1;
        let mut blocks = total / BLOCK;
        while fits + 1 < too_many {
            if Self::claim(domain, blocks * BLOCK).is_ok() {
                fits = blocks;
            } else {
                too_many = blocks;
            }
            blocks = fits.midpoint(too_many);
        }
        fits * BLOCK
    }

    /// # Safety
    /// This memory outlives the registration.
    pub(super) unsafe fn register(
        &self,
        domain: &Arc<Domain>,
        len: usize,
        access: u32,
    ) -> Result<MemoryRegion> {
        if !Arc::ptr_eq(domain, &self.domain) {
            return Err(Error::invalid("could not register NIC memory on another transport than its own"));
        }
        let failed = |cause| creation_failed("register NIC memory", &domain.context.name, cause);
        let register = extended!(domain.context, reg_dm_mr).ok_or_else(|| failed(Errno::EOPNOTSUPP))?;
        // Relaxed PCIe ordering does not apply to NIC memory, and this verb refuses flags that it does not know.
        let access = access & !IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_ZERO_BASED;
        // SAFETY: the caller's promise.
        unsafe {
            MemoryRegion::adopt(
                domain,
                register(domain.raw.get(), self.raw.get(), 0, len.next_multiple_of(WORD), access),
            )
        }
        .map_err(failed)
    }

    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        for (at, part) in split_at_words(offset, out.len()) {
            let out = &mut out[part];
            if out.len() >= WORD {
                self.read_words(at, out)?;
            } else {
                let mut word = [0; WORD];
                self.read_words(at - at % WORD, &mut word)?;
                out.copy_from_slice(&word[at % WORD..][..out.len()]);
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        for (at, part) in split_at_words(offset, bytes.len()) {
            let bytes = &bytes[part];
            if bytes.len() >= WORD {
                self.write_words(at, bytes)?;
            } else {
                let mut word = [0; WORD];
                self.read_words(at - at % WORD, &mut word)?;
                word[at % WORD..][..bytes.len()].copy_from_slice(bytes);
                self.write_words(at - at % WORD, &word)?;
            }
        }
        Ok(())
    }

    fn read_words(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        // SAFETY: the provider checks its own side, and `out` is exclusive.
        self.copied(unsafe {
            let copy = (*self.raw.get()).memcpy_from_dm.expect("the provider made the memory");
            copy(out.as_mut_ptr().cast(), self.raw.get(), offset as u64, out.len())
        })
    }

    fn write_words(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the provider checks its own side.
        self.copied(unsafe {
            let copy = (*self.raw.get()).memcpy_to_dm.expect("the provider made the memory");
            copy(self.raw.get(), offset as u64, bytes.as_ptr().cast(), bytes.len())
        })
    }

    fn copied(&self, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(Error::system(
                format_args!("copy the NIC memory of {}", self.domain.context.name),
                Errno::from_raw(status),
            )),
        }
    }
}

/// Splits `len` bytes at `offset` into an unaligned head, whole words, and an unaligned tail, leaving out empty
/// parts. Yields each part's offset in the memory, and its range among the `len` bytes.
fn split_at_words(offset: usize, len: usize) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    let head = (offset.next_multiple_of(WORD) - offset).min(len);
    let tail = len - (len - head) % WORD;
    [0..head, head..tail, tail..len]
        .into_iter()
        .filter(|part| !part.is_empty())
        .map(move |part| (offset + part.start, part))
}

impl Drop for NicMemory {
    fn drop(&mut self) {
        if let Some(free) = extended!(self.domain.context, free_dm) {
            // SAFETY: freed once, after its registrations.
            unsafe { free(self.raw.get()) };
        }
    }
}
