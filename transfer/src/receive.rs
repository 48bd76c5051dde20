//! Receive queues, which own memory until messages have arrived in it.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use slab::Slab;

use crate::backend::Receiver;
use crate::memory::checked_range;
use crate::queue_pair::check_depth;
use crate::{Error, LocalMemory, QueuePairOptions, Result, Transport, Unconnected};

/// A message that has arrived.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias("work completion", "WC", "CQE", "ibv_wc"))]
pub struct Received {
    /// Where a send's payload lies in the receive's memory. Empty for a write with immediate.
    pub payload: Range<usize>,
    /// The bytes that were sent or written.
    pub len: usize,
    /// The value given to [`Request::with_immediate`](crate::Request::with_immediate).
    pub immediate: Option<u32>,
    /// The [number](crate::Address::number) of the local queue pair that it arrived on.
    pub queue_pair: u32,
    /// The receive's memory, unless other receives into it are still posted.
    pub memory: Option<LocalMemory>,
}

/// Memory that the queue holds, with the number of receives into it that are still posted.
struct HeldMemory {
    memory: LocalMemory,
    receives: usize,
}

struct Posted {
    held: usize,
    start: usize,
}

pub(crate) struct ReceiveQueue<T: Transport> {
    // This field drops before the memory that the receives point to.
    receiver: T::Receiver,
    held: Slab<HeldMemory>,
    posted: Slab<Posted>,
    chain: Vec<(usize, Range<usize>)>,
    depth: usize,
    domain: u64,
    /// Whether every pair that delivers here may land outside the host.
    lands_outside_host: Cell<bool>,
    has_landed_outside_host: bool,
}

impl<T: Transport> ReceiveQueue<T> {
    pub(crate) fn new(receiver: T::Receiver, depth: usize, domain: u64, lands_outside_host: bool) -> Self {
        let (held, posted) = (Slab::with_capacity(depth), Slab::with_capacity(depth));
        Self {
            receiver,
            held,
            posted,
            chain: Vec::with_capacity(depth),
            depth,
            domain,
            lands_outside_host: lands_outside_host.into(),
            has_landed_outside_host: false,
        }
    }

    pub(crate) fn post(
        &mut self,
        memory: LocalMemory,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        memory.region().check_domain(self.domain)?;
        if !memory.is_writable() {
            return Err(Error::invalid("could not receive into a shared buffer"));
        }
        if !memory.region().memory().is_in_host() {
            if !self.lands_outside_host.get() {
                return Err(needs_landing_outside_host());
            }
            self.has_landed_outside_host = true;
        }
        let room = self.depth - self.posted.len();
        self.chain.clear();
        for range in ranges.into_iter().take(room + 1) {
            self.chain.push((0, checked_range(&range, memory.region().len())?));
        }
        if self.chain.is_empty() || self.chain.len() > room {
            return Err(Error::invalid(format!(
                "could not post receives: give at least 1, with room for {room}"
            )));
        }
        let held = self.held.insert(HeldMemory { memory, receives: self.chain.len() });
        for (id, range) in &mut self.chain {
            *id = self.posted.insert(Posted { held, start: range.start });
        }
        // SAFETY: the ranges and the room were checked above. The memory stays in `held` until each id has
        // completed; see `SharedReceiveQueue::drop` for a queue whose senders outlive it.
        unsafe { self.receiver.post(self.held[held].memory.region(), &self.chain) }
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<Option<Received>> {
        let Some(arrival) = self.receiver.poll()? else { return Ok(None) };
        let Posted { held, start } = self.posted.remove(arrival.id);
        self.held[held].receives -= 1;
        let start = start + arrival.header_len;
        Ok(Some(Received {
            payload: start..start + if arrival.is_write { 0 } else { arrival.len },
            len: arrival.len,
            immediate: arrival.immediate,
            queue_pair: arrival.queue_pair,
            memory: (self.held[held].receives == 0).then(|| self.held.remove(held).memory),
        }))
    }
}

#[cold]
fn needs_landing_outside_host() -> Error {
    Error::invalid(
        "could not receive into GPU or NIC memory through a queue pair made without `lands_outside_host`",
    )
}

/// Keeps a dropped shared queue's memory for as long as one of its pairs could still receive into it.
pub(crate) type RetainedMemory = Arc<OnceLock<Vec<LocalMemory>>>;

/// A shared receive queue (SRQ). The messages of all its queue pairs arrive here.
#[doc(alias("SRQ", "ibv_srq"))]
pub struct SharedReceiveQueue<T: Transport> {
    queue: ReceiveQueue<T>,
    retained: RetainedMemory,
    transport: T,
}

impl<T: Transport> fmt::Debug for SharedReceiveQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue")
            .field("depth", &self.queue.depth)
            .field("posted", &self.queue.posted.len())
            .finish_non_exhaustive()
    }
}

impl<T: Transport> SharedReceiveQueue<T> {
    pub(crate) fn new(transport: &T, depth: usize) -> Result<Self> {
        check_depth("shared receive queue", depth, transport.limits().shared_receive_depth)?;
        let queue =
            ReceiveQueue::new(transport.create_shared_receiver(depth)?, depth, transport.domain(), true);
        Ok(Self { queue, retained: RetainedMemory::default(), transport: transport.clone() })
    }

    pub(crate) fn receiver(&self) -> &T::Receiver {
        &self.queue.receiver
    }

    pub(crate) fn retained(&self) -> RetainedMemory {
        self.retained.clone()
    }

    /// Makes a queue pair that draws on this queue.
    ///
    /// # Errors
    /// As for [`Transport::queue_pair`].
    pub fn queue_pair(&self, options: &QueuePairOptions) -> Result<Unconnected<T>> {
        if !options.lands_outside_host {
            if self.queue.has_landed_outside_host {
                return Err(needs_landing_outside_host());
            }
            self.queue.lands_outside_host.set(false);
        }
        Unconnected::new(&self.transport, options, Some(self))
    }

    /// As [`QueuePair::receive_each`](crate::QueuePair::receive_each).
    ///
    /// # Errors
    /// A range is out of bounds, the queue is full, or the memory is a shared buffer or another transport's.
    pub fn receive_each(
        &mut self,
        memory: impl Into<LocalMemory>,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        self.queue.post(memory.into(), ranges)
    }

    /// A message that has arrived on any of the pairs.
    ///
    /// # Errors
    /// A receive failed.
    #[inline(always)]
    pub fn poll_receive(&mut self) -> Result<Option<Received>> {
        self.queue.poll()
    }
}

impl<T: Transport> Drop for SharedReceiveQueue<T> {
    fn drop(&mut self) {
        self.retained.get_or_init(|| self.queue.held.drain().map(|held| held.memory).collect());
    }
}
