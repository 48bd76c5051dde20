//! `nicmem`: experiments on the memory of rank 0's adapter, each beside the same with host memory.

mod atomics;
mod copy;
mod fanout;
mod load;
mod plan;
mod relay;
mod row;
mod strided;
mod trial;
mod wiring;

use railgauge_transfer::{Error, ErrorKind, Job, Result, Transport};
use serde::{Deserialize, Serialize};

pub use self::plan::Settings;
use self::plan::{Case, Study, Variant};
pub use self::row::NicmemRow;
use self::trial::Outcome;
use crate::director::{DEPUTY, Order, Skipped};
use crate::payload::Payload;
use crate::plan::{Mem, Pinning};
use crate::report::Reporter;
use crate::results::{Finding, Row, Severity, human_size};
use crate::site::{Allocation, Placement, Site, pin_to};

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

/// Rank 0's work.
pub fn direct(
    job: &mut Job,
    transport: &impl Transport,
    site: &Site,
    settings: &Settings,
    reporter: &mut Reporter,
) -> Result<()> {
    let first = settings.comparisons().next().expect("a list is never empty")[0];
    let placement = site.place_each(|rank| first.keeps_busy(rank));
    reporter.describe(site.records(&placement))?;
    site.findings
        .iter()
        .cloned()
        .chain(site.unmeasured_passes("nicmem"))
        .chain(site.judge(&placement, Pinning::Cores))
        .for_each(|finding| reporter.add_finding(finding));
    let (mut comparisons, mut skipped) = (Vec::new(), Skipped::default());
    for cases in settings.comparisons() {
        match cases.iter().try_for_each(|case| fit(site, transport, case)) {
            Ok(()) => comparisons.push(cases),
            Err(reason) => cases.iter().for_each(|case| skipped.add(case, reason.clone())),
        }
    }
    skipped.findings(comparisons.len())?.into_iter().for_each(|finding| reporter.add_finding(finding));
    let load_cpus = if settings.study == Study::Relay {
        load_cpus(site, &placement, settings, reporter)
    } else {
        Vec::new()
    };
    let progress = reporter.start_progress(comparisons.iter().map(Vec::len).sum());
    for cases in comparisons {
        let mut host_seconds = None;
        for case in cases {
            progress.start_row(case);
            let (mut news, seed) = (Some(reporter.take_news()), Payload::random_seed());
            let order = |rank| {
                let loads = rank == 0 && case.variant == Variant::LoadedBus;
                let load_cpus = if loads { load_cpus.clone() } else { Vec::new() };
                let task = Box::new(Task { case, seed, cpu: placement.cpus[&rank][0], load_cpus });
                Order::Study { task, news: news.take_if(|_| rank == DEPUTY) }
            };
            let Order::Study { task, .. } = job.scatter((0..job.size()).map(order).collect())? else {
                unreachable!("rank 0 gets its own order back")
            };
            let outcome = measure(job, transport, &task)?;
            let host_seconds = *host_seconds.get_or_insert(outcome.seconds_per_iteration());
            let (row, findings) = NicmemRow::assemble(site, &task, &outcome, host_seconds);
            reporter.add_row(Row::Nicmem(row.into()), findings)?;
        }
    }
    Ok(())
}

fn fit(site: &Site, transport: &impl Transport, case: &Case) -> Result<()> {
    let (limits, bytes) = (transport.limits(), case.bytes as u128);
    let on_nic =
        case.mem.contains(&Mem::Nic).then_some(Allocation { rank: 0, mem: Mem::Nic, bytes, count: 1 });
    let on_host =
        (0..case.ranks(site.facts.len())).map(|rank| Allocation { rank, mem: Mem::Host, bytes, count: 4 });
    site.check_memory(on_nic.into_iter().chain(on_host))?;
    let lack = match case.variant {
        Variant::Counter | Variant::Lock if !limits.atomics => "the adapter has no atomics".into(),
        Variant::Gather if strided::requests(case, &limits) > strided::max_requests(&limits) => {
            format!(
                "a queue holds at most {} requests, too few for so many blocks",
                strided::max_requests(&limits)
            )
        }
        _ if case.bytes > limits.message => format!("a message is at most {}", human_size(limits.message)),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Unavailable, lack))
}

/// The CPUs of rank 0 that no busy rank of its machine has, nearest to its own number first.
fn load_cpus(site: &Site, placement: &Placement, settings: &Settings, reporter: &mut Reporter) -> Vec<usize> {
    let (own, facts) = (placement.cpus[&0][0], &site.facts[0]);
    let busy =
        [0, 1].map(|rank| (site.facts[rank].machine == facts.machine).then(|| placement.cpus[&rank][0]));
    let core_of = |id| facts.cpus.iter().find(|cpu| cpu.id == id).map(|cpu| cpu.core);
    let spare =
        facts.cpus.iter().filter(|cpu| !busy.iter().flatten().any(|&id| core_of(id) == Some(cpu.core)));
    let mut spare: Vec<_> = spare.map(|cpu| cpu.id).collect();
    spare.sort_by_key(|id| id.abs_diff(own));
    let threads = settings.load_threads.map_or(spare.len().max(1), usize::from);
    if spare.is_empty() {
        let message = "rank 0 has no spare core for the load, so the loaded rows measure the scheduler";
        let remedy = "more CPUs for rank 0: `mpirun --bind-to none`, `srun --cpus-per-task N`";
        reporter.add_finding(Finding::new(Severity::Warning, message).on([0]).remedy(remedy));
        spare.push(own);
    }
    spare.into_iter().cycle().take(threads).collect()
}

/// Collective. Only rank 0's outcome has figures.
pub fn measure(job: &mut Job, transport: &impl Transport, task: &Task) -> Result<Outcome> {
    pin_to(&[task.cpu])?;
    match task.case.study {
        Study::Copy => copy::Copy::new(job, transport, task).and_then(|trial| trial::run(job, task, trial)),
        Study::Fanout => {
            fanout::Fanout::new(job, transport, task).and_then(|trial| trial::run(job, task, trial))
        }
        Study::Strided => {
            strided::Strided::new(job, transport, task).and_then(|trial| trial::run(job, task, trial))
        }
        Study::Relay => {
            relay::Relay::new(job, transport, task).and_then(|trial| trial::run(job, task, trial))
        }
        Study::Atomics => {
            atomics::Atomics::new(job, transport, task).and_then(|trial| trial::run(job, task, trial))
        }
    }
}
