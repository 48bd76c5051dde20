//! Copies between the host and a window in GPU or NIC memory, which can only be read and written through slices.

use std::slice;

use railgauge_transfer::{Result, Window};

use crate::racy;

const BOUNCE_LEN: usize = 1024;

pub(super) struct HostBytes {
    pub start: *mut u8,
    pub len: usize,
    /// Whether the bytes are the caller's slice. A window's bytes may change at any moment, so they cannot be viewed
    /// as a slice, and go through a bounce buffer.
    pub is_slice: bool,
}

/// # Safety
/// The bytes are mapped, and nothing writes a slice meanwhile.
pub(super) unsafe fn load(from: HostBytes, window: &Window, offset: usize) -> Result<()> {
    if from.is_slice {
        // SAFETY: the caller's promise.
        return window.write(offset, unsafe { slice::from_raw_parts(from.start, from.len) });
    }
    let mut bounce = [0; BOUNCE_LEN];
    (0..from.len).step_by(BOUNCE_LEN).try_for_each(|done| {
        let part = &mut bounce[..BOUNCE_LEN.min(from.len - done)];
        // SAFETY: the part lies within the bytes.
        unsafe { racy::copy(from.start.add(done), part.as_mut_ptr(), part.len()) };
        window.write(offset + done, part)
    })
}

/// # Safety
/// The bytes are mapped, and nothing else uses a slice meanwhile.
pub(super) unsafe fn store(window: &Window, offset: usize, to: HostBytes) -> Result<()> {
    if to.is_slice {
        // SAFETY: the caller's promise.
        return window.read(offset, unsafe { slice::from_raw_parts_mut(to.start, to.len) });
    }
    let mut bounce = [0; BOUNCE_LEN];
    (0..to.len).step_by(BOUNCE_LEN).try_for_each(|done| {
        let part = &mut bounce[..BOUNCE_LEN.min(to.len - done)];
        window.read(offset + done, part)?;
        // SAFETY: the part lies within the bytes.
        unsafe { racy::copy(part.as_ptr(), to.start.add(done), part.len()) };
        Ok(())
    })
}
