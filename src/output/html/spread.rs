//! Each row's latencies, from the least to the most.

use maud::{Markup, html};

use super::axis::Axis;
use super::{COLOURS, curves};
use crate::model::{View, human_size, significant};

const PITCH: f64 = 15.0;
const MAX_LINES: usize = 64;
const QUANTILES: [&str; 5] = ["min", "p50", "p99", "p999", "max"];

pub fn chart(rows: &[View]) -> Markup {
    let swept = curves::swept(rows);
    let line = |row: &View| {
        let figures = QUANTILES.map(|quantile| row.figure(&format!("latency_us/{quantile}")));
        let size = row.figure("bytes").map(|bytes| human_size(bytes as u64)).unwrap_or_default();
        let figures = figures.into_iter().collect::<Option<Vec<_>>>()?;
        Some((format!("{size} {}", curves::name(row, &swept)), figures))
    };
    let lines = Vec::from_iter(rows.iter().filter_map(line));
    if lines.is_empty() {
        return html! {};
    }
    let (all, lines) = (lines.len(), &lines[..lines.len().min(MAX_LINES)]);
    let left =
        lines.iter().map(|line| 6.0 * line.0.chars().count() as f64 + 8.0).fold(52.0, f64::max).min(220.0);
    let x = Axis::logarithmic(lines.iter().flat_map(|line| line.1.iter().copied()), [left, 392.0]);
    let bottom = PITCH * lines.len() as f64 + 6.0;
    html! { figure {
        svg.spread viewBox={ "0 0 420 " (bottom + 20.0) } role="img" aria-label="The distribution of latency" {
            g.grid { @for (value, label) in &x.ticks {
                line x1=(x.place(*value)) x2=(x.place(*value)) y1="0" y2=(bottom) {}
                text x=(x.place(*value)) y=(bottom + 14.0) text-anchor="middle" { (label) }
            } }
            @for (index, (name, figures)) in lines.iter().enumerate() {
                @let y = PITCH * (index as f64 + 0.7);
                @let at = |quantile: usize| x.place(figures[quantile]);
                text x=(left - 6.0) y=(y + 4.0) text-anchor="end" { (name) }
                g stroke=(COLOURS[0]) {
                    title { @for (name, figure) in QUANTILES.iter().zip(figures) { (name) " " (significant(*figure)) " " } }
                    @for (quantile, width) in [(4, 1), (3, 4), (2, 9)] {
                        line x1=(at(0)) x2=(at(quantile)) y1=(y) y2=(y) stroke-width=(width) {}
                    }
                    line x1=(at(1)) x2=(at(1)) y1=(y - 6.0) y2=(y + 6.0) stroke=(COLOURS[1]) stroke-width="2" {}
                }
            }
        }
        figcaption {
            "Latency in µs, from the least: thick to p99, thinner to p99.9, and a line to the most. The mark is the median."
            @if all > lines.len() { " These are the first " (lines.len()) " of " (all) " rows." }
        }
    } }
}
