//! Calls on the caller's CUDA stream.

use std::ffi::c_void;

use railgauge_transfer::Result;

use super::{Communicator, Input, Outcome, Output};
use crate::{Call, invalid};

impl Communicator<'_> {
    /// Puts a call on a `CUstream`, as one kernel, and returns at once. The communicator and its buffers have to be in
    /// GPU memory. Once the stream has finished, [`check_enqueued`](Self::check_enqueued) says whether the call has
    /// succeeded. Every wait of the kernel ends at the job's timeout, or when the job fails.
    ///
    /// The stream may be capturing a CUDA graph, if the same call has been made on the same buffers before. A launch of
    /// the graph then counts as making the call. A call that has to be compiled, or that is made in another way, first
    /// waits for all of this process's work on the GPU.
    ///
    /// # Errors
    /// As for [`run`](Self::run). It has no effect if an operand is a slice, if a call is new during a capture, or
    /// if it is an alltoallv or a send-receive.
    ///
    /// # Safety
    /// The stream is of the communicator's GPU, or null for the default one. The communicator's calls run one after the
    /// other: they are on one stream, or events order them. A graph is not launched during a method of the communicator,
    /// nor after any rank has dropped it or the call's buffers.
    #[doc(alias("ncclAllReduce", "cudaStream_t", "graph"))]
    pub unsafe fn enqueue<'a>(
        &mut self,
        call: &Call,
        input: impl Into<Input<'a>>,
        output: impl Into<Output<'a>>,
        stream: *mut c_void,
    ) -> Result<Outcome> {
        let (input, output) = (input.into().0, output.into().0);
        let refusal = |cause: &str| invalid(format!("could not enqueue {call}: {cause}"));
        self.check_idle().and_then(|()| self.check_enqueued())?;
        let Some(executor) = &self.network.gpu else {
            return Err(
                refusal("the communicator is in host memory").with_remedy("set Options::memory to a GPU")
            );
        };
        if [input, output].iter().any(|operand| operand.buffer.is_none() && operand.len > 0) {
            return Err(refusal("a slice cannot be borrowed until a stream has finished")
                .with_remedy("buffers from Communicator::buffer"));
        }
        if [input, output].iter().flat_map(|operand| operand.buffer).any(|buffer| buffer.is_private) {
            return Err(refusal("a window that was registered cannot be shared by CUDA IPC")
                .with_remedy("memory from cudaMalloc, or from Communicator::buffer"));
        }
        if call.is_streamed() {
            return Err(refusal("the host drives its copies").with_remedy("`run`, or an AsyncCommunicator"));
        }
        // SAFETY: the caller's promise.
        let is_captured = unsafe { executor.gpu().is_capturing(stream) }?;
        if is_captured && !self.plans.select(call, input.number, output.number) {
            return Err(refusal("it has to be compiled, which a capture does not allow")
                .with_remedy("make the call once on the same buffers before the capture"));
        }
        self.fetch_plan(call, &input, &output)?;
        self.calls_made = self.calls_made.wrapping_add(1);
        self.network.gpu.iter_mut().for_each(|executor| executor.note_enqueued(is_captured));
        if is_captured {
            self.plans.note_captured();
        }
        let compiled = self.plans.current();
        let kernel = compiled.plan.kernel().expect("every call in GPU memory has one");
        // SAFETY: the caller's promise, and a plan is dropped only after a wait for the GPU.
        unsafe { kernel.enqueue(stream) }.map_err(|error| self.job.fail(error))?;
        Ok(compiled.outcome)
    }

    /// Whether all [enqueued](Self::enqueue) calls that have ended so far have succeeded. It does not wait.
    ///
    /// # Errors
    /// A call has failed, as in [`run`](Self::run). Its output is then undefined, and later calls do nothing.
    #[doc(alias = "ncclCommGetAsyncError")]
    pub fn check_enqueued(&self) -> Result<()> {
        let own = self.network.gpu.as_ref().map_or(Ok(()), |executor| executor.check());
        own.and_then(|()| self.job.watch().check()).map_err(|error| self.job.fail(error))
    }
}
