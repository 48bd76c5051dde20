//! The rows of `coll` and `tune`: measured, or modelled.

use std::collections::BTreeSet;

use railgauge_collectives::{
    Algorithm, Buffers, Call, Chooser, Collective, Datatype, Layout, Operator, Paths,
};
use serde::{Deserialize, Serialize};

use super::case::{Case, Entry};
use super::mpi;
use super::timing::CandidateResult;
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
        }
    }

    fn heading(&self) -> String {
        let reduction =
            self.reduce.zip(self.datatype).map(|(operator, datatype)| format!(" ({operator} of {datatype})"));
        let root = self.root.map(|root| format!(" from rank {root}"));
        let plural = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let link = if self.link == Link::Model { String::new() } else { format!("{}, ", self.link.name()) };
        let adapters = format!("{link}{} to a node", plural(self.adapters.unwrap_or(0), "adapter"));
        let paths = match self.transport {
            Paths::SharedMemory => "shared memory".into(),
            Paths::Adapters => adapters,
            _ => format!("shared memory and {adapters}"),
        };
        let buffers = if self.buffers == Buffers::Own { "own buffers" } else { "ordinary slices" };
        let (detail, nodes) = (reduction.or(root).unwrap_or_default(), plural(self.nodes, "node"));
        format!("{}{detail}: {} ranks on {nodes} ({paths}; mem {}, {buffers})", self.op, self.ranks, self.mem)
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

    fn bandwidth_cells(&self, gbit_per_s: f64, bus_gbit_per_s: f64) -> Vec<Cell> {
        let rates = [gbit_per_s, bus_gbit_per_s, bus_gbit_per_s / 8.0];
        let cells = Cell::figures(["alg Gb/s", "bus Gb/s", "bus GB/s"], rates);
        if self.op == Collective::Barrier { Vec::new() } else { cells.into() }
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
    pub figures: Figures,
    bus_gbit_per_s: f64,
    /// The rank that waited longest. The cause is often a rank that it waited for.
    slowest_rank: usize,
    slowest_us: f64,
    #[serde(flatten)]
    mpi: Option<MpiFigures>,
    /// In `tune`, whether the file now chooses this algorithm.
    pub best: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct MpiFigures {
    mpi_library: String,
    mpi_latency_us: Latency,
    speedup_over_mpi: f64,
}

/// Each rank's own figures, averaged. The extremes are those of all ranks.
fn averaged(result: &CandidateResult) -> Latency {
    let each = |figure: fn(&Latency) -> f64| result.reports.iter().map(move |report| figure(&report.latency));
    let mean = |figure| each(figure).sum::<f64>() / result.reports.len() as f64;
    Latency {
        min: each(|it| it.min).fold(f64::INFINITY, f64::min),
        p50: mean(|it| it.p50),
        mean: mean(|it| it.mean),
        p99: mean(|it| it.p99),
        p999: mean(|it| it.p999),
        max: each(|it| it.max).fold(0.0, f64::max),
        stdev: mean(|it| it.stdev),
    }
}

/// Each name once, with `mlx5_9` before `mlx5_10`.
fn devices_used(result: &CandidateResult) -> Vec<String> {
    let names = result.reports.iter().flat_map(|report| &report.devices);
    let sorted = BTreeSet::from_iter(names.map(|name| (name.len(), name)));
    sorted.into_iter().map(|(_, name)| name.clone()).collect()
}

/// The first rank that got wrong data.
pub fn corruption(topology: &Topology, case: &Case, result: &CandidateResult) -> Option<Finding> {
    let mut faults =
        result.reports.iter().enumerate().filter_map(|(rank, report)| Some((rank, report.fault.as_ref()?)));
    let (rank, (fault, origin)) = faults.next()?;
    let by = result.choice.map_or("MPI".into(), |(algorithm, _)| algorithm.to_string());
    let others = Some(faults.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
    let (host, others) = (&topology.hosts[rank].host, others.unwrap_or_default());
    let message = format!("data arrived wrong at rank {rank} ({host}){others} in {case} by {by}: {fault}");
    let ranks = [rank].into_iter().chain(origin.filter(|&origin| origin != rank));
    let remedy = "`railgauge bw` between the hosts, and PCIe and memory errors in `dmesg`";
    Some(Finding::error("wrong-data", message).on(ranks).remedy(remedy))
}

impl CollRow {
    pub fn new(
        setting: Setting,
        case: &Case,
        verifies: bool,
        result: &CandidateResult,
        by_mpi: Option<&CandidateResult>,
    ) -> Self {
        let (latency, (bytes, bus_factor)) = (averaged(result), case.volume(setting.ranks));
        let figures = Figures {
            verified: verifies.then(|| result.reports.iter().all(|report| report.fault.is_none())),
            latency_us: Some(latency),
            ..Figures::new(&result.estimate, 1, bytes)
        };
        let means = result.reports.iter().map(|report| report.latency.mean).enumerate();
        let (slowest_rank, slowest_us) = means.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a job has ranks");
        let mpi = by_mpi.map(averaged).map(|theirs| MpiFigures {
            mpi_library: mpi::library().unwrap_or_default(),
            mpi_latency_us: theirs,
            speedup_over_mpi: theirs.p50 / latency.p50,
        });
        let bus_gbit_per_s = figures.gbit_per_s * bus_factor;
        let devices = devices_used(result);
        Self {
            setting,
            gpu_access: None,
            devices,
            figures,
            bus_gbit_per_s,
            slowest_rank,
            slowest_us,
            mpi,
            best: None,
        }
    }

    /// The figures that thresholds apply to.
    pub fn measured(&self, case: &Case) -> Measured {
        Measured {
            what: format!("{case} by {}", self.setting.algorithm),
            ranks: Vec::new(),
            blames: Vec::new(),
            gbit_per_s: Some(self.bus_gbit_per_s).filter(|_| case.collective != Collective::Barrier),
            p50_us: self.figures.latency_us.map(|latency| latency.p50),
        }
    }
}

impl Tabular for CollRow {
    fn heading(&self) -> String {
        let access = self.gpu_access.as_ref().map(|access| format!(", GPU memory by {access}"));
        let mpi = self.mpi.as_ref().map(|mpi| format!(", beside {}", mpi.mpi_library));
        self.setting.heading() + &access.unwrap_or_default() + &mpi.unwrap_or_default()
    }

    fn cells(&self) -> Vec<Cell> {
        let mut more = self.setting.bandwidth_cells(self.figures.gbit_per_s, self.bus_gbit_per_s);
        more.extend([
            Cell::new("waited longest", 14, format!("rank {}", self.slowest_rank)).explained(
                "waited longest: the rank with the highest mean. The cause is often a rank it waited for.",
            ),
            Cell::figure("its mean", self.slowest_us),
        ]);
        if let Some(MpiFigures { mpi_latency_us, speedup_over_mpi, .. }) = &self.mpi {
            more.push(Cell::figure("MPI p50", mpi_latency_us.p50));
            more.push(Cell::new("vs MPI", 7, format!("{}x", significant(*speedup_over_mpi))));
        }
        more.extend(self.best.map(|best| Cell::new("best", 4, if best { "yes" } else { "" })));
        self.setting.cells().into_iter().chain(self.figures.cells(more)).collect()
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
        let rates = self.setting.bandwidth_cells(self.gbit_per_s, self.bus_gbit_per_s);
        let latency = Cell::new("modelled µs", 12, significant(self.latency_us.mean));
        self.setting.cells().into_iter().chain([latency]).chain(rates).collect()
    }
}
