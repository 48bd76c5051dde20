//! The receive queue in shared memory. The receiver posts its buffers there, and senders report what they have
//! delivered.
//!
//! Receive number `n` lives in slot `n % slots`. The receiver fills in the slot's receive entry and sets its
//! `sequence` to `n + 1`. A sender claims `n`, copies the payload, fills in the completion entry and sets that
//! `sequence` to `n + 1`. Each entry has one writer and a cache line to itself.

use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64, Ordering};

use super::segment::{Purpose, Segment, SegmentId};
use crate::memory::Mapping;
use crate::{Error, Memory, Result};

/// A payload up to this size travels inside the completion entry, so that one cache line moves and not two.
pub(super) const MAX_INLINE: usize = 32;

#[repr(C, align(64))]
pub(super) struct ReceiveEntry {
    pub sequence: AtomicU64,
    pub nonce: AtomicU64,
    pub offset: AtomicU64,
    pub room: AtomicU64,
    pub descriptor: AtomicI32,
    pub is_window: AtomicU8,
    pub is_on_gpu: AtomicU8,
}

#[repr(C, align(64))]
pub(super) struct CompletionEntry {
    pub sequence: AtomicU64,
    pub len: AtomicU64,
    pub immediate: AtomicU32,
    pub queue_pair: AtomicU32,
    pub flags: AtomicU64,
    pub inline: [AtomicU8; MAX_INLINE],
}

pub(super) const HAS_IMMEDIATE: u64 = 1;
pub(super) const IS_WRITE: u64 = 2;
pub(super) const FAILED: u64 = 4;

#[repr(C, align(128))]
struct Header {
    claims: AtomicU64,
    senders: AtomicU64,
    /// Whether several senders may use the inbox. The flag is here and not in the address, because safe code can edit
    /// an address.
    is_shared: AtomicU8,
}

const SLOT_LEN: usize = size_of::<ReceiveEntry>() + size_of::<CompletionEntry>();
const _: () = assert!(size_of::<ReceiveEntry>() == 64 && size_of::<CompletionEntry>() == 64);

/// An inbox is laid out as the header, all the receive entries, and then all the completion entries.
pub(super) struct Inbox {
    mapping: Mapping,
    /// The number of slots, which is a power of two.
    slots: usize,
    is_shared: bool,
}

impl Inbox {
    pub(super) fn create(depth: usize, is_shared: bool) -> Result<(Segment, Self)> {
        let slots = depth.next_power_of_two();
        let (segment, mapping) =
            Segment::create(size_of::<Header>() + slots * SLOT_LEN, Memory::Host, Purpose::Inbox)?;
        let inbox = Self { mapping, slots, is_shared };
        inbox.header().is_shared.store(is_shared.into(), Ordering::Release);
        Ok((segment, inbox))
    }

    pub(super) fn open(id: SegmentId) -> Result<Self> {
        let mapping = id.map()?;
        let slots = mapping.len().saturating_sub(size_of::<Header>()) / SLOT_LEN;
        if id.purpose != Purpose::Inbox || !slots.is_power_of_two() {
            return Err(Error::invalid("could not connect: the address is not a queue pair's"));
        }
        let mut inbox = Self { mapping, slots, is_shared: false };
        inbox.is_shared = inbox.header().is_shared.load(Ordering::Acquire) != 0;
        if inbox.header().senders.fetch_add(1, Ordering::Relaxed) > 0 && !inbox.is_shared {
            return Err(Error::invalid("could not connect: another queue pair is connected to that address"));
        }
        Ok(inbox)
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and starts with the header, and any bits are a valid atomic.
        unsafe { &*self.mapping.start().cast() }
    }

    /// Whether several senders may claim its receives.
    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    #[inline]
    pub(super) fn slot(&self, number: u64) -> usize {
        number as usize & (self.slots - 1)
    }

    /// How many receives the senders have taken.
    #[inline]
    pub(super) fn claims(&self) -> &AtomicU64 {
        &self.header().claims
    }

    #[inline]
    pub(super) fn receive_entry(&self, number: u64) -> &ReceiveEntry {
        // SAFETY: the slot is below `slots`, for which the mapping has room; it is aligned, and all atomics.
        unsafe {
            &*self.mapping.start().add(size_of::<Header>()).cast::<ReceiveEntry>().add(self.slot(number))
        }
    }

    #[inline]
    pub(super) fn completion_entry(&self, number: u64) -> &CompletionEntry {
        let completions = size_of::<Header>() + self.slots * size_of::<ReceiveEntry>();
        // SAFETY: as in `receive_entry`.
        unsafe { &*self.mapping.start().add(completions).cast::<CompletionEntry>().add(self.slot(number)) }
    }
}
