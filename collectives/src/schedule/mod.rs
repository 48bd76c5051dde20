//! A collective as data: one rank's rounds of messages, and the steps that those are lowered to.
//!
//! In a round a rank starts all its sends, then takes what it receives, in order. Three rules make that safe with a
//! single handshake for each peer and call, and the checker verifies them for every algorithm:
//!
//! - A message lands in bytes that the call has not used before.
//! - Bytes that were sent are not written again.
//! - In one round, a peer's port gets at most one message.
//!
//! The [bounce buffers](bounce) of calls on slices are used again and again, and have a protocol of their own. So
//! have the slots of [streams](stream).

mod bounce;
mod builder;
mod in_place;
mod lower;
mod opcode;
mod phases;
mod stream;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use self::bounce::Bounce;
pub(crate) use self::builder::{Builder, Detail};
pub(crate) use self::lower::{Address, Link, Program, Span, Step, is_fenced};
pub(crate) use self::opcode::Opcode;
pub(crate) use self::phases::{Location, Phase, Task, TaskKind, phases};
pub(crate) use self::stream::{Chunk, Stream, StreamStep, chunk_len};
use crate::Layout;
use crate::thresholds::{EAGER_BEFORE_SINGLE_COPY, MAX_EAGER_LEN};

/// One of a rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Space {
    Input,
    Output,
    Scratch,
    /// NIC memory, on the rank's adapter of [`Layout::nic_memory_rail`].
    Nic,
}

impl Space {
    pub const COUNT: usize = 4;

    pub fn at(self, offset: usize) -> Place {
        Place { space: self, offset }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub space: Space,
    pub offset: usize,
}

impl std::ops::Add<usize> for Place {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        self.space.at(self.offset + bytes)
    }
}

/// A contiguous part of a message. `from` is in the sender's memory, and `to` in the receiver's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub from: Place,
    pub to: Place,
    pub len: usize,
}

/// Makes the receiver reduce a message of one piece.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fold {
    /// The other operand.
    pub with: Place,
    /// Where an adapter puts the message until it is reduced. Shared memory does not use it.
    pub landing: Place,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub pieces: Vec<Piece>,
    pub fold: Option<Fold>,
    /// The index of the connection between the two ranks. Each such port has its own queue pair.
    pub port: usize,
    /// In shared memory, the receiver copies it rather than the sender.
    pub is_pulled: bool,
    /// Whether its call is on slices, which a peer cannot reach.
    pub is_between_slices: bool,
}

impl Message {
    pub fn of(from: Place, to: Place, len: usize) -> Self {
        Self::from_iter([Piece { from, to, len }])
    }

    pub fn folded(self, with: Place, landing: Place) -> Self {
        Self { fold: Some(Fold { with, landing }), is_pulled: true, ..self }
    }

    pub fn on_port(self, port: usize) -> Self {
        Self { port, ..self }
    }

    pub fn pulled(self, is_pulled: bool) -> Self {
        Self { is_pulled, ..self }
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len).sum()
    }

    /// Part `index` of `count` nearly equal parts. The cuts are at cache lines, so they never split an element.
    pub fn slice(self, index: usize, count: usize) -> Self {
        if count == 1 {
            return self;
        }
        let Range { start, end } = share(self.len(), 64, index, count);
        let mut passed = 0;
        let cut = |piece: &Piece| {
            let [first, last] = [start, end].map(|edge| edge.saturating_sub(passed).min(piece.len));
            passed += piece.len;
            Piece { from: piece.from + first, to: piece.to + first, len: last - first }
        };
        let pieces = Self::from_iter(self.pieces.iter().map(cut)).pieces;
        let fold = self.fold.map(|fold| Fold { with: fold.with + start, landing: fold.landing + start });
        Self { pieces, fold, ..self }
    }

    pub fn lands_in_nic(&self) -> bool {
        self.pieces.first().is_some_and(|piece| piece.to.space == Space::Nic)
    }

    pub fn protocol(&self, layout: &Layout, one: usize, other: usize) -> Protocol {
        let is_near = layout.are_near(one, other);
        let is_eager = if layout.is_on_host() {
            let max_len =
                if is_near && !self.is_between_slices { EAGER_BEFORE_SINGLE_COPY } else { MAX_EAGER_LEN };
            self.len() <= max_len && !self.lands_in_nic()
        } else {
            // The rings between nodes lie in the host, where a GPU's payload never goes.
            is_near && self.pieces.len() == 1 && self.len() <= MAX_EAGER_LEN
        };
        if one == other {
            Protocol::Local
        } else if self.pieces.is_empty() || is_eager {
            Protocol::Eager
        } else if !is_near {
            Protocol::Write
        } else if self.is_pulled {
            Protocol::Pull
        } else {
            Protocol::Push
        }
    }
}

/// Drops empty pieces, and joins those that follow each other at both ends.
impl FromIterator<Piece> for Message {
    fn from_iter<I: IntoIterator<Item = Piece>>(all: I) -> Self {
        let mut pieces: Vec<Piece> = Vec::new();
        for piece in all.into_iter().filter(|piece| piece.len > 0) {
            match pieces.last_mut() {
                Some(last) if last.from + last.len == piece.from && last.to + last.len == piece.to => {
                    last.len += piece.len;
                }
                _ => pieces.push(piece),
            }
        }
        Self { pieces, ..Self::default() }
    }
}

/// How a message travels. Both ends work that out alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// A rank's message to itself.
    Local,
    /// Through the receiver's ring.
    Eager,
    /// The sender copies it into the receiver's memory.
    Push,
    /// The receiver copies or reduces it from the sender's memory.
    Pull,
    /// The adapter writes it into the receiver's memory.
    Write,
}

#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub peer: usize,
    pub message: Message,
    /// How many messages it stands for, in a sampled schedule.
    pub weight: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Round {
    /// The phase, and the round within it. Rounds with equal keys run together on all ranks.
    pub key: (usize, usize),
    /// How many rounds it stands for, in a sampled schedule.
    pub weight: f64,
    /// Whether it is a round of a ring, in which a rank waits only for the one before it.
    pub is_relay: bool,
    /// If it is a stage of a pipeline, the number of slices that pass through that.
    pub slices: Option<usize>,
    /// If it is set, all its messages go through bounce buffers, whatever their [`Protocol`] would be.
    pub bounce: Option<Bounce>,
    pub sends: Vec<Transfer>,
    pub receives: Vec<Transfer>,
}

/// Splits `len` bytes into `count` parts at multiples of `grain`, and returns part `index`.
pub(crate) fn share(len: usize, grain: usize, index: usize, count: usize) -> Range<usize> {
    let edge = |index: usize| (len.div_ceil(grain) * index / count * grain).min(len);
    edge(index)..edge(index + 1)
}
