//! A table's figures against size, with the ceiling drawn in.

use std::collections::HashMap;

use maud::{Markup, html};

use super::COLOURS;
use super::axis::Axis;
use crate::model::{Field, View, human_size, significant};

const ACROSS: [f64; 2] = [52.0, 392.0];
const UP: [f64; 2] = [214.0, 10.0];

struct Series<'a> {
    name: String,
    /// The rows with their sizes, in order of size.
    rows: Vec<(f64, &'a View)>,
}

pub fn charts(rows: &[View]) -> Markup {
    let series = series(rows);
    if series.iter().all(|series| series.rows.len() < 2) {
        return html! {};
    }
    let has = |field| rows[0].figure(field).is_some();
    let is_about_latency = rows[0].text("test").is_some_and(|test| test == "lat");
    html! {
        @if rows[0].typical_latency().is_some() {
            @let caption = if has("latency_us/p50") { "Median latency in µs" } else { "Mean latency in µs" };
            (chart(&series, caption, View::typical_latency, true))
        }
        @if has("bus_gbit_per_s") {
            (chart(&series, "Bus bandwidth in Gb/s", |row| row.figure("bus_gbit_per_s"), false))
        } @else if has("gbit_per_s") && !is_about_latency {
            (chart(&series, "Bandwidth in Gb/s", |row| row.figure("gbit_per_s"), false))
        }
    }
}

/// The settings that differ between rows of one size. Others, such as the default depth, only follow the size.
pub fn swept(rows: &[View]) -> Vec<&'static str> {
    let mut firsts = HashMap::new();
    let pairs = Vec::from_iter(rows.iter().map(|row| (row, *firsts.entry(row.text("bytes")).or_insert(row))));
    let differs = |name: &&str| pairs.iter().any(|(row, first)| row.get(name) != first.get(name));
    Field::identifying().map(|field| field.path).filter(differs).collect()
}

pub fn name(row: &View, swept: &[&str]) -> String {
    Vec::from_iter(swept.iter().filter_map(|name| Some(format!("{name} {}", row.text(name)?)))).join(", ")
}

fn series(rows: &[View]) -> Vec<Series<'_>> {
    let (swept, mut all, mut places) = (swept(rows), Vec::new(), HashMap::new());
    for row in rows {
        let Some(bytes) = row.figure("bytes").filter(|&bytes| bytes > 0.0) else { continue };
        let place = *places.entry(name(row, &swept)).or_insert_with_key(|name| {
            all.push(Series { name: name.clone(), rows: Vec::new() });
            all.len() - 1
        });
        all[place].rows.push((bytes, row));
    }
    all.iter_mut().for_each(|series| series.rows.sort_by(|one, other| one.0.total_cmp(&other.0)));
    all
}

fn chart(series: &[Series], caption: &str, figure: fn(&View) -> Option<f64>, is_latency: bool) -> Markup {
    let ceiling = |row: &View| row.figure("ceiling_gbit_per_s").filter(|_| !is_latency);
    let rows = || series.iter().flat_map(|series| &series.rows);
    let heights = rows().flat_map(|(_, row)| [figure(row), ceiling(row)]).flatten();
    let x = Axis::of_sizes(rows().map(|row| row.0), ACROSS);
    let y = if is_latency { Axis::logarithmic(heights, UP) } else { Axis::from_zero(heights, UP) };
    let points = |series: &Series, figure: &dyn Fn(&View) -> Option<f64>| {
        let point =
            |&(bytes, row): &(f64, &View)| Some(format!("{},{} ", x.place(bytes), y.place(figure(row)?)));
        String::from_iter(series.rows.iter().filter_map(point))
    };
    let coloured = || series.iter().zip(COLOURS.iter().cycle());
    html! { figure {
        svg.curves viewBox="0 0 420 238" role="img" aria-label=(caption) {
            g.grid {
                @for (value, label) in &y.ticks {
                    line x1=(ACROSS[0]) x2=(ACROSS[1]) y1=(y.place(*value)) y2=(y.place(*value)) {}
                    text x=(ACROSS[0] - 6.0) y=(y.place(*value) + 4.0) text-anchor="end" { (label) }
                }
                @for (value, label) in &x.ticks { text x=(x.place(*value)) y="232" text-anchor="middle" { (label) } }
            }
            @for (series, colour) in coloured() {
                @let limit = points(series, &ceiling);
                @if !limit.is_empty() { polyline.ceiling points=(limit) fill="none" stroke=(colour) {} }
                polyline points=(points(series, &figure)) fill="none" stroke=(colour) stroke-width="2" {}
                @for (bytes, value) in series.rows.iter().filter_map(|(bytes, row)| Some((*bytes, figure(row)?))) {
                    circle cx=(x.place(bytes)) cy=(y.place(value)) r="2.5" fill=(colour) {
                        title { (human_size(bytes as u64)) ": " (significant(value)) " " (series.name) }
                    }
                }
            }
        }
        figcaption {
            (caption) ", against size."
            @if rows().any(|(_, row)| ceiling(row).is_some()) { " Dashed: what the link and PCIe allow." }
            @if series.len() > 1 {
                @for (series, colour) in coloured() { br; span style={ "color:" (colour) } { "● " } (series.name) }
            }
        }
    } }
}
