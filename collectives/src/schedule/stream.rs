//! A message whose size only its two ranks know. It passes through a few slots, a chunk at a time, so that no rank
//! needs a key to the other's operand, and nothing has to be compiled.
//!
//! Each direction between two ranks has its own link and its own slots. Streams thus share nothing, and a rank may
//! interleave them in any way. The sender signals each chunk, and the receiver signals when that chunk's slot is free.
//! A sender ends only once all slots are free, so the next stream needs no handshake.

use super::{Address, Link, Place, Program, Space, Span, Step};
use crate::thresholds::{
    ALLTOALLV_SLOT_BYTES, MAX_EAGER_LEN, MAX_GPU_STREAM_CHUNK, MAX_STREAM_CHUNK, MIN_STREAM_CHUNK,
    STREAM_SLOTS,
};
use crate::{Call, Collective, Layout};

/// The most steps that a stream takes for one chunk.
const STEPS_PER_TURN: usize = 4;

/// One rank's end of one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub peer: usize,
    pub is_send: bool,
    /// Where the message starts in the sender's input, or in the receiver's output.
    pub offset: usize,
    pub len: usize,
    chunk_len: usize,
    is_near: bool,
    is_eager: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    /// Where its slot starts among the stream's slots.
    pub slot: usize,
    /// Where it starts in the operand.
    pub offset: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum StreamStep {
    /// Puts so many bytes of the message in the peer's ring: all of them, or none as a signal.
    Post(usize),
    Take(usize),
    /// Copies into a slot. In shared memory that is the receiver's, and otherwise the sender's own.
    Fill(Chunk),
    /// Has the adapter write the sender's slot to the receiver's.
    Write(Chunk),
    /// Copies out of the receiver's slot.
    Drain(Chunk),
}

/// The size of one slot. An alltoallv has slots for every peer, so they shrink as the ranks grow.
pub(crate) fn chunk_len(collective: Collective, layout: &Layout) -> usize {
    let most = if layout.is_on_host() { MAX_STREAM_CHUNK } else { MAX_GPU_STREAM_CHUNK };
    let peers = if collective == Collective::Alltoallv { layout.ranks().next_power_of_two() } else { 1 };
    (ALLTOALLV_SLOT_BYTES / STREAM_SLOTS / peers).clamp(MIN_STREAM_CHUNK, most)
}

impl Stream {
    /// The streams of `rank` in a [streamed](Call::is_streamed) call.
    pub fn all_of(call: &Call, layout: &Layout, rank: usize) -> Vec<Self> {
        let stream = |peer, is_send, offset, len| Self {
            peer,
            is_send,
            offset,
            len,
            chunk_len: chunk_len(call.collective, layout),
            is_near: layout.are_near(rank, peer),
            // The rings lie in the host, where a GPU's payload never goes.
            is_eager: len == 0 || (layout.is_on_host() && len <= MAX_EAGER_LEN),
        };
        if call.collective == Collective::SendReceive {
            let send = (rank == call.root).then(|| stream(call.receiver, true, 0, call.bytes));
            let receive = (rank == call.receiver).then(|| stream(call.root, false, 0, call.bytes));
            return send.into_iter().chain(receive).collect();
        }
        // An empty block is sent too, so that ranks which disagree about it are told.
        let ranks = layout.ranks();
        let sends = (1..ranks).map(|distance| (rank + distance) % ranks).map(|to| {
            stream(to, true, call.sent_offset(to), call.sent_offset(to + 1) - call.sent_offset(to))
        });
        let receives = (1..ranks).map(|distance| (rank + ranks - distance) % ranks);
        let receives = receives
            .map(|from| stream(from, false, call.offset(from), call.offset(from + 1) - call.offset(from)));
        sends.chain(receives).collect()
    }

    /// The number of positions, each of which has a [`step`](Self::step) or none.
    pub fn positions(&self) -> usize {
        if self.is_eager { 1 } else { STEPS_PER_TURN * (self.len.div_ceil(self.chunk_len) + STREAM_SLOTS) }
    }

    pub fn step(&self, position: usize) -> Option<StreamStep> {
        use StreamStep::{Drain, Fill, Post, Take, Write};
        if self.is_eager {
            return Some(if self.is_send { Post(self.len) } else { Take(self.len) });
        }
        let turn = position / STEPS_PER_TURN;
        let chunk = self.chunk(turn);
        match (self.is_send, position % STEPS_PER_TURN) {
            (true, 0) => self.chunk(turn.checked_sub(STREAM_SLOTS)?).map(|_| Take(0)),
            (true, 1) => chunk.map(Fill),
            (true, 2) if !self.is_near => chunk.map(Write),
            (false, 0) => chunk.map(|_| Take(0)),
            (false, 1) => chunk.map(Drain),
            (_, 3) => chunk.map(|_| Post(0)),
            _ => None,
        }
    }

    fn chunk(&self, index: usize) -> Option<Chunk> {
        let start = index * self.chunk_len;
        (start < self.len).then(|| Chunk {
            slot: index % STREAM_SLOTS * self.chunk_len,
            offset: self.offset + start,
            len: self.chunk_len.min(self.len - start),
        })
    }

    /// The step as the checker knows it. The slots lie in scratch memory: for each of `peers`, those that receive and
    /// those that send.
    fn lower(&self, step: StreamStep, rank: usize, peers: usize) -> Step {
        let link = self.link(rank);
        let slots = |peer: usize, sends: bool| {
            Space::Scratch.at((2 * (peer % peers) + usize::from(sends)) * STREAM_SLOTS * self.chunk_len)
        };
        let (own_slots, peers_slots) = (slots(self.peer, self.is_send), slots(rank, false));
        let own = |place: Place| Address { rank, place };
        let spans = |space: Space, len| {
            Vec::from_iter((len > 0).then_some(Span { place: space.at(self.offset), len }))
        };
        match step {
            StreamStep::Post(len) => Step::Post { link, from: spans(Space::Input, len) },
            StreamStep::Take(len) => Step::Take { link, to: spans(Space::Output, len), with: None },
            StreamStep::Fill(Chunk { slot, offset, len }) => {
                let peers_slot = Address { rank: self.peer, place: peers_slots + slot };
                let to = if self.is_near { peers_slot } else { own(own_slots + slot) };
                Step::Copy { from: own(Space::Input.at(offset)), to, len }
            }
            StreamStep::Write(Chunk { slot, len, .. }) => {
                Step::Write { link, from: own_slots + slot, to: peers_slots + slot, len }
            }
            StreamStep::Drain(Chunk { slot, offset, len }) => {
                Step::Copy { from: own(own_slots + slot), to: own(Space::Output.at(offset)), len }
            }
        }
    }

    /// Port 0 carries the streams from the lower rank to the higher, and port 1 the others.
    fn link(&self, rank: usize) -> Link {
        Link { peer: self.peer, port: usize::from(self.is_send == (rank > self.peer)) }
    }
}

impl Program {
    /// A streamed call as one list of steps, in which the streams take turns.
    pub fn of_streams(call: &Call, layout: &Layout, rank: usize) -> Self {
        let (streams, mut program) = (Stream::all_of(call, layout, rank), Self::default());
        let peers = if call.collective == Collective::Alltoallv { layout.ranks() } else { 1 };
        if call.collective == Collective::Alltoallv {
            program.steps.push(Step::Copy {
                from: Address { rank, place: Space::Input.at(call.sent_offset(rank)) },
                to: Address { rank, place: Space::Output.at(call.offset(rank)) },
                len: call.offset(rank + 1) - call.offset(rank),
            });
        }
        let longest = streams.iter().map(Stream::positions).max().unwrap_or(0);
        for first in (0..longest).step_by(STEPS_PER_TURN) {
            for stream in &streams {
                let positions = first..stream.positions().min(first + STEPS_PER_TURN);
                let steps = positions.filter_map(|position| stream.step(position));
                program.steps.extend(steps.map(|step| stream.lower(step, rank, peers)));
            }
        }
        for stream in &streams {
            program.links.insert(stream.link(rank));
            program.extent[Space::Scratch as usize] = 2 * peers * STREAM_SLOTS * stream.chunk_len;
            if !stream.is_send {
                let links = [stream.link(rank), Link { peer: stream.peer, port: 0 }];
                program.exports.extend(links.map(|link| (link, Space::Scratch)));
            }
        }
        program
    }
}
