//! Under a launcher, the first rank of each node runs the study, and rank 0 reports for all of them.

use std::collections::HashSet;
use std::process::ExitCode;

use railgauge_transfer::{Error, Gpu, Job, JobOptions, Result};
use serde::{Deserialize, Serialize};

use super::output::{Kept, Output};
use super::{Flags, Opened, finish, on_host};
use crate::report::Reporter;
use crate::results::{Finding, Severity};
use crate::site::Facts;
use crate::{signals, status_of};

/// What a rank sees.
#[derive(Serialize, Deserialize)]
struct Seen {
    facts: Facts,
    gpus: Vec<[u8; 16]>,
}

pub(super) fn run(flags: &Flags) -> Result<ExitCode> {
    let mut options = JobOptions::default();
    options.name = format!("{} gpu {:?}", env!("CARGO_PKG_VERSION"), flags.study);
    let mut job = Job::join(&options)?;
    signals::raise_on_interrupt(job.watch())?;
    if job.rank() > 0 {
        // Rank 0 reports whatever goes wrong.
        return Ok(match measure(&mut job, flags, None) {
            Ok(_) => job.finish().map_or_else(|error| status_of(&error), |()| ExitCode::SUCCESS),
            Err(error) => status_of(&job.fail(error)),
        });
    }
    let reporter = Reporter::new(&flags.output, job.watch()).map_err(|error| job.fail(error))?;
    let mut reporter = reporter.with_service(&flags.adapter);
    match measure(&mut job, flags, Some(&mut reporter)) {
        Ok(failures) => {
            let status = finish(reporter, failures).map_err(|error| job.fail(error))?;
            job.finish().map(|()| status)
        }
        Err(error) => finish(reporter, vec![job.fail(error)]),
    }
}

/// Collective. Rank 0 brings the reporter, and gets the error of each node that could not finish.
fn measure(job: &mut Job, flags: &Flags, mut reporter: Option<&mut Reporter>) -> Result<Vec<Error>> {
    let host = job.host().to_owned();
    let gpus = Gpu::list().unwrap_or_default().iter().map(|gpu| gpu.uuid).collect();
    let seen = job.gather(Seen { facts: Facts::read(&host, &flags.adapter.sysfs)?, gpus })?;
    let mut nodes = HashSet::new();
    let are_first = Vec::from_iter(seen.iter().map(|rank| nodes.insert(rank.facts.node())));
    let has_several_nodes = nodes.len() > 1;
    let (is_first, has_several_nodes) =
        job.scatter(are_first.iter().map(|&it| (it, has_several_nodes)).collect())?;

    let opened = is_first.then(|| Opened::new(flags, &host, job.watch().clone()));
    let record = opened.iter().flatten().next().map(|opened| as_json(&opened.record));
    let records = job.gather(record)?;
    if let Some(reporter) = &mut reporter {
        reporter.describe(records.iter().flatten().map(|record| from_json(record)).collect())?;
        unseen_gpus(&seen, &are_first).into_iter().for_each(|finding| reporter.add_finding(finding));
    }
    let mut output = Output::new(reporter.as_deref_mut(), has_several_nodes.then(|| host.clone()));
    let failure = opened.and_then(|opened| opened.and_then(|it| it.study(flags, &mut output)).err());
    let outcomes = job.gather((as_json(&output.into_kept()), failure.map(|error| on_host(&host, &error))))?;

    let Some(reporter) = reporter else { return Ok(Vec::new()) };
    let mut failures = Vec::new();
    for (kept, failure) in outcomes {
        from_json::<Kept>(&kept).add_to(reporter)?;
        failures.extend(failure);
    }
    Ok(failures)
}

fn unseen_gpus(seen: &[Seen], are_first: &[bool]) -> Option<Finding> {
    let gpus_of = |only_first: bool| {
        let ranks = seen.iter().zip(are_first).filter(|(_, is_first)| **is_first || !only_first);
        HashSet::<_>::from_iter(
            ranks.flat_map(|(rank, _)| rank.gpus.iter().map(|gpu| (rank.facts.node(), gpu))),
        )
    };
    let unseen = gpus_of(false).len() - gpus_of(true).len();
    let message =
        format!("only each node's first rank measures, and {unseen} of the job's GPUs are hidden from those");
    (unseen > 0).then(|| {
        Finding::new(Severity::Warning, message).remedy("one rank on each node, with --gpus-per-node")
    })
}

/// The job's own encoding cannot carry the optional fields of a document's parts.
fn as_json(part: &impl Serialize) -> String {
    serde_json::to_string(part).expect("it is plain data")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).expect("a rank of this version wrote it")
}
