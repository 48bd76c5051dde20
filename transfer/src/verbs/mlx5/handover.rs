//! What another processor needs in order to post on a queue pair in the CPU's place. `railgauge-gpuio` uses it.

use nix::errno::Errno;

use super::barrier;
use super::wqe::BLOCK;
use crate::verbs::queues::Pair;
use crate::verbs::sys::*;

/// Where a pair's send queue and the queue of its completions lie, as addresses in this process.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mlx5Queues {
    pub number: u32,
    pub ring: usize,
    /// A power of two.
    pub blocks: usize,
    /// The doorbell record, where the adapter reads how many blocks have been posted.
    pub record: usize,
    pub register: usize,
    /// The bytes of each half of the register, or 0 if it takes no BlueFlame copy.
    pub half_len: usize,
    /// The first completion queue entry (CQE). In entries of 128 bytes, it is the second half.
    pub completions: usize,
    /// A power of two.
    pub entries: usize,
    pub entry_stride: usize,
    /// Where the adapter reads how many CQEs have been taken.
    pub completion_record: usize,
}

impl Mlx5Queues {
    /// The bytes of a block of the send queue, and of a CQE.
    pub const BLOCK: usize = BLOCK;

    /// The provider must not post or poll on the two queues afterwards.
    pub(in crate::verbs) fn of(pair: &Pair) -> Result<Self, Errno> {
        let (sends, completions) = super::queues_of(pair)?;
        let entry_stride = completions.cqe_size as usize;
        Ok(Self {
            number: pair.number(),
            ring: sends.sq.buf.expose_provenance(),
            blocks: sends.sq.wqe_cnt as usize,
            record: sends.dbrec.wrapping_add(MLX5_SND_DBR as usize).expose_provenance(),
            register: sends.bf.reg.expose_provenance(),
            half_len: sends.bf.size as usize,
            completions: completions.buf.expose_provenance() + entry_stride - size_of::<mlx5_err_cqe>(),
            entries: completions.cqe_cnt as usize,
            entry_stride,
            completion_record: completions.dbrec.expose_provenance(),
        })
    }

    /// Announces the WQEs up to the one that starts with the eight bytes `head`.
    ///
    /// # Safety
    /// The pair is alive, and those WQEs and the record have been written.
    pub unsafe fn ring_doorbell(&self, head: u64) {
        barrier::order_loads();
        // SAFETY: the caller's promise.
        unsafe { std::ptr::with_exposed_provenance_mut::<u64>(self.register).write_volatile(head) };
        barrier::flush_stores();
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::super::wqe::{FLAGS_OFFSET, SEGMENT};
    use super::*;

    #[test]
    fn the_header_for_gpus_has_the_same_layouts() {
        macro_rules! named {
            ($($constant:ident),*; $($field:ident),*) => {
                [$((stringify!($constant).to_owned(), $constant as usize),)*
                 $((format!("mlx5_err_cqe.{}", stringify!($field)), offset_of!(mlx5_err_cqe, $field)),)*]
            };
        }
        let ours = named!(
            MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ, MLX5_OPCODE_ATOMIC_CS, MLX5_OPCODE_ATOMIC_FA,
            MLX5_WQE_CTRL_CQ_UPDATE, MLX5_WQE_CTRL_FENCE, MLX5_INLINE_SEG, BLOCK, SEGMENT, FLAGS_OFFSET,
            MLX5_CQE_REQ, MLX5_CQE_INVALID; vendor_err_synd, syndrome, wqe_counter, op_own
        );
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../gpuio/include/railgauge/rdma/mlx5.cuh");
        let constant = |line: &str| {
            let (value, origin) = line.split_once(" = 0x")?.1.split_once(";  // ")?;
            Some((origin.to_owned(), usize::from_str_radix(value, 16).unwrap()))
        };
        assert_eq!(Vec::from_iter(std::fs::read_to_string(path).unwrap().lines().filter_map(constant)), ours);
    }
}
