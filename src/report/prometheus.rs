//! Prometheus's text format, as the node exporter's text-file collector reads it. Units are its base units.

use std::collections::HashMap;
use std::fmt::Write;

use serde::Deserialize;

use crate::results::{Document, RailRecord, Severity, View, spelled};

/// A metric's name, its help, and its fields: each with the factor to its unit, and a label of its own.
type Metric = (&'static str, &'static str, &'static [(&'static str, f64, &'static str)]);

const METRICS: [Metric; 11] = [
    ("bandwidth_bits_per_second", "Payload bandwidth.", &[("gbit_per_s", 1e9, "")]),
    ("bus_bandwidth_bits_per_second", "A collective's bus bandwidth.", &[("bus_gbit_per_s", 1e9, "")]),
    ("messages_per_second", "Message rate.", &[("mmsg_per_s", 1e6, "")]),
    ("ceiling_ratio", "The share of what the link and PCIe allow.", &[("ceiling_percent", 0.01, "")]),
    (
        "latency_seconds",
        "Latency.",
        &[
            ("latency_us/min", 1e-6, r#"statistic="min""#),
            ("latency_us/p50", 1e-6, r#"statistic="p50""#),
            ("latency_us/mean", 1e-6, r#"statistic="mean""#),
            ("latency_us/p99", 1e-6, r#"statistic="p99""#),
            ("latency_us/p999", 1e-6, r#"statistic="p999""#),
            ("latency_us/max", 1e-6, r#"statistic="max""#),
        ],
    ),
    ("weakest_bandwidth_bits_per_second", "Of a row's weakest pair.", &[("weakest/gbit_per_s", 1e9, "")]),
    ("weakest_latency_seconds", "The median of a row's weakest pair.", &[("weakest/p50_us", 1e-6, "")]),
    ("verified", "Whether the payload arrived right.", &[("verified", 1.0, "")]),
    (
        "endpoint_bandwidth_bits_per_second",
        "An endpoint's median over its peers.",
        &[("send_gbit_per_s", 1e9, r#"way="send""#), ("receive_gbit_per_s", 1e9, r#"way="receive""#)],
    ),
    ("endpoint_latency_seconds", "An endpoint's median over its peers.", &[("latency_us", 1e-6, "")]),
    ("change_ratio", "A figure's change on its baseline.", &[("change_percent", 0.01, "")]),
];

pub fn render(documents: &[Document]) -> String {
    let (mut text, rows) = (String::new(), labelled(documents));
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        if !samples.is_empty() {
            _ = writeln!(text, "# HELP railgauge_{name} {help}\n# TYPE railgauge_{name} gauge");
        }
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            _ = writeln!(text, "railgauge_{name}{labels} {value}");
        }
    };
    for (name, help, fields) in METRICS {
        let samples = rows.iter().flat_map(|(labels, row)| {
            fields.iter().filter_map(move |&(field, factor, own)| {
                let value = row.figure(field).or_else(|| row.get(field)?.as_bool().map(f64::from))?;
                Some((
                    if own.is_empty() { labels.clone() } else { format!("{labels},{own}") },
                    value * factor,
                ))
            })
        });
        family(name, help, samples.collect());
    }
    let rails = Vec::from_iter(rows.iter().flat_map(|(labels, row)| {
        let rails = row.get("rails").and_then(|rails| Vec::<RailRecord>::deserialize(rails).ok());
        rails
            .into_iter()
            .flatten()
            .map(move |rail| (format!("{labels},{}", label("rail", &rail.device)), rail))
    }));
    let rates = rails.iter().map(|(labels, rail)| (labels.clone(), rail.gbit_per_s * 1e9));
    family("rail_bandwidth_bits_per_second", "Payload bandwidth of one rail's pairs.", rates.collect());
    let medians = rails.iter().filter_map(|(labels, rail)| Some((labels.clone(), rail.p50_us? * 1e-6)));
    family("rail_latency_seconds", "The highest median latency of one rail's pairs.", medians.collect());
    let count = |severity| {
        let findings = documents.iter().flat_map(|document| &document.findings);
        (label("severity", &spelled(severity)), findings.filter(|it| it.severity == severity).count() as f64)
    };
    family(
        "findings",
        "Findings by severity.",
        [Severity::Info, Severity::Warning, Severity::Error].map(count).into(),
    );
    let started =
        documents.iter().filter_map(|it| it.environment.started.parse::<jiff::Timestamp>().ok()).min();
    let started = started.map(|time| (String::new(), time.as_second() as f64));
    family("start_time_seconds", "When the run began.", started.into_iter().collect());
    text
}

/// A collector refuses the whole file if two series have the same labels, so repeats are numbered.
fn labelled(documents: &[Document]) -> Vec<(String, View)> {
    let mut seen = HashMap::<String, usize>::new();
    let with_labels = |view: View| {
        let of_change =
            ["subject", "detail", "figure"].into_iter().filter_map(|name| Some((name, view.text(name)?)));
        let labels =
            Vec::from_iter(view.settings().chain(of_change).map(|(name, value)| label(name, &value)))
                .join(",");
        match *seen.entry(labels.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => (labels, view),
            repeat => (format!("{labels},repeat=\"{repeat}\""), view),
        }
    };
    documents.iter().flat_map(Document::views).map(with_labels).collect()
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}
