//! Tables whose titles say what each column holds, and in which unit.

use super::text::Line;
use crate::model::OtherRow;

/// A title in lower case with no spaces, its field, and the factor to that field's unit.
pub type Column = (&'static str, &'static str, f64);

pub const IGNORED: Column = ("", "", 0.0);
/// The factor of a column of whole numbers.
pub const COUNT: f64 = 0.0;
pub const GIGABITS_IN_A_MEGABYTE: f64 = 8e-3;

/// Splits a header into columns. Titles contain spaces, so each is matched with the `known` ones, or ends at its unit.
pub fn titles(line: &str, known: &[Column]) -> Result<Vec<Column>, String> {
    let line = line.to_lowercase().replace(|it: char| it.is_whitespace() || "#,;\"".contains(it), "");
    let (mut rest, mut columns) = (&line[..], Vec::new());
    while !rest.is_empty() {
        let column =
            known.iter().filter(|column| rest.starts_with(column.0)).max_by_key(|column| column.0.len());
        let length = column.map(|column| column.0.len()).or_else(|| Some(rest.find([')', ']'])? + 1));
        rest = &rest[length.ok_or_else(|| format!("the column `{}` is not known", rest.escape_debug()))?..];
        columns.push(*column.unwrap_or(&IGNORED));
    }
    if columns.iter().any(|column| column.2 > 0.0) {
        Ok(columns)
    } else {
        Err(format!("no column of `{}` is in a known unit", line.escape_debug()))
    }
}

pub fn cells(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn figure(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|figure| (0.0..1e18).contains(figure))
}

/// Reads a line into a copy of `base`, which `amend` may then change. Before the header, no line is a row.
pub fn read(base: &OtherRow, columns: &[Column], line: &str, amend: impl FnOnce(&mut OtherRow)) -> Line {
    let cells = cells(line);
    match row(base, columns, &cells) {
        _ if columns.is_empty() => Line::Other,
        Some(mut row) => {
            amend(&mut row);
            Line::Row(row)
        }
        None => Line::of(None, &cells),
    }
}

/// Returns None unless there is exactly one cell for each column.
fn row(base: &OtherRow, columns: &[Column], cells: &[&str]) -> Option<OtherRow> {
    let mut row = Some(base.clone()).filter(|_| cells.len() == columns.len())?;
    for (&(_, field, factor), cell) in columns.iter().zip(cells) {
        match field {
            "" => {}
            "verified" => {
                row.set(field, ["fail", "pass"].iter().position(|it| it.eq_ignore_ascii_case(cell))? == 1)
            }
            _ if factor == COUNT => row.set(field, cell.parse::<u64>().ok()?),
            _ => row.set(field, figure(cell)? * factor),
        }
    }
    Some(row)
}
