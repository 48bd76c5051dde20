//! One line for each row, which stands alone: it carries its hosts, adapters and command.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::results::{Document, RailRecord, Row, plain};

/// A line has these fields of its row, then the context, then the added fields. Scripts count on their places.
const FIELDS: &[&str] = &[
    "test",
    "op",
    "transport",
    "mem",
    "bytes",
    "ranks",
    "peers",
    "path",
    "link",
    "qp_type",
    "qps",
    "depth",
    "mtu",
    "direction",
    "threads",
    "pairs",
    "pin",
    "srq",
    "inline",
    "chain",
    "iterations",
    "verified",
    "gbit_per_s",
    "mmsg_per_s",
    "latency_us/min",
    "latency_us/p50",
    "latency_us/mean",
    "latency_us/p99",
    "latency_us/p999",
    "latency_us/max",
    "latency_us/stdev",
    "seconds",
    "steady",
    "uncertainty_percent",
    "lost",
    "fairness",
    "overlap",
    "cores",
    "sharing",
    "immediate",
    "chunk_bytes",
    "gpu_access",
    "study",
    "variant",
    "measure",
    "block_bytes",
    "load_threads",
    "speedup_over_host",
    "pcie_bytes",
    "pcie_bytes_basis",
    "cpu_free_percent",
    "load_gbit_per_s",
    "from_gpu",
    "to_gpu",
    "device",
    "reads_gpu",
    "distance",
    "peer_access",
    "pci_addresses",
    "workload",
    "steps",
    "ratio",
    "batch",
    "input",
    "files",
    "store_bytes",
    "cache_bytes",
    "ways",
    "policy",
    "queues",
    "proxies",
    "proxy_depth",
    "speedup",
    "ideal_speedup",
    "compute_seconds",
    "service_registers",
    "sync/seconds",
    "sync/hit_rate",
    "sync/requests_per_s",
    "sync/registers",
    "sync/cache_seconds",
    "sync/io_seconds",
    "async/seconds",
    "async/hit_rate",
    "async/requests_per_s",
    "async/registers",
    "async/cache_seconds",
    "async/io_seconds",
    "nodes",
    "adapters",
    "datatype",
    "reduce",
    "root",
    "buffers",
    "ports",
    "leaders",
    "algorithm",
    "chosen_by",
    "bus_gbit_per_s",
    "slowest_rank",
    "slowest_us",
    "mpi_library",
    "mpi_latency_us/p50",
    "mpi_latency_us/mean",
    "speedup_over_mpi",
    "best",
    "modelled",
    "machine",
    "memory_gbit_per_s",
    "memory_percent",
    "pattern",
    "flows",
    "slowest_flow_gbit_per_s",
    "ceiling_gbit_per_s",
    "ceiling_percent",
    "ceiling_by",
    "node",
    "link_layer",
    "kernel",
    "governor",
    "locked_memory",
    "iommu",
    "gpu_count",
    "port",
    "state",
    "link_gbit_per_s",
    "pcie",
    "numa_node",
    "tool",
    "benchmark",
    "origin",
    "total_bytes",
    "peak_gbit_per_s",
    "fastest_us",
    "in_place/latency_us/mean",
    "in_place/gbit_per_s",
    "in_place/bus_gbit_per_s",
    "subject",
    "detail",
    "figure",
    "old",
    "new",
    "change_percent",
    "noise_percent",
    "verdict",
];
const CONTEXT: [&str; 9] =
    ["hosts", "cpus", "devices", "firmware", "gpus", "command", "version", "schema", "file"];
/// New columns go at the end of this list, and nowhere else.
const ADDED: &[&str] =
    &["partial", "sl", "tclass", "reversed", "weakest/ends", "weakest/gbit_per_s", "weakest/p50_us", "rails"];

pub fn render(documents: &[Document]) -> String {
    if let [Document { placement: Some(placement), .. }] = documents {
        return crate::place::tables::csv(placement);
    }
    let lines = documents.iter().flat_map(|document| {
        let is_partial = document.is_partial();
        document.results.iter().map(move |row| line(document, is_partial, row))
    });
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    let titles = FIELDS.iter().chain(&CONTEXT).chain(ADDED).map(|field| field.replace('/', "_")).collect();
    for line in std::iter::once(titles).chain(lines) {
        writer.write_record(&line).expect("memory takes any line");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any line")).expect("the cells are text")
}

fn line(document: &Document, is_partial: bool, row: &Row) -> Vec<String> {
    let mut fields = serde_json::to_value(row).expect("a row is plain data");
    fields["partial"] = is_partial.into();
    if let Ok(rails) = Vec::<RailRecord>::deserialize(&fields["rails"]) {
        fields["rails"] = rails.iter().map(|rail| format!("{}={}", rail.device, rail.figure())).collect();
    }
    let all = &document.environment.ranks;
    let ranks: Vec<_> = match row.tabular().ranks() {
        Some(ranks) => ranks.iter().filter_map(|&rank| all.get(rank)).collect(),
        None => all.iter().collect(),
    };
    let ranks = ranks.into_iter();
    let adapters = ranks.clone().filter_map(|rank| rank.adapter.as_ref());
    let with_port = |name: String| if name.contains(':') { name } else { name + ":1" };
    // A rank's record names only the first adapter that it used.
    let devices = match fields["devices"].as_array() {
        Some(devices) => distinct(devices.iter().map(plain).map(with_port)),
        None => distinct(adapters.clone().map(|adapter| format!("{}:{}", adapter.device, adapter.port))),
    };
    let context = [
        distinct(ranks.clone().map(|rank| rank.host.clone())),
        distinct(row.tabular().cpus().iter().map(usize::to_string)),
        devices,
        distinct(adapters.map(|adapter| adapter.firmware.clone())),
        distinct(ranks.filter_map(|rank| Some(rank.gpu.as_ref()?.name.clone()))),
        document.environment.command.clone(),
        document.environment.version.clone(),
        document.schema.to_string(),
        document.environment.file.clone().unwrap_or_default(),
    ];
    let of_field = |field: &&str| cell(fields.pointer(&format!("/{field}")));
    FIELDS.iter().map(of_field).chain(context.map(as_text)).chain(ADDED.iter().map(of_field)).collect()
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => as_text(text.clone()),
        Some(items @ Value::Array(_)) => as_text(plain(items)),
        Some(other) => other.to_string(),
    }
}

fn distinct(values: impl Iterator<Item = String>) -> String {
    let mut seen = HashSet::new();
    values.filter(|value| seen.insert(value.clone())).collect::<Vec<_>>().join(" ")
}

/// A spreadsheet would run a cell that starts like a formula.
pub fn as_text(text: String) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text }
}
