//! The Rust mirrors of the structures in `include/railgauge/gpuio/layout.cuh` and in `kernels/`.

use std::ffi::c_void;

use crate::store::Op;

pub const VERSION: u32 = 1;

/// What a kernel needs to use a [`Session`](crate::Session). The kernel takes it by value, as a
/// `railgauge::gpuio::Handle`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Handle {
    pub(crate) version: u32,
    pub(crate) writable: u32,
    pub(crate) bytes: u64,
    pub(crate) data: u64,
    pub(crate) words: u64,
    pub(crate) marks: u64,
    pub(crate) landed_at: u64,
    pub(crate) sets: u64,
    pub(crate) backlogs: u64,
    pub(crate) queues: u64,
    pub(crate) control: u64,
    pub(crate) set_count: u32,
    pub(crate) ways: u32,
    pub(crate) line_shift: u32,
    pub(crate) queue_count: u32,
    pub(crate) backlog_len: u32,
    pub(crate) timeout: u32,
}

impl Handle {
    /// The handle's address, which is the form in which a launch takes each argument.
    pub fn as_argument(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Service {
    pub queues: u64,
    pub mode: u64,
    pub residents: u64,
    pub staging: u64,
    pub slot_lines: u64,
    pub free_slots: u64,
    pub depth: u32,
    pub serial: u32,
    pub idle_timeout: u32,
    pub reserved: u32,
}

#[derive(Clone, Copy)]
pub enum ServiceMode {
    Serve,
    Close,
    Abort,
}

/// An empty pair of queues in NVMe's form, with the addresses that a kernel uses.
pub struct NvmePair {
    pub submissions: u64,
    pub completions: u64,
    /// The doorbell of the submission queue's tail, and that of the completion queue's head.
    pub doorbells: [u64; 2],
    pub entries: usize,
}

impl NvmePair {
    pub fn words(&self) -> [u64; 6] {
        [self.submissions, self.completions, self.doorbells[0], self.doorbells[1], self.entries as u64, 0]
    }
}

/// A request that failed, as the service kernel records it in the control block.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub op: Op,
    pub block: u32,
    /// Its meaning depends on the kind of queue.
    pub code: u32,
}

impl Failure {
    /// `op` is a read for the control block's `read_failure`, and a write for its `write_failure`.
    pub fn decode(op: Op, word: u64) -> Option<Self> {
        const FLUSH_FAILED: u32 = 1 << 31;
        let op = if word as u32 & FLUSH_FAILED == 0 { op } else { Op::Flush };
        (word != 0).then_some(Self { op, block: (word >> 32) as u32, code: word as u32 & !FLUSH_FAILED })
    }
}

/// A queue's state starts with its four counters, and the control block with the fault.
pub const QUEUE_STATE_LEN: usize = 128;
pub const CONTROL_LEN: usize = 128;
pub const READ_FAILURE_OFFSET: usize = 16;
pub const WRITE_FAILURE_OFFSET: usize = 24;

const _: () = assert!(size_of::<Handle>() == 104 && size_of::<Service>() == 64);
