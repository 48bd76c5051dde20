//! `scan`: every pair of a fabric, and the causes of the slow ones.
//!
//! It keeps its own scheduler: rank 0 calls rounds, in each of which some endpoints write to others.

mod coordinator;
mod endpoints;
mod flags;
mod hardware;
mod pairs;
mod patterns;
mod probe;
mod protocol;
mod rounds;
mod row;
mod scanner;
mod setup;

use std::collections::BTreeMap;

use railgauge_transfer::{Job, Result};
use serde_json::Value;

use self::coordinator::Coordinator;
pub use self::flags::Flags;
use self::flags::Pattern;
use self::pairs::Pairs;
use self::protocol::Control;
use self::scanner::Scanner;
use crate::analysis::{Analysis, Measured};
use crate::model::{ReadRow, Row, ScanSummary, median};
use crate::options::CommonFlags;
use crate::output::Destination;
use crate::runner::{
    AnyBenchmark, Backup, Benchmark, BenchmarkFlags, Given, Planner, Reporter, RunContext, with_heartbeat,
};
use crate::topology::{AdapterUse, Needs};

impl BenchmarkFlags for Flags {
    const NAME: &str = "scan";
    const ABOUT: &str = "Measure every pair of nodes over each rail, and name the cause of the slow ones";
    const EXAMPLES: &str = "srun -N64 --cpu-bind=none railgauge scan --out fabric.html
        srun -N1024 --cpu-bind=none railgauge scan --sample 16
        srun -N64 --cpu-bind=none railgauge scan --pattern bisection,incast,noise";
    type Row = row::ScanRow;

    fn into_benchmark(self, _: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        Ok(Box::new(self))
    }

    fn read_row(saved: &Value) -> ReadRow {
        // A row that was read from an all-pairs CSV has neither of these.
        saved.get("op").or(saved.get("transport"))?;
        Row::read::<Self::Row>(Self::NAME, saved)
    }
}

impl Benchmark for Flags {
    const OUTLIVES_LOSSES: bool = true;
    type Case = ();
    type Task = ();
    type Report = ();

    fn needs(&self) -> Needs {
        Needs::new(AdapterUse::OwnChoice, &[])
    }

    fn plan(&mut self, _: &mut Planner) -> Result<Vec<()>> {
        self.matrix.as_deref().map(Destination::check).transpose()?;
        Ok(vec![()])
    }

    fn run(&mut self, (): (), RunContext { job, common, leader, backup, .. }: &mut RunContext) -> Result<()> {
        match leader {
            Some(leader) => lead(job, common, self, leader.reporter),
            None => follow(job, common, self, backup),
        }
    }
}

/// Rank 0's part. What was measured before a failure is reported all the same.
fn lead(job: &mut Job, common: &CommonFlags, flags: &Flags, reporter: &mut Reporter) -> Result<()> {
    let matrix_file = flags.matrix.as_deref().map(Destination::check).transpose()?;
    let (worker, layout) = setup::open(job, common, flags.sizes)?;
    let (layout, watch) = (layout.expect("rank 0 has the endpoints"), job.watch().clone());
    reporter.describe(layout.records.clone())?;
    reporter.add_findings(layout.findings.clone());
    let mut scanner =
        Scanner { coordinator: Coordinator::new(job, &layout.drivers, worker), layout: &layout, flags };
    let mut pairs = Pairs::new(&scanner, matrix_file);
    let (before, mut after) = (scanner.counters()?, BTreeMap::new());
    let outcome = flags.pattern.0.iter().try_for_each(|&pattern| match pattern {
        Pattern::Pairs => pairs.measure(&mut scanner, reporter),
        _ => patterns::run(pattern, &mut scanner, reporter).and_then(|()| scanner.update_backup(reporter)),
    });
    let mut analysis = with_heartbeat(&watch, || Analysis::of(&pairs.matrix, flags.tolerance.share()));
    let outcome = outcome.and_then(|()| {
        pairs::confirm(&mut analysis, &mut scanner)?;
        after = scanner.counters()?;
        scanner.coordinator.dismiss()
    });
    analysis.is_cut_short = outcome.is_err();
    let (mut findings, mut bad_hosts) = scanner.failure_findings(outcome.as_ref().err());
    bad_hosts.extend(layout.bad_hosts.iter().cloned());
    let (mut summary, blame) =
        with_heartbeat(&watch, || ScanSummary::of(&analysis, Some(layout.link), bad_hosts));
    findings.extend(hardware::counted(&layout, [&before, &after]));
    findings.extend(hardware::check_ceilings(&mut summary, &layout, flags.sizes));
    for (record, uncertainties) in summary.endpoints.iter_mut().zip(&mut pairs.uncertainties) {
        record.send_uncertainty_percent = median(uncertainties);
    }
    findings.extend(reporter.check_thresholds(summary.endpoints.iter().map(|record| Measured {
        what: record.endpoint.to_string(),
        ranks: vec![record.endpoint.rank],
        blames: Vec::from_iter(record.endpoint.part()),
        gbit_per_s: record.lower_rate().map(f64::from),
        p50_us: record.latency_us.map(f64::from),
    })));
    findings.extend(pairs.missing_rows().into_iter().chain(blame));
    let summary = (!pairs.matrix.samples.is_empty()).then_some(summary);
    let shown = reporter.add_all(Vec::new(), summary, findings);
    let written = with_heartbeat(&watch, || pairs.write_matrix(outcome.is_err()));
    outcome.and(written).and(shown)
}

/// Every other rank's part.
fn follow(job: &mut Job, common: &CommonFlags, flags: &Flags, backup: &mut Backup) -> Result<()> {
    let (mut worker, _) = setup::open(job, common, flags.sizes)?;
    loop {
        match job.receive_from(0)?? {
            Control::Work(work) => job.send_to(0, &worker(work))?,
            Control::Backup(delta) => backup.document.apply(&delta),
            Control::End => return job.send_to(0, &()),
        }
    }
}
