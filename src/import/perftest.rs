//! The output of `ib_write_bw` and its kin.

use super::columns::{self, COUNT, Column};
use super::text::{Line, Tool};
use crate::model::OtherRow;

/// perftest's megabyte is 2²⁰ bytes, whichever way it spells it.
const MEBIBYTE: f64 = 8.0 * (1 << 20) as f64 / 1e9;

const COLUMNS: &[Column] = &[
    ("bytes", "bytes", COUNT),
    ("iterations", "iterations", COUNT),
    ("bwpeak[mb/sec]", "peak_gbit_per_s", MEBIBYTE),
    ("bwpeak[mib/sec]", "peak_gbit_per_s", MEBIBYTE),
    ("bwpeak[gb/sec]", "peak_gbit_per_s", 1.0),
    ("bwaverage[mb/sec]", "gbit_per_s", MEBIBYTE),
    ("bwaverage[mib/sec]", "gbit_per_s", MEBIBYTE),
    ("bwaverage[gb/sec]", "gbit_per_s", 1.0),
    ("msgrate[mpps]", "mmsg_per_s", 1.0),
    ("t_min[usec]", "latency_us/min", 1.0),
    ("t_max[usec]", "latency_us/max", 1.0),
    ("t_typical[usec]", "latency_us/p50", 1.0),
    ("t_avg[usec]", "latency_us/mean", 1.0),
    ("t_stdev[usec]", "latency_us/stdev", 1.0),
    ("99%percentile[usec]", "latency_us/p99", 1.0),
    ("99.9%percentile[usec]", "latency_us/p999", 1.0),
    ("tpsaverage", "", 0.0),
];

pub struct Perftest {
    base: OtherRow,
    columns: Vec<Column>,
    is_unfinished: bool,
}

impl Default for Perftest {
    fn default() -> Self {
        Self { base: OtherRow::new("bw"), columns: Vec::new(), is_unfinished: false }
    }
}

impl Perftest {
    pub const NAME: &str = "perftest";

    /// Whether `line`, which is in lower case, is from the heading of this tool's output.
    pub fn owns(line: &str) -> bool {
        is_header(line) || operation(line).is_some()
    }

    fn take_setting(&mut self, original: &str, line: &str) {
        for (name, field) in [("number of qps", "qps"), ("tx depth", "depth"), ("mtu", "mtu")] {
            let count =
                value_of(line, name).and_then(|value| value.trim_end_matches("[b]").parse::<u64>().ok());
            self.base.set_if_known(field, count);
        }
        // A name keeps its letter case.
        self.base.set_if_known("device", value_of(original, "Device"));
        self.base.set_if_known("qp_type", value_of(line, "connection type"));
        // Ethernet may be RoCE, Soft-RoCE, iWARP or EFA.
        let link = value_of(line, "link type").map(|link| if link == "ib" { "infiniband" } else { link });
        self.base.set_if_known("link", link);
    }
}

/// The word after `name` and a colon.
fn value_of<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_once(name)?.1.trim_start().strip_prefix(':')?.split_whitespace().next()
}

fn is_header(line: &str) -> bool {
    line.starts_with("#bytes") && line.contains("#iterations")
}

/// The operation of a title such as `RDMA_Write Bidirectional BW Test`.
fn operation(line: &str) -> Option<&'static str> {
    let names = [
        ("rdma_write_imm ", "write-imm"),
        ("rdma_write ", "write"),
        ("rdma_read ", "read"),
        ("send ", "send"),
        ("atomic cmp_and_swap", "cswap"),
        ("atomic ", "fadd"),
    ];
    let is_title = line.ends_with("bw test") || line.ends_with("latency test");
    names.into_iter().find(|(title, _)| is_title && line.starts_with(title)).map(|(_, op)| op)
}

impl Tool for Perftest {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn read_text(&mut self, line: &str) -> Result<(), String> {
        let lower = line.to_lowercase();
        if let Some(op) = operation(&lower) {
            self.base.set("benchmark", line);
            self.base.set("op", op);
            self.base.set("direction", if lower.contains("bidirectional") { "both-ways" } else { "one-way" });
        } else if is_header(&lower) {
            self.columns = columns::titles(line, COLUMNS)?;
            self.base.test = if lower.contains("[usec]") { "lat" } else { "bw" }.into();
        } else if line.starts_with("-----") {
            self.is_unfinished = false;
        } else {
            self.take_setting(line, &lower);
        }
        Ok(())
    }

    fn row(&mut self, line: &str) -> Line {
        columns::read(&self.base, &self.columns, line, |row| {
            self.is_unfinished = true;
            // perftest prints a peak of 0 when it has measured none.
            row.fields.retain(|field, value| field != "peak_gbit_per_s" || *value != 0.0);
        })
    }

    fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }
}
