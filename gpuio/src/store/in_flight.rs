//! The transfers that a back end of files or drives has started, which complete in any order.

use railgauge_transfer::Error;
use slab::Slab;

use super::{Done, Op, Transfer};

struct Started {
    transfer: Transfer,
    /// The operations that have yet to complete. A flush has one for every member.
    parts_left: usize,
    is_ok: bool,
}

pub struct InFlight {
    started: Slab<Started>,
    depth: usize,
    failure: Option<(Op, Error)>,
}

impl InFlight {
    pub fn new(depth: usize) -> Self {
        Self { started: Slab::with_capacity(depth), depth, failure: None }
    }

    pub fn len(&self) -> usize {
        self.started.len()
    }

    pub fn room(&self) -> usize {
        self.depth - self.len()
    }

    /// Returns the transfer's key, which is less than the depth.
    #[inline]
    pub fn insert(&mut self, transfer: Transfer, parts: usize) -> usize {
        self.started.insert(Started { transfer, parts_left: parts, is_ok: true })
    }

    #[inline]
    pub fn transfer(&self, key: usize) -> Transfer {
        self.started[key].transfer
    }

    /// Adds the transfer to `done` if this was its last part.
    #[inline]
    pub fn finish_part(&mut self, key: usize, is_ok: bool, done: &mut Vec<Done>) {
        let started = &mut self.started[key];
        started.parts_left -= 1;
        started.is_ok &= is_ok;
        if started.parts_left == 0 {
            let Started { transfer, is_ok, .. } = self.started.remove(key);
            done.push(transfer.done(is_ok));
        }
    }

    /// Keeps `error`, unless a write or a flush has failed before.
    pub fn note_failure(&mut self, op: Op, error: Error) {
        if self.failure.as_ref().is_none_or(|(earlier, _)| *earlier == Op::Read) {
            self.failure = Some((op, error));
        }
    }

    pub fn last_failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(_, error)| error)
    }
}

/// The words for an operation in an error, which the name of the file or drive follows.
pub fn describe(op: Op, len: u32, at: u64) -> String {
    match op {
        Op::Read => format!("read {len} bytes at {at} of"),
        Op::Write => format!("write {len} bytes at {at} of"),
        Op::Flush => "flush".into(),
    }
}
