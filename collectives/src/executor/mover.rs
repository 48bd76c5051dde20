//! Copies and reductions of payload: the one place that depends on the kind of memory.
//!
//! Flags and credits always lie in the host, and payload goes through a ring only if it lies there too.

use railgauge_transfer::{Gpu, Memory, Result, Verbs, Watch};

use super::gpu::GpuMover;
use crate::reduce::{Kernel, kernel};
use crate::{Datatype, GpuReduction, Operator, invalid};

/// A call's reduction, in the forms that the movers run.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub on_host: Kernel,
    on_gpu: Option<GpuReduction>,
}

impl Reduction {
    pub fn new(datatype: Datatype, operator: Operator, memory: Memory) -> Result<Self> {
        let on_gpu = match memory {
            Memory::Gpu(ordinal) => Some(GpuReduction::load(Gpu::open(ordinal)?, datatype, operator)?),
            _ => None,
        };
        Ok(Self { on_host: kernel(datatype, operator), on_gpu })
    }
}

/// Runs copies and reductions in the order in which they are given, though perhaps later.
pub(crate) enum Mover {
    Host,
    Gpu(Box<GpuMover>),
}

impl Mover {
    pub fn new(memory: Memory, adapters: &[Verbs], watch: &Watch) -> Result<Self> {
        match memory {
            Memory::Gpu(ordinal) => {
                Ok(Self::Gpu(GpuMover::new(Gpu::open(ordinal)?, adapters, watch)?.into()))
            }
            _ if memory.is_in_host() => Ok(Self::Host),
            _ => Err(invalid("could not keep a communicator's buffers on an adapter")
                .with_remedy("buffers on the host, and the algorithm nic-forward")),
        }
    }

    /// `streams` says that the result is large, and that this core will not read it.
    ///
    /// # Safety
    /// Both ranges are mapped in this mover's kind of memory, and do not overlap. Nothing else writes either or
    /// reads `to` before [`finish`](Self::finish).
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize, streams: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host if streams => stream(from, to, len),
                Self::Host => std::ptr::copy_nonoverlapping(from, to, len),
                Self::Gpu(gpu) => gpu.stream().copy_unchecked(from, to, len)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`copy`](Self::copy), except that `to` may be one of the operands. The reduction was made for this
    /// mover's memory.
    #[inline(always)]
    pub unsafe fn reduce(
        &mut self,
        reduction: Reduction,
        operands: [*const u8; 2],
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host => (reduction.on_host)(operands[0], operands[1], to, len),
                Self::Gpu(gpu) => {
                    reduction.on_gpu.expect("it is loaded").launch(gpu.stream(), operands, to, len)?
                }
            }
        }
        Ok(())
    }

    /// Whether all that it was given is done, and visible to peers and adapters. It is asked before each signal
    /// and write and at the end of a call, until it says yes.
    #[inline(always)]
    pub fn finish(&mut self) -> Result<bool> {
        match self {
            Self::Host => Ok(true),
            Self::Gpu(gpu) => gpu.finish(),
        }
    }

    /// Whether what the rank's `adapter` wrote, before a flag that has been seen, is visible to copies,
    /// reductions and the caller. It is asked until it says yes.
    #[inline(always)]
    pub fn acquire(&mut self, adapter: usize) -> Result<bool> {
        match self {
            Self::Host => Ok(true),
            Self::Gpu(gpu) => gpu.acquire(adapter),
        }
    }
}

/// A copy that does not fetch the lines that it overwrites.
///
/// # Safety
/// As for `copy_nonoverlapping`.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    let head = (to.addr().wrapping_neg() % 64).min(len);
    let end = head + (len - head) / 64 * 64;
    // SAFETY: all accesses lie within the two ranges, and the streaming ones are aligned and then fenced.
    unsafe {
        std::ptr::copy_nonoverlapping(from, to, head);
        for at in (head..end).step_by(64) {
            for (index, part) in from.add(at).cast::<[__m128i; 4]>().read_unaligned().into_iter().enumerate()
            {
                _mm_stream_si128(to.add(at).cast::<__m128i>().add(index), part);
            }
        }
        _mm_sfence();
        std::ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
    }
}

/// Arm's cores notice a run of whole-line stores by themselves.
#[cfg(not(target_arch = "x86_64"))]
use std::ptr::copy_nonoverlapping as stream;

#[cfg(test)]
mod tests {
    #[test]
    fn a_streaming_copy_moves_just_its_bytes_at_any_alignment() {
        let from = Vec::from_iter((1..=255).cycle().take(400));
        for (start, len) in (0..70).flat_map(|start| [0, 1, 63, 64, 200, 320].map(|len| (start, len))) {
            let mut to = vec![0; 400];
            // SAFETY: both ranges lie in their vectors.
            unsafe { super::stream(from[3..].as_ptr(), to[start..].as_mut_ptr(), len) };
            assert_eq!(to, [&vec![0; start], &from[3..3 + len], &vec![0; 400 - start - len]].concat());
        }
    }
}
