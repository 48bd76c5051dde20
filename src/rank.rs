//! The life of one rank, from joining the job to its exit status.

use std::process::ExitCode;

use railgauge_transfer::{Error, ErrorKind, Job, JobOptions, Result, Shm, Transport};

use crate::cli::{Invocation, Work, suite};
use crate::director::{self, Order};
use crate::report::{self, Reporter};
use crate::results::{Document, Finding};
use crate::site::{self, Site};
use crate::{bench, signals, status_of};

pub fn run(invocation: &Invocation) -> Result<ExitCode> {
    signals::die_if_stalled(invocation.job.timeout);
    // On a host that was started by hand, someone is watching this rank's terminal.
    let has_own_terminal =
        invocation.job.rendezvous.is_some() && Job::launched_rank().is_none_or(|rank| rank == 0);
    let mut job = match Job::join(&job_options(invocation)) {
        Err(error) if is_rank_0s_to_tell(&error) && Job::launched_rank().is_some_and(|rank| rank > 0) => {
            return Ok(status_of(&error));
        }
        joined => joined?,
    };
    let watch = job.watch().clone();
    signals::on_interrupt(move || watch.raise(Error::new(ErrorKind::Interrupted, "was interrupted")))?;

    let status = if job.rank() == 0 {
        lead(&mut job, invocation)
    } else {
        let mut backup = Document::new();
        follow(&mut job, invocation, &mut backup).map_err(|error| {
            let error = job.fail(error);
            let has_lost_rank_0 = error.kind() == ErrorKind::RankLost && error.rank() == Some(0);
            // The last rank speaks too, since rank 1 may have gone down with rank 0.
            if has_lost_rank_0 && job.rank() == director::DEPUTY {
                report::rescue(backup, &invocation.output, &error);
            } else if has_own_terminal || has_lost_rank_0 && job.rank() == job.size() - 1 {
                report::announce(&Finding::from(&error));
            }
            error
        })
    };
    match status {
        Ok(status) => job.finish().map(|()| ExitCode::from(status)),
        Err(error) => Ok(status_of(&error)),
    }
}

fn is_rank_0s_to_tell(error: &Error) -> bool {
    error.kind() == ErrorKind::Bootstrap && error.rank() == Some(0)
}

fn job_options(invocation: &Invocation) -> JobOptions {
    let Invocation { work, sweep, job, adapter, .. } = invocation;
    let mut options = JobOptions::default();
    options.timeout = job.timeout;
    options.rendezvous = job.rendezvous.clone();
    options.ranks = job.ranks_at_rendezvous();
    // Rank 0's settings hold for all, so a rank that was given others is turned away rather than overruled.
    let test = if let Work::Single(test) = work { Some(test) } else { None };
    options.name = format!(
        "{:?}",
        (env!("CARGO_PKG_VERSION"), test, sweep, adapter.transport, job.ranks_per_node, job.timeout)
    );
    options
}

/// Rank 0's part. A failure has been reported by the time that it returns.
fn lead(job: &mut Job, invocation: &Invocation) -> Result<u8> {
    let benchmarks = match &invocation.work {
        Work::Single(test) => Ok(vec![suite::Benchmark { test: *test, sweep: invocation.sweep.clone() }]),
        Work::Suite(path) => suite::load(path.as_deref(), &invocation.sweep),
    };
    let refuse = |job: &Job, error: Error| {
        let error = job.fail(error);
        report::announce(&Finding::from(&error));
        error
    };
    let benchmarks = benchmarks.map_err(|error| refuse(job, error))?;
    let mut reporter = Reporter::new(&invocation.output).map_err(|error| refuse(job, error))?;
    let mut direct = || {
        let survey = site::survey(job, invocation)?;
        let site: Site = survey.site.expect("rank 0 has the site");
        match survey.verbs {
            Some(verbs) => director::direct(job, &verbs, &site, &benchmarks, &mut reporter),
            None => director::direct(job, &Shm::new(), &site, &benchmarks, &mut reporter),
        }
    };
    let outcome = direct().map_err(|error| job.fail(error));
    if let Err(error) = &outcome {
        reporter.add_finding(error.into());
    }
    let status = reporter.finish().map_err(|error| refuse(job, error));
    let status = outcome.and(status)?;
    job.scatter((0..job.size()).map(|_| Order::End { status }).collect())
        .map_err(|error| refuse(job, error))?;
    Ok(status)
}

fn follow(job: &mut Job, invocation: &Invocation, backup: &mut Document) -> Result<u8> {
    match site::survey(job, invocation)?.verbs {
        Some(verbs) => obey(job, &verbs, backup),
        None => obey(job, &Shm::new(), backup),
    }
}

fn obey(job: &mut Job, transport: &impl Transport, backup: &mut Document) -> Result<u8> {
    loop {
        match job.scatter(Vec::new())? {
            Order::Measure { task, news } => {
                news.into_iter().for_each(|news| backup.absorb(&news));
                bench::measure(job, transport, &task, None)?;
            }
            Order::End { status } => return Ok(status),
        }
    }
}
