//! `lat` and `bw`: latency and bandwidth between pairs of ranks.

mod assemble;
mod bandwidth;
mod case;
mod ceiling;
mod control;
mod end_options;
mod endpoint;
mod fallbacks;
mod flags;
mod from_gpu;
mod latency;
mod lowest_rate;
mod paged;
mod ping_pong;
mod queues;
mod receiving;
mod row;
mod run;
mod scheduler;
mod sending;
mod shares;
mod staged;
mod sweep;
mod verify;
mod workers;

use railgauge_transfer::{Result, Shm};

pub use self::case::Case;
pub use self::ceiling::CeilingCheck;
pub use self::end_options::{EndOptions, PairAddress};
pub use self::flags::{BwFlags, LatFlags, Sweep};
use self::queues::{QueueConfig, STAGING_SLOTS};
pub use self::row::PairRow;
pub use self::run::{Report, Task, measure};
use self::run::{Role, RoundStats, Stream, StreamReport, TimedRound, Worker, Workers};
use self::scheduler::RoundScheduler;
use crate::model::{Finding, Mem, Path, Pinning, Row, Test};
use crate::output::Progress;
use crate::runner::{Benchmark, Leader, Planner, Reporter, RunContext};
use crate::topology::{AdapterUse, CpuAssignment, Needs, Topology};

#[derive(Debug)]
pub struct PairBenchmark {
    test: Test,
    sweep: Sweep,
    ceilings: CeilingCheck,
    /// The rows that compete for the best, with their findings, until the last of them is measured.
    held: Vec<(PairRow, Vec<Finding>)>,
}

impl PairBenchmark {
    fn add_held_rows(&mut self, reporter: &mut Reporter) -> Result<()> {
        let sound = (0..self.held.len()).filter(|&it| self.held[it].0.verified != Some(false));
        let best =
            sound.max_by(|&one, &other| self.held[one].0.merit().total_cmp(&self.held[other].0.merit()));
        self.held.drain(..).enumerate().try_for_each(|(index, (row, findings))| {
            let best = self.sweep.has_best().then_some(Some(index) == best);
            reporter.add_checked_row(Row::new(&self.test.to_string(), PairRow { best, ..row }), findings)
        })
    }
}

/// Collective: measures one row over the rank's adapter, or through shared memory.
pub fn run_task(task: &Task, RunContext { job, local, leader, .. }: &mut RunContext) -> Result<Report> {
    let progress = leader.as_ref().map_or_else(Progress::hidden, |leader| leader.reporter.progress.clone());
    match &local.verbs_for(task.case.path)? {
        Some(verbs) => run::measure_on_adapter(job, verbs, task, progress),
        None => measure(job, &Shm::new(), task, progress),
    }
}

/// A row that fits the hardware, with the ranks that run it.
pub struct PlannedRow {
    pub case: Case,
    pub config: QueueConfig,
    /// Whether the row repeats an earlier one, with initiators and targets swapped.
    is_reversed: bool,
    /// Whether the next row competes with this one for the best.
    has_rival: bool,
}

impl PlannedRow {
    pub fn new(topology: &Topology, case: Case, is_reversed: bool) -> Result<Self> {
        let config = queues::fit(topology, &pairs_of(topology, usize::MAX, is_reversed), &case)?;
        Ok(Self { case, config, is_reversed, has_rival: false })
    }

    /// The row's pairs, each with its initiator first.
    fn pairs(&self, topology: &Topology) -> Vec<[usize; 2]> {
        pairs_of(topology, self.case.pairs, self.is_reversed)
    }

    /// The row's ranks, each with its kind of memory.
    fn ends(&self, topology: &Topology) -> impl Iterator<Item = (usize, Mem)> {
        self.pairs(topology).into_iter().flat_map(|pair| pair.into_iter().zip(self.case.mem))
    }

    fn cpus(&self, topology: &Topology) -> CpuAssignment {
        let case = &self.case;
        topology.place(&self.pairs(topology), case.threads, case.target_is_busy(), case.pinning)
    }

    /// Warns of CPU and GPU assignments that lower this row's figures.
    pub fn warnings(&self, topology: &Topology) -> Vec<Finding> {
        let of_cpus = topology.cpu_warnings(&self.cpus(topology), self.case.pinning).into_iter();
        // A kernel that posts from host memory is still slowed by sharing its GPU, or by being far from the adapter.
        let uses = self
            .ends(topology)
            .map(|(rank, mem)| (rank, if self.case.is_posted_by_gpu() { Mem::Gpu } else { mem }));
        of_cpus.chain(topology.gpu_warnings(uses)).collect()
    }

    pub fn tasks(&self, topology: &Topology) -> Vec<Task> {
        let (case, assignment) = (self.case, self.cpus(topology));
        let mut tasks = vec![Task { case, config: self.config, role: None }; topology.ranks()];
        let machines = topology.machines();
        for [first, second] in self.pairs(topology) {
            for (rank, peer) in [(first, second), (second, first)] {
                let allowed = topology.hosts[rank].cpus.iter().map(|cpu| cpu.id);
                let cpus = match case.pinning {
                    Pinning::None => vec![allowed.collect(); case.threads],
                    _ => assignment.cpus[&rank].iter().map(|&cpu| vec![cpu]).collect(),
                };
                let gpu = topology.gpu(rank).map(|gpu| gpu.ordinal);
                tasks[rank].role = Some(Role {
                    peer,
                    is_first: rank == first,
                    cpus,
                    gpu,
                    machine: machines[rank],
                    options: None,
                });
            }
        }
        tasks
    }
}

fn pairs_of(topology: &Topology, count: usize, is_reversed: bool) -> Vec<[usize; 2]> {
    let pairs = topology.pairs.iter().take(count);
    pairs.map(|&[first, second]| if is_reversed { [second, first] } else { [first, second] }).collect()
}

impl Benchmark for PairBenchmark {
    type Case = PlannedRow;
    type Task = Task;
    type Report = Report;

    fn needs(&self) -> Needs {
        let needs = Needs::new(AdapterUse::Pairs, &self.sweep.mem());
        Needs { gpu: needs.gpu || self.sweep.posts_from_gpu(), ..needs }
    }

    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<PlannedRow>> {
        let Planner { topology, reporter, skipped, min_share_applies, .. } = planner;
        reporter.describe(topology.records(&topology.place(&topology.pairs, 1, true, Pinning::Cores)))?;
        reporter.add_findings(topology.unpaired_ranks());
        let has_thresholds = skipped.has_thresholds;
        skipped.has_thresholds |= self.sweep.has_min_share();
        let mut fit = |case: Case, is_reversed| {
            PlannedRow::new(topology, case, is_reversed).map_err(|reason| skipped.add(case, reason)).ok()
        };
        let max_threads =
            |pairs, target_is_busy| topology.max_threads(&pairs_of(topology, pairs, false), target_is_busy);
        let cases = self.sweep.cases(self.test, topology.pairs.len(), max_threads);
        let mut rows = Vec::from_iter(cases.filter_map(|case| fit(case, false)));
        if self.sweep.has_min_share() {
            *min_share_applies.get_or_insert(false) |=
                rows.iter().any(|row| ceiling::has_min_share(&row.case));
        }
        // A threshold on one direction alone would pass a node that is slow only in the other.
        let needs_reversing = |case: &Case| {
            let is_assessed = ceiling::has_min_share(case) || has_thresholds;
            is_assessed && case.test == Test::Bw && !case.is_both_ways() && topology.path == Path::InterNode
        };
        let reversed = Vec::from_iter(rows.iter().map(|row| row.case).filter(needs_reversing));
        rows.extend(reversed.into_iter().filter_map(|case| fit(case, true)));
        for next in (1..rows.len()).filter(|_| self.sweep.has_best()) {
            let [one, other] =
                [&rows[next - 1], &rows[next]].map(|row| (row.case.untuned(), row.is_reversed));
            rows[next - 1].has_rival = one == other;
        }
        reporter.progress.expect_rows(rows.len());
        Ok(rows)
    }

    fn tasks(&mut self, row: &PlannedRow, Leader { topology, reporter }: &mut Leader) -> Vec<Task> {
        reporter.progress.start_row(row.case);
        reporter.add_findings(row.warnings(topology));
        row.tasks(topology)
    }

    fn run(&mut self, task: Task, context: &mut RunContext) -> Result<Report> {
        run_task(&task, context)
    }

    fn add_rows(&mut self, planned: &PlannedRow, reports: Vec<Report>, leader: &mut Leader) -> Result<()> {
        let Leader { topology, reporter } = leader;
        let (mut row, mut findings) = planned.assemble(topology, &reports);
        findings.extend(self.ceilings.assess(topology, planned, &mut row));
        findings.extend(reporter.check_thresholds(shares::measured(topology, planned, &row)));
        row.inline_bytes = self.sweep.has_best().then_some(planned.config.inline);
        self.held.push((row, findings));
        if planned.has_rival { Ok(()) } else { self.add_held_rows(reporter) }
    }

    fn conclude(&mut self, counted: &[Finding], Leader { topology, reporter }: &mut Leader) {
        // Rows are still held only after a failure, which is reported in place of one to show them.
        _ = self.add_held_rows(reporter);
        reporter.add_findings(self.ceilings.finish(topology, counted));
    }
}
