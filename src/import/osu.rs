//! The output of the OSU micro-benchmarks.

use super::columns::{self, COUNT, Column, GIGABITS_IN_A_MEGABYTE};
use super::text::{Line, Tool};
use crate::model::OtherRow;

const COLUMNS: &[Column] = &[
    ("size", "bytes", COUNT),
    ("iterations", "iterations", COUNT),
    ("validation", "verified", COUNT),
    ("latency(us)", "latency_us/mean", 1.0),
    ("avglatency(us)", "latency_us/mean", 1.0),
    ("purecomm.(us)", "latency_us/mean", 1.0),
    // OSU's least and most are those of the ranks' means, not of the samples.
    ("minlatency(us)", "fastest_us", 1.0),
    ("maxlatency(us)", "slowest_us", 1.0),
    ("p50taillat(us)", "latency_us/p50", 1.0),
    ("p99taillat(us)", "latency_us/p99", 1.0),
    ("bandwidth(mb/s)", "gbit_per_s", GIGABITS_IN_A_MEGABYTE),
    ("bi-bandwidth(mb/s)", "gbit_per_s", GIGABITS_IN_A_MEGABYTE),
    ("mb/s", "gbit_per_s", GIGABITS_IN_A_MEGABYTE),
    ("messages/s", "mmsg_per_s", 1e-6),
];

/// A word of the title, and our name for it. Of two that both match, the earlier is meant.
const COLLECTIVES: [(&str, &str); 15] = [
    ("allgatherv", "allgatherv"),
    ("allgather", "allgather"),
    ("allreduce", "allreduce"),
    ("all-to-allv", "alltoallv"),
    ("all-to-allw", "alltoallw"),
    ("all-to-all", "alltoall"),
    ("barrier", "barrier"),
    ("broadcast", "broadcast"),
    ("reduce_scatter", "reduce-scatter"),
    ("reduce-scatter", "reduce-scatter"),
    ("reduce", "reduce"),
    ("gatherv", "gatherv"),
    ("gather", "gather"),
    ("scatterv", "scatterv"),
    ("scatter", "scatter"),
];
const OPERATIONS: [(&str, &str); 6] = [
    ("accumulate", "accumulate"),
    ("fetch_and_op", "fadd"),
    ("compare_and_swap", "cswap"),
    ("put", "write"),
    ("get", "read"),
    ("", "send"),
];

pub struct Osu {
    base: OtherRow,
    columns: Vec<Column>,
}

impl Default for Osu {
    fn default() -> Self {
        Self { base: OtherRow::new("lat"), columns: Vec::new() }
    }
}

impl Osu {
    /// Whether `line`, which is in lower case, is from the heading of this tool's output.
    pub fn owns(line: &str) -> bool {
        line.starts_with("# osu ")
    }

    fn take_title(&mut self, line: &str, lower: &str) {
        let named =
            |names: &[(&str, &'static str)]| names.iter().find(|it| lower.contains(it.0)).map(|it| it.1);
        let collective = named(&COLLECTIVES);
        let is_bandwidth = lower.contains("bandwidth");
        *self = Self::default();
        self.base.test = collective.map_or(if is_bandwidth { "bw" } else { "lat" }, |_| "coll").into();
        // The version is left out, so that `compare` pairs the rows of two releases.
        self.base.set("benchmark", line[2..].rsplit_once(" v").map_or(&line[2..], |(title, _)| title));
        self.base.set("op", collective.or(named(&OPERATIONS)));
        match collective {
            Some("barrier") => self.base.set("bytes", 0),
            Some(_) => {}
            None if lower.contains("bi-directional") => self.base.set("direction", "both-ways"),
            None => self.base.set("direction", "one-way"),
        }
    }
}

impl Tool for Osu {
    fn name(&self) -> &'static str {
        "osu"
    }

    fn read_text(&mut self, line: &str) -> Result<(), String> {
        let lower = line.to_lowercase();
        let Some(comment) = lower.strip_prefix('#').map(str::trim_start) else { return Ok(()) };
        let count = |name: &str| comment.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        if Self::owns(&lower) {
            self.take_title(line, &lower);
        } else if ["size", "avg latency", "overall("].iter().any(|first| comment.starts_with(first)) {
            self.columns = columns::titles(line, COLUMNS)?;
        } else if let Some(datatype) = comment.strip_prefix("datatype:") {
            self.base.set("datatype", datatype.trim_matches([' ', '.']));
        } else if comment.starts_with("send buffer on") {
            let place = |words: &str| if words.contains("on host") { "host" } else { "gpu" };
            self.base.set("mem", Vec::from_iter(comment.split(" and ").map(place)).join(","));
        }
        for (name, field) in [("pairs:", "pairs"), ("window size:", "depth")] {
            self.base.set_if_known(field, count(name));
        }
        Ok(())
    }

    fn row(&mut self, line: &str) -> Line {
        columns::read(&self.base, &self.columns, line, |row| {
            // Its size is the whole vector's, and the log does not say among how many ranks that is divided.
            if row.get("op").is_some_and(|op| op == "reduce-scatter") {
                row.set("variant", "size of the whole vector");
            }
        })
    }
}
