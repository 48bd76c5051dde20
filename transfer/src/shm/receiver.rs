//! The receiving half of a shared-memory queue pair.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::inbox::{CARRIED, FAILED, HAS_IMMEDIATE, IS_WRITE, Inbox};
use super::segment::{Purpose, Segment, SegmentId};
use crate::backend::{Arrival, Receiver};
use crate::memory::{Region, Registration, racy_copy};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
struct Offered {
    id: usize,
    start: *mut u8,
    room: usize,
    is_on_gpu: bool,
}

pub struct ShmReceiver {
    segment: Segment,
    inbox: Inbox,
    /// By slot. Kept apart from the inbox, which peers can write to.
    offered: Vec<Offered>,
    offers: u64,
    arrivals: u64,
}

// SAFETY: the pointers lead to regions, which belong to no thread.
unsafe impl Send for ShmReceiver {}

impl ShmReceiver {
    pub(super) fn new(depth: usize, is_shared: bool) -> Result<Self> {
        let (segment, inbox) = Inbox::create(depth, is_shared)?;
        let offered =
            vec![Offered { id: 0, start: std::ptr::null_mut(), room: 0, is_on_gpu: false }; inbox.slots()];
        Ok(Self { segment, inbox, offered, offers: 0, arrivals: 0 })
    }

    pub(super) fn inbox_id(&self) -> SegmentId {
        self.segment.id
    }
}

impl Receiver for ShmReceiver {
    unsafe fn post(&mut self, region: &Region, receives: &[(usize, Range<usize>)]) -> Result<()> {
        let Registration::Shm(Segment { id: segment, .. }) = &region.registration else {
            return Err(Error::invalid(
                "could not receive into host memory that shared memory did not allocate",
            ));
        };
        for (id, range) in receives {
            let start = region.start().wrapping_add(range.start);
            self.offered[self.inbox.slot(self.offers)] =
                Offered { id: *id, start, room: range.len(), is_on_gpu: segment.is_on_gpu };
            let offer = self.inbox.offer(self.offers);
            offer.nonce.store(segment.nonce, Relaxed);
            offer.descriptor.store(segment.descriptor, Relaxed);
            offer.is_window.store((segment.purpose == Purpose::Window).into(), Relaxed);
            offer.is_on_gpu.store(segment.is_on_gpu.into(), Relaxed);
            offer.offset.store(range.start as u64, Relaxed);
            offer.room.store(range.len() as u64, Relaxed);
            self.offers += 1;
            offer.turn.store(self.offers, Release);
        }
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Arrival>> {
        let delivery = self.inbox.delivery(self.arrivals);
        if delivery.turn.load(Acquire) != self.arrivals + 1 || self.arrivals == self.offers {
            return Ok(None);
        }
        let Offered { id, start, room, is_on_gpu } = self.offered[self.inbox.slot(self.arrivals)];
        let (len, flags) = (delivery.len.load(Relaxed) as usize, delivery.flags.load(Relaxed));
        let is_write = flags & IS_WRITE != 0;
        if flags & FAILED != 0 || (!is_write && len > room) {
            return Err(undeliverable(len, room));
        }
        if !is_write && len <= CARRIED && !is_on_gpu {
            // SAFETY: `len` fits both sides, and the caller of `post` keeps the region until this returns.
            unsafe { racy_copy(delivery.carried.as_ptr().cast(), start, len) };
        }
        self.arrivals += 1;
        let immediate = (flags & HAS_IMMEDIATE != 0).then(|| delivery.immediate.load(Relaxed));
        Ok(Some(Arrival {
            id,
            header_len: 0,
            len,
            is_write,
            immediate,
            queue_pair: delivery.queue_pair.load(Relaxed),
        }))
    }
}

#[cold]
pub(super) fn undeliverable(len: usize, room: usize) -> Error {
    Error::new(
        ErrorKind::Transfer,
        format!("could not deliver a message of {len} bytes into a receive of {room}"),
    )
}
