//! Expands Slurm's host lists, such as `gpu[01-04,07],login`.
//!
//! The bootstrap under `srun` and the topology readers share this parser, so that they accept the same lists.
#![forbid(unsafe_code)]

use std::fmt;

/// The most names in one list. A typing error in a range must not use up the memory.
const MAX_NAMES: usize = 1 << 20;
const MAX_NAME_LEN: usize = 255;

/// The reason why a list or a name was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// The names in `list`, in order and with any repeats. Commas or white space separate the items, and an item may
/// have any number of ranges in brackets.
///
/// # Errors
/// A range is malformed, a name fails [`check_name`], or there are more than 2²⁰ names.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut is_in_brackets = false;
    let is_separator = |character: char| {
        match character {
            '[' => is_in_brackets = true,
            ']' => is_in_brackets = false,
            _ => {}
        }
        !is_in_brackets && (character == ',' || character.is_whitespace())
    };
    let mut names = Vec::new();
    for item in list.split(is_separator).filter(|item| !item.is_empty()) {
        names.extend(expand_item(item, MAX_NAMES.saturating_sub(names.len()))?);
    }
    Ok(names)
}

/// Checks that `name` has only the characters of a host name. Names end up in files and on command lines, where
/// other characters have a meaning.
///
/// # Errors
/// The name is empty, is longer than 255 bytes, starts with `-`, or has a character other than letters, digits,
/// `.`, `_` and `-`.
pub fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.".contains(character);
    if name.is_empty() || name.len() > MAX_NAME_LEN || name.starts_with('-') || !name.chars().all(is_plain) {
        return Err(Error(format!(
            "{name:?} is not a name: it takes letters, digits, `.`, `_` and, after the first, `-`"
        )));
    }
    Ok(())
}

/// Expands one item, such as `rack[1-2]-gpu[01-04]`. Its ranges may give at most `room` names.
fn expand_item(item: &str, room: usize) -> Result<Vec<String>, Error> {
    let mut stems = vec![String::new()];
    let mut rest = item;
    while let Some((before, after)) = rest.split_once('[') {
        let Some((ranges, after)) = after.split_once(']') else {
            return Err(Error(format!("{rest:?} has no closing bracket")));
        };
        let numbers = expand_ranges(ranges, room / stems.len())?;
        stems = stems
            .iter()
            .flat_map(|stem| numbers.iter().map(move |number| format!("{stem}{before}{number}")))
            .collect();
        rest = after;
    }
    let names: Vec<_> = stems.into_iter().map(|stem| stem + rest).collect();
    names.iter().try_for_each(|name| check_name(name))?;
    Ok(names)
}

/// Expands the inside of one pair of brackets into at most `room` numbers. As in Slurm, a range has to rise, and its
/// numbers are padded to the width of its first.
fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.trim().parse::<u64>(), last.trim().parse::<u64>()) {
            (Ok(low), Ok(high)) if low <= high => (low, high),
            _ => return Err(Error(format!("{range:?} is not a rising range of numbers, such as 01-16"))),
        };
        if high - low >= (room - numbers.len()) as u64 {
            return Err(Error(format!("the list has more than {MAX_NAMES} names")));
        }
        let width = first.trim().len().min(MAX_NAME_LEN);
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_in_order() {
        for (list, names) in [
            ("", ""),
            ("login", "login"),
            ("a[08-10,3]", "a08 a09 a10 a3"),
            ("a[9-11]", "a9 a10 a11"),
            ("r[1-2]_n[1-2].ib", "r1_n1.ib r1_n2.ib r2_n1.ib r2_n2.ib"),
            ("b, a\nb c", "b a b c"),
            ("a[01 - 02, 7 ] , z", "a01 a02 a7 z"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names, "{list:?}");
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        for (list, cause) in [
            ("a[3-1]", "rising range"),
            ("a[]", "rising range"),
            ("a[1-2", "closing bracket"),
            ("a1-2]", "is not a name"),
            ("-a", "is not a name"),
            ("$(a)", "is not a name"),
            ("a[0-18446744073709551615]", "more than"),
            ("a[0-9999]b[0-9999]", "more than"),
        ] {
            let message = expand(list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list:?}: {message}");
        }
    }
}
