//! Symbolic data: each run of bytes is described by the inputs that it came from.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::Proof;
use crate::{Call, Collective};

/// The reduction of the bytes from `offset` on in the inputs of `ranks`. With no ranks it is garbage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Value {
    call: usize,
    offset: usize,
    ranks: Rc<[usize]>,
    /// A digest of the order of the reduction, up to swapping the two operands of a step.
    tree: u64,
    /// What the sum has been divided by, if anything.
    divisor: Option<u32>,
}

impl Value {
    pub fn input(call: usize, rank: usize, offset: usize) -> Self {
        Self { call, offset, ranks: [rank].into(), tree: rank as u64, divisor: None }
    }

    pub fn skip(&self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self.clone() }
    }

    pub fn has_terms_of(&self, other: &Self) -> bool {
        (self.call, self.offset, &self.ranks, self.divisor)
            == (other.call, other.offset, &other.ranks, other.divisor)
    }

    /// Reduces two values. Terms of different elements or calls give garbage. A term that is included twice is listed
    /// twice, so the final comparison catches it.
    fn reduce(&self, other: &Self) -> Self {
        if (self.call, self.offset) != (other.call, other.offset)
            || self.ranks.is_empty()
            || other.ranks.is_empty()
            || self.divisor.or(other.divisor).is_some()
        {
            return Self::default();
        }
        let mut ranks = [&self.ranks[..], &other.ranks[..]].concat();
        ranks.sort_unstable();
        let mut tree = DefaultHasher::new();
        (self.tree.min(other.tree), self.tree.max(other.tree)).hash(&mut tree);
        Self { ranks: ranks.into(), tree: tree.finish(), ..*self }
    }
}

#[derive(Clone, Default)]
pub(super) struct Data {
    /// The runs, each as a length above 0 and a value.
    pub runs: VecDeque<(usize, Value)>,
}

impl FromIterator<(usize, Value)> for Data {
    fn from_iter<I: IntoIterator<Item = (usize, Value)>>(runs: I) -> Self {
        Self { runs: runs.into_iter().filter(|&(len, _)| len > 0).collect() }
    }
}

impl Data {
    pub fn of(len: usize, value: Value) -> Self {
        Self::from_iter([(len, value)])
    }

    /// The definition of each collective: what `rank` is to end up with. `calls` has the call of each rank.
    pub fn expected(calls: &[Call], number: usize, rank: usize) -> Self {
        let (call, ranks) = (&calls[rank], calls.len());
        let divisor = call.is_average().then_some(ranks as u32);
        let of_all = |offset| Value { call: number, offset, ranks: (0..ranks).collect(), tree: 0, divisor };
        let from_each = |offset: &dyn Fn(usize) -> usize| {
            let len = |other| call.offset(other + 1) - call.offset(other);
            (0..ranks).map(|other| (len(other), Value::input(number, other, offset(other)))).collect()
        };
        match call.collective {
            _ if !call.has_output(rank) => Self::default(),
            Collective::Allgather | Collective::Allgatherv | Collective::Gather => from_each(&|_| 0),
            Collective::Alltoall => from_each(&|_| rank * call.bytes),
            Collective::Alltoallv => from_each(&|other| calls[other].sent_offset(rank)),
            Collective::Allreduce | Collective::Reduce => Self::of(call.bytes, of_all(0)),
            Collective::ReduceScatter => Self::of(call.bytes, of_all(rank * call.bytes)),
            Collective::Broadcast | Collective::SendReceive => {
                Self::of(call.bytes, Value::input(number, call.root, 0))
            }
            Collective::Barrier => Self::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|(len, _)| len).sum()
    }

    pub fn append(&mut self, other: Self) {
        self.runs.extend(other.runs);
    }

    pub fn take_front(&mut self, mut len: usize) -> Self {
        let mut front = Self::default();
        while len > 0
            && let Some((whole, value)) = self.runs.pop_front()
        {
            if whole > len {
                self.runs.push_front((whole - len, value.skip(len)));
            }
            front.runs.push_back((whole.min(len), value));
            len -= whole.min(len);
        }
        front
    }

    /// Zips the runs of both, splitting them wherever either has a boundary.
    fn zip_runs(mut self, mut other: Self) -> impl Iterator<Item = (usize, Value, Value)> {
        std::iter::from_fn(move || {
            let len = self.runs.front()?.0.min(other.runs.front()?.0);
            Some((len, self.take_front(len).runs.pop_front()?.1, other.take_front(len).runs.pop_front()?.1))
        })
    }

    pub fn reduce(self, other: Self, element_len: usize) -> Proof<Self> {
        let first = self.runs.front().map_or(0, |(_, value)| value.offset);
        if !first.is_multiple_of(element_len) || !self.len().is_multiple_of(element_len) {
            return Err("it reduces a part of an element".into());
        }
        Ok(self.zip_runs(other).map(|(len, one, other)| (len, one.reduce(&other))).collect())
    }

    pub fn divide(self, by: u32) -> Self {
        let divided = |value: Value| Value { divisor: Some(value.divisor.unwrap_or(1) * by), ..value };
        self.runs.into_iter().map(|(len, value)| (len, divided(value))).collect()
    }

    pub fn compare(&self, expected: &Self, is_alike: fn(&Value, &Value) -> bool) -> Proof {
        let mut offset = 0;
        for (len, found, expected) in self.clone().zip_runs(expected.clone()) {
            if !is_alike(&found, &expected) {
                return Err(format!(
                    "wrong data: byte {offset} of its output is {found:?}, not {expected:?}"
                ));
            }
            offset += len;
        }
        Ok(())
    }
}
