//! Each rank's input in a call that is checked, and the output that it has to get.

use std::time::{Duration, Instant};

use railgauge_collectives::Collective;
use railgauge_transfer::{Result, Watch};

use super::case::Case;
use crate::measure::payload::{Bytes, Pattern, Terms, scramble};

/// To check a barrier, one rank arrives this late.
const LATENESS: Duration = Duration::from_millis(3);

/// What arrived wrong, and the rank that it came from if that is known.
pub type Fault = (String, Option<usize>);

/// A stretch of a buffer. Blocks lie end to end.
struct Block {
    len: usize,
    pattern: Pattern,
    /// The rank whose input it is, unless it is reduced from all.
    origin: Option<usize>,
}

pub struct ExpectedData {
    pub case: Case,
    pub seed: u64,
    pub rank: usize,
    pub ranks: usize,
}

/// Checks that no rank leaves a `barrier` before a late one arrives. The first barrier makes all start their clocks.
pub fn check_barrier(data: &ExpectedData, mut barrier: impl FnMut() -> Result<()>) -> Result<Option<Fault>> {
    let (late, start) = (data.seed as usize % data.ranks, Instant::now());
    barrier()?;
    if data.rank == late {
        std::thread::sleep(LATENESS);
    }
    barrier()?;
    Ok((start.elapsed() < LATENESS * 9 / 10).then(|| (format!("it left before rank {late} had come"), None)))
}

impl ExpectedData {
    /// Writes what the rank gives.
    pub fn fill(&self, mut given: Bytes, watch: &Watch) -> Result<()> {
        let mut offset = 0;
        for block in self.given() {
            block.pattern.fill(given.part(offset..offset + block.len), watch)?;
            offset += block.len;
        }
        Ok(())
    }

    pub fn fault_in(&self, mut output: Bytes, watch: &Watch) -> Result<Option<Fault>> {
        let mut offset = 0;
        for block in self.expected() {
            if let Some(wrong) = block.pattern.compare(output.part(offset..offset + block.len), watch)? {
                let (at, found, expected) = (offset + wrong.offset, wrong.found, wrong.expected);
                let origin = block.origin.map(|origin| format!(", from rank {origin},")).unwrap_or_default();
                let fault =
                    format!("byte {at} of the output{origin} is {found:#04x}, and should be {expected:#04x}");
                return Ok(Some((fault, block.origin)));
            }
            offset += block.len;
        }
        Ok(None)
    }

    fn block(&self, from: usize, to: usize) -> Block {
        let flow = if self.case.collective == Collective::Alltoall { from * self.ranks + to } else { from };
        let pattern = Pattern::of_bytes(scramble(self.seed.wrapping_add(flow as u64)));
        Block { len: self.case.share_of(from), pattern, origin: Some(from) }
    }

    /// The rank's input; in a broadcast, the root's output.
    fn given(&self) -> impl Iterator<Item = Block> {
        let blocks = match self.case.collective {
            Collective::Alltoall | Collective::ReduceScatter => self.ranks,
            _ => usize::from(self.case.broadcaster().is_none_or(|root| root == self.rank)),
        };
        let terms = self.terms().map(|terms| terms.of_rank(self.rank));
        (0..blocks).map(move |to| {
            terms.as_ref().map_or_else(|| self.block(self.rank, to), |terms| self.nth_block(terms, to))
        })
    }

    fn expected(&self) -> impl Iterator<Item = Block> {
        let (first, count) = match self.case.collective {
            Collective::Reduce | Collective::Gather if self.case.root != Some(self.rank) => (0, 0),
            Collective::Allgather | Collective::Allgatherv | Collective::Alltoall | Collective::Gather => {
                (0, self.ranks)
            }
            Collective::ReduceScatter => (self.rank, 1),
            _ => (self.case.broadcaster().unwrap_or(0), 1),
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
