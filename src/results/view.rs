//! A row of any kind as named settings and figures, for what treats all kinds alike.

use serde::Serialize;
use serde_json::Value;

/// The fields that identify a row.
pub const SETTINGS: &[&str] = &[
    "tool",
    "benchmark",
    "origin",
    "test",
    "study",
    "workload",
    "pattern",
    "variant",
    "measure",
    "op",
    "transport",
    "mem",
    "bytes",
    "ranks",
    "nodes",
    "peers",
    "node",
    "device",
    "port",
    "path",
    "link",
    "qp_type",
    "qps",
    "depth",
    "mtu",
    "direction",
    "threads",
    "pairs",
    "flows",
    "pin",
    "srq",
    "inline",
    "chain",
    "immediate",
    "chunk_bytes",
    "gpu_access",
    "block_bytes",
    "load_threads",
    "from_gpu",
    "to_gpu",
    "reads_gpu",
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
    "adapters",
    "datatype",
    "reduce",
    "root",
    "buffers",
    "ports",
    "leaders",
    "algorithm",
    "machine",
];

#[derive(Clone)]
pub struct View(Value);

impl View {
    pub fn of(row: &impl Serialize) -> Self {
        Self(serde_json::to_value(row).expect("a row is plain data"))
    }

    /// `path` may lead into objects, as `latency_us/p50` does.
    pub fn get(&self, path: &str) -> Option<&Value> {
        path.split('/').try_fold(&self.0, |value, name| value.get(name)).filter(|value| !value.is_null())
    }

    pub fn figure(&self, path: &str) -> Option<f64> {
        self.get(path)?.as_f64()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.get(path).map(plain)
    }

    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        SETTINGS.iter().filter_map(|&name| Some((name, self.text(name)?)))
    }

    /// The one latency that stands for the row.
    pub fn typical_latency(&self) -> Option<f64> {
        self.figure("latency_us/p50").or_else(|| self.figure("latency_us/mean"))
    }
}

/// Without JSON's quotes and brackets, and on one line.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(" "),
        other => other.to_string(),
    }
}
