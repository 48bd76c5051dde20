//! Slurm's lists of names, such as `gpu[01-04,07],login`.

use crate::Result;
use crate::error::refuse;

const MAX_NAMES: usize = 1 << 20;

/// The names in a list that has commas, spaces or line ends between them, and ranges in brackets.
///
/// # Errors
/// If a range is malformed, a name has odd characters, or there are more than 2²⁰ names.
pub fn expand_hosts(list: &str) -> Result<Vec<String>> {
    let (mut names, mut is_inside) = (Vec::new(), false);
    let is_between = |character: char| {
        is_inside = character == '[' || is_inside && character != ']';
        !is_inside && (character == ',' || character.is_whitespace())
    };
    for mut rest in list.split(is_between).filter(|item| !item.is_empty()) {
        let mut stems = vec![String::new()];
        while let Some((before, after)) = rest.split_once('[') {
            let Some((ranges, after)) = after.split_once(']') else {
                refuse!("{rest:?} has no closing bracket")
            };
            let numbers = numbers(ranges, (MAX_NAMES.saturating_sub(names.len())) / stems.len())?;
            stems = stems
                .iter()
                .flat_map(|stem| numbers.iter().map(move |it| format!("{stem}{before}{it}")))
                .collect();
            rest = after;
        }
        for name in stems.into_iter().map(|stem| stem + rest) {
            check_name(&name)?;
            names.push(name);
        }
    }
    Ok(names)
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(low), Ok(high)) if low <= high => (low, high),
            _ => refuse!("{range:?} is not a rising range of numbers, such as 01-16"),
        };
        if high - low >= (room - numbers.len()) as u64 {
            refuse!("the list has more than {MAX_NAMES} names");
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len().min(255))));
    }
    Ok(numbers)
}

/// Names end up in files that launchers and spreadsheets read, where other characters have a meaning.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.".contains(character);
    if name.is_empty() || name.len() > 255 || name.starts_with('-') || !name.chars().all(is_plain) {
        refuse!("{name:?} is not a name: it takes letters, digits, `.`, `_` and, after the first, `-`");
    }
    Ok(())
}

/// Sorts `node2` before `node10`.
pub fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
