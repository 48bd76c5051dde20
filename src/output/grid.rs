//! Rows that are shown together as a matrix, one cell each.

use tabled::builder::Builder;

use crate::model::{GridCell, Tabular};

/// A matrix, or else the titles and a line for each row.
pub fn table(rows: &[&dyn Tabular]) -> Builder {
    matrix(rows).unwrap_or_else(|| {
        let mut builder = Builder::new();
        builder.push_record(rows[0].cells().into_iter().map(|cell| cell.title));
        rows.iter().for_each(|row| builder.push_record(row.cells().into_iter().map(|cell| cell.text)));
        builder
    })
}

/// None for rows that have a line each. A cell with no row is a dash.
pub fn matrix(rows: &[&dyn Tabular]) -> Option<Builder> {
    let cells = rows
        .iter()
        .map(|row| row.grid_cell())
        .collect::<Option<Vec<_>>>()
        .filter(|cells| !cells.is_empty())?;
    let distinct = |label: fn(&GridCell) -> &str| {
        let mut seen = std::collections::HashSet::new();
        Vec::from_iter(cells.iter().map(label).filter(|&label| seen.insert(label)))
    };
    let (mut builder, columns) = (Builder::new(), distinct(|cell| &cell.column));
    builder.push_record([""].into_iter().chain(columns.iter().copied()));
    for line in distinct(|cell| &cell.line) {
        let text = |column: &&str| {
            cells
                .iter()
                .find(|cell| cell.line == line && cell.column == *column)
                .map_or("-", |cell| &cell.text)
        };
        builder.push_record([line].into_iter().chain(columns.iter().map(text)));
    }
    Some(builder)
}
