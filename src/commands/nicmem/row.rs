//! A row of `nicmem`.

use serde::{Deserialize, Serialize};

use super::PlannedRow;
use super::experiment::Report;
use super::plan::{Study, Variant};
use crate::measure::Distribution;
use crate::model::{Cell, Figures, Finding, Link, Path, Tabular, TransportName, significant, spelled};
use crate::topology::{Topology, name_ranks};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Basis {
    Counted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NicmemRow {
    study: Study,
    variant: Variant,
    transport: TransportName,
    mem: String,
    bytes: usize,
    ranks: usize,
    peers: Vec<usize>,
    path: Path,
    link: Link,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    block_bytes: Option<usize>,
    load_threads: Option<usize>,
    #[serde(flatten)]
    figures: Figures,
    speedup_over_host: f64,
    pcie_bytes: f64,
    pcie_bytes_basis: Basis,
    cpu_free_percent: Option<f64>,
    load_gbit_per_s: Option<f64>,
}

impl NicmemRow {
    /// `host_seconds` is what an iteration takes with host memory alone.
    pub(super) fn assemble(
        topology: &Topology,
        planned: &PlannedRow,
        reports: &[Report],
        host_seconds: f64,
    ) -> (Self, Vec<Finding>) {
        let case = &planned.case;
        let (peers, mem) =
            (Vec::from_iter(0..case.ranks(reports.len())), format!("{},{}", case.mem[0], case.mem[1]));
        let corruption = |(rank, fault): (usize, &String)| {
            let (name, variant) = (name_ranks(&[rank], &topology.hosts), spelled(case.variant));
            let message = format!("data arrived wrong at {name} in {case} ({variant}, mem {mem}): {fault}");
            let remedy = "check the adapters, and PCIe errors in `dmesg`";
            Finding::error("wrong-data", message).on([rank]).remedy(remedy)
        };
        let faults =
            reports.iter().enumerate().filter_map(|(rank, report)| Some((rank, report.fault.as_ref()?)));
        let findings: Vec<_> = faults.map(corruption).take(1).collect();
        let mut samples = Distribution::new();
        let timed = reports.iter().filter_map(|report| report.latency.as_ref());
        let timers = timed.inspect(|own| samples.merge(own)).count();
        let failed_swaps =
            reports.iter().map(|report| report.extras.failed_swaps).sum::<f64>() / timers as f64;
        let messages = if case.study == Study::Fanout { peers.len() - 1 } else { timers };
        let is_one_node = peers.iter().all(|&rank| topology.nodes[rank] == topology.nodes[0]);
        let row = Self {
            study: case.study,
            variant: case.variant,
            transport: TransportName::Verbs,
            mem,
            bytes: case.bytes,
            ranks: peers.len(),
            path: if is_one_node { Path::IntraNode } else { Path::InterNode },
            link: topology.link_among(peers.iter().copied()),
            devices: topology.name_devices(peers.clone()),
            block_bytes: case.block,
            load_threads: (case.study == Study::Relay).then_some(planned.load_cpus.len()),
            figures: Figures {
                verified: case.verify.then_some(findings.is_empty()),
                latency_us: Some(samples.in_microseconds()),
                ..Figures::new(&reports[0].estimate, messages, case.bytes)
            },
            speedup_over_host: host_seconds / reports[0].seconds_per_iteration(),
            pcie_bytes: case.pcie_bytes(peers.len(), failed_swaps),
            pcie_bytes_basis: Basis::Counted,
            cpu_free_percent: reports[0].extras.cpu_free_percent,
            load_gbit_per_s: reports[0].extras.load_gbit_per_s,
            peers,
        };
        (row, findings)
    }
}

impl Tabular for NicmemRow {
    fn heading(&self) -> String {
        let others = self.ranks - 1;
        let what = match self.study {
            Study::Copy => "one copy".into(),
            Study::Fanout => format!("one message to {others} of {} ranks", self.ranks),
            Study::Strided => format!("blocks of {} bytes", self.block_bytes.unwrap_or_default()),
            Study::Relay => "there and back through the relay".into(),
            Study::Atomics => format!("{others} of {} ranks contending", self.ranks),
        };
        let [study, path, basis] = [spelled(self.study), spelled(self.path), spelled(self.pcie_bytes_basis)];
        let device = self.devices.first().map(|device| format!(" on {device}")).unwrap_or_default();
        format!("nicmem {study}: {what} ({}, {path}; PCIe bytes are {basis}){device}", self.link.name())
    }

    fn cells(&self) -> Vec<Cell> {
        let rate = match self.study {
            Study::Atomics => Cell::figure("Mop/s", self.figures.mmsg_per_s),
            _ => Cell::figure("Gb/s", self.figures.gbit_per_s),
        };
        let mut more = vec![
            rate,
            Cell::new("vs host", 8, format!("{}x", significant(self.speedup_over_host))),
            Cell::new("PCIe bytes", 10, self.pcie_bytes.round()),
        ];
        more.extend(self.cpu_free_percent.map(|percent| Cell::new("CPU free", 8, format!("{percent:.0}%"))));
        let load = self.load_gbit_per_s.unwrap_or(0.0);
        more.extend(self.load_threads.map(|_| Cell::figure("load Gb/s", load)));
        let settings = [
            Cell::new("bytes", 8, self.bytes),
            Cell::new("variant", 10, spelled(self.variant)),
            Cell::new("mem", 9, &self.mem),
        ];
        settings.into_iter().chain(self.figures.cells(more)).collect()
    }

    fn ranks(&self) -> Option<&[usize]> {
        Some(&self.peers)
    }
}
