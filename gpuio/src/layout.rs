//! The Rust mirrors of the structures in `include/railgauge/gpuio/layout.cuh` and `kernels/rings.cuh`.

use std::ffi::c_void;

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
pub struct Rings {
    pub submissions: u64,
    pub completions: u64,
    pub doorbells: u64,
    pub mode: u64,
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

/// A queue's state starts with its four counters, and the control block with the fault.
pub const QUEUE_STATE_LEN: usize = 128;
pub const CONTROL_LEN: usize = 128;

const _: () = assert!(size_of::<Handle>() == 104 && size_of::<Rings>() == 72);
