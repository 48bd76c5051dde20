//! The controller's end of the queues of `kernels/proxy_queues.cuh`: NVMe's entries, phase bits and doorbells.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use railgauge_transfer::{Gpu, Memory, Result, Window};

use crate::layout::NvmePair;
use crate::shared::allocate;
use crate::store::{Op, Transfer};

// These sizes and offsets are in 32-bit words.
pub const COMMAND: usize = 16;
pub const COMPLETION: usize = 4;
const DOORBELLS: usize = COMMAND;
const SECTOR: u64 = 512;

/// NVMe's status codes, with the status code type in the upper byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Success = 0,
    InvalidOpcode = 0x01,
    InvalidField = 0x02,
    WriteProtected = 0x20,
    OutOfRange = 0x80,
    WriteFault = 0x280,
    ReadError = 0x281,
}

/// Host memory that the GPU shares. Clones share it too.
#[derive(Clone)]
pub struct RingMemory {
    window: Window,
    /// The window's address, cached because the window reaches it through two pointers.
    start: usize,
    words: usize,
    queues: usize,
    entries: usize,
}

impl RingMemory {
    pub fn new(queues: usize, depth: usize, memory: Memory) -> Result<Self> {
        let entries = depth + 1;
        let words = queues * DOORBELLS + queues * entries * (COMMAND + COMPLETION);
        let window = allocate(words * 4, memory)?;
        Ok(Self { start: window.as_ptr().expose_provenance(), window, words, queues, entries })
    }

    #[inline]
    fn words(&self) -> &[AtomicU32] {
        // SAFETY: the window is host memory that starts at a page, and this is the only view of it.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.start), self.words) }
    }

    #[inline]
    pub fn doorbells(&self, queue: usize) -> &[AtomicU32] {
        &self.words()[queue * DOORBELLS..][..DOORBELLS]
    }

    #[inline]
    pub fn command(&self, queue: usize, entry: usize) -> &[AtomicU32] {
        &self.words().as_chunks::<COMMAND>().0[self.queues + queue * self.entries + entry]
    }

    #[inline]
    pub fn completion(&self, queue: usize, entry: usize) -> &[AtomicU32] {
        let first = (self.queues + self.queues * self.entries) * (COMMAND / COMPLETION);
        &self.words().as_chunks::<COMPLETION>().0[first + queue * self.entries + entry]
    }

    /// Each pair of queues as `gpu` sees it.
    pub fn pairs(&self, gpu: Gpu) -> Result<Vec<NvmePair>> {
        let start = gpu.address_of_pinned(&self.window)?;
        let on_gpu = |words: &[AtomicU32]| start + (words.as_ptr().addr() - self.start) as u64;
        let pair = |queue| NvmePair {
            submissions: on_gpu(self.command(queue, 0)),
            completions: on_gpu(self.completion(queue, 0)),
            doorbells: [0, 1].map(|nth| on_gpu(&self.doorbells(queue)[nth..])),
            entries: self.entries,
        };
        Ok((0..self.queues).map(pair).collect())
    }

    pub fn queues(&self) -> Vec<Queue> {
        let queue = |id| Queue { memory: self.clone(), id, head: 0, seen_tail: 0, tail: 0, phase: 1 };
        (0..self.queues).map(queue).collect()
    }
}

/// One pair of queues. The GPU has no more commands in flight than a ring holds, so neither can overflow.
#[repr(align(64))]
pub struct Queue {
    memory: RingMemory,
    id: usize,
    head: usize,
    seen_tail: usize,
    tail: usize,
    phase: u32,
}

impl Queue {
    pub fn depth(&self) -> usize {
        self.memory.entries - 1
    }

    /// Takes the next command, whose tag is its slot. An unknown opcode gives `Err` with the slot.
    #[inline]
    pub fn take(&mut self) -> Option<Result<Transfer, u16>> {
        if self.head == self.seen_tail {
            self.seen_tail =
                (self.memory.doorbells(self.id)[0].load(Acquire) as usize).min(self.memory.entries - 1);
            if self.head == self.seen_tail {
                return None;
            }
            self.fetch_commands();
        }
        let command = self.memory.command(self.id, self.head);
        let word = |nth: usize| u64::from(command[nth].load(Relaxed));
        let (opcode, slot) = (word(0) as u8, (word(0) >> 16) as u16);
        let transfer = |op| Transfer {
            tag: slot.into(),
            op,
            address: (word(6) | word(7) << 32) as usize,
            offset: (word(10) | word(11) << 32).saturating_mul(SECTOR),
            len: (((word(12) & 0xffff) + 1) * SECTOR) as u32,
        };
        let taken =
            [Op::Flush, Op::Write, Op::Read].get(usize::from(opcode)).map(|&op| transfer(op)).ok_or(slot);
        self.head = if self.head + 1 == self.memory.entries { 0 } else { self.head + 1 };
        Some(taken)
    }

    /// Prefetches the new commands. Each is a cache miss, and in a loop this short the misses overlap.
    fn fetch_commands(&self) {
        let wrapped = if self.seen_tail < self.head {
            [self.memory.entries, self.seen_tail]
        } else {
            [self.seen_tail, 0]
        };
        for entry in (self.head..wrapped[0]).chain(0..wrapped[1]) {
            std::hint::black_box(self.memory.command(self.id, entry)[0].load(Relaxed));
        }
    }

    #[inline]
    pub fn complete(&mut self, slot: u16, code: Code) {
        let completion = self.memory.completion(self.id, self.tail);
        completion[2].store((self.head | (self.id + 1) << 16) as u32, Relaxed);
        completion[3].store(u32::from(slot) | self.phase << 16 | (code as u32) << 17, Release);
        self.tail += 1;
        if self.tail == self.memory.entries {
            (self.tail, self.phase) = (0, self.phase ^ 1);
        }
    }
}
