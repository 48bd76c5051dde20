//! Tables for people. Columns have fixed widths, so that each row can be printed as soon as it is measured.

use super::describe;
use crate::plan::{Pinning, Test};
use crate::results::{Document, Environment, Link, RankRecord, Row, Sharing, spelled};

pub struct Cell {
    pub title: &'static str,
    width: usize,
    pub text: String,
}

pub fn render(document: &Document) -> String {
    let earlier = [None].into_iter().chain(document.results.iter().map(Some));
    let rows: String =
        earlier.zip(&document.results).map(|(earlier, row)| continuation(earlier, row)).collect();
    let findings: String = document.findings.iter().map(describe).collect();
    format!(
        "{}{rows}{}{findings}",
        preamble(&document.environment),
        if findings.is_empty() { "" } else { "\n" }
    )
}

pub fn preamble(environment: &Environment) -> String {
    const LISTED: usize = 8;
    let mut text =
        format!("railgauge {}, {}: {}\n", environment.version, environment.started, environment.command);
    for (rank, record) in environment.ranks.iter().enumerate().take(LISTED) {
        text += &format!("rank {rank}: {}\n", describe_rank(record));
    }
    if environment.ranks.len() > LISTED {
        text += &format!("and {} more ranks, which the JSON lists\n", environment.ranks.len() - LISTED);
    }
    text
}

pub fn describe_rank(record: &RankRecord) -> String {
    let adapter = record.adapter.as_ref().map(|adapter| {
        let rate = record.link_gbit_per_s.map(|rate| format!(" at {rate} Gb/s")).unwrap_or_default();
        format!(
            ", {}:{} ({}{rate}, firmware {})",
            adapter.device,
            adapter.port,
            link_name(adapter.link),
            adapter.firmware
        )
    });
    format!("{}, CPU {}{}", record.host, record.cpu, adapter.unwrap_or_default())
}

fn link_name(link: Link) -> &'static str {
    match link {
        Link::Infiniband => "InfiniBand",
        Link::Roce => "RoCE",
        Link::Unknown => "an unknown vendor's device",
        Link::SoftRoce => "Soft-RoCE",
        Link::SharedMemory => "shared memory",
    }
}

/// The lines that `row` adds after `earlier`: with a heading if it starts another table.
pub fn continuation(earlier: Option<&Row>, row: &Row) -> String {
    let cells = cells(row);
    let line = |text: fn(&Cell) -> &str| {
        let padded = cells.iter().map(|cell| format!("{:>1$}", text(cell), cell.width));
        padded.collect::<Vec<_>>().join(" ") + "\n"
    };
    match earlier {
        Some(earlier) if share_a_table(earlier, row) => line(|cell| &cell.text),
        _ => format!("\n{}\n{}{}", heading(row), line(|cell| cell.title), line(|cell| &cell.text)),
    }
}

pub fn share_a_table(earlier: &Row, row: &Row) -> bool {
    heading(earlier) == heading(row) && is_concurrent(earlier) == is_concurrent(row)
}

fn is_concurrent(row: &Row) -> bool {
    row.threads > 1 || row.pairs > 1
}

pub fn heading(row: &Row) -> String {
    let measure = match row.test {
        Test::Lat if row.op.fetches() => "latency in µs, whole round trip",
        Test::Lat => "latency in µs, half a round trip",
        Test::Bw => "bandwidth",
    };
    let mut parts = vec![
        row.direction.to_string(),
        link_name(row.link).into(),
        spelled(row.path),
        format!("mem {}", row.mem),
    ];
    parts.extend(row.mtu.map(|mtu| format!("{}, MTU {mtu}", row.qp_type.to_string().to_uppercase())));
    parts.extend((row.srq == Some(true)).then(|| "shared receive queue".into()));
    parts.extend((row.pin != Pinning::Cores).then(|| format!("pin {}", row.pin)));
    format!("{} {measure} ({})", row.op, parts.join(", "))
}

pub fn cells(row: &Row) -> Vec<Cell> {
    let cell = |title, width, text: &dyn ToString| Cell { title, width, text: text.to_string() };
    let figure = |title, value| cell(title, 9, &significant(value));
    let mut cells =
        vec![cell("bytes", 10, &row.bytes), cell("depth", 5, &row.depth), cell("qps", 4, &row.qps)];
    if is_concurrent(row) {
        let cores = row.cores.zip(row.sharing).map_or("-".into(), |(cores, sharing)| match sharing {
            Sharing::None => cores.to_string(),
            Sharing::Siblings => format!("{cores} (SMT)"),
            Sharing::Cpu => format!("{cores} (shared)"),
        });
        cells.extend([
            cell("pairs", 5, &row.pairs),
            cell("threads", 7, &row.threads),
            cell("cores", 11, &cores),
        ]);
    }
    cells.push(cell("iterations", 11, &row.iterations));
    match row.latency_us {
        Some(latency) => cells.extend([
            figure("min", latency.min),
            figure("p50", latency.p50),
            figure("mean", latency.mean),
            figure("p99", latency.p99),
            figure("p99.9", latency.p999),
            figure("max", latency.max),
            figure("stdev", latency.stdev),
        ]),
        None => cells.push(figure("Gb/s", row.gbit_per_s)),
    }
    if row.test == Test::Bw || is_concurrent(row) {
        cells.push(cell("Mmsg/s", 10, &significant(row.mmsg_per_s)));
    }
    cells.extend(row.fairness.map(|fairness| cell("fairness", 8, &format!("{fairness:.3}"))));
    let doubt = if row.steady { "" } else { "?" };
    cells.push(cell(
        "±%",
        6,
        &row.uncertainty_percent.map_or("?".into(), |percent| format!("{percent:.2}{doubt}")),
    ));
    cells.push(cell(
        "verified",
        8,
        &row.verified.map_or("-", |is_right| if is_right { "yes" } else { "WRONG" }),
    ));
    cells
}

/// Four significant digits, and all that a whole number has, so that nothing small rounds to 0.
fn significant(value: f64) -> String {
    let decimals = if value > 0.0 { (3.0 - value.log10().floor()).clamp(0.0, 12.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn small_figures_keep_their_digits() {
        let shown = [0.000_412_34, 0.0612, 1.0, 99.974, 123_456.7, 0.0].map(super::significant);
        assert_eq!(shown, ["0.0004123", "0.06120", "1.000", "99.97", "123457", "0"]);
    }
}
