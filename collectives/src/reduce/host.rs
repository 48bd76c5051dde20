//! Reductions on the host, written so that the compiler vectorises them for each instruction set.

use half::f16;

use super::{Datatype, Operator};
use crate::racy::{self, Unit, Vector};

/// Combines `len` bytes at the first two addresses into the third.
///
/// # Safety
/// All three are mapped for `len` bytes, which is a whole number of elements. The result is one of the
/// operands or overlaps neither. No alignment is needed, and others may be [changing](racy) the bytes.
pub(crate) type Kernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

const SUM: u8 = 0;
const MIN: u8 = 1;
const MAX: u8 = 2;
/// This many elements are loaded before any is stored, so the loop vectorises even if the result overwrites an
/// operand.
pub(super) const BLOCK: usize = 16;

/// The fastest kernel that this CPU can run.
pub(crate) fn kernel(datatype: Datatype, operator: Operator) -> Kernel {
    choose(datatype, operator, true)
}

fn choose(datatype: Datatype, operator: Operator, may_be_wide: bool) -> Kernel {
    match operator {
        Operator::Sum | Operator::Avg => for_operator::<SUM>(datatype, may_be_wide),
        Operator::Min => for_operator::<MIN>(datatype, may_be_wide),
        Operator::Max => for_operator::<MAX>(datatype, may_be_wide),
    }
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "NEON is always there"))]
fn for_operator<const OP: u8>(datatype: Datatype, may_be_wide: bool) -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if may_be_wide && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        return match datatype {
            Datatype::I32 => wide::reduce::<i32, OP>,
            Datatype::I64 => wide::reduce::<i64, OP>,
            Datatype::F32 => wide::reduce::<f32, OP>,
            Datatype::F64 => wide::reduce::<f64, OP>,
            Datatype::F16 => wide::reduce_f16::<OP>,
            Datatype::Bf16 => wide::reduce::<Bf16, OP>,
        };
    }
    match datatype {
        Datatype::I32 => reduce::<i32, Vector, OP>,
        Datatype::I64 => reduce::<i64, Vector, OP>,
        Datatype::F32 => reduce::<f32, Vector, OP>,
        Datatype::F64 => reduce::<f64, Vector, OP>,
        Datatype::F16 => reduce::<f16, Vector, OP>,
        Datatype::Bf16 => reduce::<Bf16, Vector, OP>,
    }
}

trait Lane: Copy {
    /// The unsigned integer of the same size.
    type Bits: Unit;

    fn combine<const OP: u8>(self, other: Self) -> Self;
}

macro_rules! integer_lanes {
    ($($integer:ty: $bits:ty),*) => {$(
        impl Lane for $integer {
            type Bits = $bits;

            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                match OP {
                    SUM => self.wrapping_add(other),
                    MIN => self.min(other),
                    _ => self.max(other),
                }
            }
        }
    )*};
}
integer_lanes!(i32: u32, i64: u64);

macro_rules! float_lanes {
    ($($float:ty: $bits:ty, $quiet_nan:literal),*) => {$(
        impl Lane for $float {
            type Bits = $bits;

            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                let pick = |a: Self, b: Self| if (OP == MIN && a < b) || (OP == MAX && a > b) { a } else { b };
                // `one` and `two` differ only for +0 and -0. Merging their bits makes the result independent of the
                // operands' order.
                let (one, two) = (pick(self, other).to_bits(), pick(other, self).to_bits());
                let (bits, is_nan) = match OP {
                    SUM => ((self + other).to_bits(), (self + other).is_nan()),
                    MIN => (one | two, self.is_nan() | other.is_nan()),
                    _ => (one & two, self.is_nan() | other.is_nan()),
                };
                Self::from_bits(if is_nan { $quiet_nan } else { bits })
            }
        }
    )*};
}
float_lanes!(f32: u32, 0x7fc0_0000, f64: u64, 0x7ff8_0000_0000_0000);

// An `f32` has more than twice the digits of `f16` or `bf16`, so rounding a sum to `f32` first does not change the
// result.
impl Lane for f16 {
    type Bits = u16;

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        Self::from_f32(self.to_f32().combine::<OP>(other.to_f32()))
    }
}

/// The conversions of `half::bf16` branch, which keeps a loop from being vectorised.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Bf16(u16);

impl Lane for Bf16 {
    type Bits = u16;

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        let widen = |value: Self| f32::from_bits(u32::from(value.0) << 16);
        let bits = widen(self).combine::<OP>(widen(other)).to_bits();
        let to_nearest_even = if OP == SUM { 0x7fff + (bits >> 16 & 1) } else { 0 };
        Self((bits.wrapping_add(to_nearest_even) >> 16) as u16)
    }
}

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn reduce<T: Lane, V: Unit, const OP: u8>(one: *const u8, other: *const u8, to: *mut u8, len: usize) {
    let block_len = size_of::<[T; BLOCK]>();
    let whole = len / block_len * block_len;
    // SAFETY: each access ends at or before `len`, and every bit pattern is a `T`.
    unsafe {
        for at in (0..whole).step_by(block_len) {
            let mut lanes = racy::load::<[T; BLOCK], V>(one.add(at));
            let others = racy::load::<[T; BLOCK], V>(other.add(at));
            for lane in 0..BLOCK {
                lanes[lane] = lanes[lane].combine::<OP>(others[lane]);
            }
            racy::store::<_, V>(lanes, to.add(at));
        }
        for at in (whole..len).step_by(size_of::<T>()) {
            let (a, b) = (racy::load::<T, T::Bits>(one.add(at)), racy::load::<T, T::Bits>(other.add(at)));
            racy::store::<_, T::Bits>(a.combine::<OP>(b), to.add(at));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    use super::{Lane, MIN, SUM, f16, racy};

    /// # Safety
    /// As for [`Kernel`](super::Kernel), on a CPU with AVX2.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn reduce<T: Lane, const OP: u8>(
        one: *const u8,
        other: *const u8,
        to: *mut u8,
        len: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe { super::reduce::<T, __m256i, OP>(one, other, to, len) }
    }

    /// # Safety
    /// As for [`Kernel`](super::Kernel), on a CPU with AVX2 and F16C.
    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn reduce_f16<const OP: u8>(one: *const u8, other: *const u8, to: *mut u8, len: usize) {
        let whole = len / 16 * 16;
        // SAFETY: each access ends at or before `len`.
        unsafe {
            for at in (0..whole).step_by(16) {
                let (a, b) = (racy::load_f16x8(one.add(at)), racy::load_f16x8(other.add(at)));
                let result = match OP {
                    SUM => _mm256_add_ps(a, b),
                    MIN => _mm256_or_ps(_mm256_min_ps(a, b), _mm256_min_ps(b, a)),
                    _ => _mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a)),
                };
                let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(if OP == SUM { result } else { a }, b);
                let result =
                    _mm256_blendv_ps(result, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fc0_0000)), is_nan);
                racy::store_f16x8(result, to.add(at));
            }
            super::reduce::<f16, __m256i, OP>(one.add(whole), other.add(whole), to.add(whole), len - whole);
        }
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    /// In `f64`, which holds the sum of two narrower floats closely enough to round it right.
    fn expected(datatype: Datatype, operator: Operator, one: &[u8], other: &[u8]) -> Vec<u8> {
        macro_rules! both {
            ($kind:ty) => {
                [one, other].map(|bytes| <$kind>::from_ne_bytes(bytes.try_into().unwrap()))
            };
        }
        let integer =
            |[a, b]: [i64; 2]| [a.wrapping_add(b), a.min(b), a.max(b)][operator.pairwise() as usize];
        let float = |[a, b]: [f64; 2]| {
            let (lesser, greater) = if a.total_cmp(&b).is_le() { (a, b) } else { (b, a) };
            let result = [a + b, lesser, greater][operator.pairwise() as usize];
            if a.is_nan() || b.is_nan() || result.is_nan() { f64::from_bits(0x7ff8 << 48) } else { result }
        };
        match datatype {
            Datatype::I32 => (integer(both!(i32).map(i64::from)) as i32).to_ne_bytes().into(),
            Datatype::I64 => integer(both!(i64)).to_ne_bytes().into(),
            Datatype::F32 => (float(both!(f32).map(f64::from)) as f32).to_ne_bytes().into(),
            Datatype::F64 => float(both!(f64)).to_ne_bytes().into(),
            Datatype::F16 => f16::from_f32(float(both!(f16).map(f64::from)) as f32).to_ne_bytes().into(),
            Datatype::Bf16 => bf16::from_f32(float(both!(bf16).map(f64::from)) as f32).to_ne_bytes().into(),
        }
    }

    #[test]
    fn every_kernel_matches_the_definition_either_way_round_unaligned_and_in_place() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut bytes = |len| crate::reduce::awkward_bytes(&mut random, len);
        for (&datatype, &operator) in
            Datatype::ALL.iter().flat_map(|it| Operator::ALL.iter().map(move |op| (it, op)))
        {
            for (count, may_be_wide) in [(0, true), (7, true), (20_011, true), (20_011, false)] {
                let (size, len) = (datatype.size(), count * datatype.size());
                let (one, other) = (bytes(len + 1), bytes(len + 1));
                let pairs = one[1..].chunks(size).zip(other[1..].chunks(size));
                let right: Vec<_> = pairs.flat_map(|(a, b)| expected(datatype, operator, a, b)).collect();
                for (mut result, operand) in [(one.clone(), &other), (other.clone(), &one)] {
                    let to = result[1..].as_mut_ptr();
                    // SAFETY: both hold `len` bytes after their first.
                    unsafe { choose(datatype, operator, may_be_wide)(operand[1..].as_ptr(), to, to, len) };
                    assert!(result[1..] == right, "{operator} of {count} {datatype}, wide: {may_be_wide}");
                }
            }
        }
    }
}
