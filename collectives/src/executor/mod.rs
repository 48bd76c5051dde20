//! Runs a compiled call. It allocates, hashes and locks nothing, and reads the clock only once it has stalled.

mod bounce;
mod channel;
mod compile;
mod gpu;
mod mover;
mod prefetch;
mod ring;
mod wire;

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use railgauge_transfer::{Result, Window};

use self::bounce::HostBytes;
pub(crate) use self::channel::Channel;
pub(crate) use self::compile::Reach;
pub(crate) use self::mover::Mover;
use self::mover::Reduction;
pub(crate) use self::ring::{Mailbox, RING_LEN, Ring, rings_per_link};
pub(crate) use self::wire::Wire;
use self::wire::{Shelf, SlotShelves};
use crate::racy;
use crate::thresholds::{CACHED_MOST, CHUNK, PREFETCH_AHEAD};

/// An offset from nothing, from the caller's input slice or from its output slice.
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
        shelves: Option<Box<SlotShelves>>,
    },
    Take {
        channel: usize,
        spans: Range<usize>,
        len: usize,
        with: Option<Pointer>,
    },
    Acquire {
        adapter: usize,
    },
    Work(Work),
    /// In the host, of one length, on ranges that are the same or apart. They take turns, a chunk at a time.
    Fused(Vec<Work>),
    Write {
        channel: usize,
        shelf: Shelf,
    },
    Flush {
        channel: usize,
    },
    /// From the host into a window of any kind.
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
    reduction: Option<Reduction>,
    /// What the pointers lead into: the peers' windows, and below this rank's.
    _mapped: Vec<Arc<Window>>,
    /// With each registration that a peer has a key to, which has to last as long as the peer's plan.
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
    /// The addresses are those of the caller's slices, where it gave slices.
    #[inline(always)]
    pub fn new(stamp: u32, input: *const u8, output: *mut u8) -> Self {
        Self { next: 0, stamp, bases: [0, input.expose_provenance(), output.expose_provenance(), 0] }
    }

    #[inline(always)]
    fn at(&self, pointer: Pointer) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.bases[usize::from(pointer.base) % 4] + pointer.offset)
    }

    fn host_bytes(&self, pointer: Pointer, len: usize) -> HostBytes {
        HostBytes { start: self.at(pointer), len, is_slice: pointer.base != 0 }
    }
}

impl Plan {
    /// Runs until the call is over, and says so, or until a message has not come in `polls` polls.
    ///
    /// # Safety
    /// The cursor's slices are as long as the plan was compiled for, and borrowed for the whole call. The
    /// channels and the mover are those that it was compiled with.
    #[inline(always)]
    pub unsafe fn advance(
        &self,
        cursor: &mut Cursor,
        channels: &mut [Channel],
        mover: &mut Mover,
        polls: u32,
    ) -> Result<bool> {
        while let Some(op) = self.ops.get(cursor.next) {
            // SAFETY: the caller's promise.
            if !unsafe { self.attempt(op, cursor, channels, mover, polls) }? {
                return Ok(false);
            }
            cursor.next += 1;
        }
        mover.finish()
    }

    /// The channel that a call which cannot advance is waiting for, and whether for a message on it.
    pub fn awaited(&self, cursor: &Cursor) -> Option<(usize, bool)> {
        match *self.ops.get(cursor.next)? {
            Op::Take { channel, .. } => Some((channel, true)),
            Op::Post { channel, .. } | Op::Write { channel, .. } | Op::Flush { channel } => {
                Some((channel, false))
            }
            _ => None,
        }
    }

    /// Gives back the batches that only this plan posts, and unmaps the peers' windows. Returns this rank's:
    /// CUDA forbids freeing one before all peers have unmapped it.
    pub fn release(self, channels: &mut [Channel]) -> Vec<Window> {
        for op in self.ops {
            if let Op::Write { channel, shelf } = op {
                channels[channel].wire.iter_mut().for_each(|wire| wire.discard(shelf));
            }
        }
        self.own
    }

    /// # Safety
    /// As for [`advance`](Self::advance). Compiling has checked all bounds. The schedule orders the ranks'
    /// accesses to each byte, but the holder of a buffer's window may race with them, so all are [`racy`].
    #[inline(always)]
    unsafe fn attempt(
        &self,
        op: &Op,
        cursor: &Cursor,
        channels: &mut [Channel],
        mover: &mut Mover,
        polls: u32,
    ) -> Result<bool> {
        match op {
            Op::Post { channel, spans, len, shelves } => {
                let channel = &mut channels[*channel];
                let Some(slot) = channel.free_slot()? else { return Ok(false) };
                let Channel { mailbox, wire, .. } = channel;
                if !mover.finish()? {
                    return Ok(false);
                } else if let (Some(wire), Some(shelves)) = (&mut *wire, shelves)
                    && !wire.is_ready(shelves[slot])?
                {
                    return Ok(false);
                }
                // SAFETY: the slot is free, and the spans add up to `len`.
                unsafe {
                    match self.spans[spans.clone()] {
                        [] => mailbox.post(0, cursor.stamp, NonNull::dangling().as_ptr()),
                        [(from, _)] => mailbox.post(*len, cursor.stamp, cursor.at(from)),
                        ref spans => mailbox.post_gathered(*len, cursor.stamp, |mut to| {
                            for &(from, len) in spans {
                                racy::copy(cursor.at(from), to, len);
                                to = to.add(len);
                            }
                        }),
                    }
                }
                if let (Some(wire), Some(shelves)) = (wire, shelves) {
                    wire.post(shelves[slot])?;
                }
            }
            Op::Take { channel, spans, len, with } => {
                let channel = &mut channels[*channel];
                if !channel.has_arrived(*len, cursor.stamp, polls)? {
                    return Ok(false);
                }
                let Channel { mailbox, wire, .. } = channel;
                let mut reporter = wire.as_mut().filter(|_| mailbox.will_owe_credit());
                if let Some(wire) = &mut reporter
                    && !wire.is_ready(Wire::CREDIT)?
                {
                    return Ok(false);
                }
                // SAFETY: it has arrived, and the spans add up to `len`.
                unsafe {
                    match (&self.spans[spans.clone()], with) {
                        (&[(to, _)], None) => mailbox.take(*len, cursor.at(to)),
                        (spans, _) => mailbox.take_with(*len, |mut from| {
                            for &(to, len) in spans {
                                match with.zip(self.reduction) {
                                    Some((with, reduction)) => {
                                        (reduction.on_host)(from, cursor.at(with), cursor.at(to), len)
                                    }
                                    None => racy::copy(from, cursor.at(to), len),
                                }
                                from = from.add(len);
                            }
                        }),
                    }
                }
                if let Some(wire) = reporter {
                    wire.post(Wire::CREDIT)?;
                }
            }
            Op::Acquire { adapter } => return mover.acquire(*adapter),
            // SAFETY: the caller's promise.
            Op::Work(work) => unsafe { self.work(work, 0..work.len, cursor, mover) }?,
            // SAFETY: the caller's promise.
            Op::Fused(works) => unsafe { self.take_turns(works, cursor) }?,
            Op::Write { channel, shelf } => {
                let wire = channels[*channel].wire.as_mut().expect("only a wire writes");
                if !mover.finish()? || !wire.is_ready(*shelf)? {
                    return Ok(false);
                }
                wire.post(*shelf)?;
            }
            Op::Flush { channel } => {
                return channels[*channel].wire.as_mut().map_or(Ok(true), |wire| wire.is_idle());
            }
            Op::Load { from, window, offset, len } => {
                // SAFETY: the bytes are in the host, and a slice is borrowed.
                unsafe { bounce::load(cursor.host_bytes(*from, *len), window, *offset) }?;
            }
            Op::Store { window, offset, to, len } => {
                if !mover.finish()? {
                    return Ok(false);
                }
                // SAFETY: the bytes are in the host, and a slice is borrowed mutably.
                unsafe { bounce::store(window, *offset, cursor.host_bytes(*to, *len)) }?;
            }
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt).
    #[inline(never)]
    unsafe fn take_turns(&self, works: &[Work], cursor: &Cursor) -> Result<()> {
        let len = works[0].len;
        for start in (0..len).step_by(CHUNK) {
            for work in works {
                // Lines past the end may be another core's to write.
                if start + PREFETCH_AHEAD + CHUNK <= len {
                    prefetch::for_writing(cursor.at(work.to).wrapping_add(start + PREFETCH_AHEAD), CHUNK);
                }
                if len > CACHED_MOST {
                    for source in [work.from].into_iter().chain(work.with) {
                        prefetch::for_reading(
                            cursor.at(source).wrapping_add(start + 2 * PREFETCH_AHEAD),
                            CHUNK,
                        );
                    }
                }
                // SAFETY: the caller's promise.
                unsafe { self.work(work, start..len.min(start + CHUNK), cursor, &mut Mover::Host) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`attempt`](Self::attempt).
    #[inline(always)]
    unsafe fn work(&self, work: &Work, part: Range<usize>, cursor: &Cursor, mover: &mut Mover) -> Result<()> {
        let at = |pointer| cursor.at(pointer).wrapping_add(part.start);
        // SAFETY: the caller's promise.
        unsafe {
            match work.with.zip(self.reduction) {
                Some((with, reduction)) => {
                    mover.reduce(reduction, [at(work.from), at(with)], at(work.to), part.len())
                }
                None => mover.copy(at(work.from), at(work.to), part.len()),
            }
        }
    }
}
