//! The calls that run as [streams](crate::schedule::Stream): alltoallv, and messages between two ranks.

mod alltoallv;
mod connect;
mod messages;

use std::time::Instant;

use railgauge_transfer::Result;

pub(super) use self::alltoallv::Alltoallv;
pub(super) use self::messages::{Message, Messages};
use super::operand::{Operand, are_slices, kind_of_buffers};
use super::{Chooser, Communicator, Outcome};
use crate::executor::{Advance, StreamCursor, Waiting};
use crate::{Algorithm, Call, Collective};

/// A streamed call that is under way. It has its operands' addresses.
pub(super) enum StreamedCall {
    Alltoallv { cursors: Vec<StreamCursor>, input: usize, output: usize },
    Message { message: Message, operand: usize },
}

/// The pauses between the polls of streams. They may sleep, because a receive is often posted long before its send.
#[derive(Default)]
pub(super) struct Backoff {
    stalled_since: Option<Instant>,
}

impl Backoff {
    pub fn after(&mut self, advance: Advance) {
        if advance != Advance::Stalled {
            self.stalled_since = None;
        } else {
            Waiting::Sleep.give_way(Some(*self.stalled_since.get_or_insert_with(Instant::now)));
        }
    }
}

impl Communicator<'_> {
    pub(super) fn begin_streamed(
        &mut self,
        call: &Call,
        operands: [Operand; 2],
    ) -> Result<(StreamedCall, Outcome)> {
        self.check_idle()?;
        self.await_enqueued()?;
        let (streamed, are_slices) = if call.collective == Collective::Alltoallv {
            (self.begin_alltoallv(call, operands)?, are_slices(call, operands))
        } else {
            let operand = self.messages.operand_of(call, operands)?;
            let message = self.messages.enqueue(call);
            let streamed = StreamedCall::Message { message, operand: operand.start.expose_provenance() };
            (streamed, [operand.buffer.is_none(); 2])
        };
        self.is_busy = true;
        let chooser = if call.algorithm.is_some() { Chooser::Caller } else { Chooser::Model };
        Ok((
            streamed,
            Outcome { algorithm: Algorithm::Direct, chooser, buffers: kind_of_buffers(are_slices) },
        ))
    }

    /// Returns whether the call is over. With `blocks` it runs to the end, and otherwise until it would have to wait.
    ///
    /// # Safety
    /// The call is the one that was begun last, and its operands are still borrowed.
    pub(super) unsafe fn advance_streamed(
        &mut self,
        streamed: &mut StreamedCall,
        blocks: bool,
    ) -> Result<bool> {
        let mut backoff = Backoff::default();
        let at = std::ptr::with_exposed_provenance_mut;
        loop {
            // SAFETY: the caller's promise, and the operands were checked against the call.
            let advance = unsafe {
                match streamed {
                    StreamedCall::Alltoallv { cursors, input, output } => {
                        let alltoallv = self.alltoallv.as_mut().expect("the call has connected it");
                        alltoallv.advance(cursors, at(*input), at(*output), &self.watch)
                    }
                    StreamedCall::Message { message, operand } => {
                        self.messages.advance(message, at(*operand))
                    }
                }
            };
            let advance = advance.map_err(|error| self.job.fail(error))?;
            self.is_busy = advance != Advance::Over;
            if !self.is_busy || (!blocks && advance == Advance::Stalled) {
                return Ok(!self.is_busy);
            }
            backoff.after(advance);
        }
    }

    /// Waits until the adapters have carried the last signals and short messages of all streams.
    pub(super) fn flush_streams(&mut self) -> Result<()> {
        let mut spinner = self.watch.spinner();
        while !(self.messages.is_idle()? && self.alltoallv.as_mut().map_or(Ok(true), Alltoallv::is_idle)?) {
            spinner.spin("its last messages to leave")?;
        }
        Ok(())
    }
}
