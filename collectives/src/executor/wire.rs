//! A link's queue pair, with the batches that it posts again and again.
//!
//! A message is one write with immediate, and a credit is a send of no bytes. Each completes one of the peer's
//! receives, in order, which is the only sign of arrival that holds on a fabric that reorders writes.

use std::collections::{BTreeMap, VecDeque};

use railgauge_transfer::{Batch, QueuePair, RemoteWindow, Request, Result, Verbs, Window};

use super::ring::{Mailbox, message_range};
use crate::schedule::Opcode;
use crate::thresholds::{CREDIT_EVERY, LONGEST_CHAIN, SLOTS};

/// The messages and credits that a peer can send before it has to hear from this rank.
const MAX_ARRIVALS: usize = SLOTS + SLOTS / CREDIT_EVERY;
/// Used receives are posted again this many at a time, so that few messages pay for it.
const RECEIVE_CHAIN: usize = 5;

/// Where a batch is kept while it is not in flight.
pub(crate) type Shelf = usize;

/// The batches that send a message of some size from each slot.
pub(super) type SlotShelves = [Shelf; SLOTS];

pub(crate) struct Wire {
    pair: QueuePair<Verbs>,
    shelves: Vec<Option<Batch<Verbs>>>,
    unused: Vec<Shelf>,
    in_flight: VecDeque<Shelf>,
    /// The window and the offset of the outbox.
    outbox: (Window, usize),
    peers_inbox: RemoteWindow,
    by_size: BTreeMap<usize, SlotShelves>,
    used_receives: usize,
    /// The most requests in one batch.
    pub(super) max_chain: usize,
}

impl Wire {
    /// The batch that sends a credit.
    pub(super) const CREDIT: Shelf = 0;
    /// So many receives that a peer never finds none.
    pub const RECEIVE_DEPTH: usize = MAX_ARRIVALS + RECEIVE_CHAIN;

    pub fn new(pair: QueuePair<Verbs>, outbox: (Window, usize), peers_inbox: RemoteWindow) -> Result<Self> {
        let (shelves, unused, by_size) = Default::default();
        let in_flight = VecDeque::with_capacity(pair.room());
        let max_chain = LONGEST_CHAIN.min(pair.room());
        let mut wire = Self {
            pair,
            shelves,
            unused,
            in_flight,
            outbox,
            peers_inbox,
            by_size,
            used_receives: 0,
            max_chain,
        };
        wire.build(wire.outbox.0.clone(), [Request::send(0..0)])?;
        wire.post_receives(Self::RECEIVE_DEPTH)?;
        Ok(wire)
    }

    fn post_receives(&mut self, count: usize) -> Result<()> {
        self.pair.receive_each(self.outbox.0.clone(), std::iter::repeat_n(0..0, count))
    }

    /// Hands the next message or credit to `mailbox`, and says whether one had arrived.
    #[inline(never)]
    pub(super) fn receive(&mut self, mailbox: &mut Mailbox) -> Result<bool> {
        let Some(received) = self.pair.poll_receive()? else { return Ok(false) };
        match received.immediate {
            Some(_) => mailbox.deliver_message(),
            None => mailbox.deliver_credit(),
        }
        self.used_receives += 1;
        if self.used_receives == RECEIVE_CHAIN {
            self.used_receives = 0;
            self.post_receives(RECEIVE_CHAIN)?;
        }
        Ok(true)
    }

    /// A batch that copies a message of `len` bytes from a slot of the outbox to that of the peer's inbox.
    fn build_message(&mut self, slot: usize, len: usize) -> Result<Shelf> {
        let (window, outbox) = self.outbox.clone();
        let message = message_range(slot, len);
        let source = outbox + message.start..outbox + message.end;
        self.build(window, [Opcode::MESSAGE.request(source, self.peers_inbox.at(message.start))])
    }

    /// Sizes are rounded up, so that a wire has few of these batches.
    pub(super) fn for_messages_of(&mut self, len: usize) -> Result<SlotShelves> {
        let len = len.next_multiple_of(if len <= 256 { 16 } else { 256 });
        if !self.by_size.contains_key(&len) {
            let mut shelves = [0; SLOTS];
            for (slot, shelf) in shelves.iter_mut().enumerate() {
                *shelf = self.build_message(slot, len)?;
            }
            self.by_size.insert(len, shelves);
        }
        Ok(self.by_size[&len])
    }

    pub(super) fn build(
        &mut self,
        memory: Window,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Shelf> {
        let batch = Some(self.pair.batch(memory, requests)?);
        let shelf = self.unused.pop().unwrap_or_else(|| {
            self.shelves.push(None);
            self.shelves.len() - 1
        });
        self.shelves[shelf] = batch;
        Ok(shelf)
    }

    /// Frees a batch that is not in flight.
    pub(super) fn discard(&mut self, shelf: Shelf) {
        if self.shelves[shelf].take().is_some() {
            self.unused.push(shelf);
        }
    }

    /// Whether the batch can be posted now.
    #[inline]
    pub(super) fn is_ready(&mut self, shelf: Shelf) -> Result<bool> {
        let is_ready =
            |wire: &Self| wire.shelves[shelf].as_ref().is_some_and(|it| it.requests() <= wire.pair.room());
        Ok(is_ready(self) || self.is_idle().map(|_| is_ready(self))?)
    }

    /// The batch [is ready](Self::is_ready).
    #[inline]
    pub(super) fn post(&mut self, shelf: Shelf) -> Result<()> {
        self.in_flight.push_back(shelf);
        self.pair.post(self.shelves[shelf].take().expect("the batch is ready"))
    }

    /// Takes back what has completed, and says whether that was all.
    pub fn is_idle(&mut self) -> Result<bool> {
        while let Some(&shelf) = self.in_flight.front() {
            let Some(batch) = self.pair.poll()? else { return Ok(false) };
            self.shelves[shelf] = Some(batch);
            self.in_flight.pop_front();
        }
        Ok(true)
    }
}
