//! Rows that are shown together as a matrix, one cell each.

use tabled::builder::Builder;

use crate::model::{GridCell, Tabular, distinct};

/// A matrix, or else the titles and a line for each row.
pub fn table(rows: &[&dyn Tabular]) -> Builder {
    matrix(rows).unwrap_or_else(|| {
        let mut builder = Builder::new();
        builder.push_record(rows[0].cells().into_iter().map(|cell| cell.title));
        rows.iter().for_each(|row| builder.push_record(row.cells().into_iter().map(|cell| cell.text)));
        builder
    })
}

/// Returns None for rows that have a line each. A cell of the matrix that has no row is a dash.
pub fn matrix(rows: &[&dyn Tabular]) -> Option<Builder> {
    let cells: Vec<GridCell> = rows.iter().map(|row| row.grid_cell()).collect::<Option<_>>()?;
    let columns = distinct(cells.iter().map(|cell| &cell.column[..]));
    let mut builder = Builder::new();
    builder.push_record([""].into_iter().chain(columns.iter().copied()));
    for line in distinct(cells.iter().map(|cell| &cell.line[..])) {
        let cell = |column: &&str| cells.iter().find(|cell| cell.line == line && cell.column == *column);
        let texts = columns.iter().map(|column| cell(column).map_or("-", |cell| &cell.text));
        builder.push_record([line].into_iter().chain(texts));
    }
    (!cells.is_empty()).then_some(builder)
}
