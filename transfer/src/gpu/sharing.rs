//! Keeping GPU memory allocated while another process has it open. CUDA leaves an earlier free undefined.
//!
//! Each handle for CUDA IPC is published in a file. A peer holds a shared lock on that file for as long as it has the
//! memory open, and the kernel drops the lock if the peer dies. The owner frees only memory whose files it can lock.

use std::fs::File;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use super::{Gpu, in_context};

/// The allocations that were dropped, and are not freed yet.
static DROPPED: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());

/// Memory from `cuMemAlloc` that this process no longer uses.
pub(super) struct Allocation {
    pub gpu: Gpu,
    pub start: u64,
    /// The files in which its handle was published. No peer can find them any more.
    pub exports: Vec<File>,
}

impl Allocation {
    /// Frees it now, or else once its peers have closed it. This never waits, since a peer may be waiting in turn.
    pub(super) fn release(self) {
        DROPPED.lock().unwrap_or_else(PoisonError::into_inner).push(self);
        free_closed();
    }

    fn is_closed(&self) -> bool {
        self.exports.iter().all(|file| file.try_lock().is_ok())
    }
}

/// Frees the dropped allocations that no peer has open.
pub(super) fn free_closed() {
    let mut dropped = DROPPED.lock().unwrap_or_else(PoisonError::into_inner);
    let closed: Vec<_> = dropped.extract_if(.., |allocation| allocation.is_closed()).collect();
    drop(dropped);
    for Allocation { gpu, start, .. } in closed {
        // SAFETY: the memory was taken off the list, so it is freed once. A failure only leaks it.
        in_context(gpu.0.context, || unsafe { sys::cuMemFree_v2(start) });
    }
}
