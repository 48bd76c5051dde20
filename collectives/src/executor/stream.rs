//! Runs the steps of a [`Stream`] as they come. It never waits, so that one thread can run many streams at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use railgauge_transfer::{Error, ErrorKind, Gpu, GpuStream, Memory, RemoteWindow, Result, Watch, Window};

use super::{BatchId, Channel, RdmaChannel};
use crate::schedule::{Chunk, Opcode, Stream, StreamStep};
use crate::{invalid, racy};

/// A write is rounded up to a multiple of this, so that few batches are built. Every slot is such a multiple.
const WRITE_GRAIN: usize = 4096;

/// What one look at a stream has achieved. For several streams, it is the greatest of their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Advance {
    Over,
    Stalled,
    Moved,
}

/// Copies with the CPU, or with the GPU if the slots are in its memory.
pub(crate) struct Copier(Option<GpuStream>);

impl Copier {
    pub fn new(memory: Memory) -> Result<Self> {
        match memory {
            Memory::Gpu(ordinal) => Ok(Self(Some(Gpu::open(ordinal)?.stream()?))),
            _ => Ok(Self(None)),
        }
    }

    /// Returns once the copy has ended. A GPU orders it after the adapter's writes that the host has learnt of.
    ///
    /// # Safety
    /// Both addresses have `len` bytes, which do not overlap, in the host or on this copier's GPU.
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) -> Result<()> {
        match &mut self.0 {
            _ if len == 0 => {}
            // SAFETY: the caller's promise.
            Some(stream) => unsafe { stream.copy_unchecked(from, to, len) }.and_then(|()| stream.wait())?,
            // SAFETY: the caller's promise.
            None => unsafe { racy::copy(from, to, len) },
        }
        Ok(())
    }
}

/// The slots that one end of a link copies to or from.
pub(crate) struct Slots {
    /// Between nodes, it is registered with the link's adapter.
    pub window: Window,
    pub offset: usize,
}

/// One end of the link that carries the streams from one rank to another.
pub(crate) struct StreamLink {
    channel: Channel,
    slots: Slots,
    /// The receiver's slots, for a sender that writes to them through an adapter.
    peers_slots: Option<RemoteWindow>,
    /// The batches that have been built, by their slot and length.
    writes: HashMap<(usize, usize), BatchId>,
}

/// How far one stream has come.
pub(crate) struct StreamCursor {
    pub stream: Stream,
    position: usize,
    stalled_since: Option<Instant>,
}

impl StreamCursor {
    pub fn new(stream: Stream) -> Self {
        Self { stream, position: 0, stalled_since: None }
    }

    /// Both ends stamp their messages with the length, so a receiver never takes one that it does not expect.
    fn stamp(&self) -> u32 {
        (self.stream.len ^ self.stream.len >> 32) as u32
    }

    /// Notes that the stream cannot go on, and fails once that has lasted for the timeout.
    pub fn stall(&mut self, watch: &Watch) -> Result<Advance> {
        watch.check()?;
        if self.stalled_since.get_or_insert_with(Instant::now).elapsed() <= watch.timeout() {
            return Ok(Advance::Stalled);
        }
        let Stream { peer, len, is_send, .. } = self.stream;
        let action = if is_send { "receive" } else { "send" };
        let message = format!("waited {:?} for rank {peer} to {action} {len} bytes", watch.timeout());
        Err(Error::new(ErrorKind::Timeout, message).with_remedy(
            "check that each send has its receive, and that two ranks do not both wait for a send; or raise the timeout",
        ))
    }

    fn other_length(&self, stamp: u32) -> Error {
        let Stream { peer, len, .. } = self.stream;
        invalid(format!("expected {len} bytes from rank {peer}, which sent {stamp}"))
            .with_remedy("give the sender and the receiver the same size, and their messages the same order")
    }
}

impl StreamLink {
    pub fn new(channel: Channel, slots: Slots, peers_slots: Option<RemoteWindow>) -> Self {
        Self { channel, slots, peers_slots, writes: HashMap::new() }
    }

    /// Runs the stream until it would have to wait, or has copied a chunk, so that other streams get their turn.
    ///
    /// # Safety
    /// The stream is this link's current one, with the chunks that its slots were made for. Its bytes lie in the
    /// `operand`, which `copier` can reach, and which can be written if the stream receives.
    pub unsafe fn advance(
        &mut self,
        cursor: &mut StreamCursor,
        operand: *mut u8,
        copier: &mut Copier,
        watch: &Watch,
    ) -> Result<Advance> {
        let (mut has_moved, mut has_copied) = (false, false);
        while cursor.position < cursor.stream.positions() {
            if let Some(step) = cursor.stream.step(cursor.position) {
                let copies = matches!(step, StreamStep::Fill(_) | StreamStep::Drain(_));
                // SAFETY: the caller's promise.
                if (copies && has_copied) || !unsafe { self.attempt(step, cursor, operand, copier) }? {
                    return self.pause(cursor, has_moved, watch);
                }
                has_moved = true;
                has_copied |= copies;
            }
            cursor.position += 1;
        }
        watch.note_progress();
        Ok(Advance::Over)
    }

    fn pause(&mut self, cursor: &mut StreamCursor, has_moved: bool, watch: &Watch) -> Result<Advance> {
        if has_moved {
            cursor.stalled_since = None;
            watch.note_progress();
            return Ok(Advance::Moved);
        }
        // A failed write shows only in its completion.
        self.is_idle()?;
        match self.channel.rings.next_stamp() {
            Some(stamp) if stamp != cursor.stamp() => Err(cursor.other_length(stamp)),
            _ => cursor.stall(watch),
        }
    }

    /// Whether no write is in flight.
    pub fn is_idle(&mut self) -> Result<bool> {
        self.channel.rdma.as_mut().map_or(Ok(true), |rdma| rdma.is_idle())
    }

    /// Returns false if the step has to wait.
    ///
    /// # Safety
    /// As for [`advance`](Self::advance).
    unsafe fn attempt(
        &mut self,
        step: StreamStep,
        cursor: &StreamCursor,
        operand: *mut u8,
        copier: &mut Copier,
    ) -> Result<bool> {
        let slots = self.slots.window.as_ptr().wrapping_add(self.slots.offset);
        let message = operand.wrapping_add(cursor.stream.offset);
        // SAFETY: the caller's promise. A chunk lies within its slot and its operand, and only bytes in the host are
        // put in a ring.
        unsafe {
            match step {
                StreamStep::Post(len) => self.post(message, len, cursor.stamp()),
                StreamStep::Take(len) => self.take(message, len, cursor.stamp()),
                StreamStep::Write(chunk) => self.write(chunk),
                StreamStep::Fill(Chunk { slot, offset, len }) => {
                    copier.copy(operand.wrapping_add(offset), slots.wrapping_add(slot), len).map(|()| true)
                }
                StreamStep::Drain(Chunk { slot, offset, len }) => {
                    copier.copy(slots.wrapping_add(slot), operand.wrapping_add(offset), len).map(|()| true)
                }
            }
        }
    }

    /// # Safety
    /// The `len` bytes at `from` can be read, and fit a slot of the ring.
    unsafe fn post(&mut self, from: *const u8, len: usize, stamp: u32) -> Result<bool> {
        let Some(slot) = self.channel.free_slot()? else { return Ok(false) };
        let Channel { rings, rdma, .. } = &mut self.channel;
        let Some(rdma) = rdma else {
            // SAFETY: the caller's promise, and the slot is free.
            unsafe { rings.post(len, stamp, from) };
            return Ok(true);
        };
        let batch_id = rdma.for_messages_of(len)?[slot];
        if !rdma.is_ready(batch_id)? {
            return Ok(false);
        }
        // SAFETY: the caller's promise, and the slot is free.
        unsafe { rings.post(len, stamp, from) };
        rdma.post(batch_id).map(|()| true)
    }

    /// # Safety
    /// The `len` bytes at `to` can be written, and fit a slot of the ring.
    unsafe fn take(&mut self, to: *mut u8, len: usize, stamp: u32) -> Result<bool> {
        if !self.channel.has_arrived(len, stamp, 1)? {
            return Ok(false);
        }
        let Channel { rings, rdma, .. } = &mut self.channel;
        let mut reporter = rdma.as_mut().filter(|_| rings.will_owe_credit());
        if !reporter.as_mut().map_or(Ok(true), |rdma| rdma.is_ready(RdmaChannel::CREDIT))? {
            return Ok(false);
        }
        // SAFETY: the caller's promise, and it has arrived.
        unsafe { rings.take(len, to) };
        reporter.map_or(Ok(()), |rdma| rdma.post(RdmaChannel::CREDIT)).map(|()| true)
    }

    fn write(&mut self, Chunk { slot, len, .. }: Chunk) -> Result<bool> {
        let (rdma, peers_slots) =
            self.channel.rdma.as_mut().zip(self.peers_slots).expect("only an adapter writes");
        let len = len.next_multiple_of(WRITE_GRAIN);
        let batch_id = match self.writes.entry((slot, len)) {
            Entry::Occupied(built) => *built.get(),
            Entry::Vacant(room) => {
                let start = self.slots.offset + slot;
                let request = Opcode::PAYLOAD.request(start..start + len, peers_slots.at(slot));
                *room.insert(rdma.build(self.slots.window.clone(), [request])?)
            }
        };
        if !rdma.is_ready(batch_id)? {
            return Ok(false);
        }
        rdma.post(batch_id).map(|()| true)
    }
}
