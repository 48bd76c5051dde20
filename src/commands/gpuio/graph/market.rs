//! Matrix Market files in coordinate format.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::matrix::{Entry, Matrix};
use crate::model::human_size;

const MAX_LINE: u64 = 1 << 20;
const LINES_BEFORE_BANNER: u64 = 16;
const MAX_ROWS: u64 = 1 << 31;
/// Values are limited so that no row's sum overflows an f32.
const MAX_VALUE: f32 = 1e28;

struct Lines<R> {
    reader: R,
    bytes: Vec<u8>,
    text: String,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next line with anything on it, which ends at LF, CRLF or CR.
    fn next(&mut self) -> Result<Option<&str>, String> {
        loop {
            self.bytes.clear();
            self.number += 1;
            let mut end = None;
            while end.is_none() {
                let buffered = self.reader.fill_buf().map_err(|cause| cause.to_string())?;
                if buffered.is_empty() {
                    break;
                }
                let len = buffered.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(buffered.len());
                self.bytes.extend(&buffered[..len]);
                end = buffered.get(len).copied();
                self.reader.consume(len + usize::from(end.is_some()));
                if self.bytes.len() as u64 > MAX_LINE {
                    return Err(format!("line {} is longer than {}", self.number, human_size(MAX_LINE)));
                }
            }
            if end == Some(b'\r') && self.reader.fill_buf().is_ok_and(|rest| rest.starts_with(b"\n")) {
                self.reader.consume(1);
            }
            self.text.replace_range(.., &String::from_utf8_lossy(&self.bytes));
            if fields(&self.text).next().is_some() {
                return Ok(Some(&self.text));
            }
            if end.is_none() {
                return Ok(None);
            }
        }
    }

    /// Reads the next line that is no comment with `parse`.
    fn parse<V>(&mut self, parse: impl FnOnce(&str) -> Result<V, String>) -> Result<Option<V>, String> {
        while let Some(line) = self.next()? {
            let data = line.split('%').next().unwrap_or_default();
            if fields(data).next().is_some() {
                return parse(data).map(Some).map_err(|cause| format!("line {} {cause}", self.number));
            }
        }
        Ok(None)
    }
}

fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || matches!(letter, ',' | ';' | '"'))
        .filter(|field| !field.is_empty())
}

fn shown(field: &str) -> String {
    field.chars().take(40).flat_map(char::escape_debug).collect()
}

/// Splits a line into exactly `count` fields, which is at most three.
fn split(line: &str, count: usize) -> Result<[&str; 3], String> {
    let (mut found, total) = (fields(line), fields(line).count());
    if total != count {
        return Err(format!("has {total} fields where {count} belong: `{}`", shown(line)));
    }
    Ok(std::array::from_fn(|_| found.next().unwrap_or_default()))
}

fn whole(field: &str, what: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64, String> {
    let number = field.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!("has `{}` where {what} from {} to {} belongs", shown(field), range.start(), range.end())
    })
}

fn value(field: &str) -> Result<f32, String> {
    // Fortran writes a D for the exponent.
    let value = field.parse().or_else(|_| field.replace(['d', 'D'], "e").parse::<f32>()).ok();
    value
        .filter(|value| value.abs() <= MAX_VALUE)
        .ok_or_else(|| format!("has `{}` where a number within ±{MAX_VALUE:e} belongs", shown(field)))
}

/// Whether entries have values, and the sign of each one's mirror image if it has one.
fn banner(lines: &mut Lines<impl BufRead>) -> Result<(bool, Option<f32>), String> {
    for _ in 0..LINES_BEFORE_BANNER {
        let Some(line) = lines.next()? else { break };
        let line = line.to_ascii_lowercase();
        let words: Vec<_> = fields(&line).map(shown).collect();
        let words: Vec<_> =
            words.iter().map(|word| word.trim_start_matches('%')).filter(|word| !word.is_empty()).collect();
        let ["matrixmarket", rest @ ..] = &words[..] else { continue };
        let ["matrix", "coordinate", field, symmetry] = rest else {
            let banner = rest.join(" ");
            return Err(format!("its banner says `{banner}`, not `matrix coordinate FIELD SYMMETRY`"));
        };
        let has_values = match *field {
            "real" | "double" | "integer" => true,
            "pattern" => false,
            _ => return Err(format!("its values are `{field}`, not real, integer or pattern")),
        };
        return match *symmetry {
            "general" => Ok((has_values, None)),
            "symmetric" | "hermitian" => Ok((has_values, Some(1.0))),
            "skew-symmetric" => Ok((has_values, Some(-1.0))),
            _ => Err(format!("it is `{symmetry}`, not general, symmetric or skew-symmetric")),
        };
    }
    Err("it does not start with `%%MatrixMarket` (if it is compressed, unpack it first)".into())
}

/// `free_bytes` is the memory that the matrix may take.
pub fn read(file: impl Read, free_bytes: u64) -> Result<Matrix, String> {
    let reader = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let mut lines = Lines { reader, bytes: Vec::new(), text: String::new(), number: 0 };
    let (has_values, mirror) = banner(&mut lines)?;
    let sizes = lines.parse(|line| {
        let [rows, width, count] = split(line, 3)?;
        let size = |field| whole(field, "a size", 1..=MAX_ROWS);
        Ok((size(rows)?, size(width)?, whole(count, "a count of entries", 1..=1 << 40)?))
    })?;
    let (rows, width, count) = sizes.ok_or("it ends before the line with its size")?;
    if mirror.is_some() && rows != width {
        return Err(format!("it is symmetric, but has {rows} rows and {width} columns"));
    }
    let needed = Matrix::footprint(rows, width, count * if mirror.is_some() { 2 } else { 1 });
    if needed > free_bytes.into() {
        let (needed, free) = (human_size(needed), human_size(free_bytes));
        return Err(format!("it takes {needed} of memory, and {free} is free"));
    }
    let entry = |line: &str| {
        let [row, column, given] = split(line, 2 + usize::from(has_values))?;
        let (row, column) = (whole(row, "a row", 1..=rows)?, whole(column, "a column", 1..=width)?);
        Ok((row as u32 - 1, column as u32 - 1, if has_values { value(given)? } else { 1.0 }))
    };
    let mut entries: Vec<Entry> = Vec::new();
    for done in 0..count {
        let (row, column, value) =
            lines.parse(entry)?.ok_or_else(|| format!("it ends after {done} of its {count} entries"))?;
        entries.push((row, column, value));
        entries.extend(mirror.filter(|_| row != column).map(|sign| (column, row, sign * value)));
    }
    lines.parse(|_| Err::<(), _>(format!("comes after the last of its {count} entries")))?;
    Ok(Matrix::new(rows as usize, width as usize, &entries))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 3\n1 1 1.5\n2 3 -2e1\n1 2 4\n";

    fn parsed(text: &str) -> Result<Matrix, String> {
        // The reads are so short that lines and their endings straddle them.
        let pieces = text.as_bytes().chunks(5.max(text.len() / 100));
        let empty: Box<dyn Read> = Box::new(std::io::empty());
        read(pieces.fold(empty, |all, piece| Box::new(all.chain(piece))), 1 << 30)
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let values = vec![1.5, 4.0, -20.0];
        let expected = Matrix { row_starts: vec![0, 2, 3], columns: vec![0, 1, 2], values, width: 3 };
        for text in [
            CLEAN.into(),
            CLEAN.trim_end().into(),
            CLEAN.to_uppercase(),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "\r"),
            CLEAN.replace('\n', " \n\n,,\n  "),
            CLEAN.replace(' ', "\t"),
            CLEAN.replace(' ', ", "),
            CLEAN.replace(' ', "\u{a0}"),
            CLEAN.replace("2e1", "2D+01 % twenty"),
            format!("\u{feff}{CLEAN}"),
            format!("My matrix\n{CLEAN}% the end\n"),
        ] {
            assert_eq!(parsed(&text).as_ref(), Ok(&expected), "{text:?}");
        }
        let wide = Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(read(&wide[..], 1 << 30), Ok(expected));
    }

    #[test]
    fn symmetry_mirrors_all_but_the_diagonal() {
        let mirrored = |kind: &str, entries: &str| {
            parsed(&format!("%%MatrixMarket matrix coordinate {kind}\n2 2 2\n{entries}"))
        };
        assert_eq!(
            mirrored("pattern symmetric", "1 1\n2 1"),
            Ok(Matrix::new(2, 2, &[(0, 0, 1.0), (0, 1, 1.0), (1, 0, 1.0)]))
        );
        assert_eq!(mirrored("integer skew-symmetric", "2 1 3\n2 2 0").unwrap().values, [-3.0, 3.0, 0.0]);
    }

    #[test]
    fn what_is_wrong_or_could_be_misread_is_named() {
        for (old, new, cause) in [
            ("%%MatrixMarket", "", "does not start with"),
            ("coordinate", "array", "banner says `matrix array real general`"),
            ("real", "complex", "`complex`"),
            ("general", "symmetric", "2 rows and 3 columns"),
            ("1.5", "1,5", "line 4 has 4 fields where 3 belong"),
            ("1.5", "nan", "line 4 has `nan`"),
            ("1.5", "1e39", "within ±1e28"),
            ("1 2 4", "0 2 4", "line 6 has `0` where a row from 1 to 2"),
            ("1 2 4", "1 4 4", "a column from 1 to 3"),
            ("2 3 3", "2 3 4", "ends after 3 of its 4 entries"),
            ("2 3 3", "2 3 2", "line 6 comes after the last"),
            ("2 3 3", "2000000000 3 3", "of memory"),
            ("2 3 3", "2 3 99999999999999999999", "a count of entries"),
            ("a comment", &"x".repeat(2 << 20), "line 2 is longer"),
        ] {
            let refusal = parsed(&CLEAN.replace(old, new).replace('\n', "\r\n")).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
