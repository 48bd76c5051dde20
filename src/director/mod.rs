//! Rank 0's work: turning benchmarks into rows, and giving each rank its part in them.

mod measure;
mod row;
mod skipped;

use railgauge_transfer::{Error, ErrorKind, Job, Result, Shm, Transport};
use serde::{Deserialize, Serialize};

pub use self::measure::measure_row;
pub use self::skipped::Skipped;
use crate::bench::Task;
use crate::ceiling::{self, Judge};
use crate::cli::Invocation;
use crate::cli::suite::{Benchmark, Suite};
use crate::counters::{self, Counters};
use crate::plan::{Case, Pinning, Shape};
use crate::report::{Progress, Reporter};
use crate::results::Row;
use crate::site::{Site, Station};
use crate::{coll, nicmem};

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
    Collectives(Box<coll::Task>),
    /// For the port's counters.
    Count {
        reads: bool,
    },
    End {
        status: u8,
    },
}

pub fn direct(
    job: &mut Job,
    invocation: &Invocation,
    (site, station): (&Site, &Station),
    (suite, mut keepers): (&Suite, coll::Keepers),
    reporter: &mut Reporter,
) -> Result<()> {
    let (everyone, has_pairs) = (site.place_each(|_| true), !suite.pairs.is_empty());
    let paired = has_pairs.then(|| site.place(site.pairs.len(), 1, true, Pinning::Cores));
    reporter.describe(site.records(paired.as_ref().unwrap_or(&everyone)))?;
    site.findings
        .iter()
        .cloned()
        .chain(site.judge_pairs().filter(|_| has_pairs))
        .for_each(|finding| reporter.add_finding(finding));

    let mut skipped = Skipped::default();
    let pairs = schedule(site, &suite.pairs, &mut skipped)?;
    ceiling::check_threshold(pairs.iter().map(|(case, _)| case))?;
    let venue = coll::Venue {
        site,
        paths: coll::paths(invocation.adapter.transport, station.verbs.is_some()),
        ranks_per_node: invocation.job.ranks_per_node.map(|ranks| ranks as usize),
        tuning: &keepers.tuning,
        machine: railgauge_collectives::Machine::of_this_host(),
        watch: job.watch(),
    };
    let sessions = suite
        .collectives
        .iter()
        .map(|benchmark| venue.session(benchmark, &mut skipped))
        .collect::<Result<Vec<_>>>()?;
    let rows = pairs.len()
        + sessions.iter().flat_map(|session| &session.heats).map(|heat| heat.entries.len()).sum::<usize>();
    skipped.findings(rows)?.into_iter().for_each(|finding| reporter.add_finding(finding));

    let progress = reporter.start_progress(rows);
    let (before, mut judge) = (count(job, site, station)?, Judge::new(site));
    let measured = match &station.verbs {
        Some(verbs) => measure_pairs(job, verbs, site, &pairs, &mut judge, reporter, &progress),
        None => measure_pairs(job, &Shm::new(), site, &pairs, &mut judge, reporter, &progress),
    };
    let mut desk = coll::Desk {
        site,
        station,
        placement: &everyone,
        reporter,
        progress: &progress,
        keepers: &mut keepers,
    };
    let mut sessions = sessions.iter().filter(|session| !session.heats.is_empty());
    let after = measured
        .and_then(|()| sessions.try_for_each(|session| desk.lead(job, session)))
        .and_then(|()| count(job, site, station));
    // Once the job has failed only this rank's port can be read, and that may well tell why.
    let counted =
        counters::findings(site, &before, &after.clone().unwrap_or_else(|_| vec![counters::own(station)]));
    let low = judge.finish(&counted);
    counted.into_iter().chain(low).for_each(|finding| reporter.add_finding(finding));
    after?;
    keepers.finish()?.into_iter().for_each(|finding| reporter.add_finding(finding));
    Ok(())
}

/// Each port's counters, at the first of its ranks.
fn count(job: &mut Job, site: &Site, station: &Station) -> Result<Vec<Counters>> {
    job.scatter(counters::readers(site).into_iter().map(|reads| Order::Count { reads }).collect())?;
    counters::gather(job, station, true)
}

fn measure_pairs(
    job: &mut Job,
    transport: &impl Transport,
    site: &Site,
    rows: &[(Case, Shape)],
    judge: &mut Judge,
    reporter: &mut Reporter,
    progress: &Progress,
) -> Result<()> {
    for (case, shape) in rows {
        progress.start_row(case);
        let placement = site.place(case.pairs, case.threads, case.target_is_busy(), case.pinning);
        site.judge(&placement, case.pinning)
            .chain(site.judge_gpus(site.ends(case)))
            .for_each(|finding| reporter.add_finding(finding));
        let mut news = Some(reporter.take_news());
        let order = |rank, task| Order::Measure { task, news: news.take_if(|_| rank == DEPUTY) };
        let on_round = |iterations| progress.show_iterations(iterations);
        let (mut row, mut findings, _) =
            measure_row(job, transport, site, (case, shape), &placement, order, &on_round)?;
        findings.extend(judge.assess(case, &placement, &mut row));
        findings.extend(case.thresholds.judge_pairs(site, case, &row));
        reporter.add_row(Row::Pair(row.into()), findings)?;
    }
    Ok(())
}

/// The rows that can run here.
fn schedule(site: &Site, benchmarks: &[Benchmark], skipped: &mut Skipped) -> Result<Vec<(Case, Shape)>> {
    let mut rows = Vec::new();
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
            Err(reason) => {
                skipped.add_held(case, reason, case.thresholds.is_any_set() || case.min_share.is_some())
            }
        }
    }
    Ok(rows)
}
