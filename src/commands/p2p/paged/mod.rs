//! `bw --pages`: transfers of scattered pages over all rails at once, as inference servers move KV caches.

mod assess;
mod row;
mod run;

use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use self::assess::Measurement;
pub use self::row::PagedRow;
use self::run::{Report, Role, Task};
use super::pairs_of;
use crate::model::{Mem, Op, Path, Row, StopRule, human_size};
use crate::runner::{Benchmark, Leader, Planner, RunContext};
use crate::topology::{AdapterUse, Allocation, Needs};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    pub op: Op,
    pub pages: usize,
    /// The size of a page.
    pub bytes: usize,
    /// The initiator's memory, then the target's.
    pub mem: [Mem; 2],
    pub stop_rule: StopRule,
    pub verify: bool,
    pub min_share: Option<f64>,
    /// Whether the row repeats an earlier one, with initiators and targets swapped.
    pub is_reversed: bool,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "bw {} of {} pages of {}", self.op, self.pages, human_size(self.bytes))
    }
}

impl Case {
    /// The distance between two pages. Each starts in a cache line of its own.
    fn stride(&self) -> usize {
        self.bytes.next_multiple_of(64)
    }

    /// Smaller pages are bound by the message rate, and a smaller transfer by its start and its end.
    fn is_assessed(&self) -> bool {
        self.bytes >= 16 << 10 && self.pages.saturating_mul(self.bytes) >= 16 << 20
    }

    fn has_min_share(&self) -> bool {
        self.min_share.is_some() && self.is_assessed()
    }

    /// Orders a pair's two ends as the pages go.
    fn source_first<T>(&self, [initiator, target]: [T; 2]) -> [T; 2] {
        if self.op == Op::Read { [target, initiator] } else { [initiator, target] }
    }
}

/// It has at least one case, and all have the same kinds of memory.
#[derive(Debug)]
pub struct PagedBenchmark(pub Vec<Case>);

impl Benchmark for PagedBenchmark {
    type Case = Case;
    type Task = Task;
    type Report = Report;

    fn needs(&self) -> Needs {
        Needs::new(AdapterUse::AllRails, &self.0[0].mem)
    }

    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<Case>> {
        let Planner { topology, reporter, skipped, min_share_applies, .. } = planner;
        reporter.describe(topology.records(&topology.place_each(|_| false)))?;
        reporter.add_findings(topology.unpaired_ranks());
        let has_thresholds = skipped.has_thresholds;
        let has_min_share = self.0[0].min_share.is_some();
        skipped.has_thresholds |= has_min_share;
        // A threshold on one direction alone would pass a node that is slow only in the other.
        let needs_reversing =
            |case: &&Case| (has_thresholds || case.has_min_share()) && topology.path == Path::InterNode;
        let reversed = self.0.iter().filter(needs_reversing).map(|&case| Case { is_reversed: true, ..case });
        let mut cases = Vec::new();
        for case in self.0.iter().copied().chain(reversed) {
            let bytes = case.pages as u128 * case.stride() as u128;
            let pairs = pairs_of(topology, usize::MAX, case.is_reversed).into_iter();
            let ends = pairs.flat_map(|pair| pair.into_iter().zip(case.mem));
            match topology.check_memory(ends.map(|(rank, mem)| Allocation { rank, mem, bytes, count: 1 })) {
                Ok(()) => cases.push(case),
                Err(reason) => skipped.add(case, reason),
            }
        }
        if has_min_share {
            *min_share_applies.get_or_insert(false) |= cases.iter().any(Case::has_min_share);
        }
        reporter.progress.expect_rows(cases.len());
        Ok(cases)
    }

    fn tasks(&mut self, case: &Case, Leader { topology, reporter }: &mut Leader) -> Vec<Task> {
        reporter.progress.start_row(case);
        let (pairs, machines) = (pairs_of(topology, usize::MAX, case.is_reversed), topology.machines());
        let mut tasks = vec![Task { case: *case, role: None }; topology.ranks()];
        for &[initiator, target] in &pairs {
            for (rank, peer) in [(initiator, target), (target, initiator)] {
                let gpu = topology.gpu(rank).map(|gpu| gpu.ordinal);
                tasks[rank].role =
                    Some(Role { peer, is_initiator: rank == initiator, gpu, machine: machines[rank] });
            }
        }
        reporter.add_findings(
            topology.gpu_warnings(pairs.into_iter().flat_map(|it| it.into_iter().zip(case.mem))),
        );
        tasks
    }

    fn run(&mut self, task: Task, context: &mut RunContext) -> Result<Report> {
        run::measure(context.job, context.local, &task)
    }

    fn add_rows(&mut self, case: &Case, reports: Vec<Report>, leader: &mut Leader) -> Result<()> {
        let Leader { topology, reporter } = leader;
        let measurement = Measurement::new(topology, case, &reports);
        let mut row = PagedRow::new(&measurement);
        let mut findings = measurement.faults();
        findings.extend(measurement.assess(&mut row));
        findings.extend(reporter.check_thresholds(measurement.pairs_for_thresholds()));
        reporter.add_checked_row(Row::new("bw", row), findings)
    }
}
