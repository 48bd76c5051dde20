//! The inputs of a reduction whose result is known.

use half::{bf16, f16};
use railgauge_collectives::{Datatype, Operator};

use super::{Pattern, scramble};

/// The terms are whole numbers: small enough that a sum is exact in any order, and large enough to use all its digits.
pub struct Terms {
    datatype: Datatype,
    operator: Operator,
    seed: u64,
    ranks: usize,
    largest: u64,
    /// Where even terms of 1 would sum past the exact range, only one rank in `stride` adds to each entry.
    stride: usize,
}

impl Terms {
    pub fn new(datatype: Datatype, operator: Operator, ranks: usize, seed: u64) -> Self {
        let exact_up_to: u64 = 1
            << match datatype {
                Datatype::Bf16 => 8,
                Datatype::F16 => 11,
                Datatype::F32 => 24,
                Datatype::I32 => 30,
                _ => 53,
            };
        let adders = if operator == Operator::Sum { ranks as u64 } else { 1 };
        let (largest, stride) = ((exact_up_to / adders).max(1), adders.div_ceil(exact_up_to) as usize);
        Self { datatype, operator, seed, ranks, largest, stride }
    }

    pub fn of_rank(&self, rank: usize) -> Pattern {
        self.pattern(|entry| self.term(rank, entry))
    }

    pub fn reduced(&self) -> Pattern {
        self.pattern(|entry| self.result(entry))
    }

    fn term(&self, rank: usize, entry: usize) -> i64 {
        let random = scramble(self.seed.wrapping_add((rank * 256 + entry) as u64));
        let (magnitude, sign) = (1 + (random >> 8) % self.largest, if random >> 63 == 0 { 1 } else { -1 });
        if (rank + entry).is_multiple_of(self.stride) { sign * magnitude as i64 } else { 0 }
    }

    fn result(&self, entry: usize) -> i64 {
        let terms = (0..self.ranks).map(|rank| self.term(rank, entry));
        match self.operator {
            Operator::Min => terms.fold(i64::MAX, i64::min),
            Operator::Max => terms.fold(i64::MIN, i64::max),
            _ => terms.sum(),
        }
    }

    fn pattern(&self, value: impl Fn(usize) -> i64) -> Pattern {
        let bits = |value: i64| match self.datatype {
            Datatype::F16 => f16::from_f32(value as f32).to_bits().into(),
            Datatype::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            Datatype::F32 => (value as f32).to_bits().into(),
            Datatype::F64 => (value as f64).to_bits(),
            _ => value as u64,
        };
        let table = std::array::from_fn(|entry| bits(value(entry)));
        Pattern { seed: self.seed, size: self.datatype.size(), table }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn sums_stay_exact_in_any_order_and_every_rank_adds_to_some() {
        for (datatype, limit) in [(Datatype::Bf16, 256), (Datatype::F16, 2048), (Datatype::F32, 1 << 24)] {
            for ranks in [2, 7, 256, 257, 5000] {
                let terms = Terms::new(datatype, Operator::Sum, ranks, 9);
                let magnitude = |entry| (0..ranks).map(|rank| terms.term(rank, entry).abs()).sum::<i64>();
                assert!((0..256).all(|entry| magnitude(entry) <= limit));
                assert!((0..ranks).all(|rank| (0..256).any(|entry| terms.term(rank, entry) != 0)));
            }
        }
    }
}
