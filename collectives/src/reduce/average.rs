//! The last step of an average on the host: dividing the sums by the number of ranks.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Datatype;
use super::host::BLOCK;
use crate::racy::{self, Vector};

/// Divides the elements in `len` bytes by `divisor`. The narrow floats are divided as `f32`, and then rounded.
///
/// # Safety
/// The bytes are mapped, and are a whole number of elements. Others may be [changing](racy) them.
pub(crate) unsafe fn divide(datatype: Datatype, start: *mut u8, len: usize, divisor: u32) {
    let single = |sum: f32| if sum.is_nan() { f32::from_bits(0x7fc0_0000) } else { sum / divisor as f32 };
    let double =
        |sum: f64| if sum.is_nan() { f64::from_bits(0x7ff8 << 48) } else { sum / f64::from(divisor) };
    let halves = |mut sums: [f16; BLOCK]| {
        let mut wide = [0.0; BLOCK];
        sums.convert_to_f32_slice(&mut wide);
        sums.convert_from_f32_slice(&wide.map(single));
        sums
    };
    let bfloat = |sum: bf16| bf16::from_f32(single(sum.to_f32()));
    // SAFETY: the caller's promise, and every bit pattern is an element.
    unsafe {
        match datatype {
            Datatype::I32 => map_blocks(start, len, |sums| sums.map(|sum: i32| sum / divisor as i32)),
            Datatype::I64 => map_blocks(start, len, |sums| sums.map(|sum: i64| sum / i64::from(divisor))),
            Datatype::F32 => map_blocks(start, len, |sums| sums.map(single)),
            Datatype::F64 => map_blocks(start, len, |sums| sums.map(double)),
            Datatype::F16 => map_blocks(start, len, halves),
            Datatype::Bf16 => map_blocks(start, len, |sums| sums.map(bfloat)),
        }
    }
}

/// # Safety
/// As for [`divide`], and every bit pattern is a `T`.
#[inline(always)]
unsafe fn map_blocks<T: Copy + Default>(start: *mut u8, len: usize, map: impl Fn([T; BLOCK]) -> [T; BLOCK]) {
    let block_len = size_of::<[T; BLOCK]>();
    let whole = len / block_len * block_len;
    let mut last = [T::default(); BLOCK];
    // SAFETY: each access ends at or before `len`, and the rest is shorter than a block.
    unsafe {
        for at in (0..whole).step_by(block_len) {
            racy::store::<_, Vector>(map(racy::load::<_, Vector>(start.add(at))), start.add(at));
        }
        racy::copy(start.add(whole), last.as_mut_ptr().cast(), len - whole);
        racy::copy(map(last).as_ptr().cast(), start.add(whole), len - whole);
    }
}
