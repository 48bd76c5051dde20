//! Rank 0's work: turning benchmarks into rows, and giving each rank its part in them.

mod row;
mod skipped;

use railgauge_transfer::{Error, ErrorKind, Job, Result, Transport};
use serde::{Deserialize, Serialize};

pub use self::skipped::Skipped;
use crate::bench::{self, Conductor, Role, Task};
use crate::cli::suite::Benchmark;
use crate::nicmem;
use crate::plan::{Case, Pinning, Shape};
use crate::report::Reporter;
use crate::results::Finding;
use crate::site::{Placement, Site};

/// Keeps a copy of the results, and writes it if rank 0 is lost.
pub const DEPUTY: usize = 1;
const MOST_ROWS: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// `news` is for the deputy: what the document has gained.
    Measure {
        task: Box<Task>,
        news: Option<String>,
    },
    Study {
        task: Box<nicmem::Task>,
        news: Option<String>,
    },
    End {
        status: u8,
    },
}

pub fn direct(
    job: &mut Job,
    transport: &impl Transport,
    site: &Site,
    benchmarks: &[Benchmark],
    reporter: &mut Reporter,
) -> Result<()> {
    reporter.describe(site.records(&site.place(site.pairs.len(), 1, true, Pinning::Cores)))?;
    site.findings.iter().cloned().chain(site.judge_pairs()).for_each(|finding| reporter.add_finding(finding));
    let Schedule { rows, skipped } = schedule(site, benchmarks)?;
    skipped.into_iter().for_each(|finding| reporter.add_finding(finding));
    let (progress, machines) = (reporter.start_progress(rows.len()), site.machines());
    for (case, shape) in &rows {
        progress.start_row(case);
        let placement = site.place(case.pairs, case.threads, case.target_is_busy(), case.pinning);
        site.judge(&placement, case.pinning)
            .chain(site.judge_gpus(site.ends(case)))
            .for_each(|finding| reporter.add_finding(finding));
        let mut news = Some(reporter.take_news());
        let orders =
            roles(site, case, &placement).into_iter().enumerate().map(|(rank, role)| Order::Measure {
                task: Box::new(Task { case: *case, shape: *shape, role }),
                news: news.take_if(|_| rank == DEPUTY),
            });
        let Order::Measure { task, .. } = job.scatter(orders.collect())? else {
            unreachable!("rank 0 gets its own order back")
        };
        let on_round = |iterations| progress.show_iterations(iterations);
        let mut conductor = Conductor::new(case, shape, &machines, &on_round);
        let reports = bench::measure(job, transport, &task, Some(&mut conductor))?;
        let (row, findings) = row::assemble(site, case, shape, &placement, &conductor.verdict(), &reports);
        reporter.add_row(row, findings)?;
    }
    Ok(())
}

struct Schedule {
    rows: Vec<(Case, Shape)>,
    /// One for each reason why other rows cannot run here.
    skipped: Vec<Finding>,
}

fn schedule(site: &Site, benchmarks: &[Benchmark]) -> Result<Schedule> {
    let (mut rows, mut skipped) = (Vec::new(), Skipped::default());
    let max_threads = |pairs, target_is_busy| site.max_threads(pairs, target_is_busy);
    let cases = benchmarks
        .iter()
        .flat_map(|benchmark| benchmark.sweep.cases(benchmark.test, site.pairs.len(), max_threads));
    for (index, case) in cases.enumerate() {
        if index == MOST_ROWS {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("could not run more than {MOST_ROWS} rows in one job"),
            ));
        }
        match site.fit(&case) {
            Ok(shape) => rows.push((case, shape)),
            Err(reason) => skipped.add(case, reason),
        }
    }
    Ok(Schedule { skipped: skipped.findings(rows.len())?, rows })
}

fn roles(site: &Site, case: &Case, placement: &Placement) -> Vec<Option<Role>> {
    let mut roles = vec![None; site.facts.len()];
    for &[first, second] in &site.pairs[..case.pairs] {
        for (rank, peer) in [(first, second), (second, first)] {
            let cpus = match case.pinning {
                Pinning::None => vec![site.facts[rank].cpus.iter().map(|cpu| cpu.id).collect(); case.threads],
                Pinning::Cores | Pinning::Siblings => {
                    placement.cpus[&rank].iter().map(|&cpu| vec![cpu]).collect()
                }
            };
            roles[rank] = Some(Role {
                peer,
                is_first: rank == first,
                cpus,
                gpu: site.gpu(rank).map(|gpu| gpu.ordinal),
            });
        }
    }
    roles
}
