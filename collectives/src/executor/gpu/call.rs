//! A compiled call in GPU memory: its program, and its launch.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard};

use railgauge_transfer::{GpuStream, Result, Window};

use super::mailbox::Mailbox;
use super::program::{Grid, ScheduleKernel};
use super::proxy::Segments;
use crate::executor::Plan;

pub(crate) struct KernelCall {
    pub(super) kernel: ScheduleKernel,
    /// The lock is never contended, and only lets all calls share the stream.
    pub(super) stream: Arc<Mutex<GpuStream>>,
    pub(super) mailbox: Arc<Mailbox>,
    /// The program lies at `offset` of this window.
    pub(super) window: Window,
    pub(super) offset: usize,
    pub(super) blocks: usize,
    pub(super) segments: Arc<Segments>,
}

impl KernelCall {
    /// Puts the call on `stream`. The launch is the same every time, so a graph can repeat it.
    ///
    /// # Safety
    /// The stream is of the communicator's GPU. The call's plan is kept until the kernel has ended, and no other call
    /// of the communicator runs meanwhile.
    pub unsafe fn enqueue(&self, stream: *mut c_void) -> Result<()> {
        let programs = self.window.as_ptr() as u64 + self.offset as u64;
        // SAFETY: the caller's promise, and the plan keeps all the memory that the program names.
        unsafe { self.kernel.launch(stream, Grid { programs, stride: 0, ranks: 1, blocks: self.blocks }) }
    }

    /// Puts the call on the communicator's own stream.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    #[inline(never)]
    pub(in crate::executor) unsafe fn start(&self) -> Result<()> {
        let mut stream = self.own_stream();
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(stream.as_raw()) }?;
        stream.mark()
    }

    #[inline(never)]
    pub(in crate::executor) fn has_ended(&self) -> Result<bool> {
        let has_ended = self.own_stream().poll()?;
        self.mailbox.check().map(|()| has_ended)
    }

    /// Copies between the caller's memory and the GPU's, and waits for that.
    ///
    /// # Safety
    /// Both addresses have `len` bytes, in the host or on a GPU. No kernel of the communicator is under way.
    #[inline(never)]
    pub(in crate::executor) unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) -> Result<()> {
        let mut stream = self.own_stream();
        // SAFETY: the caller's promise, and the copy has ended on return.
        unsafe { stream.copy_unchecked(from, to, len) }.and_then(|()| stream.wait())
    }

    pub(in crate::executor) fn segments(&self) -> &[Plan] {
        &self.segments.plans
    }

    fn own_stream(&self) -> MutexGuard<'_, GpuStream> {
        self.stream.lock().expect("nothing here panics")
    }
}
