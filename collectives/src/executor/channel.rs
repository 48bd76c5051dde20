//! A link that is connected: its rings, and the queue pair that carries them between nodes.

use railgauge_transfer::Result;

use super::{RdmaChannel, RingPair};
use crate::schedule::Link;

/// A poll for a completion takes about as long as this many polls of a flag.
const COMPLETION_POLL_COST: u32 = 8;

pub(crate) struct Channel {
    pub link: Link,
    /// The index of its adapter, if it uses one.
    pub rail: usize,
    pub rings: RingPair,
    /// The queue pair. A channel through shared memory has none.
    pub rdma: Option<Box<RdmaChannel>>,
}

impl Channel {
    /// The slot for the next message, if it is free.
    #[inline(always)]
    pub(super) fn free_slot(&mut self) -> Result<Option<usize>> {
        loop {
            let slot = self.rings.free_slot();
            let Some(rdma) = self.rdma.as_mut().filter(|_| slot.is_none()) else { return Ok(slot) };
            if !rdma.receive(&mut self.rings)? {
                return Ok(None);
            }
        }
    }

    /// Polls up to `polls` times for the next message, of `len` bytes.
    #[inline(always)]
    pub(super) fn has_arrived(&mut self, len: usize, stamp: u32, polls: u32) -> Result<bool> {
        let Some(rdma) = &mut self.rdma else { return Ok(self.rings.has_arrived(len, stamp, polls)) };
        let mut empty_polls = 0;
        while !self.rings.has_delivered() {
            if empty_polls >= polls {
                return Ok(false);
            }
            if !rdma.receive(&mut self.rings)? {
                empty_polls += COMPLETION_POLL_COST;
            }
        }
        Ok(self.rings.has_arrived(len, stamp, 1))
    }
}
