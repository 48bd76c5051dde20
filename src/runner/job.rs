//! The life of one rank, from joining the job to its exit status.

use std::process::ExitCode;

use railgauge_transfer::{Error, ErrorKind, Job, JobOptions, LocalRanks, Result, Watch};

use super::schedule::run_entries;
use super::{BACKUP_RANK, Backup, Entry, Kind, Reporter, signals};
use crate::model::{Document, Finding, Status};
use crate::options::CommonFlags;
use crate::output::announce;

/// What a job is to do. All ranks call a suite's `load` together, since only rank 0 reads the file.
pub enum Work<'a> {
    Single(Entry),
    Suite { settings: String, load: &'a dyn Fn(&mut Job) -> Result<Vec<Entry>> },
}

/// Runs `work` as one of its ranks. With no launcher, it starts the ranks and waits for them.
pub fn run(work: Work, common: &CommonFlags, kinds: &[Kind]) -> Result<ExitCode> {
    let (settings, runs_alone, outlives_losses) = match &work {
        Work::Single(Entry { benchmark, thresholds }) => {
            let settings = format!("{} {thresholds:?}", benchmark.shared_settings());
            (settings, benchmark.needs().runs_alone, benchmark.outlives_losses())
        }
        Work::Suite { settings, .. } => (settings.clone(), false, false),
    };
    let options = job_options(common, &settings);
    let mut job = if runs_alone && common.job.is_alone() {
        Job::alone(&Watch::new(options.timeout))?
    } else if let Some(count) = common.job.local_ranks() {
        let ranks = LocalRanks::start(count)?;
        let ranks = if outlives_losses { ranks.outlive_losses() } else { ranks };
        signals::on_interrupt(ranks.interrupter())?;
        return ranks.wait();
    } else {
        signals::die_if_stalled(common.job.timeout);
        match Job::join(&options) {
            Err(error) if another_rank_reports(&error) => return Ok(Status::from(&error).into()),
            joined => joined?,
        }
    };
    signals::raise_on_interrupt(job.watch())?;
    let outcome =
        if job.rank() == 0 { lead(&mut job, work, common) } else { follow(&mut job, work, common, kinds) };
    match outcome {
        Ok(status) => job.finish().map(|()| status.into()),
        Err(status) => Ok(status.into()),
    }
}

/// When joining fails, all ranks get the same error. Only rank 0 prints it, or rank 1 if rank 0 is missing.
fn another_rank_reports(error: &Error) -> bool {
    let reporting_rank = if has_lost_rank_0(error) { BACKUP_RANK } else { 0 };
    error.rank().is_some() && Job::launched_rank().is_some_and(|rank| rank > reporting_rank)
}

fn has_lost_rank_0(error: &Error) -> bool {
    error.kind() == ErrorKind::RankLost && error.rank() == Some(0)
}

fn job_options(CommonFlags { job, adapter, .. }: &CommonFlags, settings: &str) -> JobOptions {
    let mut options = JobOptions::default();
    options.timeout = job.timeout;
    options.rendezvous = job.rendezvous.clone();
    options.ranks = job.ranks_at_rendezvous();
    // The settings are part of the job's name, so that a rank with other settings cannot join.
    let shared = (env!("CARGO_PKG_VERSION"), settings, adapter.transport, job.ranks_per_node, job.timeout);
    options.name = format!("{shared:?}");
    options
}

impl Work<'_> {
    fn into_entries(self, job: &mut Job) -> Result<Vec<Entry>> {
        match self {
            Self::Single(entry) => Ok(vec![entry]),
            Self::Suite { load, .. } => load(job),
        }
    }
}

/// Runs the job as rank 0. An `Err` means that the job has failed, and that the failure has been printed.
fn lead(job: &mut Job, work: Work, common: &CommonFlags) -> Result<Status, Status> {
    let give_up = |job: &Job, error: Error| {
        let error = job.fail(error);
        announce(&Finding::from(&error));
        Status::from(&error)
    };
    let mut entries = work.into_entries(job).map_err(|error| give_up(job, error))?;
    let mut reporter = Reporter::new(common, job.watch()).map_err(|error| give_up(job, error))?;
    let mut backup = Backup { document: Document::new() };
    let outcome = run_entries(job, common, &mut entries, Some(&mut reporter), &mut backup);
    // The last reading of the counters returns no error, so ask the watch whether the job has failed since.
    let failure = outcome.and_then(|()| job.watch().check()).err().map(|error| job.fail(error));
    if let Some(error) = &failure {
        reporter.add_failure(error);
    }
    let status = reporter.finish().map_err(|error| give_up(job, error))?;
    if failure.is_some() {
        return Err(status);
    }
    job.broadcast(Some(status)).map_err(|error| give_up(job, error))
}

/// As [`lead`], for every other rank.
fn follow(job: &mut Job, work: Work, common: &CommonFlags, kinds: &[Kind]) -> Result<Status, Status> {
    // On a host that was started by hand, someone is watching this rank's terminal.
    let has_own_terminal = common.job.rendezvous.is_some() && Job::launched_rank().is_none();
    if has_own_terminal {
        announce(&Finding::info(
            "not-rank-0",
            format!("this is rank {}; rank 0 writes the results", job.rank()),
        ));
    }
    let mut backup = Backup { document: Document::new() };
    let outcome = work
        .into_entries(job)
        .and_then(|mut entries| run_entries(job, common, &mut entries, None, &mut backup));
    outcome.and_then(|()| job.broadcast(None)).map_err(|error| {
        let error = job.fail(error);
        // The last rank prints the error too, since rank 1 may have gone down with rank 0.
        let is_last_survivor = has_lost_rank_0(&error) && job.rank() == job.size() - 1;
        if has_lost_rank_0(&error) && job.rank() == BACKUP_RANK {
            backup.print(&common.output, kinds, &error);
        } else if has_own_terminal || is_last_survivor || Job::launched_rank() == Some(0) {
            announce(&Finding::from(&error));
        }
        Status::from(&error)
    })
}
