//! A row of `lat` or `bw`.

use serde::{Deserialize, Serialize};

use crate::analysis::ceiling::Bound;
use crate::model::{
    Cell, Direction, Latency, Link, Op, Path, Pinning, Posting, QpType, RailRecord, Sharing, Tabular, Test,
    TransportName, or_dash, significant, spelled,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PairRow {
    pub test: Test,
    pub op: Op,
    pub transport: TransportName,
    pub mem: String,
    pub bytes: usize,
    pub ranks: usize,
    pub peers: Vec<usize>,
    pub path: Path,
    pub link: Link,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    /// Whether the row repeats an earlier one, with initiators and targets swapped.
    pub reversed: Option<bool>,
    pub qp_type: QpType,
    pub qps: usize,
    pub depth: usize,
    pub mtu: Option<usize>,
    pub direction: Direction,
    pub threads: usize,
    pub pairs: usize,
    pub pin: Pinning,
    pub srq: Option<bool>,
    pub inline: Option<bool>,
    pub chain: Option<usize>,
    pub cq_mod: Option<usize>,
    #[serde(flatten)]
    pub posting: Posting,
    /// Only the rows of a sweep over how messages are sent have these four.
    pub sl: Option<u8>,
    pub tclass: Option<u8>,
    pub inline_bytes: Option<usize>,
    pub best: Option<bool>,
    /// Whether a plain write had to carry an immediate, since its memory cannot be polled.
    pub immediate: Option<bool>,
    pub chunk_bytes: Option<usize>,
    /// Each method by which GPU memory was reached, with commas between.
    pub gpu_access: Option<String>,
    pub iterations: u64,
    pub verified: Option<bool>,
    pub gbit_per_s: f64,
    pub mmsg_per_s: f64,
    pub ceiling_gbit_per_s: Option<f64>,
    pub ceiling_percent: Option<f64>,
    pub ceiling_by: Option<Bound>,
    pub latency_us: Option<Latency>,
    pub seconds: f64,
    pub steady: bool,
    pub uncertainty_percent: Option<f64>,
    pub lost: Option<u64>,
    pub fairness: Option<f64>,
    pub overlap: Option<f64>,
    pub cores: Option<usize>,
    pub sharing: Option<Sharing>,
    pub weakest: Option<WeakestPair>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<RailRecord>,
    pub streams: Vec<StreamRecord>,
}

/// Of several pairs, the one with the lowest rate, or in a latency row the highest median.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WeakestPair {
    pub peers: [usize; 2],
    /// The hosts and devices of the two ends.
    pub ends: String,
    pub gbit_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_us: Option<f64>,
}

/// One initiating thread's share of a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamRecord {
    pub peers: [usize; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<[usize; 2]>,
    pub iterations: u64,
    pub gbit_per_s: f64,
    pub mmsg_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
}

impl PairRow {
    /// Higher is better.
    pub fn merit(&self) -> f64 {
        self.latency_us.map_or(self.gbit_per_s, |latency| -latency.p50)
    }
}

impl Tabular for PairRow {
    fn heading(&self) -> String {
        let measure = match self.test {
            Test::Lat if self.op.fetches() => "latency in µs, whole round trip",
            Test::Lat => "latency in µs, half a round trip",
            Test::Bw => "bandwidth",
        };
        let mut parts = vec![
            self.direction.to_string(),
            self.link.name().into(),
            spelled(self.path),
            format!("mem {}", self.mem),
        ];
        parts.extend(self.gpu_access.as_ref().map(|methods| format!("GPU by {methods}")));
        parts.extend((self.immediate == Some(true)).then(|| "with an immediate".into()));
        parts.extend(self.mtu.map(|_| self.qp_type.to_string().to_uppercase()));
        parts.extend(self.mtu.filter(|_| self.best.is_none()).map(|mtu| format!("MTU {mtu}")));
        parts.extend((self.srq == Some(true)).then(|| "shared receive queue".into()));
        parts.extend(self.posting.words());
        parts.extend(
            (self.pin != Pinning::Cores && !self.posting.is_by_gpu()).then(|| format!("pin {}", self.pin)),
        );
        parts.extend((self.reversed == Some(true)).then(|| "reversed".into()));
        let devices = Some(self.devices.join(", ")).filter(|names| !names.is_empty());
        let devices = devices.map(|names| format!(" on {names}")).unwrap_or_default();
        format!("{} {measure} ({}){devices}", self.op, parts.join(", "))
    }

    fn cells(&self) -> Vec<Cell> {
        let is_concurrent = self.threads > 1 || self.pairs > 1;
        let mut cells = vec![
            Cell::new("bytes", 10, self.bytes),
            Cell::new("depth", 5, self.depth),
            Cell::new("qps", 4, self.qps),
        ];
        if let Some(is_best) = self.best {
            cells.extend([
                Cell::new("MTU", 4, or_dash(self.mtu)),
                Cell::new("SL", 2, or_dash(self.sl)),
                Cell::new("tclass", 6, or_dash(self.tclass)),
                Cell::new("inline", 6, or_dash(self.inline_bytes)),
                Cell::new("chain", 5, or_dash(self.chain)),
                Cell::new("best", 4, if is_best { "yes" } else { "-" }),
            ]);
        }
        if self.posting.is_by_gpu() {
            cells.extend([Cell::new("pairs", 5, self.pairs), Cell::new("threads", 7, self.threads)]);
        } else if is_concurrent {
            let cell = |text: String| Cell::new("cores", 11, text);
            let cores = match self.cores.zip(self.sharing) {
                None => cell("-".into()),
                Some((cores, Sharing::None)) => cell(cores.to_string()),
                Some((cores, Sharing::Siblings)) => cell(format!("{cores} (SMT)"))
                    .explained("(SMT): some busy threads run on two hyperthreads of one core."),
                Some((cores, Sharing::Cpu)) => cell(format!("{cores} (shared)"))
                    .explained("(shared): some busy threads take turns on one CPU."),
            };
            cells.extend([Cell::new("pairs", 5, self.pairs), Cell::new("threads", 7, self.threads), cores]);
        }
        cells.push(Cell::new("iterations", 11, self.iterations));
        match self.latency_us {
            Some(Latency { min, p50, mean, p99, p999, max, stdev }) => {
                let titles = ["min", "p50", "mean", "p99", "p99.9", "max", "stdev"];
                cells.extend(Cell::figures(titles, [min, p50, mean, p99, p999, max, stdev]));
            }
            None => cells.push(Cell::figure("Gb/s", self.gbit_per_s)),
        }
        if self.test == Test::Bw || is_concurrent || self.posting.is_by_gpu() {
            cells.push(Cell::new("Mmsg/s", 10, significant(self.mmsg_per_s)));
        }
        cells.extend(self.ceiling_by.map(|by| by.cell(self.ceiling_percent)));
        cells.extend(self.fairness.map(|fairness| Cell::new("fairness", 8, format!("{fairness:.3}"))));
        cells.extend([
            Cell::uncertainty(self.uncertainty_percent, self.steady),
            Cell::verified(self.verified),
        ]);
        let unit = if self.test == Test::Lat { "µs" } else { "Gb/s" };
        if let Some(WeakestPair { ends, gbit_per_s, p50_us, .. }) = &self.weakest {
            let figure = significant(p50_us.unwrap_or(*gbit_per_s));
            cells.push(Cell::remark("weakest pair", format!("{figure} {unit}, {ends}")));
        }
        cells.extend(RailRecord::cell(&self.rails, unit));
        cells
    }

    fn ranks(&self) -> Option<&[usize]> {
        Some(&self.peers)
    }

    fn cpus(&self) -> Vec<usize> {
        self.streams.iter().flat_map(|stream| stream.cpus).flatten().collect()
    }
}
