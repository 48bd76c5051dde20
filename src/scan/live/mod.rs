//! A scan of the job's own fabric. Rank 0 calls heats, in each of which some endpoints write to others.

mod hardware;
mod heat;
mod pairs;
mod patterns;
mod probe;
mod roster;
mod rounds;

use std::collections::BTreeMap;

use railgauge_transfer::{Job, Result};

use self::heat::Starter;
use self::pairs::Pairs;
use self::probe::Probe;
use self::roster::Roster;
use super::analysis::Analysis;
use super::flags::{Flags, Pattern};
use super::{Summary, file};
use crate::cli::Invocation;
use crate::report::{Destination, Reporter};

/// Rank 0's part. What was measured before a failure is reported all the same.
pub fn lead(job: &mut Job, invocation: &Invocation, flags: &Flags, reporter: &mut Reporter) -> Result<()> {
    let matrix_file = flags.matrix.as_deref().map(Destination::check).transpose()?;
    let (probe, offers) = Probe::open(job, &invocation.adapter)?;
    let roster = Roster::new(offers, invocation, flags.sizes)?;
    reporter.describe(roster.records.clone())?;
    roster.findings.iter().for_each(|finding| reporter.add_finding(finding.clone()));
    let mut starter = Starter::new(job, probe, &roster, flags);
    let mut pairs = Pairs::new(&roster);
    let (before, mut after, mut outcome) = (starter.counters()?, BTreeMap::new(), Ok(()));
    for &pattern in &flags.pattern.0 {
        outcome = outcome.and_then(|()| match pattern {
            Pattern::Pairs => pairs.measure(&mut starter, reporter),
            _ => patterns::run(pattern, &mut starter, reporter),
        });
    }
    let mut analysis = Analysis::of(&pairs.matrix, flags.tolerance.share());
    let outcome = outcome.and_then(|()| {
        pairs::confirm(&mut analysis, &mut starter)?;
        after = starter.counters()?;
        starter.dismiss()
    });
    let (mut findings, mut bad_hosts) = starter.troubles();
    bad_hosts.extend(roster.bad_hosts.iter().cloned());
    let (mut summary, blame) = Summary::of(&analysis, Some(roster.link), bad_hosts);
    findings.extend(hardware::counted(&roster, &before, &after));
    findings.extend(hardware::hold_against_ceilings(&mut summary, &roster, flags.sizes));
    findings.extend(pairs.note().into_iter().chain(blame));
    if let Some(file) = matrix_file.filter(|_| !pairs.matrix.samples.is_empty()) {
        file.write(&file::render(&pairs.matrix))?;
    }
    let summary = (!pairs.matrix.samples.is_empty()).then_some(summary);
    reporter.add_all(pairs.rows, summary, findings).and(outcome)
}

/// Every other rank's part.
pub fn follow(job: &mut Job, invocation: &Invocation) -> Result<()> {
    let (mut probe, _) = Probe::open(job, &invocation.adapter)?;
    while let Some(order) = job.scatter(Vec::new())? {
        job.gather_each(probe.obey(order))?;
    }
    Ok(())
}
