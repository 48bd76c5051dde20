//! The life of one rank, from joining the job to its exit status.

use std::process::ExitCode;

use railgauge_transfer::{Error, ErrorKind, Job, JobOptions, Result, Shm, Transport};

use crate::cli::suite::{self, Suite};
use crate::cli::{Invocation, Work};
use crate::counters::Counters;
use crate::director::{self, Order};
use crate::plan::Mem;
use crate::report::{self, Reporter};
use crate::results::{Document, Finding, Severity};
use crate::site::{Needs, Station};
use crate::{WRONG_RESULT, bench, coll, doctor, nicmem, scan, signals, site, status_of};

pub fn run(invocation: &Invocation) -> Result<ExitCode> {
    signals::die_if_stalled(invocation.job.timeout);
    let mut job = match Job::join(&job_options(invocation)) {
        Err(error) if another_rank_tells(&error) => return Ok(status_of(&error)),
        joined => joined?,
    };
    signals::raise_on_interrupt(job.watch())?;
    match if job.rank() == 0 { lead(&mut job, invocation) } else { follow(&mut job, invocation) } {
        Ok(status) => job.finish().map(|()| ExitCode::from(status)),
        Err(status) => Ok(status),
    }
}

/// Every rank that has arrived hears rank 0 give up, or misses it. Once is enough to say so.
fn another_rank_tells(error: &Error) -> bool {
    let teller =
        if error.kind() == ErrorKind::RankLost && error.rank() == Some(0) { director::DEPUTY } else { 0 };
    error.rank().is_some() && Job::launched_rank().is_some_and(|rank| rank > teller)
}

fn job_options(invocation: &Invocation) -> JobOptions {
    let Invocation { work, sweep, job, adapter, .. } = invocation;
    let mut options = JobOptions::default();
    options.timeout = job.timeout;
    options.rendezvous = job.rendezvous.clone();
    options.ranks = job.ranks_at_rendezvous();
    // Rank 0's settings hold for all, so a rank that was given others is turned away rather than overruled.
    // Only rank 0 opens files.
    let work: &dyn std::fmt::Debug = match work {
        Work::Suite(_) => &(),
        Work::Collectives(benchmark, _) => benchmark,
        work => work,
    };
    options.name = format!(
        "{:?}",
        (env!("CARGO_PKG_VERSION"), work, sweep, adapter.transport, job.ranks_per_node, job.timeout)
    );
    options
}

/// Rank 0's part. It returns the exit status, as an error if the job has failed and that has been reported.
fn lead(job: &mut Job, invocation: &Invocation) -> Result<u8, ExitCode> {
    let give_up = |job: &Job, error: Error| {
        let error = job.fail(error);
        report::announce(&Finding::from(&error));
        status_of(&error)
    };
    let (suite, keepers) = prepare(invocation).map_err(|error| give_up(job, error))?;
    let mut reporter = Reporter::new(&invocation.output, job.watch())
        .map_err(|error| give_up(job, error))?
        .with_service(&invocation.adapter);
    let direct = || {
        if let Work::Scan(flags) = &invocation.work {
            return scan::lead(job, invocation, flags, &mut reporter);
        }
        if let Work::Doctor = invocation.work {
            return doctor::lead(job, invocation, &mut reporter);
        }
        let study = if let Work::Nicmem(settings) = &invocation.work { Some(settings) } else { None };
        let uses_nic = study.is_some() || suite.collectives.iter().any(coll::Benchmark::uses_nic);
        let kinds = suite.pairs.iter().flat_map(|benchmark| benchmark.sweep.mem());
        let kinds = kinds
            .chain(suite.collectives.iter().map(coll::Benchmark::mem))
            .chain(uses_nic.then_some(Mem::Nic));
        let spreads = suite.pairs.is_empty() && study.is_none();
        let needs = Needs { spreads, ..kinds.collect() };
        let (station, site) = site::survey(job, &invocation.job, &invocation.adapter, needs)?;
        let mut site = site.expect("rank 0 has the site");
        match station.verbs.as_ref().zip(study) {
            Some((verbs, settings)) => nicmem::direct(job, verbs, &site, settings, &mut reporter),
            None => director::direct(
                job,
                invocation,
                (&mut site, &station, needs),
                (&suite, keepers),
                &mut reporter,
            ),
        }
    };
    let failure = direct().err().map(|error| job.fail(error));
    // Wrong data is the worse news, whatever went wrong after it.
    let status = if reporter.has_errors() { WRONG_RESULT } else { 0 };
    failure.iter().for_each(|error| reporter.add_failure(error.into()));
    reporter.finish().map_err(|error| give_up(job, error))?;
    if let Some(error) = failure {
        return Err(if status == 0 { status_of(&error) } else { status.into() });
    }
    director::tell_all(job, || Order::End { status }).map_err(|error| give_up(job, error))?;
    Ok(status)
}

/// Reads the files that the work names.
fn prepare(Invocation { work, sweep, .. }: &Invocation) -> Result<(Suite, coll::Keepers)> {
    let mut suite = Suite::default();
    match work {
        Work::Suite(path) => suite = suite::load(path.as_deref(), sweep)?,
        Work::Single(test) => suite.pairs.push(suite::Benchmark { test: *test, sweep: sweep.clone() }),
        Work::Collectives(benchmark, _) => suite.collectives.push((**benchmark).clone()),
        Work::Nicmem(_) | Work::Scan(_) | Work::Doctor => {}
    }
    let keepers = match work {
        Work::Collectives(_, files) => coll::Keepers::open(files)?,
        _ if suite.collectives.is_empty() => coll::Keepers::default(),
        _ => coll::Keepers::open(&coll::Files::default())?,
    };
    Ok((suite, keepers))
}

/// As `lead`, for every other rank.
fn follow(job: &mut Job, invocation: &Invocation) -> Result<u8, ExitCode> {
    // On a host that was started by hand, someone is watching this rank's terminal.
    let has_own_terminal = invocation.job.rendezvous.is_some() && Job::launched_rank().is_none();
    if has_own_terminal {
        report::announce(&Finding::new(
            Severity::Info,
            format!("this is rank {}; rank 0 writes the results", job.rank()),
        ));
    }
    let mut backup = Document::new();
    serve(job, invocation, &mut backup).map_err(|error| {
        let error = job.fail(error);
        let has_lost_rank_0 = error.kind() == ErrorKind::RankLost && error.rank() == Some(0);
        // The last rank speaks too, since rank 1 may have gone down with rank 0.
        let is_last_witness = has_lost_rank_0 && job.rank() == job.size() - 1;
        if has_lost_rank_0 && job.rank() == director::DEPUTY {
            report::rescue(backup, &invocation.output, &error);
        } else if has_own_terminal || is_last_witness || Job::launched_rank() == Some(0) {
            report::announce(&Finding::from(&error));
        }
        status_of(&error)
    })
}

fn serve(job: &mut Job, invocation: &Invocation, backup: &mut Document) -> Result<u8> {
    match invocation.work {
        Work::Scan(ref flags) => scan::follow(job, invocation, flags, backup)?,
        Work::Doctor => doctor::follow(job, invocation)?,
        _ => return survey_and_obey(job, invocation, backup),
    }
    let Order::End { status } = job.scatter(Vec::new())? else { unreachable!("that was the whole job") };
    Ok(status)
}

fn survey_and_obey(job: &mut Job, invocation: &Invocation, backup: &mut Document) -> Result<u8> {
    let (station, _) = site::survey(job, &invocation.job, &invocation.adapter, Needs::default())?;
    match &station.verbs {
        Some(verbs) => obey(job, invocation, verbs, &station, backup),
        None => obey(job, invocation, &Shm::new(), &station, backup),
    }
}

fn obey(
    job: &mut Job,
    invocation: &Invocation,
    transport: &impl Transport,
    station: &Station,
    backup: &mut Document,
) -> Result<u8> {
    loop {
        match job.scatter(Vec::new())? {
            Order::Measure { task, news } => {
                news.into_iter().for_each(|news| backup.absorb(&news));
                bench::measure(job, transport, &task, None)?;
            }
            Order::Study { task, news } => {
                news.into_iter().for_each(|news| backup.absorb(&news));
                nicmem::measure(job, transport, &task)?;
            }
            Order::Collectives(task) => coll::follow(job, station, &task, backup)?,
            Order::Count(ports) => _ = job.gather(Counters::of_each(&station.flags.sysfs, &ports))?,
            Order::Pass => _ = survey_and_obey(job, invocation, backup)?,
            Order::End { status } => return Ok(status),
        }
    }
}
