//! One line for each row, which stands alone: it carries its hosts, adapters and command.

use std::collections::HashSet;

use serde_json::Value;

use crate::results::{Document, Row};

/// Fields of a row. Scripts may count on their places, so new columns go at the end of the line.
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

pub fn render(documents: &[Document]) -> String {
    if let [Document { placement: Some(placement), .. }] = documents {
        return crate::place::tables::csv(placement);
    }
    let lines = documents.iter().flat_map(|document| document.results.iter().map(|row| line(document, row)));
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    let titles = FIELDS.iter().chain(&CONTEXT).map(|field| field.replace('/', "_")).collect();
    for line in std::iter::once(titles).chain(lines) {
        writer.write_record(&line).expect("memory takes any line");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any line")).expect("the cells are text")
}

fn line(document: &Document, row: &Row) -> Vec<String> {
    let fields = serde_json::to_value(row).expect("a row is plain data");
    let all = &document.environment.ranks;
    let ranks: Vec<_> = match row.tabular().ranks() {
        Some(ranks) => ranks.iter().filter_map(|&rank| all.get(rank)).collect(),
        None => all.iter().collect(),
    };
    let ranks = ranks.into_iter();
    let adapters = ranks.clone().filter_map(|rank| rank.adapter.as_ref());
    let context = [
        distinct(ranks.clone().map(|rank| rank.host.clone())),
        distinct(row.tabular().cpus().iter().map(usize::to_string)),
        distinct(adapters.clone().map(|adapter| format!("{}:{}", adapter.device, adapter.port))),
        distinct(adapters.map(|adapter| adapter.firmware.clone())),
        distinct(ranks.filter_map(|rank| Some(rank.gpu.as_ref()?.name.clone()))),
        document.environment.command.clone(),
        document.environment.version.clone(),
        document.schema.to_string(),
        document.environment.file.clone().unwrap_or_default(),
    ];
    FIELDS
        .iter()
        .map(|field| cell(fields.pointer(&format!("/{field}"))))
        .chain(context.map(as_text))
        .collect()
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => as_text(text.clone()),
        Some(Value::Array(items)) => {
            as_text(items.iter().map(Value::to_string).collect::<Vec<_>>().join(" "))
        }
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
