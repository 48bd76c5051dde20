//! `scan`: every pair of a fabric, and the causes of the slow ones.
//!
//! It keeps its own scheduler: rank 0 calls rounds, in each of which some endpoints write to others. `soak`
//! and `accept` call their rounds through it too.

mod ceilings;
mod confirm;
mod connections;
mod coordinator;
mod culprits;
mod endpoints;
mod flags;
mod from_gpu;
mod hardware;
mod pairs;
mod patterns;
mod probe;
mod protocol;
pub mod rounds;
mod row;
mod scanner;
mod setup;
mod stream;
mod switches;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::{Job, Result};
use serde_json::Value;

pub use self::ceilings::Load;
pub use self::culprits::Shortfall;
pub use self::endpoints::ScanLayout;
use self::flags::Rails;
pub use self::flags::{Flags, Pattern, PatternLimits};
pub use self::hardware::counted;
use self::pairs::Pairs;
pub use self::patterns::run as run_pattern;
use self::protocol::Control;
pub use self::protocol::{Streamed, Traffic};
pub use self::scanner::Scanner;
pub use self::setup::{Scope, open};
pub use self::switches::Switches;
pub use self::trial::{Best, Outcome, Trial};
use crate::analysis::{Analysis, Measured};
use crate::import::fabric::read_fabric;
use crate::model::{Fabric, Finding, Mem, ReadRow, Row, ScanSummary, invalid, median};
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
        srun -N64 --cpu-bind=none railgauge scan --mem gpu --rails cross --min-share 90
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
        Needs::new(AdapterUse::OwnChoice, &[self.mem])
    }

    fn plan(&mut self, _: &mut Planner) -> Result<Vec<()>> {
        self.matrix.as_deref().map(Destination::check).transpose()?;
        Ok(vec![()])
    }

    fn run(&mut self, (): (), RunContext { job, common, leader, backup, .. }: &mut RunContext) -> Result<()> {
        match leader {
            Some(leader) => lead(job, common, self, leader.reporter),
            None => follow(job, common, self.scope(), backup),
        }
    }
}

impl Flags {
    fn scope(&self) -> Scope {
        Scope {
            bytes: self.sizes,
            uses_gpus: self.mem == Mem::Gpu,
            splits_a_host: true,
            allows_loopback: false,
        }
    }
}

/// Rank 0's part. What was measured before a failure is reported all the same.
fn lead(job: &mut Job, common: &CommonFlags, flags: &Flags, reporter: &mut Reporter) -> Result<()> {
    let matrix_file = flags.matrix.as_deref().map(Destination::check).transpose()?;
    let given = with_heartbeat(job.watch(), || read_fabric(&flags.switches.fabric))?;
    let (worker, layout) = open(job, common, flags.scope())?;
    let (layout, watch) = (layout.expect("rank 0 has the endpoints"), job.watch().clone());
    layout.check_memory(flags.mem)?;
    if flags.rails == Rails::Cross && layout.rails.len() < 2 {
        return Err(invalid("could not scan across rails: the nodes have fewer than two in common"));
    }
    let mut scanner = Scanner::new(job, &layout, worker, flags.clone(), reporter)?;
    let has_pairs = flags.pattern.0.contains(&Pattern::Pairs);
    let switches =
        Switches::open(&flags.switches, given, has_pairs, &layout, &common.adapter.sysfs, reporter);
    reporter.add_findings(layout.findings.clone());
    let mut pairs = Pairs::new(&scanner, matrix_file, switches.fabric.as_ref().filter(|_| has_pairs));
    let (before, mut after) = (scanner.counters()?, BTreeMap::new());
    let mut outcome = flags.pattern.0.iter().try_for_each(|&pattern| match pattern {
        Pattern::Pairs => pairs.measure(&mut scanner, reporter),
        _ => {
            let findings = run_pattern(pattern, &mut scanner, reporter)?;
            reporter.add_findings(findings);
            scanner.update_backup(reporter)
        }
    });
    let (summary, blame) = judge(&mut pairs, &mut scanner, &mut outcome);
    let outcome = outcome.and_then(|()| {
        after = scanner.counters()?;
        scanner.coordinator.dismiss()
    });
    let mut findings = [scanner.loss_findings(outcome.as_ref().err()), scanner.transfer_findings()].concat();
    findings.extend(counted(&layout, [&before, &after]));
    findings.extend(outcome.iter().flat_map(|()| switches.findings(&layout, reporter)));
    let records = summary.as_ref().map_or(&[][..], |summary| &summary.endpoints);
    let mut misses = reporter.check_thresholds(records.iter().map(|record| Measured {
        what: record.endpoint.to_string(),
        ranks: vec![record.endpoint.rank],
        blames: Vec::from_iter(record.endpoint.part()),
        gbit_per_s: record.lower_rate().map(f64::from),
        p50_us: record.latency_us.map(f64::from),
    }));
    misses.extend(flags.min_share.into_iter().flat_map(|least| hardware::below_min_share(records, least)));
    findings.extend(hardware::below_ceilings(records, &scanner, &blame));
    findings.extend(layout.merged_by_rail(misses));
    findings.extend(pairs.missing_rows().into_iter().chain(blame));
    let shown = reporter.add_all(Vec::new(), summary, findings);
    let written = with_heartbeat(&watch, || pairs.write_matrix(outcome.is_err()));
    outcome.and(written).and(shown)
}

/// Measures all pairs as a step of another command, and adds the summary. Returns the findings.
pub fn run_pairs(
    scanner: &mut Scanner,
    fabric: Option<&Fabric>,
    reporter: &mut Reporter,
) -> Result<Vec<Finding>> {
    let mut pairs = Pairs::new(scanner, None, fabric);
    let mut outcome = pairs.measure(scanner, reporter);
    let (summary, findings) = judge(&mut pairs, scanner, &mut outcome);
    // The other command has its own list of the hosts to avoid.
    reporter.add_all(
        Vec::new(),
        summary.map(|summary| ScanSummary { exclude: None, ..summary }),
        Vec::new(),
    )?;
    outcome.map(|()| findings.into_iter().filter(|finding| finding.code != "hosts-to-avoid").collect())
}

/// Finds the faults of the pairs, and confirms them unless `outcome` is or becomes a failure.
fn judge(
    pairs: &mut Pairs,
    scanner: &mut Scanner,
    outcome: &mut Result<()>,
) -> (Option<ScanSummary>, Vec<Finding>) {
    let (layout, watch) = (scanner.layout, scanner.coordinator.watch().clone());
    let (tolerance, routes) = (scanner.flags.tolerance.share(), pairs.routes.as_ref());
    let mut analysis =
        with_heartbeat(&watch, || Analysis::on_fabric(&pairs.matrix, tolerance, routes, Some(&pairs.rounds)));
    *outcome = outcome.clone().and_then(|()| confirm::confirm(&mut analysis, scanner));
    analysis.is_cut_short = outcome.is_err();
    let lost = scanner.lost_ranks(outcome.as_ref().err()).map(|(&rank, _)| layout.records[rank].host.clone());
    let bad_hosts = BTreeSet::from_iter(lost.chain(layout.bad_hosts.iter().cloned()));
    let (mut summary, blame) =
        with_heartbeat(&watch, || ScanSummary::of(&analysis, Some(layout.link), bad_hosts));
    let mut findings = layout.merged_by_rail(blame);
    hardware::add_ceilings(&mut summary.endpoints, scanner);
    for (record, uncertainties) in summary.endpoints.iter_mut().zip(&mut pairs.uncertainties) {
        record.send_uncertainty_percent = median(uncertainties);
        (record.mem, record.variant) = scanner.mem_and_variant();
    }
    if outcome.is_ok() && scanner.flags.rails == Rails::Same {
        *outcome =
            hardware::compare_rails(&summary.endpoints, scanner).map(|slow| _ = findings.splice(0..0, slow));
    }
    ((!pairs.matrix.samples.is_empty()).then_some(summary), findings)
}

/// The part of every rank but 0.
pub fn follow(job: &mut Job, common: &CommonFlags, scope: Scope, backup: &mut Backup) -> Result<()> {
    let (mut worker, _) = open(job, common, scope)?;
    loop {
        match job.receive_from(0)?? {
            Control::Work(work) => job.send_to(0, &worker(work))?,
            Control::Backup(delta) => backup.apply(&delta),
            Control::End => return job.send_to(0, &()),
        }
    }
}
