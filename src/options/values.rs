//! The values that flags and suites take.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use railgauge_collectives::Operator;
use railgauge_transfer::{GpuDirect, Result};

use crate::model::Mem;

const MAX_SIZE: u64 = 64 << 30;
const MAX_COUNT: usize = 1 << 20;
const MAX_ITERATIONS: u64 = 1 << 56;

/// Parses each item of a list, and drops repeats. Stray separators are passed over.
fn list<V: PartialEq>(text: &str, parse: impl Fn(&str) -> Result<Vec<V>, String>) -> Result<Vec<V>, String> {
    const MAX_VALUES: usize = 4096;
    let mut values = Vec::new();
    for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
        for value in parse(item)? {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        if values.len() > MAX_VALUES {
            return Err(format!("a list has at most {MAX_VALUES} values"));
        }
    }
    if values.is_empty() { Err("the list is empty".into()) } else { Ok(values) }
}

/// Refuses what would read as another number than was meant: `1,024`, `8 16` and `1.024`.
fn check_digits(item: &str) -> Result<(), String> {
    let number = item.trim_end_matches(|c: char| c.is_alphabetic()).trim_end();
    let has_unit = item[number.len()..].trim().starts_with(|c: char| !c.eq_ignore_ascii_case(&'b'));
    if number.contains(char::is_whitespace) {
        Err(format!("`{item}` has a space in it: separate values with commas, and write digits together"))
    } else if number.len() > 1 && number.starts_with('0') && !number.starts_with("0.") {
        Err(format!("`{item}` starts with 0: write numbers in decimal, with no thousands separators"))
    } else if number.contains('.') && !has_unit && !number.contains(['e', 'E']) {
        Err(format!("`{item}` is not a whole number"))
    } else {
        Ok(())
    }
}

pub fn size(item: &str) -> Result<usize, String> {
    let item = item.trim();
    check_digits(item)?;
    match parse_size::Config::new().with_binary().parse_size(item) {
        Ok(bytes @ 0..=MAX_SIZE) => Ok(bytes as usize),
        Ok(_) | Err(parse_size::Error::PosOverflow) => Err(format!("`{item}` is too large: the most is 64G")),
        Err(_) => Err(format!("`{item}` is not a size such as 8, 4K or 1G")),
    }
}

fn doubling(first: usize, last: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), |value| value.checked_mul(2)).take_while(move |&value| value <= last)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            match (size(first)?, size(last)?) {
                (0, _) => Err("a message has at least 1 byte".into()),
                (first, last) if first > last => Err(format!("`{item}` runs backwards")),
                (first, last) => Ok(doubling(first, last).collect()),
            }
        };
        list(text, range).map(Self)
    }
}

/// Ranges of counts, whose ends may be `max`: the most that the job allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Counts(Vec<(Option<usize>, Option<usize>)>);

impl Counts {
    pub fn one(count: Option<usize>) -> Self {
        Self(vec![(count, count)])
    }

    /// Expands the ranges. Each doubles from its start, and always includes its end.
    pub fn values(&self, max: usize) -> Vec<usize> {
        let mut values = Vec::new();
        for (first, last) in &self.0 {
            let last = last.unwrap_or(max);
            for value in doubling(first.unwrap_or(max), last).chain([last]) {
                if !values.contains(&value) {
                    values.push(value);
                }
            }
        }
        values
    }

    /// Parses counts that do not depend on the job, and so may not be `max`.
    pub fn fixed(text: &str) -> Result<Self, String> {
        let counts = Self::from_str(text)?;
        if counts.0.iter().any(|(first, last)| first.and(*last).is_none()) {
            return Err("`max` is for threads and pairs only".into());
        }
        Ok(counts)
    }
}

impl FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |item: &str| match item.trim() {
            item if item.eq_ignore_ascii_case("max") || item.eq_ignore_ascii_case("all") => Ok(None),
            item => match check_digits(item).map(|()| item.parse())? {
                Ok(count @ 1..=MAX_COUNT) => Ok(Some(count)),
                _ => Err(format!("`{item}` is not a count from 1 to {MAX_COUNT}")),
            },
        };
        let range = |item: &str| {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (count(first)?, count(last)?);
            if first.unwrap_or(usize::MAX) > last.unwrap_or(usize::MAX) {
                return Err(format!("`{item}` runs backwards"));
            }
            Ok(vec![(first, last)])
        };
        list(text, range).map(Self)
    }
}

fn choice<V: ValueEnum>(item: &str) -> Result<V, String> {
    V::from_str(&item.trim().replace('_', "-"), true).map_err(|_| {
        let name = |value: &V| Some(value.to_possible_value()?.get_name().to_owned());
        let names = V::value_variants().iter().filter_map(name);
        format!("`{item}` is not one of {}", names.collect::<Vec<_>>().join(", "))
    })
}

/// Some of an enum's values, or `all`.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices<V>(pub Vec<V>);

impl<V: ValueEnum + PartialEq> FromStr for Choices<V> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expand = |item: &str| match item {
            _ if item.eq_ignore_ascii_case("all") => Ok(V::value_variants().to_vec()),
            _ => Ok(vec![choice(item)?]),
        };
        list(text, expand).map(Self)
    }
}

/// The values that the user gave, or else `default`.
pub fn chosen<V: Clone>(choices: &Option<Choices<V>>, default: V) -> Vec<V> {
    choices.clone().map_or(vec![default], |choices| choices.0)
}

/// Parses values of a library's enum. The word `all` stands for all of them.
pub fn names<V: FromStr<Err: ToString> + Clone + PartialEq>(
    text: &str,
    all: &[V],
) -> Result<Choices<V>, String> {
    let expand = |item: &str| match item {
        _ if item.eq_ignore_ascii_case("all") => Ok(all.to_vec()),
        _ => item.parse().map(|value| vec![value]).map_err(|cause: V::Err| cause.to_string()),
    };
    list(text, expand).map(Choices)
}

/// As [`names`], where a command runs only some values of a library's type: those of `all`, and those that have to be
/// `named`. An error calls the type `what`.
pub fn names_among<V: FromStr + Display + Clone + PartialEq>(
    text: &str,
    what: &str,
    all: &[V],
    named: &[V],
) -> Result<Choices<V>, String> {
    let expand = |item: &str| match item.parse() {
        _ if item.eq_ignore_ascii_case("all") => Ok(all.to_vec()),
        Ok(value) if all.contains(&value) || named.contains(&value) => Ok(vec![value]),
        _ => {
            let choices = Vec::from_iter(all.iter().chain(named).map(V::to_string));
            Err(format!("`{item}` is no {what}: choose from {}", choices.join(", ")))
        }
    };
    list(text, expand).map(Choices)
}

/// The reductions that are benchmarked.
pub const OPERATORS: &[Operator] = &[Operator::Sum, Operator::Min, Operator::Max];

pub fn operators(text: &str) -> Result<Choices<Operator>, String> {
    names_among(text, "reduction", OPERATORS, &[])
}

pub fn memory_kinds(text: &str) -> Result<[Mem; 2], String> {
    let (initiator, target) = text.split_once([',', ';']).unwrap_or((text, text));
    Ok([choice(initiator)?, choice(target)?])
}

pub fn gpu_direct(text: &str) -> Result<GpuDirect, String> {
    match text.trim().to_lowercase().replace(['-', '_'], "").as_str() {
        "dmabuf" => Ok(GpuDirect::DmaBuf),
        "peermem" | "nvidiapeermem" => Ok(GpuDirect::Peermem),
        "datadirect" => Ok(GpuDirect::DataDirect),
        _ => Err("the methods are dma-buf, peermem and data-direct".into()),
    }
}

pub fn gpu_ordinal(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| "a GPU is named by its number among the visible ones, from 0".into())
}

pub fn iterations(text: &str) -> Result<u64, String> {
    match text.trim().replace('_', "").parse() {
        Ok(count @ 1..=MAX_ITERATIONS) => Ok(count),
        _ => Err(format!("`{text}` is not a count from 1 to 2^56")),
    }
}

pub fn number_within(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("`{text}` is not a number from {least} to {most}"))
}

/// Parses seconds, or a time with units such as `90s`, `10m` and `1h30m`.
pub fn duration(text: &str, least_seconds: f64, most_seconds: f64) -> Result<Duration, String> {
    let with_units =
        || text.trim().to_lowercase().parse().ok().map(|it: jiff::SignedDuration| it.as_secs_f64());
    let seconds = text.trim().parse().ok().or_else(with_units);
    let seconds = seconds.filter(|seconds| (least_seconds..=most_seconds).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| {
        format!("`{text}` is not a number from {least_seconds} to {most_seconds} seconds, such as 30, 90s, 10m or 8h")
    })
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    duration(text, 0.1, 1e7)
}

pub fn budget(text: &str) -> Result<Duration, String> {
    duration(text, 0.001, 1e7)
}

/// Parses the memory of a command that has one kind at both ends.
pub fn host_or_gpu(text: &str) -> Result<Mem, String> {
    let mem = choice(text).ok().filter(|mem| matches!(mem, Mem::Host | Mem::Gpu));
    mem.ok_or_else(|| format!("`{text}` is not one of host, gpu"))
}

pub fn percent(text: &str) -> Result<f64, String> {
    number_within(text.trim().trim_end_matches('%'), 0.0, 100.0)
}

/// Sizes that may be 0, and make no ranges.
pub fn inline_sizes(text: &str) -> Result<Sizes, String> {
    list(text, |item| Ok(vec![size(item)?])).map(Sizes)
}

pub fn mtu(text: &str) -> Result<usize, String> {
    let mtu = size(text).ok().filter(|mtu| mtu.is_power_of_two() && (256..=4096).contains(mtu));
    mtu.ok_or("an MTU is 256, 512, 1024, 2048 or 4096".into())
}

/// A container may have no `/sys`, and then nothing is known. Any other folder has to be there.
pub fn sysfs(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    if text == "/sys" || path.is_dir() { Ok(path) } else { Err("there is no such folder".into()) }
}

/// Parses a partition key. It is always hexadecimal, as the subnet manager's tools print it.
pub fn partition_key(text: &str) -> Result<u16, String> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let key = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
    key.ok_or("a partition key is written as 0x8001 is".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Result<Vec<usize>, String> {
        text.parse().map(|Sizes(sizes)| sizes)
    }

    #[test]
    fn units_are_powers_of_two_however_they_are_typed() {
        assert_eq!(sizes("1G").unwrap(), [1 << 30]);
        assert_eq!(sizes("8G").unwrap(), [8 << 30]);
        assert_eq!(sizes("8,4K,64K..256K").unwrap(), [8, 4096, 65536, 131072, 262144]);
        assert_eq!(sizes(" 8 B; 4 kib ,1.5k,, 4KB, 3 .. 20,").unwrap(), [8, 4096, 1536, 3, 6, 12]);
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (text, cause) in [
            ("0", "at least 1 byte"),
            ("0..8", "at least 1 byte"),
            ("1,024", "thousands"),
            ("1.024", "whole number"),
            ("8 16", "space"),
            ("4K 8K", "space"),
            ("8M..8", "backwards"),
            ("65G", "too large"),
            ("99999999999999999999999", "too large"),
            ("-8", "not a size"),
            ("8..", "not a size"),
            ("eight", "not a size"),
            (",", "empty"),
        ] {
            assert!(sizes(text).unwrap_err().contains(cause), "{text}: {:?}", sizes(text));
        }
    }

    #[test]
    fn a_duration_takes_units_and_has_bounds() {
        let seconds = |text| timeout(text).map(|duration| duration.as_secs_f64()).ok();
        let read = ["30", "0.5", "90s", "10m", " 8H", "1.5h", "1h30m", "2 min"].map(seconds);
        assert_eq!(read, [30.0, 0.5, 90.0, 600.0, 28_800.0, 5400.0, 5400.0, 120.0].map(Some));
        assert_eq!(["0", "-5s", "nan", "8x", "", "9999h"].map(seconds), [None; 6]);
    }

    #[test]
    fn a_range_of_counts_doubles_and_keeps_its_end() {
        let values = |text: &str, max| text.parse::<Counts>().unwrap().values(max);
        assert_eq!(values("1..6,4,3", 9), [1, 2, 4, 6, 3]);
        assert_eq!(values("1..max", 12), [1, 2, 4, 8, 12]);
        assert_eq!(values("MAX", 3), [3]);
        assert!(Counts::fixed("1..max").is_err() && "0".parse::<Counts>().is_err());
    }
}
