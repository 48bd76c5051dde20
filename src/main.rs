//! The `railgauge` command.

mod bench;
mod ceiling;
mod cli;
mod coll;
mod compare;
mod counters;
mod director;
mod doctor;
mod gpu;
mod gpuio;
mod logs;
mod nicmem;
mod payload;
mod perftest;
mod place;
mod plan;
mod rank;
mod report;
mod results;
mod review;
mod scan;
mod signals;
mod site;
mod stats;
mod thresholds;

use std::process::ExitCode;
use std::time::Duration;

use railgauge_transfer::{Error, ErrorKind, Job, LocalRanks, Result};

use crate::cli::{Cli, Request, Work};
use crate::results::Finding;

const COULD_NOT_RUN: u8 = 1;
const BAD_INPUT: u8 = 2;
const WRONG_RESULT: u8 = 3;

fn main() -> ExitCode {
    let request = match Cli::request() {
        Ok(request) => request,
        Err(usage) if Job::launched_rank().is_some_and(|rank| rank > 0) => {
            // Rank 0 says it for all, and the launcher must not end the job before it has.
            std::thread::sleep(Duration::from_millis(500));
            return ExitCode::from(usage.exit_code() as u8);
        }
        Err(usage) => usage.exit(),
    };
    let outcome = match request {
        Request::Job(invocation) => {
            let outlives_losses = matches!(invocation.work, Work::Scan(_));
            invocation
                .job
                .local_ranks()
                .map_or_else(|| rank::run(&invocation), |count| start_ranks(count, outlives_losses))
        }
        Request::Model(study) => coll::model::run(&study),
        Request::Gpu(flags) => gpu::run(&flags),
        Request::Gpuio(flags) => gpuio::run(&flags),
        Request::Place(flags) => place::run(&flags),
        Request::Doctor(flags, output) => doctor::run(&flags.into(), &output),
        Request::Perftest(flags) => perftest::run(&flags),
        Request::Report(flags) => review::run(&flags),
        Request::Compare(flags) => compare::run(&flags),
        Request::Completions(shell) => report::print(&Cli::completions(shell)).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        report::announce(&Finding::from(&error));
        status_of(&error)
    })
}

fn start_ranks(count: usize, outlives_losses: bool) -> Result<ExitCode> {
    let ranks = LocalRanks::start(count)?;
    let ranks = if outlives_losses { ranks.outlive_losses() } else { ranks };
    signals::on_interrupt(ranks.interrupter())?;
    ranks.wait()
}

fn status_of(error: &Error) -> ExitCode {
    ExitCode::from(if error.kind() == ErrorKind::InvalidInput { BAD_INPUT } else { COULD_NOT_RUN })
}

/// A failure of the operating system, in the words of the library's errors.
fn system_error(action: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::System, format!("could not {action}: {cause}"))
}
