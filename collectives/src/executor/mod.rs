//! Runs a compiled call. It allocates, hashes and locks nothing, and reads the clock only once it has stalled.

mod bounce;
mod channel;
mod compile;
mod connection;
mod control;
mod flush;
mod gpu;
mod prefetch;
mod progress;
mod rdma_channel;
mod ring;
mod stream;

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use railgauge_transfer::{Result, Window};

pub(crate) use self::channel::Channel;
pub(crate) use self::compile::AddressMap;
pub(crate) use self::connection::{Connection, Share, StockedPair, receive_depth};
use self::flush::Flush;
#[cfg(feature = "one-grid")]
pub use self::gpu::OneGrid;
pub(crate) use self::gpu::{GpuExecutor, KernelCall};
pub(crate) use self::progress::{Progress, Resources, SAME_CALLS, Waiting};
pub(crate) use self::rdma_channel::RdmaChannel;
use self::rdma_channel::{BatchId, SlotBatchIds};
pub(crate) use self::ring::{LINE_PAYLOAD, RING_LEN, Ring, RingPair, rings_per_link};
pub(crate) use self::stream::{Advance, Copier, Slots, StreamCursor, StreamLink};
use crate::reduce::{Kernel, divide};
use crate::thresholds::{CHUNK, MAX_CACHED_LEN, PREFETCH_AHEAD};
use crate::{Datatype, racy};

/// An address. With `base` 0 the offset is absolute. With 1 or 2 it is relative to the caller's input or output
/// slice.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pointer {
    base: u8,
    offset: usize,
}

/// A copy, or with a second operand a reduction.
#[derive(Clone, Copy)]
struct Work {
    from: Pointer,
    with: Option<Pointer>,
    to: Pointer,
    len: usize,
}

/// The steps of a program, with their addresses worked out.
enum Op {
    Post {
        channel: usize,
        spans: Range<usize>,
        len: usize,
        batch_ids: Option<Box<SlotBatchIds>>,
    },
    Take {
        channel: usize,
        spans: Range<usize>,
        len: usize,
        with: Option<Pointer>,
    },
    Acquire(Arc<Flush>),
    Work(Work),
    /// Copies and reductions that run interleaved, a chunk at a time. They have the same length, and
    /// their ranges are identical or disjoint.
    Fused(Vec<Work>),
    Divide {
        datatype: Datatype,
        start: Pointer,
        len: usize,
        divisor: u32,
    },
    /// A copy by the GPU, between the caller's memory and the window that stands in for it.
    Stage(Work),
    /// Starts the plan's kernel on the communicator's own stream.
    Launch,
    AwaitKernel,
    Write {
        channel: usize,
        batch_id: BatchId,
    },
    Flush {
        channel: usize,
    },
    /// A copy from host memory into NIC memory. `Store` is the reverse.
    Load {
        from: Pointer,
        window: Window,
        offset: usize,
        len: usize,
    },
    Store {
        window: Window,
        offset: usize,
        to: Pointer,
        len: usize,
    },
}

#[derive(Default)]
pub(crate) struct Plan {
    ops: Vec<Op>,
    spans: Vec<(Pointer, usize)>,
    reduction: Option<Kernel>,
    datatype: Option<Datatype>,
    /// In GPU memory this runs all the steps, and the ops only stage the caller's slices around it.
    kernel: Option<Box<KernelCall>>,
    /// The peers' windows that the plan's pointers lead into.
    _mapped: Vec<Arc<Window>>,
    /// This rank's windows. They include each registration that a peer has a key to, which has to last as long as the
    /// peer's plan.
    own: Vec<Window>,
}

/// How far one call has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub next: usize,
    pub stamp: u32,
    bases: [usize; 4],
}

impl Cursor {
    /// `input` and `output` are the addresses of the caller's slices, if it gave slices.
    #[inline(always)]
    pub fn new(stamp: u32, input: *const u8, output: *mut u8) -> Self {
        Self { next: 0, stamp, bases: [0, input.expose_provenance(), output.expose_provenance(), 0] }
    }

    #[inline(always)]
    fn at(&self, pointer: Pointer) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.bases[usize::from(pointer.base) % 4] + pointer.offset)
    }
}

impl Plan {
    /// Runs until the call is over, or until a message has not come in `polls` polls. Returns whether it is over.
    ///
    /// # Safety
    /// The cursor's slices are as long as the plan was compiled for, and borrowed for the whole call. The channels
    /// are those that it was compiled with.
    #[inline(always)]
    pub unsafe fn advance(&self, cursor: &mut Cursor, channels: &mut [Channel], polls: u32) -> Result<bool> {
        while let Some(op) = self.ops.get(cursor.next) {
            // SAFETY: the caller's promise.
            if !unsafe { self.attempt(op, cursor, channels, polls) }? {
                return Ok(false);
            }
            cursor.next += 1;
        }
        Ok(true)
    }

    pub fn kernel(&self) -> Option<&KernelCall> {
        self.kernel.as_deref()
    }

    fn awaits_kernel(&self, cursor: &Cursor) -> bool {
        matches!(self.ops.get(cursor.next), Some(Op::AwaitKernel))
    }

    /// The channel that a stalled call waits for, and whether it waits for a message there.
    pub fn awaited(&self, cursor: &Cursor) -> Option<(usize, bool)> {
        match *self.ops.get(cursor.next)? {
            Op::Take { channel, .. } => Some((channel, true)),
            Op::Post { channel, .. } | Op::Write { channel, .. } | Op::Flush { channel } => {
                Some((channel, false))
            }
            _ => None,
        }
    }

    /// Gives back the batches that only this plan posts, and unmaps the peers' windows. Returns this rank's windows
    /// for the caller to keep, because CUDA forbids freeing one before all peers have unmapped it.
    pub fn release(self, channels: &mut [Channel]) -> Vec<Window> {
        let segments = self.kernel.iter().flat_map(|kernel| kernel.segments());
        for op in segments.chain([&self]).flat_map(|plan| &plan.ops) {
            if let Op::Write { channel, batch_id } = *op {
                channels[channel].rdma.iter_mut().for_each(|rdma| rdma.discard(batch_id));
            }
        }
        self.own
    }

    /// # Safety
    /// As for [`advance`](Self::advance). Compiling has checked all bounds. The schedule orders the ranks'
    /// accesses to each byte, but the holder of a buffer's window may race with them, so all are [`racy`].
    #[inline(always)]
    unsafe fn attempt(&self, op: &Op, cursor: &Cursor, channels: &mut [Channel], polls: u32) -> Result<bool> {
        match op {
            Op::Post { channel, spans, len, batch_ids } => {
                let channel = &mut channels[*channel];
                let Some(slot) = channel.free_slot()? else { return Ok(false) };
                let Channel { rings, rdma, .. } = channel;
                if let (Some(rdma), Some(batch_ids)) = (&mut *rdma, batch_ids)
                    && !rdma.is_ready(batch_ids[slot])?
                {
                    return Ok(false);
                }
                // SAFETY: the slot is free, and the spans add up to `len`.
                unsafe {
                    match self.spans[spans.clone()] {
                        [] => rings.post(0, cursor.stamp, NonNull::dangling().as_ptr()),
                        [(from, _)] => rings.post(*len, cursor.stamp, cursor.at(from)),
                        ref spans => rings.post_gathered(*len, cursor.stamp, |mut to| {
                            for &(from, len) in spans {
                                racy::copy(cursor.at(from), to, len);
                                to = to.add(len);
                            }
                        }),
                    }
                }
                if let (Some(rdma), Some(batch_ids)) = (rdma, batch_ids) {
                    rdma.post(batch_ids[slot])?;
                }
            }
            Op::Take { channel, spans, len, with } => {
                let channel = &mut channels[*channel];
                if !channel.has_arrived(*len, cursor.stamp, polls)? {
                    return Ok(false);
                }
                let Channel { rings, rdma, .. } = channel;
                let mut reporter = rdma.as_mut().filter(|_| rings.will_owe_credit());
                if let Some(rdma) = &mut reporter
                    && !rdma.is_ready(RdmaChannel::CREDIT)?
                {
                    return Ok(false);
                }
                // SAFETY: it has arrived, and the spans add up to `len`.
                unsafe {
                    match (&self.spans[spans.clone()], with) {
                        (&[(to, _)], None) => rings.take(*len, cursor.at(to)),
                        (spans, _) => rings.take_with(*len, |mut from| {
                            for &(to, len) in spans {
                                match with.zip(self.reduction) {
                                    Some((with, reduction)) => {
                                        reduction(from, cursor.at(with), cursor.at(to), len)
                                    }
                                    None => racy::copy(from, cursor.at(to), len),
                                }
                                from = from.add(len);
                            }
                        }),
                    }
                }
                if let Some(rdma) = reporter {
                    rdma.post(RdmaChannel::CREDIT)?;
                }
            }
            Op::Acquire(flush) => return flush.poll(),
            // SAFETY: the caller's promise.
            Op::Work(work) => unsafe { self.work(work, 0..work.len, cursor) },
            // SAFETY: the caller's promise.
            Op::Fused(works) => unsafe { self.interleave(works, cursor) },
            // SAFETY: the caller's promise.
            Op::Divide { datatype, start, len, divisor } => unsafe {
                divide(*datatype, cursor.at(*start), *len, *divisor);
            },
            Op::Stage(Work { from, to, len, .. }) => {
                let kernel = self.kernel().expect("the plan was built around it");
                // SAFETY: the caller's promise, and the kernel runs only between the stagings.
                unsafe { kernel.copy(cursor.at(*from), cursor.at(*to), *len) }?;
            }
            // SAFETY: a communicator has one call under way, and waits for its stream before it drops its plans.
            Op::Launch => unsafe { self.kernel().expect("the plan was built around it").start() }?,
            Op::AwaitKernel => return self.kernel().expect("it was launched").has_ended(),
            Op::Write { channel, batch_id } => {
                let rdma = channels[*channel].rdma.as_mut().expect("only an adapter writes");
                if !rdma.is_ready(*batch_id)? {
                    return Ok(false);
                }
                rdma.post(*batch_id)?;
            }
            Op::Flush { channel } => {
                return channels[*channel].rdma.as_mut().map_or(Ok(true), |rdma| rdma.is_idle());
            }
            Op::Load { from, window, offset, len } => {
                // SAFETY: the bytes are in the host, and a slice is borrowed.
                unsafe { bounce::load(cursor.at(*from), *len, window, *offset) }?;
            }
            Op::Store { window, offset, to, len } => {
                // SAFETY: the bytes are in the host, and a slice is borrowed mutably.
                unsafe { bounce::store(window, *offset, cursor.at(*to), *len) }?;
            }
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt).
    #[inline(never)]
    unsafe fn interleave(&self, works: &[Work], cursor: &Cursor) {
        let len = works[0].len;
        for start in (0..len).step_by(CHUNK) {
            for work in works {
                // The prefetch stops at the end, because another core may be writing the cache lines beyond it.
                if start + PREFETCH_AHEAD + CHUNK <= len {
                    prefetch::for_writing(cursor.at(work.to).wrapping_add(start + PREFETCH_AHEAD), CHUNK);
                }
                if len > MAX_CACHED_LEN {
                    for source in [work.from].into_iter().chain(work.with) {
                        prefetch::for_reading(
                            cursor.at(source).wrapping_add(start + 2 * PREFETCH_AHEAD),
                            CHUNK,
                        );
                    }
                }
                // SAFETY: the caller's promise.
                unsafe { self.work(work, start..len.min(start + CHUNK), cursor) };
            }
        }
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt).
    #[inline(always)]
    unsafe fn work(&self, work: &Work, part: Range<usize>, cursor: &Cursor) {
        let at = |pointer| cursor.at(pointer).wrapping_add(part.start);
        // SAFETY: the caller's promise.
        unsafe {
            match work.with.zip(self.reduction) {
                Some((with, reduction)) => reduction(at(work.from), at(with), at(work.to), part.len()),
                None => racy::copy(at(work.from), at(work.to), part.len()),
            }
        }
    }
}
