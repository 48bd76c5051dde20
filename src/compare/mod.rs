//! `compare`: what changed between two results.

mod change;
mod partners;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use railgauge_transfer::{Error, ErrorKind, Result};

pub use self::change::Change;
use self::change::Verdict;
use self::partners::Subject;
use crate::cli::{OutputFlags, values};
use crate::results::{Document, Finding, Row, Severity};
use crate::{logs, report, review};

const MOST_REGRESSIONS_NAMED: usize = 20;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The baseline: anything that `report` reads
    old: PathBuf,
    /// What is held against it
    new: PathBuf,
    /// A figure has changed when it differs by more than this, and by more than its noise
    #[arg(long, alias = "threshold", value_name = "PERCENT", default_value = "5", value_parser = values::percent)]
    tolerance: f64,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let out = review::destination(&flags.output, [&*flags.old, &*flags.new].into_iter())?;
    let mut document = Document::new();
    let old = load(&flags.old, Severity::Warning, &mut document.findings)?;
    let new = load(&flags.new, Severity::Error, &mut document.findings)?;
    let changes = Vec::from_iter(
        partners::pair(&old, &new).into_iter().flat_map(|it| Change::between(it, flags.tolerance)),
    );
    let with = |verdict| changes.iter().filter(move |change| change.verdict == verdict);
    let regressions = with(Verdict::Regression).take(MOST_REGRESSIONS_NAMED);
    document.findings.extend(regressions.map(|change| Finding::new(Severity::Error, change.to_string())));
    for (verdict, file) in [(Verdict::OnlyOld, &flags.old), (Verdict::OnlyNew, &flags.new)] {
        document.findings.extend(with(verdict).next().map(|first| {
            let message = format!(
                "rows of {} with no partner: {}, such as {}",
                file.display(),
                with(verdict).count(),
                first.name()
            );
            Finding::new(Severity::Warning, message)
        }));
    }
    document.findings.extend(with(Verdict::Noise).find(|change| change.is_worse()).map(|change| {
        Finding::new(
            Severity::Warning,
            format!("some figures are worse, but too unsure to tell, such as {change}"),
        )
        .remedy("measure both again for longer, with --budget, or more often")
    }));
    let [worse, better, noise, same] =
        [Verdict::Regression, Verdict::Improvement, Verdict::Noise, Verdict::Same].map(|it| with(it).count());
    let tally = format!(
        "{worse} worse, {better} better, {noise} within their noise, {same} within {}%",
        flags.tolerance
    );
    document.findings.push(Finding::new(Severity::Info, tally));
    document.results = changes.into_iter().map(|change| Row::Change(change.into())).collect();
    let status = report::publish(&[document], &flags.output, out)?;
    // Nothing compared must not pass for nothing worse.
    if worse + better + noise + same == 0 {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            "could not compare: no row has a partner with the same settings",
        ));
    }
    Ok(status)
}

/// A file's own errors, such as wrong data or an unfinished run, are passed on with `severity`.
fn load(path: &Path, severity: Severity, findings: &mut Vec<Finding>) -> Result<Vec<Subject>> {
    let documents = logs::read(path, Default::default())?;
    let subjects = partners::subjects(&documents);
    let passed_on =
        |severity, message: &str| Finding::new(severity, format!("{}: {message}", path.display()));
    for finding in documents.iter().flat_map(|document| &document.findings) {
        match finding.severity {
            Severity::Error => findings.push(passed_on(severity, &finding.message)),
            Severity::Warning => findings.push(passed_on(Severity::Warning, &finding.message)),
            Severity::Info => {}
        }
    }
    let has_wrong_data = subjects.iter().any(Subject::has_wrong_data);
    findings.extend(has_wrong_data.then(|| passed_on(severity, "it has rows whose data arrived wrong")));
    Ok(subjects)
}
