//! Each rank's input in a call that is checked, and the output that it has to get.

use railgauge_collectives::Collective;

use super::case::Case;
use crate::measure::payload::{Pattern, Terms, scramble};

/// A stretch of a buffer. Blocks lie end to end.
pub struct Block {
    pub len: usize,
    pub pattern: Pattern,
    /// The rank whose input it is, unless it is reduced from all.
    pub origin: Option<usize>,
}

pub struct ExpectedData {
    pub case: Case,
    pub seed: u64,
    pub rank: usize,
    pub ranks: usize,
}

impl ExpectedData {
    fn block(&self, from: usize, to: usize) -> Block {
        let flow = if self.case.collective == Collective::Alltoall { from * self.ranks + to } else { from };
        let pattern = Pattern::of_bytes(scramble(self.seed.wrapping_add(flow as u64)));
        Block { len: self.case.share_of(from), pattern, origin: Some(from) }
    }

    /// The rank's input; in a broadcast, the root's output.
    pub fn given(&self) -> impl Iterator<Item = Block> {
        let blocks = match self.case.collective {
            Collective::Alltoall | Collective::ReduceScatter => self.ranks,
            _ => usize::from(self.case.root.is_none_or(|root| root == self.rank)),
        };
        let terms = self.terms().map(|terms| terms.of_rank(self.rank));
        (0..blocks).map(move |to| {
            terms.as_ref().map_or_else(|| self.block(self.rank, to), |terms| self.nth_block(terms, to))
        })
    }

    pub fn expected(&self) -> impl Iterator<Item = Block> {
        let (first, count) = match self.case.collective {
            Collective::Allgather | Collective::Allgatherv | Collective::Alltoall => (0, self.ranks),
            Collective::ReduceScatter => (self.rank, 1),
            _ => (self.case.root.unwrap_or(0), 1),
        };
        let result = self.terms().map(|terms| terms.reduced());
        (first..first + count).map(move |from| {
            result.as_ref().map_or_else(|| self.block(from, self.rank), |it| self.nth_block(it, from))
        })
    }

    fn terms(&self) -> Option<Terms> {
        self.case.reduction.map(|(datatype, operator)| Terms::new(datatype, operator, self.ranks, self.seed))
    }

    fn nth_block(&self, whole: &Pattern, index: usize) -> Block {
        let seed = whole.seed.wrapping_add((index * self.case.bytes / whole.size) as u64);
        Block { len: self.case.bytes, pattern: Pattern { seed, ..whole.clone() }, origin: None }
    }
}
