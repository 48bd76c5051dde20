//! A scan's pairs, coloured by how much worse than typical they are.

use maud::{Markup, html};

use crate::model::{ScanSummary, median, significant};

/// The scale is fixed, so that a healthy fabric's noise does not look like a fault.
const DARKEST: f32 = 0.5;
const SHADES: [[f32; 3]; 3] = [[222.0, 235.0, 247.0], [253.0, 174.0, 97.0], [165.0, 0.0, 38.0]];

pub fn maps(scan: &ScanSummary) -> Markup {
    html! {
        .figures {
            (map(scan, &scan.heat_map.gbit_per_s, "Gb/s", |figure, typical| 1.0 - figure / typical))
            (map(scan, &scan.heat_map.latency_us, "µs", |figure, typical| 1.0 - typical / figure))
        }
        p {
            "A line is a sender, and a column a receiver, in the order of the table. A blank cell was not measured."
            @if scan.heat_map.endpoints_per_cell > 1 {
                " Each is " (scan.heat_map.endpoints_per_cell) " endpoints, and a cell shows its worst pair."
            }
        }
    }
}

fn colour(shortfall: f32) -> String {
    let place = 2.0 * (shortfall / DARKEST).clamp(0.0, 1.0);
    let (from, share) = if place < 1.0 { (0, place) } else { (1, place - 1.0) };
    let channel =
        |index: usize| (SHADES[from][index] * (1.0 - share) + SHADES[from + 1][index] * share) as u8;
    format!("#{:02x}{:02x}{:02x}", channel(0), channel(1), channel(2))
}

fn map(scan: &ScanSummary, cells: &[Vec<Option<f32>>], unit: &str, shortfall: fn(f32, f32) -> f32) -> Markup {
    let mut figures = Vec::from_iter(cells.iter().flatten().flatten().copied());
    let Some(typical) = median(&mut figures) else { return html! {} };
    let name = |cell: usize| {
        let first = scan.endpoints.get(cell.saturating_mul(scan.heat_map.endpoints_per_cell));
        first.map(|record| record.endpoint.to_string()).unwrap_or_default()
    };
    let stops = [0.0, 0.5, 1.0].map(|share| colour(share * DARKEST)).join(",");
    let gradient = format!("background:linear-gradient(90deg,{stops})");
    html! { figure {
        svg.matrix.heat viewBox={ "0 0 " (cells.len()) " " (cells.len()) } role="img" aria-label={ "Each pair in " (unit) } {
            @for (y, line) in cells.iter().enumerate() {
                @for (x, figure) in line.iter().enumerate().filter_map(|(x, figure)| Some((x, (*figure)?))) {
                    rect x=(x) y=(y) width="1" height="1" fill=(colour(shortfall(figure, typical))) {
                        title { (name(y)) " to " (name(x)) ": " (significant(figure)) }
                    }
                }
            }
        }
        figcaption {
            "The typical " (significant(typical)) " " (unit) " " span.scale style=(gradient) {} " half as fast, or worse"
        }
    } }
}
