//! Posting with no call into the provider: the send queue's ring, its doorbell, and the ring of its completions.

use std::mem::offset_of;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

use nix::errno::Errno;

use super::wqe::{BLOCK, Block, FLAGS_OFFSET, InlineCopy, Wqes};
use super::{Mlx5Queues, barrier};
use crate::verbs::failure::Failure;
use crate::verbs::queues::Pair;
use crate::verbs::sys::*;

/// A pair's send queue and its completion queue. The pair has to outlive it.
pub struct DirectQueue {
    ring: *mut Block,
    /// One less than the ring's blocks, which are a power of two.
    mask: usize,
    /// The blocks posted so far. The adapter counts them in 16 bits.
    posted: u32,
    /// The doorbell record, where the adapter reads that count.
    record: *mut u32,
    register: *mut u64,
    /// The bytes of each half of the register, or 0 if it takes no BlueFlame copy.
    half_len: usize,
    /// The offset of the half that the next post uses.
    half: usize,
    /// For each block that starts the last WQE of a signalled chain, the chain's serial.
    serials: Box<[u64]>,
    completions: Completions,
}

struct Completions {
    /// The first completion queue entry (CQE). In entries of 128 bytes, it is the second half.
    first: *const u8,
    stride: usize,
    /// A power of two.
    entries: u32,
    consumed: u32,
    record: *mut u32,
}

impl DirectQueue {
    /// Takes both queues over from the provider, which must not post or poll on them afterwards.
    pub fn take_over(pair: &Pair) -> Result<Self, Errno> {
        let queues = Mlx5Queues::of(pair)?;
        Ok(Self {
            ring: with_exposed_provenance_mut(queues.ring),
            mask: queues.blocks - 1,
            posted: 0,
            record: with_exposed_provenance_mut(queues.record),
            register: with_exposed_provenance_mut(queues.register),
            half_len: queues.half_len,
            half: 0,
            serials: vec![0; queues.blocks].into(),
            completions: Completions {
                first: with_exposed_provenance_mut(queues.completions),
                stride: queues.entry_stride,
                entries: queues.entries as u32,
                consumed: 0,
                record: with_exposed_provenance_mut(queues.completion_record),
            },
        })
    }

    #[inline(always)]
    fn block(&self, index: u32) -> *mut Block {
        self.ring.wrapping_add(index as usize & self.mask)
    }

    /// # Safety
    /// The WQEs were encoded for this pair, their sources are alive, and the queue has room for them.
    #[inline(always)]
    pub unsafe fn post(&mut self, wqes: &Wqes, serial: u64, signalled: bool) {
        let (first, mut last) = (self.posted, self.posted);
        // SAFETY: `block` stays inside the ring, and the adapter has finished with these blocks.
        unsafe {
            for (offset, block) in wqes.blocks.iter().enumerate() {
                self.block(first.wrapping_add(offset as u32)).write(*block);
            }
            for start in &wqes.starts {
                last = first.wrapping_add(start.block);
                self.block(last).cast::<u64>().write((start.head | u64::from(last as u16) << 40).to_be());
            }
            wqes.copies.iter().for_each(|copy| self.copy_inline(first, copy));
            if signalled {
                self.block(last).cast::<u8>().add(FLAGS_OFFSET).write(MLX5_WQE_CTRL_CQ_UPDATE as u8);
                self.serials[last as usize & self.mask] = serial;
            }
            self.posted = first.wrapping_add(wqes.blocks.len() as u32);
            let fits_register = wqes.starts.len() == 1 && wqes.blocks.len() * BLOCK <= self.half_len;
            self.ring_doorbell(last, if fits_register { wqes.blocks.len() as u32 } else { 0 });
        }
    }

    #[inline(always)]
    unsafe fn copy_inline(&self, first: u32, &InlineCopy { source, len, offset }: &InlineCopy) {
        let (ring, ring_len, len) = (self.ring.cast::<u8>(), (self.mask + 1) * BLOCK, len as usize);
        let start = ((first as usize & self.mask) * BLOCK + offset as usize) & (ring_len - 1);
        let before_end = ring_len - start;
        // SAFETY: the source has `len` bytes, and each part ends inside the ring.
        unsafe {
            if len > before_end {
                copy_nonoverlapping(source, ring.add(start), before_end);
                copy_nonoverlapping(source.add(before_end), ring, len - before_end);
            } else if (8..=16).contains(&len) {
                // Two moves of a fixed size are faster than a call of memcpy.
                copy_nonoverlapping(source, ring.add(start), 8);
                copy_nonoverlapping(source.add(len - 8), ring.add(start + len - 8), 8);
            } else {
                copy_nonoverlapping(source, ring.add(start), len);
            }
        }
    }

    /// Announces the WQEs up to the one at `last`. If `blueflame_blocks` is not 0, that whole WQE goes into the
    /// register, which spares the adapter a read across PCIe.
    #[inline(always)]
    unsafe fn ring_doorbell(&mut self, last: u32, blueflame_blocks: u32) {
        const WORDS: usize = BLOCK / size_of::<u64>();
        // SAFETY: the record and the register are this pair's, and the caller has checked that the blocks fit a half.
        unsafe {
            barrier::order_stores();
            self.record.write_volatile((self.posted & 0xffff).to_be());
            barrier::flush_stores();
            let register = self.register.byte_add(self.half);
            if blueflame_blocks == 0 {
                register.write_volatile(self.block(last).cast::<u64>().read());
            }
            for offset in 0..blueflame_blocks {
                let words = self.block(last.wrapping_add(offset)).cast::<[u64; WORDS]>().read();
                for (index, word) in words.into_iter().enumerate() {
                    register.add(offset as usize * WORDS + index).write_volatile(word);
                }
            }
            barrier::flush_stores();
        }
        // The adapter may still be reading this half when the next post comes.
        self.half ^= self.half_len;
    }

    /// Raises `completed` to the serial of the last signalled chain that has completed.
    #[inline(always)]
    pub fn poll(&mut self, completed: &mut u64) -> Result<(), Failure> {
        let before = self.completions.consumed;
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Some(entry) = self.completions.next()
        {
            if u32::from(entry.op_own >> 4) == MLX5_CQE_REQ {
                // A completion inside a chain finds the serial of an older chain, which changes nothing.
                let serial = self.serials[usize::from(u16::from_be(entry.wqe_counter)) & self.mask];
                *completed = serial.max(*completed);
            } else {
                outcome = Err(failure(entry.syndrome, entry.vendor_err_synd));
            }
        }
        if self.completions.consumed != before {
            self.completions.release();
        }
        outcome
    }
}

impl Completions {
    /// The next CQE, if the adapter has written it. A good one has its counter and opcode where an error has them.
    #[inline(always)]
    fn next(&mut self) -> Option<mlx5_err_cqe> {
        let entry = self.first.wrapping_add((self.consumed & (self.entries - 1)) as usize * self.stride);
        // SAFETY: the entry is inside the ring.
        let op_own = unsafe { entry.add(offset_of!(mlx5_err_cqe, op_own)).read_volatile() };
        // The adapter inverts the lowest bit on each pass through the ring.
        let is_of_this_pass = (op_own & 1 != 0) == (self.consumed & self.entries != 0);
        if !is_of_this_pass || u32::from(op_own >> 4) == MLX5_CQE_INVALID {
            return None;
        }
        barrier::order_loads();
        self.consumed = self.consumed.wrapping_add(1);
        // SAFETY: the adapter leaves the entry alone until it is released.
        Some(unsafe { entry.cast::<mlx5_err_cqe>().read() })
    }

    #[inline(always)]
    fn release(&mut self) {
        barrier::order_loads();
        // SAFETY: the record is this queue's, and starts with the consumer's count of 24 bits.
        unsafe { self.record.write_volatile((self.consumed & 0xff_ffff).to_be()) };
    }
}

#[cold]
pub fn failure(syndrome: u8, vendor: u8) -> Failure {
    let status = match u32::from(syndrome) {
        MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR => IBV_WC_LOC_LEN_ERR,
        MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR => IBV_WC_LOC_QP_OP_ERR,
        MLX5_CQE_SYNDROME_LOCAL_PROT_ERR => IBV_WC_LOC_PROT_ERR,
        MLX5_CQE_SYNDROME_WR_FLUSH_ERR => IBV_WC_WR_FLUSH_ERR,
        MLX5_CQE_SYNDROME_BAD_RESP_ERR => IBV_WC_BAD_RESP_ERR,
        MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR => IBV_WC_LOC_ACCESS_ERR,
        MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR => IBV_WC_REM_INV_REQ_ERR,
        MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR => IBV_WC_REM_ACCESS_ERR,
        MLX5_CQE_SYNDROME_REMOTE_OP_ERR => IBV_WC_REM_OP_ERR,
        MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR => IBV_WC_RETRY_EXC_ERR,
        MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR => IBV_WC_RNR_RETRY_EXC_ERR,
        MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR => IBV_WC_REM_ABORT_ERR,
        _ => IBV_WC_GENERAL_ERR,
    };
    Failure::Request { status, vendor: vendor.into() }
}
