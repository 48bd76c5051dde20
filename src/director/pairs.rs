//! The rows of `lat` and `bw`: on each pass's rails, and under a threshold also the other way round.

use railgauge_transfer::{Error, ErrorKind, Job, Result, Shm, Transport};

use super::{DEPUTY, Order, Skipped, measure_row};
use crate::ceiling::Judge;
use crate::cli::suite::Benchmark;
use crate::counters::Baseline;
use crate::plan::{Case, Shape, Test};
use crate::report::{Progress, Reporter};
use crate::results::{Path, Row};
use crate::site::{Site, Station};

const MOST_ROWS: usize = 100_000;

/// The rows that can run here.
pub fn schedule(site: &Site, benchmarks: &[Benchmark], skipped: &mut Skipped) -> Result<Vec<(Case, Shape)>> {
    let max_threads = |pairs, target_is_busy| site.max_threads(pairs, target_is_busy);
    let cases = benchmarks
        .iter()
        .flat_map(|benchmark| benchmark.sweep.cases(benchmark.test, site.pairs.len(), max_threads));
    let cases = Vec::from_iter(cases.take(MOST_ROWS + 1));
    if cases.len() * site.passes > MOST_ROWS {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            format!("could not run more than {MOST_ROWS} rows in one job"),
        ));
    }
    Ok(fitting(site, cases, skipped))
}

fn fitting(site: &Site, cases: Vec<Case>, skipped: &mut Skipped) -> Vec<(Case, Shape)> {
    let mut rows = Vec::new();
    for case in cases {
        match site.fit(&case) {
            Ok(shape) => rows.push((case, shape)),
            Err(reason) => {
                skipped.add_held(case, reason, case.thresholds.is_any_set() || case.min_share.is_some())
            }
        }
    }
    rows
}

/// The rows that run a second time, from the targets to the initiators. One way alone would pass a node that is
/// slow only in the other direction.
pub fn to_reverse(site: &Site, rows: &[(Case, Shape)]) -> Vec<Case> {
    let needs_it = |case: &Case| {
        let is_held = crate::ceiling::holds_to_a_share(case) || case.thresholds.min_gbit.is_some();
        is_held && case.test == Test::Bw && !case.is_both_ways() && site.path == Path::InterNode
    };
    rows.iter().map(|(case, _)| *case).filter(needs_it).collect()
}

pub struct PairRun<'a> {
    pub job: &'a mut Job,
    pub reporter: &'a mut Reporter,
    pub progress: &'a Progress,
}

impl PairRun<'_> {
    /// Measures the rows on the rails that `site` has given the pairs.
    pub fn pass(&mut self, site: &mut Site, station: &Station, rows: &[(Case, Shape)]) -> Result<()> {
        self.counted(site, station, rows, false)?;
        let cases = to_reverse(site, rows);
        let reverse = |site: &mut Site| site.pairs.iter_mut().for_each(|pair| pair.reverse());
        reverse(site);
        let mut skipped = Skipped::default();
        let rows = fitting(site, cases, &mut skipped);
        skipped.warnings().into_iter().for_each(|finding| self.reporter.add_finding(finding));
        let outcome = self.counted(site, station, &rows, true);
        reverse(site);
        outcome
    }

    fn counted(
        &mut self,
        site: &Site,
        station: &Station,
        rows: &[(Case, Shape)],
        is_reversed: bool,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let baseline = Baseline::read(self.job, site, station, |rank| Vec::from_iter(site.device_of(rank)))?;
        let mut judge = Judge::new(site);
        let outcome = match &station.verbs {
            Some(verbs) => self.measure(verbs, site, rows, is_reversed, &mut judge),
            None => self.measure(&Shm::new(), site, rows, is_reversed, &mut judge),
        };
        let (counted, outcome) = baseline.findings(self.job, outcome);
        let low = judge.finish(&counted);
        counted.into_iter().chain(low).for_each(|finding| self.reporter.add_finding(finding));
        outcome
    }

    fn measure(
        &mut self,
        transport: &impl Transport,
        site: &Site,
        rows: &[(Case, Shape)],
        is_reversed: bool,
        judge: &mut Judge,
    ) -> Result<()> {
        let Self { job, reporter, progress } = self;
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
            row.reversed = is_reversed.then_some(true);
            findings.extend(judge.assess(case, &placement, &mut row));
            findings.extend(case.thresholds.judge_pairs(site, case, &row));
            reporter.add_row(Row::Pair(row.into()), findings)?;
        }
        Ok(())
    }
}
