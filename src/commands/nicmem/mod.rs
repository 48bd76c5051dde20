//! `nicmem`: experiments on the memory of rank 0's adapter, each beside the same with host memory.

mod atomics;
mod copy;
mod experiment;
mod fanout;
mod load;
mod plan;
mod relay;
mod row;
mod strided;

use railgauge_transfer::{Result, Shm, Transport};
use serde::{Deserialize, Serialize};

use self::experiment::{Experiment, Report};
pub use self::plan::Flags;
use self::plan::{Case, Study, Variant};
use self::row::NicmemRow;
use crate::measure::Payload;
use crate::model::{Finding, Mem, Pinning, Row, human_size, unavailable};
use crate::options::TransportChoice;
use crate::runner::{AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, RunContext};
use crate::topology::{AdapterUse, Allocation, CpuAssignment, Needs, Topology, pin_to};

/// A rank's part in one row.
#[derive(Serialize, Deserialize)]
pub struct Task {
    case: Case,
    seed: u64,
    cpu: usize,
    /// Where rank 0 runs threads that load the memory bus.
    load_cpus: Vec<usize>,
}

impl Task {
    fn payload(&self) -> Payload {
        Payload { seed: self.seed, len: self.case.bytes }
    }
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "nicmem";
    const ABOUT: &str = "Compare the memory of rank 0's adapter with host memory, in one of five experiments";
    const EXAMPLES: &str = "railgauge nicmem copy
        srun -N8 railgauge nicmem atomics";
    type Row = NicmemRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        if given.common.adapter.transport == TransportChoice::Shm && !given.is_in_suite {
            return Err("NIC memory is an adapter's, so nicmem takes no --transport shm".into());
        }
        self.check()?;
        Ok(Box::new(Nicmem { flags: self, host_seconds: 0.0 }))
    }
}

#[derive(Debug)]
struct Nicmem {
    flags: Flags,
    /// What an iteration took in the last row that used the host's memory alone.
    host_seconds: f64,
}

/// A row, with where its threads run.
struct PlannedRow {
    case: Case,
    /// Whether the rows that follow are compared with it.
    is_baseline: bool,
    assignment: std::rc::Rc<CpuAssignment>,
    load_cpus: Vec<usize>,
}

impl Benchmark for Nicmem {
    type Case = PlannedRow;
    type Task = Task;
    type Report = Report;

    fn needs(&self) -> Needs {
        Needs::new(AdapterUse::OneRail, &[Mem::Nic])
    }

    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<PlannedRow>> {
        let topology = planner.topology;
        let first = self.flags.comparisons().next().expect("a list is never empty")[0];
        let assignment = std::rc::Rc::new(topology.place_each(|rank| first.keeps_busy(rank)));
        planner.reporter.describe(topology.records(&assignment))?;
        planner.reporter.add_findings(topology.cpu_warnings(&assignment, Pinning::Cores));
        let is_relay = self.flags.study == Study::Relay;
        let load_cpus = if is_relay { load_cpus(planner, &assignment, &self.flags) } else { Vec::new() };
        let limits = planner.local.verbs.as_ref().map_or(Shm::new().limits(), Transport::limits);
        let mut rows = Vec::new();
        for cases in self.flags.comparisons() {
            if let Err(reason) = cases.iter().try_for_each(|case| fit(topology, limits, case)) {
                cases.iter().for_each(|case| planner.skipped.add(case, reason.clone()));
                continue;
            }
            for (index, case) in cases.into_iter().enumerate() {
                let load_cpus =
                    if case.variant == Variant::LoadedBus { load_cpus.clone() } else { Vec::new() };
                let is_baseline = index == 0;
                rows.push(PlannedRow { case, is_baseline, assignment: assignment.clone(), load_cpus });
            }
        }
        planner.reporter.progress.expect_rows(rows.len());
        Ok(rows)
    }

    fn tasks(&mut self, row: &PlannedRow, leader: &mut Leader) -> Vec<Task> {
        leader.reporter.progress.start_row(row.case);
        let seed = Payload::random_seed();
        let task = |rank| {
            let load_cpus = if rank == 0 { row.load_cpus.clone() } else { Vec::new() };
            Task { case: row.case, seed, cpu: row.assignment.cpus[&rank][0], load_cpus }
        };
        (0..leader.topology.ranks()).map(task).collect()
    }

    fn run(&mut self, task: Task, RunContext { job, local, .. }: &mut RunContext) -> Result<Report> {
        let (task, verbs) = (&task, local.verbs.as_ref().expect("no row fits without an adapter"));
        pin_to(&[task.cpu])?;
        match task.case.study {
            Study::Copy => copy::Copy::new(job, verbs, task)?.run(job, task),
            Study::Fanout => fanout::Fanout::new(job, verbs, task)?.run(job, task),
            Study::Strided => strided::Strided::new(job, verbs, task)?.run(job, task),
            Study::Relay => relay::Relay::new(job, verbs, task)?.run(job, task),
            Study::Atomics => atomics::Atomics::new(job, verbs, task)?.run(job, task),
        }
    }

    fn add_rows(&mut self, planned: &PlannedRow, reports: Vec<Report>, leader: &mut Leader) -> Result<()> {
        if planned.is_baseline {
            self.host_seconds = reports[0].seconds_per_iteration();
        }
        let (row, findings) = NicmemRow::assemble(leader.topology, planned, &reports, self.host_seconds);
        leader.reporter.add_row(Row::new(Flags::NAME, row), findings)
    }
}

fn fit(topology: &Topology, limits: railgauge_transfer::Limits, case: &Case) -> Result<()> {
    let bytes = case.bytes as u128;
    let on_nic =
        case.mem.contains(&Mem::Nic).then_some(Allocation { rank: 0, mem: Mem::Nic, bytes, count: 1 });
    let ranks = 0..case.ranks(topology.ranks());
    let on_host = ranks.map(|rank| Allocation { rank, mem: Mem::Host, bytes, count: 4 });
    topology.check_memory(on_nic.into_iter().chain(on_host))?;
    let max_requests = strided::max_requests(&limits);
    let lack = match case.variant {
        Variant::Counter | Variant::Lock if !limits.atomics => "the adapter has no atomics".into(),
        Variant::Gather if strided::requests(case, &limits) > max_requests => {
            format!("a queue holds at most {max_requests} requests, too few for so many blocks")
        }
        _ if case.bytes > limits.message => format!("a message is at most {}", human_size(limits.message)),
        _ => return Ok(()),
    };
    Err(unavailable(lack))
}

/// The CPUs of rank 0 that no busy rank of its machine has, nearest to its own number first.
fn load_cpus(planner: &mut Planner, assignment: &CpuAssignment, flags: &Flags) -> Vec<usize> {
    let Planner { topology, reporter, .. } = planner;
    let (own, host_info) = (assignment.cpus[&0][0], &topology.hosts[0]);
    let busy = [0, 1]
        .map(|rank| (topology.hosts[rank].machine == host_info.machine).then(|| assignment.cpus[&rank][0]));
    let core_of = |id| host_info.cpus.iter().find(|cpu| cpu.id == id).map(|cpu| cpu.core);
    let spare =
        host_info.cpus.iter().filter(|cpu| !busy.iter().flatten().any(|&id| core_of(id) == Some(cpu.core)));
    let mut spare: Vec<_> = spare.map(|cpu| cpu.id).collect();
    spare.sort_by_key(|id| id.abs_diff(own));
    let threads = flags.load_threads.map_or(spare.len().max(1), usize::from);
    if spare.is_empty() {
        let message = "rank 0 has no spare core for the load, so the loaded rows measure the scheduler";
        let remedy = "more CPUs for rank 0: `mpirun --bind-to none`, `srun --cpus-per-task N`";
        reporter.add_finding(Finding::warning("shared-cpu", message).on([0]).remedy(remedy));
        spare.push(own);
    }
    spare.into_iter().cycle().take(threads).collect()
}
