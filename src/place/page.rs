//! A placement as one HTML file that needs no network and no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::record::Placement;
use super::{charts, tables};
use crate::results::{Document, spelled};

pub fn render(document: &Document, placement: &Placement) -> String {
    let environment = &document.environment;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Rank placement" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Rank placement" }
                p { "Railgauge " (environment.version) ", " (environment.started) ": " code { (environment.command) } }
                @for finding in &document.findings {
                    p { strong { (spelled(finding.severity)) ": " } (finding.message) }
                }
                (sections(placement))
            }
        }
    };
    page.into_string() + "\n"
}

/// The part of the page that is about the placement.
fn sections(placement: &Placement) -> Markup {
    html! {
        @if let Some(plan) = &placement.plan {
            h2 { "The traffic matrix" }
            (charts::matrices(&plan.matrix))
        }
        @if !placement.sweep.is_empty() {
            h2 { "Where placement pays" }
            (charts::sweep(&placement.sweep))
        }
        @for table in tables::of(placement) {
            h2 { (table.heading) }
            table { @for (index, row) in table.rows.iter().enumerate() {
                tr { @for (column, cell) in row.iter().enumerate() {
                    @let is_figure = column >= table.labels;
                    @if index == 0 { th.number[is_figure] { (cell) } } @else { td.number[is_figure] { (cell) } }
                } }
            } }
            @if !table.note.is_empty() { p { (table.note) } }
        }
    }
}
