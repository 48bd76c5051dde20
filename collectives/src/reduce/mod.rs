//! What a reduction computes.

mod average;
mod gpu;
mod host;

pub(crate) use self::average::divide;
pub use self::gpu::GpuReduction;
pub(crate) use self::host::{Kernel, kernel};
use crate::names::named_enum;

named_enum! {
    /// The elements of a reduction, in the host's byte order.
    Datatype, "type" {
        /// 32-bit integers. Sums wrap.
        I32 = "i32",
        /// 64-bit integers. Sums wrap.
        I64 = "i64",
        /// IEEE single precision.
        F32 = "f32",
        /// IEEE double precision.
        F64 = "f64",
        /// IEEE half precision. Every partial sum is rounded to it.
        F16 = "f16",
        /// The upper half of an `f32`. Every partial sum is rounded to it.
        Bf16 = "bf16",
    }
}

impl Datatype {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }
}

named_enum! {
    /// How two elements combine. The order of the two never changes a bit of the result: any NaN gives the one quiet
    /// NaN, and -0 is less than +0.
    Operator, "reduction" {
        /// The sum.
        Sum = "sum",
        /// The lesser.
        Min = "min",
        /// The greater.
        Max = "max",
        /// The sum, divided by the number of ranks. Integers are rounded towards zero, as in NCCL.
        Avg = "avg" | "average" | "mean",
    }
}

impl Operator {
    /// What combines two elements. An average is a sum until its last step.
    pub(crate) fn pairwise(self) -> Self {
        if self == Self::Avg { Self::Sum } else { self }
    }
}

/// Random bytes among which zeros of both signs, infinities, NaNs and subnormals are common.
#[cfg(test)]
pub(crate) fn awkward_bytes(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let edges = [0, 0, 0, 0, 0x80, 0x80, 0x7f, 0xff, 0x7c, 0xfc, 0xf0];
    (0..len).map(|at| if at % 64 < 32 { edges[random.usize(..edges.len())] } else { random.u8(..) }).collect()
}
