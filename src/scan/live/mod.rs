//! A scan of the job's own fabric. Rank 0 calls rounds, in each of which some endpoints write to others.

mod coordinator;
mod hardware;
mod pairs;
mod patterns;
mod probe;
mod protocol;
mod roster;
mod rounds;
mod scanner;
mod setup;
mod writes;

use std::collections::BTreeMap;

use railgauge_transfer::{Job, Result};

use self::coordinator::Coordinator;
use self::pairs::Pairs;
use self::protocol::Order;
use self::scanner::Scanner;
use super::Summary;
use super::analysis::Analysis;
use super::flags::{Flags, Pattern};
use crate::cli::Invocation;
use crate::report::{Destination, Reporter, patiently};
use crate::results::Document;

/// Rank 0's part. What was measured before a failure is reported all the same.
pub fn lead(job: &mut Job, invocation: &Invocation, flags: &Flags, reporter: &mut Reporter) -> Result<()> {
    let matrix_file = flags.matrix.as_deref().map(Destination::check).transpose()?;
    let (worker, roster) = setup::open(job, invocation, flags.sizes)?;
    let (roster, watch) = (roster.expect("rank 0 has the roster"), job.watch().clone());
    reporter.describe(roster.records.clone())?;
    roster.findings.iter().for_each(|finding| reporter.add_finding(finding.clone()));
    let mut scanner =
        Scanner { coordinator: Coordinator::new(job, &roster.drivers, worker), roster: &roster, flags };
    let mut pairs = Pairs::new(&scanner, matrix_file);
    let (before, mut after) = (scanner.counters()?, BTreeMap::new());
    let outcome = flags.pattern.0.iter().try_for_each(|&pattern| match pattern {
        Pattern::Pairs => pairs.measure(&mut scanner, reporter),
        _ => patterns::run(pattern, &mut scanner, reporter).and_then(|()| scanner.tell_deputy(reporter)),
    });
    let mut analysis = patiently(&watch, || Analysis::of(&pairs.matrix, flags.tolerance.share()));
    let outcome = outcome.and_then(|()| {
        pairs::confirm(&mut analysis, &mut scanner)?;
        after = scanner.counters()?;
        scanner.coordinator.dismiss()
    });
    analysis.is_cut_short = outcome.is_err();
    let (mut findings, mut bad_hosts) = scanner.troubles(outcome.as_ref().err());
    bad_hosts.extend(roster.bad_hosts.iter().cloned());
    let (mut summary, blame) = patiently(&watch, || Summary::of(&analysis, Some(roster.link), bad_hosts));
    findings.extend(hardware::counted(&roster, &before, &after));
    findings.extend(hardware::hold_against_ceilings(&mut summary, &roster, flags.sizes));
    findings.extend(pairs.note().into_iter().chain(blame));
    let summary = (!pairs.matrix.samples.is_empty()).then_some(summary);
    let shown = reporter.add_all(Vec::new(), summary, findings);
    let written = patiently(&watch, || pairs.write_matrix(outcome.is_err()));
    outcome.and(written).and(shown)
}

/// Every other rank's part. `backup` is the deputy's copy of the results.
pub fn follow(job: &mut Job, invocation: &Invocation, flags: &Flags, backup: &mut Document) -> Result<()> {
    let (mut worker, _) = setup::open(job, invocation, flags.sizes)?;
    loop {
        match job.receive_from(0)?? {
            Order::Work(work) => job.send_to(0, &worker(work))?,
            Order::News(news) => backup.absorb(&news),
            Order::End => return job.send_to(0, &()),
        }
    }
}
