//! The rows of `coll` and `tune`: measured, or modelled.

use std::collections::BTreeSet;

use railgauge_collectives::{
    Algorithm, Buffers, Call, Chooser, Collective, Datatype, Layout, Operator, Paths,
};
use serde::{Deserialize, Serialize};

use super::case::{Case, Entry, Timing};
use super::mpi;
use super::nccl::Library;
use super::timing::Results;
use super::turns::CandidateResult;
use crate::analysis::Measured;
use crate::model::{Cell, Figures, Finding, Latency, Link, Mem, Path, Tabular, significant};
use crate::topology::Topology;

/// What identifies a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    op: Collective,
    transport: Paths,
    mem: Mem,
    bytes: usize,
    ranks: usize,
    nodes: usize,
    path: Path,
    link: Link,
    adapters: Option<usize>,
    datatype: Option<Datatype>,
    reduce: Option<Operator>,
    root: Option<usize>,
    buffers: Buffers,
    ports: Option<usize>,
    leaders: Option<usize>,
    pub algorithm: Algorithm,
    chosen_by: Chooser,
    /// It is absent where each call was awaited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timing: Option<Timing>,
}

impl Setting {
    /// `link` is that of the adapters, whether or not the layout needs them.
    pub fn new(
        case: &Case,
        entry: &Entry,
        (algorithm, chosen_by): (Algorithm, Chooser),
        layout: &Layout,
        mem: Mem,
        link: Link,
    ) -> Self {
        let has_adapters = layout.paths() != Paths::SharedMemory;
        let leaders = entry.leaders.unwrap_or(Call::DEFAULT_LEADERS).min(layout.smallest_node());
        Self {
            op: case.collective,
            transport: layout.paths(),
            mem: if algorithm == Algorithm::NicForward { Mem::Nic } else { mem },
            bytes: case.bytes,
            ranks: layout.ranks(),
            nodes: layout.nodes(),
            path: if has_adapters && layout.nodes() > 1 { Path::InterNode } else { Path::IntraNode },
            link: if has_adapters || link == Link::Model { link } else { Link::SharedMemory },
            adapters: has_adapters.then_some(layout.adapters()),
            datatype: case.reduction.map(|(datatype, _)| datatype),
            reduce: case.reduction.map(|(_, operator)| operator),
            root: case.root,
            buffers: case.buffers,
            ports: Entry::has_ports(algorithm).then_some(entry.ports.unwrap_or(Call::DEFAULT_PORTS)),
            leaders: (algorithm == Algorithm::MultiLeader).then_some(leaders),
            algorithm,
            chosen_by,
            timing: None,
        }
    }

    pub fn with_timing(self, timing: Timing) -> Self {
        Self { timing: (timing == Timing::Queued).then_some(timing), ..self }
    }

    fn heading(&self) -> String {
        let link = if self.link == Link::Model { String::new() } else { format!("{}, ", self.link.name()) };
        let adapters = format!("{link}{} to a node", plural(self.adapters.unwrap_or(0), "adapter"));
        let paths = match self.transport {
            Paths::SharedMemory => "shared memory".into(),
            Paths::Adapters => adapters,
            _ => format!("shared memory and {adapters}"),
        };
        let buffers = if self.buffers == Buffers::Own { "own buffers" } else { "ordinary slices" };
        let call =
            describe_call(self.op, self.datatype.zip(self.reduce), self.root, [self.ranks, self.nodes]);
        let timing = self.timing.map(|timing| format!("; {}", timing.in_words())).unwrap_or_default();
        format!("{call} ({paths}; mem {}, {buffers}{timing})", self.mem)
    }

    fn cells(&self) -> [Cell; 3] {
        let count = self.ports.or(self.leaders).map(|count| format!("/{count}")).unwrap_or_default();
        [
            Cell::new("bytes", 10, self.bytes),
            Cell::new("algorithm", 21, format!("{}{count}", self.algorithm)),
            Cell::new("by", 6, self.chosen_by)
                .explained("by: who chose the algorithm: the user, the tuning file or the cost model."),
        ]
    }
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The start of a table's heading.
pub fn describe_call(
    op: Collective,
    reduction: Option<(Datatype, Operator)>,
    root: Option<usize>,
    [ranks, nodes]: [usize; 2],
) -> String {
    let reduction = reduction.map(|(datatype, operator)| format!(" ({operator} of {datatype})"));
    let way = if op == Collective::Broadcast { "from" } else { "to" };
    let root = root.map(|root| format!(" {way} rank {root}"));
    let detail = reduction.unwrap_or_default() + &root.unwrap_or_default();
    format!("{op}{detail}: {ranks} ranks on {}", plural(nodes, "node"))
}

pub fn bandwidth_cells(op: Collective, gbit_per_s: f64, bus_gbit_per_s: f64) -> Vec<Cell> {
    let rates = [gbit_per_s, bus_gbit_per_s, bus_gbit_per_s / 8.0];
    let cells = Cell::figures(["alg Gb/s", "bus Gb/s", "bus GB/s"], rates);
    if op == Collective::Barrier { Vec::new() } else { cells.into() }
}

/// What was measured of one candidate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollFigures {
    #[serde(flatten)]
    pub figures: Figures,
    pub bus_gbit_per_s: f64,
    /// The rank that waited longest. The cause is often a rank that it waited for.
    slowest_rank: usize,
    slowest_us: f64,
}

impl CollFigures {
    pub fn new(case: &Case, verifies: bool, result: &CandidateResult) -> Self {
        let (bytes, bus_factor) = case.volume(result.reports.len());
        let figures = Figures {
            verified: verifies.then(|| result.reports.iter().all(|report| report.fault.is_none())),
            latency_us: Some(result.latency()),
            ..Figures::new(&result.estimate, 1, bytes)
        };
        let means = result.reports.iter().map(|report| report.latency.mean).enumerate();
        let (slowest_rank, slowest_us) = means.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a job has ranks");
        Self { bus_gbit_per_s: figures.gbit_per_s * bus_factor, figures, slowest_rank, slowest_us }
    }

    /// The figures that thresholds apply to.
    pub fn measured(&self, case: &Case, by: impl std::fmt::Display) -> Measured {
        Measured {
            what: format!("{case} by {by}"),
            ranks: Vec::new(),
            blames: Vec::new(),
            gbit_per_s: Some(self.bus_gbit_per_s).filter(|_| case.collective != Collective::Barrier),
            p50_us: self.figures.latency_us.map(|latency| latency.p50),
        }
    }

    pub fn slowest_cells(&self) -> [Cell; 2] {
        [
            Cell::new("waited longest", 14, format!("rank {}", self.slowest_rank)).explained(
                "waited longest: the rank with the highest mean. The cause is often a rank it waited for.",
            ),
            Cell::figure("its mean", self.slowest_us),
        ]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollRow {
    #[serde(flatten)]
    pub setting: Setting,
    pub gpu_access: Option<String>,
    /// The adapters that carried the calls, on any node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    #[serde(flatten)]
    pub measured: CollFigures,
    #[serde(flatten)]
    mpi: Option<MpiFigures>,
    #[serde(flatten)]
    nccl: Option<NcclFigures>,
    /// In `tune`, whether the file now chooses this algorithm.
    pub best: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct MpiFigures {
    mpi_library: String,
    mpi_latency_us: Latency,
    speedup_over_mpi: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NcclFigures {
    nccl_version: String,
    nccl_latency_us: Latency,
    speedup_over_nccl: f64,
}

/// Each name once, with `mlx5_9` before `mlx5_10`.
fn devices_used(result: &CandidateResult) -> Vec<String> {
    let names = result.reports.iter().flat_map(|report| &report.devices);
    let sorted = BTreeSet::from_iter(names.map(|name| (name.len(), name)));
    sorted.into_iter().map(|(_, name)| name.clone()).collect()
}

/// The first rank that got wrong data.
pub fn corruption(topology: &Topology, case: &Case, by: &str, result: &CandidateResult) -> Option<Finding> {
    let mut faults =
        result.reports.iter().enumerate().filter_map(|(rank, report)| Some((rank, report.fault.as_ref()?)));
    let (rank, (fault, origin)) = faults.next()?;
    let others = Some(faults.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
    let (host, others) = (&topology.hosts[rank].host, others.unwrap_or_default());
    let message = format!("data arrived wrong at rank {rank} ({host}){others} in {case} by {by}: {fault}");
    let ranks = [rank].into_iter().chain(origin.filter(|&origin| origin != rank));
    let remedy = "`railgauge bw` between the hosts, and PCIe and memory errors in `dmesg`";
    Some(Finding::error("wrong-data", message).on(ranks).remedy(remedy))
}

impl CollRow {
    /// The row of `result`, which is one of `all`.
    pub fn new(
        setting: Setting,
        case: &Case,
        verifies: bool,
        result: &CandidateResult,
        all: &Results,
    ) -> Self {
        let p50 = result.latency().p50;
        let mpi = all.by_mpi.as_ref().map(CandidateResult::latency).map(|theirs| MpiFigures {
            mpi_library: mpi::library().unwrap_or_default(),
            mpi_latency_us: theirs,
            speedup_over_mpi: theirs.p50 / p50,
        });
        let nccl = all.by_nccl.as_ref().map(CandidateResult::latency).map(|theirs| NcclFigures {
            nccl_version: Library::load().map(Library::version).unwrap_or_default(),
            nccl_latency_us: theirs,
            speedup_over_nccl: theirs.p50 / p50,
        });
        let (devices, measured) = (devices_used(result), CollFigures::new(case, verifies, result));
        Self { setting, gpu_access: None, devices, measured, mpi, nccl, best: None }
    }
}

impl Tabular for CollRow {
    fn heading(&self) -> String {
        let access = self.gpu_access.as_ref().map(|access| format!(", GPU memory by {access}"));
        let mpi = self.mpi.as_ref().map(|mpi| format!(", beside {}", mpi.mpi_library));
        let nccl = self.nccl.as_ref().map(|nccl| format!(", beside NCCL {}", nccl.nccl_version));
        self.setting.heading() + &String::from_iter([access, mpi, nccl].into_iter().flatten())
    }

    fn cells(&self) -> Vec<Cell> {
        let CollFigures { figures, bus_gbit_per_s, .. } = &self.measured;
        let mut more = bandwidth_cells(self.setting.op, figures.gbit_per_s, *bus_gbit_per_s);
        more.extend(self.measured.slowest_cells());
        let times = |title, speedup: f64| Cell::new(title, 7, format!("{}x", significant(speedup)));
        if let Some(MpiFigures { mpi_latency_us, speedup_over_mpi, .. }) = &self.mpi {
            more.extend([Cell::figure("MPI p50", mpi_latency_us.p50), times("vs MPI", *speedup_over_mpi)]);
        }
        if let Some(NcclFigures { nccl_latency_us, speedup_over_nccl, .. }) = &self.nccl {
            more.extend([
                Cell::figure("NCCL p50", nccl_latency_us.p50),
                times("vs NCCL", *speedup_over_nccl),
            ]);
        }
        more.extend(self.best.map(|best| Cell::new("best", 4, if best { "yes" } else { "" })));
        self.setting.cells().into_iter().chain(figures.cells(more)).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelRow {
    #[serde(flatten)]
    setting: Setting,
    modelled: bool,
    machine: String,
    gbit_per_s: f64,
    latency_us: ModelledLatency,
    bus_gbit_per_s: f64,
}

/// The model has no spread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ModelledLatency {
    p50: f64,
    mean: f64,
}

impl ModelRow {
    pub fn new(setting: Setting, case: &Case, machine: String, microseconds: f64) -> Self {
        let (bytes, bus_factor) = case.volume(setting.ranks);
        let gbit_per_s = bytes as f64 * 8.0 / (microseconds * 1e3);
        let latency_us = ModelledLatency { p50: microseconds, mean: microseconds };
        let bus_gbit_per_s = gbit_per_s * bus_factor;
        Self { setting, modelled: true, machine, gbit_per_s, latency_us, bus_gbit_per_s }
    }
}

impl Tabular for ModelRow {
    fn heading(&self) -> String {
        format!("modelled on {}, not measured: {}", self.machine, self.setting.heading())
    }

    fn cells(&self) -> Vec<Cell> {
        let rates = bandwidth_cells(self.setting.op, self.gbit_per_s, self.bus_gbit_per_s);
        let latency = Cell::new("modelled µs", 12, significant(self.latency_us.mean));
        self.setting.cells().into_iter().chain([latency]).chain(rates).collect()
    }
}
