//! `run`: a suite of benchmarks, from a TOML file whose keys are their commands' flags.

pub mod command_line;
pub mod file;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use railgauge_transfer::{Job, Result};

use self::command_line::{CommandLine, SUBCOMMAND_KEY};
use self::file::{Fault, Setting};
use super::p2p::Sweep;
use crate::model::invalid;
use crate::options::{CommonFlags, Thresholds};
use crate::runner::{Entry, Given, Kind, Work, run_job};

const QUICK: &str = include_str!("../../../configs/quick.toml");
/// The flags of `run` that reach every kind of benchmark that has them. The others reach only `lat` and `bw`.
const SHARED_FLAGS: [&str; 8] =
    ["sizes", "mem", "iters", "precision", "budget", "no-verify", "min-gbit", "max-latency"];

pub const EXAMPLES: &str = "railgauge run
    srun -N2 railgauge run configs/acceptance.toml --device all --out results.json";

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// A suite in TOML [default: a quick one that is built in]
    suite: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    pub common: CommonFlags,
}

#[derive(Args)]
struct Overrides {
    #[command(flatten)]
    sweep: Sweep,
    #[command(flatten)]
    thresholds: Thresholds,
}

/// `matches` are those that `flags` were made from.
pub fn run(flags: &Flags, matches: &ArgMatches, kinds: &[Kind]) -> Result<ExitCode> {
    let overrides = overrides_in(matches);
    let name = flags.suite.as_ref().map_or("the quick suite".into(), |path| path.to_string_lossy());
    let refused = |cause: String| invalid(format!("could not use {name}: {cause}"));
    let entries = |text: &str| entries(text, &overrides, &flags.common, kinds).map_err(refused);
    let load = |job: &mut Job| {
        if job.rank() > 0 {
            return entries(&job.broadcast::<String>(None)?);
        }
        let text = flags.suite.as_deref().map_or(Ok(QUICK.into()), file::read);
        let text = text.map_err(|cause| refused(cause.to_string()))?;
        let entries = entries(&text)?;
        job.broadcast(Some(text)).map(|_| entries)
    };
    run_job(Work::Suite { settings: format!("run {overrides:?}"), load: &load }, &flags.common, kinds)
}

/// Each overriding flag that was given, with its text.
fn overrides_in(matches: &ArgMatches) -> Vec<(String, String)> {
    let command = Overrides::augment_args(clap::Command::new("run"));
    let given = |flag: &clap::Arg| {
        let id = flag.get_id().as_str();
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        let text = matches.get_raw(id).filter(|_| is_given)?.next()?;
        Some((flag.get_long()?.to_owned(), text.to_string_lossy().into_owned()))
    };
    command.get_arguments().filter_map(given).collect()
}

fn entries(
    text: &str,
    overrides: &[(String, String)],
    common: &CommonFlags,
    kinds: &[Kind],
) -> Result<Vec<Entry>, String> {
    let entries = file::parse(text).and_then(|suite| {
        check_defaults(&suite.defaults, kinds)?;
        let entry = |(span, own): &(std::ops::Range<usize>, Vec<Setting>)| {
            let (kind, mut line) = choose_kind(own, &suite.defaults, kinds, span)?;
            for Setting { key, text, span } in own.iter().filter(|setting| !chooses_command(setting)) {
                line.set(key, text).map_err(|cause| (span.clone(), cause))?;
            }
            let is_own = |prefix: &str| own.iter().any(|setting| setting.key.starts_with(prefix));
            if kind.name == "lat" && is_own("min-share") {
                let cause = "min-gbit and min-share are for bw: lat takes max-latency";
                return Err((span.clone(), cause.into()));
            }
            // A default or a flag that does not suit this benchmark is meant for others.
            suite.defaults.iter().for_each(|default| line.set_default(&default.key, &default.text));
            let is_p2p = ["lat", "bw"].contains(&kind.name);
            for (key, text) in
                overrides.iter().filter(|(key, _)| is_p2p || SHARED_FLAGS.contains(&key.as_str()))
            {
                _ = line.set(key, text);
            }
            let matches = line.parse().map_err(|cause| (span.clone(), cause))?;
            let Thresholds { min_gbit, max_latency } = kind.thresholds(&matches);
            let thresholds = Thresholds {
                min_gbit: min_gbit.filter(|_| is_own("min-gbit")),
                max_latency: max_latency.filter(|_| is_own("max-latency")),
            };
            kind.entry(&matches, &Given { common, thresholds, is_in_suite: true })
                .map_err(|cause| (span.clone(), cause))
        };
        suite.benchmarks.iter().map(entry).collect()
    });
    entries.map_err(|fault| file::locate(text, fault))
}

fn chooses_command(setting: &Setting) -> bool {
    setting.key == "test" || setting.key == SUBCOMMAND_KEY
}

/// Each default has to suit some kind of benchmark.
fn check_defaults(defaults: &[Setting], kinds: &[Kind]) -> Result<(), Fault> {
    let mut lines = Vec::from_iter(kinds.iter().flat_map(CommandLine::all_of));
    for Setting { key, text, span } in defaults.iter().filter(|setting| !chooses_command(setting)) {
        if !lines.iter_mut().any(|line| line.set(key, text).is_ok()) {
            let nearest = lines.iter().position(|line| line.has(key)).unwrap_or(0);
            lines[nearest].set(key, text).map_err(|cause| (span.clone(), cause))?;
        }
    }
    Ok(())
}

fn choose_kind<'k>(
    own: &[Setting],
    defaults: &[Setting],
    kinds: &'k [Kind],
    table: &std::ops::Range<usize>,
) -> Result<(&'k Kind, CommandLine), Fault> {
    let names = Vec::from_iter(kinds.iter().map(|kind| kind.name)).join(", ");
    let find = |key: &str| own.iter().chain(defaults).find(|setting| setting.key == key);
    let test = find("test")
        .ok_or((table.clone(), format!("this benchmark needs `test`, which is one of {names}")))?;
    let named = |name: &str| kinds.iter().find(|kind| kind.name.eq_ignore_ascii_case(name.trim()));
    let kind = named(&test.text).or(named("coll")).expect("coll is a command");
    let subcommand = find(SUBCOMMAND_KEY).map(|setting| setting.text.as_str());
    let mut line = CommandLine::new(kind, subcommand).map_err(|cause| (table.clone(), cause))?;
    // A collective's name stands for `test = "coll"` with that `op`.
    if named(&test.text).is_none() && line.set("op", &test.text).is_err() {
        let cause = format!("test: `{}` is not a collective or one of {names}", test.text);
        return Err((test.span.clone(), cause));
    }
    Ok((kind, line))
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;
    use crate::commands::{coll, gpuio, nicmem, p2p};

    const KINDS: [Kind; 5] = [
        Kind::of::<p2p::LatFlags>(),
        Kind::of::<p2p::BwFlags>(),
        Kind::of::<coll::Flags>(),
        Kind::of::<nicmem::Flags>(),
        Kind::of::<gpuio::Flags>(),
    ];

    /// The settings of each benchmark, as text.
    fn load(text: &str, flags: &[&str]) -> Result<Vec<String>, String> {
        let matches =
            Flags::augment_args(clap::Command::new("run")).no_binary_name(true).get_matches_from(flags);
        let common = Flags::from_arg_matches(&matches).unwrap().common;
        let entries = entries(text, &overrides_in(&matches), &common, &KINDS)?;
        let settings =
            |entry: &Entry| format!("{} {:?}", entry.benchmark.shared_settings(), entry.thresholds);
        Ok(entries.iter().map(settings).collect())
    }

    fn fault(text: &str) -> String {
        load(text, &[]).expect_err(text)
    }

    #[test]
    fn flags_beat_a_benchmark_which_beats_the_defaults() {
        let text =
            "[defaults]\nsizes = 1\niters = 5\nqps = 3\n[[benchmark]]\ntest = 'bw'\nsizes = 2\niters = 6";
        let plain = "[[benchmark]]\ntest = 'bw'\nsizes = 2\niters = 7\nqps = 3";
        assert_eq!(load(text, &["--iters=7"]).unwrap(), load(plain, &[]).unwrap());
        assert_ne!(load(text, &[]).unwrap(), load(plain, &[]).unwrap());
    }

    #[test]
    fn a_suite_as_typed_reads_as_a_clean_one() {
        let clean =
            "schema = 1\n[[benchmark]]\ntest = 'lat'\nop = 'write-imm,send'\nsizes = '16,4K'\nqp-type = 'uc'";
        let typed = "\u{feff}Title = 'x'\r\n\r\n[Benchmark]\r\nTest = 'LAT'\r\nOP = ['Write_Imm', 'SEND']\r\nsizes = [0x10, '4 KiB']\r\nqp_type = 'UC'";
        assert_eq!(load(typed, &[]).unwrap(), load(clean, &[]).unwrap());
    }

    #[test]
    fn each_default_goes_to_the_benchmarks_that_have_it() {
        let defaults = "[defaults]\nsizes = 16\nqps = 2\nalgorithm = 'Ring'\nmax-latency = 9\n";
        let tables = "[[benchmark]]\ntest = 'Allgather'\n[[benchmark]]\ntest = 'bw'\n[[benchmark]]\ntest = 'nicmem'\nstudy = 'copy'";
        let plain = "[[benchmark]]\ntest = 'coll'\nop = 'allgather'\nsizes = 16\nalgo = 'ring'\n\
                     [[benchmark]]\ntest = 'bw'\nsizes = 16\nqps = 2\nop = 'read'\n\
                     [[benchmark]]\ntest = 'nicmem'\nstudy = 'copy'\nsizes = 16";
        assert_eq!(
            load(&format!("{defaults}{tables}"), &["--op=read"]).unwrap(),
            load(plain, &["--max-latency=9"]).unwrap()
        );
    }

    #[test]
    fn a_file_over_the_limit_is_refused() {
        assert!(file::read("/dev/zero".as_ref()).unwrap_err().to_string().contains("at most 1 MiB"));
    }

    #[test]
    fn each_fault_is_named_with_its_line() {
        let lat = "[[benchmark]]\ntest = 'lat'\n";
        for (text, cause) in [
            (format!("{lat}size = 8"), "line 3: `size` is not a setting; `sizes` is"),
            (format!("{lat}\nsizes = '8..1T'"), "line 4: sizes: `1T` is too large: the most is 64G"),
            (format!("{lat}sizes = 8\nSizes = [9]"), "line 4: `sizes` is set twice"),
            (format!("{lat}srq = 'maybe'"), "line 3: srq: the value is one of true, false"),
            ("[[benchmark]]\ntest = 'gpuio'".into(), "line 1: this benchmark needs `workload`"),
            ("[[benchmark]]\ntest = 'nicmem'\nstudy = '--help'".into(), "line 3: study: `--help` is no name"),
            (format!("{lat}iters = -1"), "line 3: iters: `-1` is not a count"),
            (format!("{lat}{lat}op = 'read'\nqp-type = 'ud'"), "line 3: no operation suits"),
            (format!("{lat}sizes = 4K"), "line 3: "),
            (
                format!("{lat}op = 'all'\nsizes = '1..1G'\ndepth = '1..1024'\nqps = '1..1024'"),
                "more than 10000 rows",
            ),
            (
                format!("later = 1\nschema = 2\n{lat}"),
                "line 2: this version of Railgauge reads schema 1 only",
            ),
            ("[[benchmark]]\nop = 'send'".into(), "line 1: this benchmark needs `test"),
            ("[[benchmark]]\ntest = 'coll'".into(), "line 1: this benchmark needs `op`"),
            (
                "[[benchmark]]\ntest = 'scatter'".into(),
                "line 2: test: `scatter` is not a collective or one of lat, bw",
            ),
            ("[[benchmark]]\nqps = 2\ntest = 'barrier'".into(), "line 2: `qps` is not"),
            (format!("{lat}algo = 'ring'"), "line 3: `algo` is not"),
            (format!("[defaults]\nalgo = 'rung'\n{lat}"), "line 2: algo: `rung` is no algorithm"),
            (String::new(), "1 to 1000 [[benchmark]] tables"),
        ] {
            assert!(fault(&text).contains(cause), "{}", fault(&text));
        }
    }
}
