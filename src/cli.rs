//! The list of commands, and dispatch.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Command, FromArgMatches, Subcommand};
use railgauge_transfer::{Job, Result};

use crate::commands::{self, compare, fabric, perftest, place, report, suite};
use crate::model::{Finding, Status};
use crate::output::{announce, print};
use crate::runner::{Given, Kind, Work, examples, run_job};

/// The commands that the runner drives. Each can also be a benchmark of a suite.
const KINDS: &[Kind] = &[
    Kind::of::<commands::accept::Flags>(),
    Kind::of::<commands::soak::Flags>(),
    Kind::of::<commands::p2p::LatFlags>(),
    Kind::of::<commands::p2p::BwFlags>(),
    Kind::of::<commands::fanout::Flags>(),
    Kind::of::<commands::coll::Flags>(),
    Kind::of::<commands::coll::TuneFlags>(),
    Kind::of::<commands::experts::Flags>(),
    Kind::of::<commands::nccl::Flags>(),
    Kind::of::<commands::doctor::Flags>(),
    Kind::of::<commands::scan::Flags>(),
    Kind::of::<commands::nicmem::Flags>(),
    Kind::of::<commands::gpu::Flags>(),
    Kind::of::<commands::gpuio::Flags>(),
];

#[derive(Subcommand)]
enum OtherCommand {
    /// Run a suite of benchmarks. Flags override what the suite says
    #[command(display_order = 0, after_help = examples(suite::EXAMPLES))]
    Run(Box<suite::Flags>),
    /// Read the switches, cables and routes of an InfiniBand fabric, and name what is miscabled or degraded
    #[command(after_help = examples(fabric::EXAMPLES))]
    Fabric(fabric::Flags),
    /// Find which rank should run on which GPU, from who talks to whom
    #[command(after_help = examples(place::EXAMPLES))]
    Place(Box<place::Flags>),
    /// Show saved results, or the logs of perftest, OSU and nccl-tests, in any format
    #[command(after_help = examples(report::EXAMPLES))]
    Report(report::Flags),
    /// Compare new results with old ones, and fail on a regression
    #[command(after_help = examples(compare::EXAMPLES))]
    Compare(compare::Flags),
    /// Take perftest's flags and print its table, as in `perftest ib_write_bw -a node02`
    #[command(disable_help_flag = true)]
    Perftest {
        #[arg(value_name = "TOOL ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Print the script with which a shell completes these commands
    #[command(after_help = examples("source <(railgauge completions bash)"))]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

const EXAMPLES: &str = "railgauge run                 # the main job, on this host
    srun -N16 railgauge accept    # does every node meet the criteria?
    srun -N16 railgauge doctor    # is each node set up rightly?
    srun -N16 railgauge scan      # which node or link is slow?";

fn command() -> Command {
    let command = Command::new(env!("CARGO_PKG_NAME"))
        .subcommands(KINDS.iter().map(|kind| kind.command().display_order(1)));
    OtherCommand::augment_subcommands(command)
        .about("Measures RDMA latency, bandwidth and collectives. Run it by itself, or under mpirun or srun")
        .after_help(examples(EXAMPLES))
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(110)
        .subcommand_required(true)
        .arg_required_else_help(true)
}

pub fn run() -> ExitCode {
    match dispatch() {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => {
            announce(&Finding::from(&error));
            Status::from(&error).into()
        }
        Err(usage) if Job::launched_rank().is_some_and(|rank| rank > 0) => {
            // Rank 0 reports the mistake for all ranks, and the launcher must not end the job before it has.
            std::thread::sleep(Duration::from_millis(500));
            ExitCode::from(usage.exit_code() as u8)
        }
        Err(usage) => usage.exit(),
    }
}

/// The outer error is a mistake on the command line, and the inner one a failure of the command.
fn dispatch() -> Result<Result<ExitCode>, clap::Error> {
    if let Some(words) = perftest::linked_words() {
        return Ok(perftest::run(&perftest::Flags::read(words)?).map(Into::into));
    }
    let refusal = |message: String| command().error(clap::error::ErrorKind::ValueValidation, message);
    let matches = command().try_get_matches()?;
    let (name, own_matches) = matches.subcommand().expect("a subcommand is required");
    if let Some(kind) = KINDS.iter().find(|kind| kind.name == name) {
        let common = kind.common_flags(own_matches)?;
        let given = Given { common: &common, thresholds: kind.thresholds(own_matches), is_in_suite: false };
        let entry = kind.entry(own_matches, &given).map_err(refusal)?;
        let needs = entry.benchmark.needs();
        common.check(needs.gpu, needs.runs_alone).map_err(refusal)?;
        return Ok(run_job(Work::Single(entry), &common, KINDS));
    }
    let status = match OtherCommand::from_arg_matches(&matches)? {
        OtherCommand::Run(flags) => {
            flags.common.check(true, false).map_err(refusal)?;
            return Ok(suite::run(&flags, own_matches, KINDS));
        }
        OtherCommand::Fabric(flags) => fabric::run(&flags),
        OtherCommand::Place(flags) => place::run(&flags),
        OtherCommand::Report(flags) => report::run(&flags, KINDS),
        OtherCommand::Compare(flags) => compare::run(&flags, KINDS),
        OtherCommand::Perftest { words } => perftest::run(&perftest::Flags::read(words)?),
        OtherCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), env!("CARGO_PKG_NAME"), &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| Status::Success)
        }
    };
    Ok(status.map(Into::into))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent_and_each_help_ends_with_examples() {
        super::command().debug_assert();
        for command in super::command().get_subcommands().filter(|command| command.get_name() != "perftest") {
            let examples = command.get_after_help().unwrap().to_string();
            for line in examples.lines().skip(1).filter(|line| !line.contains("<(")) {
                let words = shlex::split(&line[line.find("railgauge ").unwrap()..]).unwrap();
                assert!(super::command().try_get_matches_from(words).is_ok(), "{line}");
            }
        }
    }
}
