//! The copies of a shared-memory sender. A GPU makes them if either end is GPU memory, and otherwise the CPU.

use super::chain::Step;
use crate::memory::{Storage, racy_copy};
use crate::{Gpu, GpuStream, Result};

/// The GPU that has to copy between `local` and `remote`, or `None` if the CPU can. An end in host memory gets pinned
/// for that GPU.
#[inline]
pub(super) fn copier(local: &Storage, remote: Option<&Storage>) -> Result<Option<Gpu>> {
    let Some(gpu) = local.gpu().or(remote.and_then(Storage::gpu)) else { return Ok(None) };
    [Some(local), remote].into_iter().flatten().try_for_each(|end| end.pin_for(gpu))?;
    Ok(Some(gpu))
}

#[derive(Default)]
pub(super) struct CopyEngine(Option<GpuStream>);

impl CopyEngine {
    /// # Safety
    /// As for `GpuStream::copy_unchecked`.
    #[inline(never)]
    pub(super) unsafe fn start(&mut self, gpu: Gpu, from: *const u8, to: *mut u8, len: usize) -> Result<()> {
        let stream = match &mut self.0 {
            _ if len == 0 => return Ok(()),
            Some(stream) => stream,
            none => none.insert(gpu.stream()?),
        };
        // SAFETY: the caller's promise.
        unsafe { stream.copy_unchecked(from, to, len) }
    }

    #[inline(never)]
    pub(super) fn finish(&mut self) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), GpuStream::wait)
    }

    /// Copies a step's local bytes to `to`, which lies in `storage`, or else in the host.
    ///
    /// # Safety
    /// As for `racy_copy`, and the step's storage is alive.
    #[inline(always)]
    pub(super) unsafe fn copy_now(
        &mut self,
        step: &Step,
        to: *mut u8,
        storage: Option<&Storage>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(gpu) = copier(&*step.storage, storage)? {
                return self.start(gpu, step.local, to, step.len).and_then(|()| self.finish());
            }
            racy_copy(step.local, to, step.len);
        }
        Ok(())
    }
}
