//! The compiled calls that a communicator keeps. All ranks add and remove the same ones, so an index means the same
//! call on each.
//!
//! The limit is on their memory, which leaves room for tens of thousands. Beyond it a random one goes. A program
//! repeats its calls in a cycle, so removing the oldest would remove each just before it is needed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::Outcome;
use super::buffer::{Buffer, ExportedWindow};
use super::operand::Requirement;
use crate::Call;
use crate::executor::Plan;

/// About the memory that one step takes once it is compiled, with its work requests.
const BYTES_PER_STEP: usize = 256;
/// Comparing a call with so many plans is faster than hashing it.
const MAX_SEARCHED: usize = 16;

pub(super) struct Compiled {
    pub call: Call,
    /// The numbers of its input and its output.
    pub numbers: [u64; 2],
    pub requirements: [Requirement; 2],
    pub digest: u32,
    pub outcome: Outcome,
    pub plan: Plan,
    /// The rails of its links.
    pub rails: BTreeSet<usize>,
    pub steps: usize,
}

struct Entry {
    compiled: Compiled,
    /// The index of the call that followed this one last time. It is tried first, which spares a cycle all hashing.
    successor: usize,
    /// Whether a CUDA graph has it. It is then kept for as long as its buffers are.
    is_captured: bool,
}

impl Entry {
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.compiled.steps * BYTES_PER_STEP
    }
}

#[derive(Default)]
pub(super) struct PlanCache {
    entries: Vec<Entry>,
    indexes: HashMap<(Call, [u64; 2]), usize>,
    current: usize,
    /// The buffers that the plans use, by their numbers.
    buffers: BTreeMap<u64, Weak<ExportedWindow>>,
    has_captured: bool,
    bytes: usize,
    max_bytes: usize,
    compilations: u64,
}

/// What one rank says about the indexes of its plans, before a new one is added.
#[derive(Serialize, Deserialize)]
pub(super) struct Review {
    /// These have a buffer that was dropped. Peers may have it mapped, so they have to forget the plan too.
    stale: Vec<usize>,
    surplus: Vec<usize>,
    captured: Vec<usize>,
}

impl Review {
    /// The indexes that all ranks remove.
    pub fn decide<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> BTreeSet<usize> {
        let captured = BTreeSet::from_iter(all.clone().flat_map(|review| &review.captured));
        let surplus = all.clone().flat_map(|review| &review.surplus).filter(|it| !captured.contains(it));
        all.flat_map(|review| &review.stale).chain(surplus).copied().collect()
    }
}

impl PlanCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of plans that were ever added.
    pub fn compilations(&self) -> u64 {
        self.compilations
    }

    /// The plan that was selected or added last.
    #[inline(always)]
    pub fn current(&self) -> &Compiled {
        &self.entries[self.current].compiled
    }

    pub fn try_current(&self) -> Option<&Compiled> {
        self.entries.get(self.current).map(|entry| &entry.compiled)
    }

    /// Makes the plan of a call the current one, and returns whether there is one.
    #[inline(always)]
    pub fn select(&mut self, call: &Call, input: u64, output: u64) -> bool {
        let guess = self.entries.get(self.current).map_or(0, |entry| entry.successor);
        if let Some(Entry { compiled, .. }) = self.entries.get(guess)
            && compiled.numbers[0] == input
            && compiled.numbers[1] == output
            && compiled.call == *call
        {
            self.current = guess;
            return true;
        }
        self.look_up(call, [input, output])
    }

    #[inline(never)]
    fn look_up(&mut self, call: &Call, numbers: [u64; 2]) -> bool {
        let found = if self.entries.len() <= MAX_SEARCHED {
            self.entries.iter().position(|it| it.compiled.numbers == numbers && it.compiled.call == *call)
        } else {
            self.indexes.get(&(call.clone(), numbers)).copied()
        };
        found.inspect(|&index| self.move_to(index)).is_some()
    }

    fn move_to(&mut self, index: usize) {
        if let Some(previous) = self.entries.get_mut(self.current) {
            previous.successor = index;
        }
        self.current = index;
    }

    pub fn add<'a>(&mut self, compiled: Compiled, buffers: impl Iterator<Item = &'a Buffer>) {
        let index = self.entries.len();
        self.buffers.extend(buffers.map(|buffer| (buffer.number, Arc::downgrade(&buffer.exported))));
        self.indexes.insert((compiled.call.clone(), compiled.numbers), index);
        self.entries.push(Entry { compiled, successor: index, is_captured: false });
        self.bytes += self.entries[index].bytes();
        self.compilations += 1;
        self.move_to(index);
    }

    /// Notes that a graph has the current plan.
    pub fn note_captured(&mut self) {
        self.entries[self.current].is_captured = true;
        self.has_captured = true;
    }

    /// It looks at every plan only if a buffer has been dropped, or a graph captured.
    pub fn review(&mut self) -> Review {
        let known = self.buffers.len();
        self.buffers.retain(|_, buffer| buffer.strong_count() > 0);
        let is_dropped = |number: &u64| (1..u64::MAX).contains(number) && !self.buffers.contains_key(number);
        let indexes_where = |may_be_any: bool, is_so: &dyn Fn(&Entry) -> bool| {
            let candidates = if may_be_any { 0..self.entries.len() } else { 0..0 };
            candidates.filter(|&index| is_so(&self.entries[index])).collect()
        };
        Review {
            stale: indexes_where(self.buffers.len() < known, &|it| {
                it.compiled.numbers.iter().any(is_dropped)
            }),
            surplus: self.surplus(),
            captured: indexes_where(self.has_captured, &|entry| entry.is_captured),
        }
    }

    /// The plans that have to go for the rest to fit. All ranks start at the same random one.
    fn surplus(&self) -> Vec<usize> {
        let mut random = DefaultHasher::new();
        self.compilations.hash(&mut random);
        let first = random.finish() as usize % self.entries.len().max(1);
        let mut excess = self.bytes.saturating_sub(self.max_bytes);
        let mut surplus = Vec::new();
        for index in (first..self.entries.len()).chain(0..first) {
            if excess == 0 {
                break;
            }
            if !self.entries[index].is_captured {
                excess = excess.saturating_sub(self.entries[index].bytes());
                surplus.push(index);
            }
        }
        surplus
    }

    pub fn remove(&mut self, indexes: BTreeSet<usize>) -> Vec<Plan> {
        let mut plans = Vec::new();
        // The last entry fills each gap, so the highest index goes first.
        for index in indexes.into_iter().rev() {
            let entry = self.entries.swap_remove(index);
            self.bytes -= entry.bytes();
            self.indexes.remove(&(entry.compiled.call, entry.compiled.numbers));
            if let Some(Entry { compiled, .. }) = self.entries.get(index) {
                self.indexes.insert((compiled.call.clone(), compiled.numbers), index);
            }
            plans.push(entry.compiled.plan);
        }
        plans
    }
}
