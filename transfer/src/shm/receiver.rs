//! The receiving half of a shared-memory queue pair.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::inbox::{FAILED, HAS_IMMEDIATE, IS_WRITE, Inbox, MAX_INLINE};
use super::segment::{Purpose, Segment, SegmentId};
use crate::backend::{Arrival, Receiver};
use crate::memory::{Region, Registration, racy_copy};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
struct PostedReceive {
    id: usize,
    start: *mut u8,
    room: usize,
    is_on_gpu: bool,
}

pub struct ShmReceiver {
    segment: Segment,
    inbox: Inbox,
    /// The posted receives, by slot. This private copy is trusted, whereas peers can write to the inbox.
    posted: Vec<PostedReceive>,
    posts: u64,
    arrivals: u64,
}

// SAFETY: the pointers lead to regions, which belong to no thread.
unsafe impl Send for ShmReceiver {}

impl ShmReceiver {
    pub(super) fn new(depth: usize, is_shared: bool) -> Result<Self> {
        let (segment, inbox) = Inbox::create(depth, is_shared)?;
        let posted = vec![
            PostedReceive { id: 0, start: std::ptr::null_mut(), room: 0, is_on_gpu: false };
            inbox.slots()
        ];
        Ok(Self { segment, inbox, posted, posts: 0, arrivals: 0 })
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
            self.posted[self.inbox.slot(self.posts)] =
                PostedReceive { id: *id, start, room: range.len(), is_on_gpu: segment.is_on_gpu };
            let receive_entry = self.inbox.receive_entry(self.posts);
            receive_entry.nonce.store(segment.nonce, Relaxed);
            receive_entry.descriptor.store(segment.descriptor, Relaxed);
            receive_entry.is_window.store((segment.purpose == Purpose::Window).into(), Relaxed);
            receive_entry.is_on_gpu.store(segment.is_on_gpu.into(), Relaxed);
            receive_entry.offset.store(range.start as u64, Relaxed);
            receive_entry.room.store(range.len() as u64, Relaxed);
            self.posts += 1;
            receive_entry.sequence.store(self.posts, Release);
        }
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Arrival>> {
        let completion_entry = self.inbox.completion_entry(self.arrivals);
        if completion_entry.sequence.load(Acquire) != self.arrivals + 1 || self.arrivals == self.posts {
            return Ok(None);
        }
        let PostedReceive { id, start, room, is_on_gpu } = self.posted[self.inbox.slot(self.arrivals)];
        let (len, flags) =
            (completion_entry.len.load(Relaxed) as usize, completion_entry.flags.load(Relaxed));
        let is_write = flags & IS_WRITE != 0;
        if flags & FAILED != 0 || (!is_write && len > room) {
            return Err(undeliverable(len, room));
        }
        if !is_write && len <= MAX_INLINE && !is_on_gpu {
            // SAFETY: `len` fits both sides, and the caller of `post` keeps the region until this returns.
            unsafe { racy_copy(completion_entry.inline.as_ptr().cast(), start, len) };
        }
        self.arrivals += 1;
        let immediate = (flags & HAS_IMMEDIATE != 0).then(|| completion_entry.immediate.load(Relaxed));
        Ok(Some(Arrival {
            id,
            header_len: 0,
            len,
            is_write,
            immediate,
            queue_pair: completion_entry.queue_pair.load(Relaxed),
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
