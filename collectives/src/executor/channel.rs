//! A link that is connected: its rings, and the queue pair that carries them between nodes.

use railgauge_transfer::Result;

use super::{Mailbox, Wire};
use crate::schedule::Link;

/// A poll for a completion takes about as long as this many polls of a flag.
const COMPLETION_POLL_COST: u32 = 8;

pub(crate) struct Channel {
    pub link: Link,
    /// The index of its adapter, if it has a wire.
    pub rail: usize,
    pub mailbox: Mailbox,
    /// None in shared memory.
    pub wire: Option<Box<Wire>>,
}

impl Channel {
    /// The slot for the next message, if it is free.
    #[inline(always)]
    pub(super) fn free_slot(&mut self) -> Result<Option<usize>> {
        loop {
            let slot = self.mailbox.free_slot();
            let Some(wire) = self.wire.as_mut().filter(|_| slot.is_none()) else { return Ok(slot) };
            if !wire.receive(&mut self.mailbox)? {
                return Ok(None);
            }
        }
    }

    /// Polls up to `polls` times for the next message, of `len` bytes.
    #[inline(always)]
    pub(super) fn has_arrived(&mut self, len: usize, stamp: u32, polls: u32) -> Result<bool> {
        let Some(wire) = &mut self.wire else { return Ok(self.mailbox.has_arrived(len, stamp, polls)) };
        let mut empty_polls = 0;
        while !self.mailbox.has_delivered() {
            if empty_polls >= polls {
                return Ok(false);
            }
            if !wire.receive(&mut self.mailbox)? {
                empty_polls += COMPLETION_POLL_COST;
            }
        }
        Ok(self.mailbox.has_arrived(len, stamp, 1))
    }
}
