//! Rank 0's work: turning benchmarks into rows, and giving each rank its part in them.

mod measure;
mod pairs;
mod row;
pub mod shares;
mod skipped;

use railgauge_transfer::{Job, Result};
use serde::{Deserialize, Serialize};

pub use self::measure::measure_row;
use self::pairs::PairRun;
pub use self::skipped::Skipped;
use crate::bench::Task;
use crate::cli::Invocation;
use crate::cli::suite::Suite;
use crate::cli::values::Device;
use crate::counters::Baseline;
use crate::plan::Pinning;
use crate::report::Reporter;
use crate::site::{self, Needs, Site, Station};
use crate::{ceiling, coll, nicmem};

/// Keeps a copy of the results, and writes it if rank 0 is lost.
pub const DEPUTY: usize = 1;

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
    /// Read the counters of these ports.
    Count(Vec<Device>),
    /// Take the rails of another pass, and keep them until the next `End`.
    Pass,
    End {
        status: u8,
    },
}

pub fn direct(
    job: &mut Job,
    invocation: &Invocation,
    (site, station, needs): (&mut Site, &Station, Needs),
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
    let pair_rows = pairs::schedule(site, &suite.pairs, &mut skipped)?;
    ceiling::check_threshold(pair_rows.iter().map(|(case, _)| case))?;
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
    let rows = site.passes * (pair_rows.len() + pairs::to_reverse(site, &pair_rows).len())
        + sessions.iter().flat_map(|session| &session.heats).map(|heat| heat.entries.len()).sum::<usize>();
    skipped.findings(rows)?.into_iter().for_each(|finding| reporter.add_finding(finding));

    let progress = reporter.start_progress(rows);
    let mut run = PairRun { job, reporter, progress: &progress };
    run.pass(site, station, &pair_rows)?;
    for pass in (1..site.passes).filter(|_| !pair_rows.is_empty()) {
        tell_all(run.job, || Order::Pass)?;
        let (station, site) = site::survey_pass(run.job, &invocation.job, &invocation.adapter, needs, pass)?;
        let (mut site, mut skipped) = (site.expect("rank 0 has the site"), Skipped::default());
        let pair_rows = pairs::schedule(&site, &suite.pairs, &mut skipped)?;
        skipped.warnings().into_iter().for_each(|finding| run.reporter.add_finding(finding));
        run.pass(&mut site, &station, &pair_rows)?;
        tell_all(run.job, || Order::End { status: 0 })?;
    }

    let sessions = Vec::from_iter(sessions.iter().filter(|session| !session.heats.is_empty()));
    if !sessions.is_empty() {
        let baseline =
            Baseline::read(job, site, station, |rank| site.rails.get(rank).cloned().unwrap_or_default())?;
        let mut desk = coll::Desk {
            site,
            station,
            placement: &everyone,
            reporter,
            progress: &progress,
            keepers: &mut keepers,
        };
        let outcome = sessions.into_iter().try_for_each(|session| desk.lead(job, session));
        let (counted, outcome) = baseline.findings(job, outcome);
        counted.into_iter().for_each(|finding| reporter.add_finding(finding));
        outcome?;
    }
    keepers.finish()?.into_iter().for_each(|finding| reporter.add_finding(finding));
    Ok(())
}

pub fn tell_all(job: &mut Job, order: impl Fn() -> Order) -> Result<()> {
    job.scatter((0..job.size()).map(|_| order()).collect()).map(drop)
}
