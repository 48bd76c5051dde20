//! A call that its caller drives to the end.

use std::fmt;

use railgauge_transfer::Result;

use super::streams::StreamedCall;
use super::{Communicator, Input, Outcome, Output};
use crate::Call;
use crate::executor::Progress;

/// A call that is under way. Adapters and peers work on meanwhile, but this rank does its own part only within
/// [`poll`](Self::poll) and [`wait`](Self::wait). Dropping it waits.
#[must_use = "dropping it waits for the call, and hides its error until the next"]
#[doc(alias = "MPI_Request")]
pub struct Pending<'a, 'job> {
    communicator: &'a mut Communicator<'job>,
    state: State,
    outcome: Outcome,
}

enum State {
    Compiled(Progress),
    Streamed(StreamedCall),
}

impl<'job> Communicator<'job> {
    /// Begins a call, and does as much of it as needs no waiting. Only a call that has to be compiled blocks, and the
    /// first alltoallv.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn start<'a>(
        &'a mut self,
        call: &Call,
        input: impl Into<Input<'a>>,
        output: impl Into<Output<'a>>,
    ) -> Result<Pending<'a, 'job>> {
        let mut pending = self.begin_pending(call, &input.into(), &output.into())?;
        pending.poll()?;
        Ok(pending)
    }

    /// The caller keeps the operands borrowed for as long as the result.
    #[inline(never)]
    pub(super) fn begin_pending(
        &mut self,
        call: &Call,
        input: &Input,
        output: &Output,
    ) -> Result<Pending<'_, 'job>> {
        let (state, outcome) = if call.is_streamed() {
            let (streamed, outcome) = self.begin_streamed(call, [input.0, output.0])?;
            (State::Streamed(streamed), outcome)
        } else {
            (State::Compiled(self.begin(call, input, output)?), self.plans.current().outcome)
        };
        Ok(Pending { communicator: self, state, outcome })
    }
}

impl fmt::Debug for Pending<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("communicator", &self.communicator).finish_non_exhaustive()
    }
}

impl Pending<'_, '_> {
    /// Does what needs no waiting, and says whether the call is over.
    ///
    /// # Errors
    /// As for [`Communicator::run`].
    pub fn poll(&mut self) -> Result<bool> {
        self.advance(false)
    }

    /// Runs the call to its end.
    ///
    /// # Errors
    /// As for [`Communicator::run`].
    pub fn wait(mut self) -> Result<Outcome> {
        self.advance(true).map(|_| self.outcome)
    }

    fn advance(&mut self, blocks: bool) -> Result<bool> {
        let communicator = &mut *self.communicator;
        if !communicator.is_busy {
            return Ok(true);
        }
        communicator.watch.check().map_err(|error| communicator.job.fail(error))?;
        // SAFETY: this borrows the operands. If it is forgotten, nothing else can advance the call, and neither
        // peers nor adapters ever reach a slice.
        unsafe {
            match &mut self.state {
                State::Compiled(progress) => communicator.advance(progress, blocks),
                State::Streamed(streamed) => communicator.advance_streamed(streamed, blocks),
            }
        }
    }
}

impl Drop for Pending<'_, '_> {
    fn drop(&mut self) {
        // The job keeps the failure, so the next call reports it.
        let _ = self.advance(true);
    }
}
