//! The output of nccl-tests.

use std::collections::HashSet;

use serde_json::Value;

use super::columns::{self, figure};
use super::text::{Line, Tool};
use crate::model::{Finding, OtherRow};

/// Each datatype of nccl-tests, with our name for it and its size.
const TYPES: [(&str, &str, u64); 14] = [
    ("int8", "i8", 1),
    ("uint8", "u8", 1),
    ("char", "i8", 1),
    ("int32", "i32", 4),
    ("int", "i32", 4),
    ("uint32", "u32", 4),
    ("int64", "i64", 8),
    ("uint64", "u64", 8),
    ("half", "f16", 2),
    ("float", "f32", 4),
    ("double", "f64", 8),
    ("bfloat16", "bf16", 2),
    ("f8e4m3", "f8e4m3", 1),
    ("f8e5m2", "f8e5m2", 1),
];
const OPERATORS: [&str; 7] = ["sum", "prod", "max", "min", "avg", "mulsum", "none"];

/// The collectives as programs and files name them, without `_` and `-`, and our names. The first match wins.
const NAMES: [(&str, &str); 10] = [
    ("allreduce", "allreduce"),
    ("allgather", "allgather"),
    ("reducescatter", "reduce-scatter"),
    ("alltoall", "alltoall"),
    ("broadcast", "broadcast"),
    ("sendrecv", "sendrecv"),
    ("hypercube", "hypercube"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
];

#[derive(Default)]
pub struct Nccl {
    /// The collective that the log states, and the one that the file's name suggests.
    stated: Option<&'static str>,
    hinted: Option<&'static str>,
    ranks: HashSet<u64>,
    titles: Vec<String>,
    /// The cells of a row that one of NCCL's messages broke into.
    pending: Vec<String>,
    checks_only_out_of_place: bool,
    has_failed: bool,
    is_unfinished: bool,
}

fn named(text: &str) -> Option<&'static str> {
    let text = text.to_lowercase().replace(['_', '-'], "");
    NAMES.into_iter().find(|(name, _)| text.contains(name)).map(|(_, op)| op)
}

fn is_header(line: &str) -> bool {
    line.starts_with('#')
        && ["size", "count", "time", "algbw", "busbw"].iter().all(|title| line.contains(title))
}

/// Recovers a cell from a word in which the host name of an NCCL message follows it without a space.
fn leading_cell(word: &str) -> Option<&str> {
    let words = TYPES.iter().map(|it| it.0).chain(OPERATORS).chain(["N/A"]).filter(|it| word.starts_with(it));
    let number = word.find(|it: char| !it.is_ascii_digit() && it != '-').filter(|&length| length > 0);
    Some(&word[..words.map(str::len).max().or(number)?])
}

impl Nccl {
    pub fn new(file: &str) -> Self {
        Self { hinted: file.rsplit('/').next().and_then(named), ..Self::default() }
    }

    /// Whether `line`, which is in lower case, is from the heading of this tool's output.
    pub fn owns(line: &str) -> bool {
        is_header(line) || line.starts_with("# nthread ") || line.starts_with("# collective test starting")
    }

    fn parse(&mut self, cells: &[&str]) -> Option<OtherRow> {
        let mut row = Some(OtherRow::new("coll")).filter(|_| cells.len() == self.titles.len())?;
        let (mut count, mut within, mut checks) = (0, None, Vec::new());
        for (title, &cell) in self.titles.iter().zip(cells) {
            if title.ends_with("time") {
                within = Some(if within.is_none() { "" } else { "in_place/" });
            }
            let field = |name: &str| format!("{}{name}", within.unwrap_or_default());
            match &title[..] {
                "size" => row.set("total_bytes", cell.parse::<u64>().ok()?),
                "count" => count = cell.parse::<u64>().ok()?,
                "type" => {
                    // The count is of what `bytes` means here: a rank's input, or the block for one peer.
                    let (_, name, size) = TYPES.into_iter().find(|it| it.0 == cell)?;
                    row.set("bytes", count.checked_mul(size)?);
                    row.set("datatype", name);
                }
                "redop" if cell != "none" => row.set("reduce", cell),
                "root" if cell != "-1" => row.set("root", cell.parse::<u64>().ok()?),
                "time" => row.set(&field("latency_us/mean"), figure(cell)?),
                "algbw" => row.set(&field("gbit_per_s"), figure(cell)? * 8.0),
                "busbw" => row.set(&field("bus_gbit_per_s"), figure(cell)? * 8.0),
                "#wrong" if cell == "N/A" => checks.push(None),
                "#wrong" => checks.push(Some(figure(cell)? == 0.0)),
                _ => {}
            }
        }
        self.checks_only_out_of_place |= matches!(checks[..], [Some(_), None]);
        row.set_if_known("verified", checks.into_iter().flatten().reduce(|one, other| one && other));
        row.set("mem", "gpu");
        Some(row)
    }

    /// The collectives that print such a row, the likeliest first.
    fn candidates(&self, row: &OtherRow) -> &'static [&'static str] {
        let is_divided = row.get("bytes") != row.get("total_bytes");
        let is_doubled = number(row, "bus_gbit_per_s") > 1.1 * number(row, "gbit_per_s");
        let is_checked = row.get("verified").is_some();
        let has_operator_column = self.titles.iter().any(|title| title == "redop");
        match (is_divided, row.get("reduce").is_some(), row.get("root").is_some()) {
            (false, true, true) => &["reduce"],
            (false, false, true) => &["broadcast"],
            (true, _, true) => &["gather", "scatter"],
            (true, true, false) => &["reduce-scatter"],
            (false, _, false) if self.checks_only_out_of_place => &["sendrecv"],
            (false, true, false) if is_doubled || is_checked => &["allreduce"],
            (false, _, false) => &["allreduce", "sendrecv", "hypercube"],
            (true, false, false) if self.checks_only_out_of_place => &["alltoall"],
            (true, false, false) if is_checked || !has_operator_column => &["allgather"],
            (true, false, false) => &["allgather", "alltoall"],
        }
    }

    /// The number of ranks: from the list of devices, or else from the largest row if only one number fits it.
    fn ranks(&self, op: Option<&str>, row: &OtherRow) -> Option<u64> {
        let [bytes, total, algorithm, bus] =
            ["bytes", "total_bytes", "gbit_per_s", "bus_gbit_per_s"].map(|field| number(row, field));
        if !self.ranks.is_empty() {
            return Some(self.ranks.len() as u64);
        } else if total > bytes && bytes > 0.0 {
            return Some((total / bytes) as u64);
        }
        // Both rates are printed to 0.01 GB/s.
        let fits = |ranks: &u64| (algorithm * 2.0 * (1.0 - 1.0 / *ranks as f64) - bus).abs() <= 0.121;
        let mut fitting = (2..=1 << 17).filter(fits).filter(|_| op == Some("allreduce"));
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

fn number(row: &OtherRow, field: &str) -> f64 {
    row.get(field).and_then(Value::as_f64).unwrap_or_default()
}

impl Tool for Nccl {
    fn name(&self) -> &'static str {
        "nccl-tests"
    }

    fn read_text(&mut self, line: &str) -> Result<(), String> {
        let lower = line.to_lowercase();
        let Some(comment) = lower.strip_prefix('#') else { return Ok(()) };
        match &columns::cells(comment)[..] {
            titles if is_header(&lower) => self.titles = titles.iter().map(|&title| title.into()).collect(),
            ["rank", rank, ..] => self.ranks.extend(rank.parse::<u64>()),
            ["collective", "test", "starting:", program] => {
                (self.stated, self.ranks) = (named(program), HashSet::new())
            }
            ["out", "of", "bounds", .., "failed"] => self.has_failed = true,
            ["avg", "bus", "bandwidth", ..] => self.is_unfinished = false,
            _ => {}
        }
        Ok(())
    }

    fn row(&mut self, line: &str) -> Line {
        let mut cells = columns::cells(line);
        if self.titles.is_empty() || line.starts_with('#') {
            return Line::Other;
        } else if let Some(message) = cells.iter().position(|&cell| cell == "NCCL") {
            // An NCCL message starts with `host:pid:tid [device]`.
            let host = cells[..message].iter().rposition(|cell| cell.contains(':')).filter(|&host| host > 0);
            let Some(host) = host else { return Line::Other };
            let last = leading_cell(cells[host]);
            cells.truncate(host);
            cells.extend(last);
        }
        let is_start = cells.get(2).is_some_and(|cell| TYPES.iter().any(|it| it.0 == *cell));
        if !is_start && cells.first().is_none_or(|first| figure(first).is_none()) {
            return Line::Other;
        }
        let mut whole = if is_start { Vec::new() } else { std::mem::take(&mut self.pending) };
        whole.extend(cells.iter().map(|&cell| cell.to_owned()));
        if line.contains("NCCL") && whole.len() < self.titles.len() {
            self.pending = whole;
            return Line::Other;
        }
        let row = self.parse(&Vec::from_iter(whole.iter().map(String::as_str)));
        self.is_unfinished |= row.is_some();
        Line::of(row, &cells)
    }

    fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn finish(&self, rows: &mut [OtherRow]) -> Option<Finding> {
        let largest =
            rows.iter().max_by(|a, b| number(a, "total_bytes").total_cmp(&number(b, "total_bytes")))?;
        let candidates = self.candidates(largest);
        let inferred = match candidates {
            [only] => Some(*only),
            _ => self.hinted.filter(|hint| candidates.contains(hint)),
        };
        let op = self.stated.or(inferred);
        let ranks = self.ranks(op, largest);
        for row in rows {
            row.set_if_known("op", op);
            row.set_if_known("ranks", ranks);
        }
        let candidates = candidates.join(" or ");
        let message = format!("the log does not say whether it is of {candidates}, so its rows have no op");
        op.is_none()
            .then(|| Finding::warning("unknown-collective", message).remedy("put that in the file's name"))
    }
}
