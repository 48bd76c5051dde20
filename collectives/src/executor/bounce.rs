//! Copies between the host and NIC memory, which can only be read and written through slices. The host's bytes may
//! change at any moment, so they cannot be viewed as a slice, and go through a bounce buffer.

use railgauge_transfer::{Result, Window};

use crate::racy;

const BOUNCE_LEN: usize = 1024;

/// # Safety
/// The `len` bytes at `from` are mapped.
pub(super) unsafe fn load(from: *const u8, len: usize, window: &Window, offset: usize) -> Result<()> {
    let mut bounce = [0; BOUNCE_LEN];
    (0..len).step_by(BOUNCE_LEN).try_for_each(|done| {
        let part = &mut bounce[..BOUNCE_LEN.min(len - done)];
        // SAFETY: the part lies within the bytes.
        unsafe { racy::copy(from.add(done), part.as_mut_ptr(), part.len()) };
        window.write(offset + done, part)
    })
}

/// # Safety
/// The `len` bytes at `to` are mapped, and any reference to them is atomic.
pub(super) unsafe fn store(window: &Window, offset: usize, to: *mut u8, len: usize) -> Result<()> {
    let mut bounce = [0; BOUNCE_LEN];
    (0..len).step_by(BOUNCE_LEN).try_for_each(|done| {
        let part = &mut bounce[..BOUNCE_LEN.min(len - done)];
        window.read(offset + done, part)?;
        // SAFETY: the part lies within the bytes.
        unsafe { racy::copy(part.as_ptr(), to.add(done), part.len()) };
        Ok(())
    })
}
