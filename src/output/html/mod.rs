//! One HTML file that needs no network and no script.

mod axis;
mod curves;
mod heat;
mod spread;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{grid, table};
use crate::model::{Document, Finding, Tabular, View, spelled};

/// Okabe and Ito's palette, whose colours readers who are colour-blind can tell apart.
pub const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f"];
/// A longer table starts folded.
const MAX_OPEN_LINES: usize = 40;

pub fn render(documents: &[Document]) -> String {
    let mut findings = Vec::from_iter(documents.iter().flat_map(|document| {
        let file = document.environment.file.as_deref().filter(|_| documents.len() > 1);
        document.findings.iter().map(move |finding| (file, finding))
    }));
    findings.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.severity));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "Railgauge" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Railgauge" }
                section #findings {
                    @for (file, it) in &findings { (finding(*file, it)) }
                    @if findings.is_empty() { p { "No findings." } }
                }
                @for document in documents { section { (sections(document)) } }
            }
        }
    };
    page.into_string() + "\n"
}

fn finding(file: Option<&str>, finding: &Finding) -> Markup {
    html! { p.finding.(spelled(finding.severity)) {
        strong { (spelled(finding.severity)) ": " }
        @if let Some(file) = file { (file) ": " }
        (finding.message)
        @if !finding.code.is_empty() { " " code { "[" (finding.code) "]" } }
        @if let Some(remedy) = &finding.remedy { br; "Try: " (remedy) }
    } }
}

fn sections(document: &Document) -> Markup {
    let environment = &document.environment;
    let rows = Vec::from_iter(document.unsummarised(0));
    html! {
        hr;
        p {
            @if let Some(file) = &environment.file { strong { (file) } br; }
            "Railgauge " (environment.version) ", " (environment.started) ": " code { (environment.command) }
        }
        @if !environment.ranks.is_empty() {
            details open[environment.ranks.len() <= 4] {
                summary { "Ranks: " (environment.ranks.len()) }
                ol start="0" { @for record in &environment.ranks { li { (table::describe_rank(record)) } } }
            }
        }
        @if let Some(scan) = &document.scan {
            @let endpoints = Vec::from_iter(scan.endpoints.iter().map(|it| it as &dyn Tabular));
            h2 { "Each pair of the scan" }
            (heat::maps(scan))
            @if let Some(first) = endpoints.first() { h2 { (first.heading()) } (lines(&endpoints)) }
        }
        @for rows in rows.chunk_by(|one, other| table::share_a_table(&one.tabular(), &other.tabular())) {
            @let views = Vec::from_iter(rows.iter().map(View::of));
            h2 { (rows[0].tabular().heading()) }
            .figures { (curves::charts(&views)) (spread::chart(&views)) }
            (lines(&Vec::from_iter(rows.iter().map(|row| row.tabular()))))
        }
        @for line in table::legend(&document.shown()) { p { small { (line) } } }
        @if let Some(placement) = &document.placement { (super::placement::sections(placement)) }
    }
}

fn lines(rows: &[&dyn Tabular]) -> Markup {
    html! { details open[rows.len() <= MAX_OPEN_LINES] {
        summary { "Rows: " (rows.len()) }
        (cells(&Vec::from(grid::table(rows)), 0))
    } }
}

/// The first of the `rows` has the titles. So many columns at the left are `labels`, and the rest figures.
pub fn cells(rows: &[Vec<String>], labels: usize) -> Markup {
    html! { table { @for (index, row) in rows.iter().enumerate() {
        tr { @for (column, cell) in row.iter().enumerate() {
            @let is_figure = column >= labels;
            @if index == 0 { th.number[is_figure] { (cell) } } @else { td.number[is_figure] { (cell) } }
        } }
    } } }
}
