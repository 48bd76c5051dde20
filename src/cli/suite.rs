//! Suites: TOML files whose keys are the benchmark flags, read by the same parser.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use clap::error::ContextKind;
use clap::error::ErrorKind::UnknownArgument;
use clap::{Parser, ValueEnum};
use railgauge_transfer::{Error, ErrorKind, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Sweep;
use crate::coll;
use crate::plan::Test;

const SCHEMA: &str = "1";
const QUICK: &str = include_str!("../../configs/quick.toml");
const LONGEST_FILE: u64 = 1 << 20;
const MOST_BENCHMARKS: usize = 1000;

/// The pairs run first, and then the collectives.
#[derive(Default)]
pub struct Suite {
    pub pairs: Vec<Benchmark>,
    pub collectives: Vec<coll::Benchmark>,
}

pub struct Benchmark {
    pub test: Test,
    pub sweep: Sweep,
}

/// What is wrong, and where in the text.
type Fault = (Range<usize>, String);

/// The benchmarks of the file at `path`, or of the quick suite, with `overrides` applied.
pub fn load(path: Option<&Path>, overrides: &Sweep) -> Result<Suite> {
    let name = path.map_or("the quick suite".into(), Path::to_string_lossy);
    let refused = |cause| Error::new(ErrorKind::InvalidInput, format!("could not use {name}: {cause}"));
    let text = path.map_or(Ok(QUICK.into()), read).map_err(|cause| refused(cause.to_string()))?;
    parse(&text, overrides).map_err(|(span, cause)| {
        let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        refused(format!("line {line}: {cause}"))
    })
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(LONGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LONGEST_FILE {
        return Err(std::io::Error::other("a suite is at most 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| std::io::Error::other("TOML has to be saved as UTF-8"))
}

fn parse(text: &str, overrides: &Sweep) -> Result<Suite, Fault> {
    let document =
        DeTable::parse(text).map_err(|cause| (cause.span().unwrap_or(0..0), cause.message().to_owned()))?;
    let mut entries = entries(document.get_ref())?;
    // A later version's keys are no use to report on.
    entries.sort_by_key(|(key, _)| key != "schema");
    let (mut defaults, mut tables) = (Settings::default(), Vec::new());
    for (key, value) in entries {
        match (key.as_str(), value.get_ref()) {
            ("schema", _) if scalar(value)? == SCHEMA => {}
            ("schema", _) => {
                return Err((value.span(), format!("this version of Railgauge reads schema {SCHEMA} only")));
            }
            ("name" | "title" | "description", DeValue::String(_)) => {}
            ("defaults", _) => defaults = settings(value, None)?,
            ("benchmark" | "benchmarks", DeValue::Array(array)) => tables.extend(array.iter()),
            ("benchmark" | "benchmarks", _) => tables.push(value),
            _ => {
                return Err((
                    value.span(),
                    format!("`{key}` is not one of schema, name, [defaults] and [[benchmark]]"),
                ));
            }
        }
    }
    if tables.is_empty() || tables.len() > MOST_BENCHMARKS {
        return Err((0..0, format!("a suite has 1 to {MOST_BENCHMARKS} [[benchmark]] tables")));
    }
    tables.sort_by_key(|table| table.span().start);
    let mut suite = Suite::default();
    for table in tables {
        let Settings { kind, sweep, collectives } = settings(table, Some(&defaults))?;
        let added = match kind {
            Some(Kind::Pairs(test)) => {
                let own = sweep.check_thresholds(test);
                let sweep = overrides.clone().or(&sweep.or(&defaults.sweep));
                own.and_then(|()| sweep.check(test)).map(|()| suite.pairs.push(Benchmark { test, sweep }))
            }
            Some(Kind::Collectives) => {
                // Sizes from the command line may be meant for the pairs, so they only skip rows.
                let own = collectives.or(&defaults.collectives);
                let checked = own.check();
                checked.map(|()| suite.collectives.push(coll::Benchmark::shared_with(overrides).or(&own)))
            }
            None => Err("this benchmark needs `test = \"lat\"`, `\"bw\"` or `\"coll\"`".into()),
        };
        added.map_err(|cause| (table.span(), cause))?;
    }
    Ok(suite)
}

/// A table's values in the file's order, under keys spelled as flags are.
fn entries<'a, 'i>(table: &'a DeTable<'i>) -> Result<Vec<(String, &'a Spanned<DeValue<'i>>)>, Fault> {
    let mut entries: Vec<_> =
        table.iter().map(|(key, value)| (key.get_ref().to_lowercase().replace('_', "-"), value)).collect();
    entries.sort_by_key(|(_, value)| value.span().start);
    let mut seen = std::collections::HashSet::new();
    match entries.iter().find(|(key, value)| !seen.insert(key) && !value.get_ref().is_array()) {
        Some((key, value)) => Err((value.span(), format!("`{key}` is set twice"))),
        None => Ok(entries),
    }
}

/// The keys of one table, as each kind of benchmark reads them.
#[derive(Default)]
struct Settings {
    kind: Option<Kind>,
    sweep: Sweep,
    collectives: coll::Benchmark,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pairs(Test),
    Collectives,
}

/// `defaults` is None for the defaults themselves, whose keys need to suit only one kind of benchmark.
fn settings(table: &Spanned<DeValue>, defaults: Option<&Settings>) -> Result<Settings, Fault> {
    let mut entries = entries(
        table.get_ref().as_table().ok_or((table.span(), "a table of settings belongs here".into()))?,
    )?;
    entries.sort_by_key(|(key, _)| key != "test");
    let mut settings = Settings { kind: defaults.and_then(|defaults| defaults.kind), ..Settings::default() };
    for (index, (key, value)) in entries.iter().enumerate() {
        let text = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?.join(","),
            _ => scalar(value)?,
        };
        let read = match key.as_str() {
            _ if entries[..index].iter().any(|(earlier, _)| earlier == key) => {
                Err(format!("`{key}` is set twice"))
            }
            "name" | "description" => Ok(()),
            "test" => settings.set_test(text.trim()),
            _ => settings.set(key, &text, settings.kind.filter(|_| defaults.is_some())),
        };
        read.map_err(|cause| (value.span(), cause))?;
    }
    Ok(settings)
}

impl Settings {
    /// A collective's name stands for `test = "coll"` with that `op`.
    fn set_test(&mut self, test: &str) -> Result<(), String> {
        let kind = Test::from_str(test, true).map_or(Kind::Collectives, Kind::Pairs);
        if kind == Kind::Collectives && !test.eq_ignore_ascii_case("coll") {
            self.set("op", test, Some(kind)).map_err(|_| format!("test: `{test}` is not lat, bw or coll"))?;
        }
        self.kind = Some(kind);
        Ok(())
    }

    fn set(&mut self, key: &str, text: &str, kind: Option<Kind>) -> Result<(), String> {
        let flag = [format!("--{key}={text}")];
        let for_pairs = Sweep::try_parse_from(&flag).map(|sweep| self.sweep = sweep.or(&self.sweep));
        let for_collectives =
            coll::Benchmark::try_parse_from(&flag).map(|it| self.collectives = it.or(&self.collectives));
        match (kind, for_pairs, for_collectives) {
            (Some(Kind::Collectives), _, Err(usage)) => Err(explain(key, &usage, "coll")),
            (Some(Kind::Pairs(_)), Err(usage), _) => Err(explain(key, &usage, "run")),
            (None, Err(unknown), Err(usage))
                if unknown.kind() == UnknownArgument && usage.kind() != UnknownArgument =>
            {
                Err(explain(key, &usage, "coll"))
            }
            (None, Err(usage), Err(_)) => Err(explain(key, &usage, "run")),
            _ => Ok(()),
        }
    }
}

fn scalar(value: &Spanned<DeValue>) -> Result<String, Fault> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Ok(number.to_string()),
            Err(_) => Err((value.span(), "the number is too large".into())),
        },
        other => {
            Err((value.span(), format!("a value belongs here, and this is of type {}", other.type_str())))
        }
    }
}

fn explain(key: &str, usage: &clap::Error, command: &str) -> String {
    match (std::error::Error::source(usage), usage.kind()) {
        (Some(cause), _) => format!("{key}: {cause}"),
        (None, clap::error::ErrorKind::InvalidValue) => format!("{key}: the value is true or false"),
        (None, _) => match usage.get(ContextKind::SuggestedArg) {
            Some(flag) => {
                format!("`{key}` is not a setting; `{}` is", flag.to_string().trim_start_matches('-'))
            }
            None => format!(
                "`{key}` is not one of the benchmark settings that `railgauge {command} --help` lists"
            ),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Case;

    fn cases(text: &str, flags: &[&str]) -> Vec<Case> {
        let benchmarks = parse(text, &Sweep::parse_from(flags)).unwrap().pairs;
        benchmarks.iter().flat_map(|benchmark| benchmark.sweep.cases(benchmark.test, 1, |_, _| 1)).collect()
    }

    fn fault(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        load(Some(file.path()), &Sweep::default()).err().expect(text).to_string()
    }

    #[test]
    fn flags_beat_a_benchmark_which_beats_the_defaults() {
        let text =
            "[defaults]\nsizes = 1\niters = 5\nqps = 3\n[[benchmark]]\ntest = 'bw'\nsizes = 2\niters = 6";
        let [case] = cases(text, &["--iters=7"])[..] else { panic!() };
        assert_eq!((case.qps, case.bytes, case.effort.iterations), (3, 2, Some(7)));
    }

    #[test]
    fn a_suite_as_typed_reads_as_a_clean_one() {
        let clean =
            "schema = 1\n[[benchmark]]\ntest = 'lat'\nop = 'write-imm,send'\nsizes = '16,4K'\nqp-type = 'uc'";
        let typed = "\u{feff}Title = 'x'\r\n\r\n[Benchmark]\r\nTest = 'LAT'\r\nOP = ['Write_Imm', 'SEND']\r\nsizes = [0x10, '4 KiB']\r\nqp_type = 'UC'";
        assert_eq!(cases(clean, &[]).len(), 4);
        assert_eq!(cases(typed, &[]), cases(clean, &[]));
    }

    #[test]
    fn each_default_goes_to_the_benchmarks_that_have_it() {
        let text = "[defaults]\nsizes = 16\nqps = 2\nalgo = 'Ring'\n[[benchmark]]\ntest = 'Allgather'\n[[benchmark]]\ntest = 'bw'";
        let [heat] = &Vec::from_iter(
            parse(text, &Sweep::parse_from(["--iters=7"])).unwrap().collectives[0].heats(),
        )[..] else {
            panic!()
        };
        assert_eq!(
            (heat.case.bytes, heat.entries[0].algorithm.unwrap().name(), heat.effort.iterations),
            (16, "ring", Some(7))
        );
        assert_eq!(cases(text, &[]).iter().map(|case| (case.bytes, case.qps)).collect::<Vec<_>>(), [(16, 2)]);
    }

    #[test]
    fn each_fault_is_named_with_its_line() {
        let lat = "[[benchmark]]\ntest = 'lat'\n";
        for (text, cause) in [
            (format!("{lat}size = 8"), "line 3: `size` is not a setting; `sizes` is"),
            (format!("{lat}\nsizes = '8..1T'"), "line 4: sizes: `1T` is too large: the most is 64G"),
            (format!("{lat}sizes = 8\nSizes = [9]"), "line 4: `sizes` is set twice"),
            (format!("{lat}srq = 'maybe'"), "line 3: srq: the value is true or false"),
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
            ("[[benchmark]]\ntest = 'coll'".into(), "line 1: name the collective"),
            ("[[benchmark]]\ntest = 'gather'".into(), "line 2: test: `gather` is not lat, bw or coll"),
            ("[[benchmark]]\nqps = 2\ntest = 'barrier'".into(), "line 2: `qps` is not"),
            (format!("{lat}algo = 'ring'"), "line 3: `algo` is not"),
            (format!("[defaults]\nalgo = 'rung'\n{lat}"), "line 2: algo: `rung` is no algorithm"),
            (String::new(), "1 to 1000 [[benchmark]] tables"),
            ("#".repeat(2 << 20), "at most 1 MiB"),
        ] {
            assert!(fault(&text).contains(cause), "{}", fault(&text));
        }
    }
}
