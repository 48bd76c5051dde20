//! A link's queue pair, with the batches that it posts again and again.

use std::collections::{BTreeMap, VecDeque};

use railgauge_transfer::{Batch, QueuePair, RemoteWindow, Request, Result, Verbs, Window};

use super::ring::{FLAG, bulk_offset, flag_offset};
use crate::thresholds::{SEND_DEPTH, SLOTS};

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
}

impl Wire {
    /// The batch that copies the credit to the peer.
    pub(super) const CREDIT: Shelf = 0;

    pub fn new(pair: QueuePair<Verbs>, outbox: (Window, usize), peers_inbox: RemoteWindow) -> Result<Self> {
        let (shelves, unused, by_size) = Default::default();
        let in_flight = VecDeque::with_capacity(SEND_DEPTH);
        let mut wire = Self { pair, shelves, unused, in_flight, outbox, peers_inbox, by_size };
        wire.mirror([(0, FLAG)])?;
        Ok(wire)
    }

    /// A batch that copies some `(offset, len)` of the outbox to the peer's inbox, in order.
    fn mirror(&mut self, parts: impl IntoIterator<Item = (usize, usize)>) -> Result<Shelf> {
        let ((window, start), inbox) = (self.outbox.clone(), self.peers_inbox);
        let write = |(offset, len)| Request::write(start + offset..start + offset + len, inbox.at(offset));
        self.build(window, parts.into_iter().filter(|&(_, len)| len > 0).map(write))
    }

    /// Sizes are rounded up, so that a wire has few of these batches.
    pub(super) fn for_messages_of(&mut self, len: usize) -> Result<SlotShelves> {
        let len = len.next_multiple_of(if len <= 256 { 16 } else { 256 });
        if !self.by_size.contains_key(&len) {
            let mut shelves = [0; SLOTS];
            for (slot, shelf) in shelves.iter_mut().enumerate() {
                *shelf = self.mirror([(bulk_offset(slot), len), (flag_offset(slot, 0), FLAG)])?;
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
