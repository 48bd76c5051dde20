//! A kind of benchmark, as the command line and suites know it.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::Value;

use super::{AnyBenchmark, BenchmarkFlags, Given};
use crate::model::ReadRow;
use crate::options::{AdapterFlags, CommonFlags, JobFlags, OutputFlags, Thresholds};

/// A [`BenchmarkFlags`] whose type is hidden, so that one list can hold all commands.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    pub measures: bool,
    own_flags: fn() -> Command,
    finish_help: fn(Command) -> Command,
    make: Make,
    read_row: fn(&Value) -> ReadRow,
}

type Make = fn(&ArgMatches, &Given) -> Result<Box<dyn AnyBenchmark>, String>;

/// One benchmark of a job.
pub struct Entry {
    pub benchmark: Box<dyn AnyBenchmark>,
    pub thresholds: Thresholds,
}

impl Kind {
    pub const fn of<F: BenchmarkFlags>() -> Self {
        Self {
            name: F::NAME,
            measures: F::MEASURES,
            own_flags: || F::augment_args(Command::new(F::NAME)),
            finish_help: |command| {
                F::adjust_help(command.about(F::ABOUT).long_about(None).after_help(examples(F::EXAMPLES)))
            },
            make: |matches, given| {
                if !F::SWEEPS_PATHS {
                    given.common.adapter.refuse_sweeps()?;
                }
                if !given.is_in_suite {
                    given.common.adapter.check_posts(F::POSTS)?;
                }
                F::from_arg_matches(matches).map_err(|usage| usage.to_string())?.into_benchmark(given)
            },
            read_row: F::read_row,
        }
    }

    /// The flags that a suite can set too.
    pub fn settings(&self) -> Command {
        let command = (self.own_flags)();
        if self.measures { with_flags::<Thresholds>(command) } else { command }
    }

    /// The whole command.
    pub fn command(&self) -> Command {
        let mut command = with_flags::<JobFlags>(self.settings());
        if self.measures {
            command = with_flags::<AdapterFlags>(command);
        }
        (self.finish_help)(with_flags::<OutputFlags>(command))
    }

    /// Reads the common flags from the matches of [`command`](Self::command).
    pub fn common_flags(&self, matches: &ArgMatches) -> Result<CommonFlags, clap::Error> {
        let adapter = match self.measures {
            true => AdapterFlags::from_arg_matches(matches)?,
            false => AdapterFlags::plain(Vec::new()),
        };
        let job = JobFlags::from_arg_matches(matches)?;
        Ok(CommonFlags { job, adapter, output: OutputFlags::from_arg_matches(matches)? })
    }

    /// Reads the thresholds from the matches of [`settings`](Self::settings) or [`command`](Self::command).
    pub fn thresholds(&self, matches: &ArgMatches) -> Thresholds {
        self.measures.then(|| Thresholds::from_arg_matches(matches).ok()).flatten().unwrap_or_default()
    }

    pub fn entry(&self, matches: &ArgMatches, given: &Given) -> Result<Entry, String> {
        Ok(Entry { benchmark: (self.make)(matches, given)?, thresholds: self.thresholds(matches) })
    }

    /// Reads a saved row back. Returns None if it belongs to none of the `kinds`.
    pub fn read_row(kinds: &[Self], saved: &Value) -> ReadRow {
        kinds.iter().find_map(|kind| (kind.read_row)(saved))
    }
}

/// The end of a command's help.
pub fn examples(lines: &str) -> String {
    let lines = String::from_iter(lines.lines().map(|line| format!("\n  {}", line.trim())));
    format!("Examples:{lines}")
}

/// Adds a group of flags. Where the command has subcommands, the flags may follow those too.
fn with_flags<A: Args>(command: Command) -> Command {
    let is_global = command.has_subcommands();
    let group = A::augment_args(Command::new("group"));
    command.args(group.get_arguments().map(|flag| flag.clone().global(is_global)))
}
