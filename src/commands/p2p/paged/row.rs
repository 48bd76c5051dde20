//! A row of `bw --pages`.

use serde::{Deserialize, Serialize};

use super::super::row::WeakestPair;
use super::super::shares;
use super::Case;
use super::assess::Measurement;
use crate::analysis::ceiling::Bound;
use crate::model::{Cell, Figures, Link, Op, Path, RailRecord, Tabular, TransportName, significant, spelled};

#[derive(Serialize, Deserialize)]
pub struct PagedRow {
    op: Op,
    transport: TransportName,
    mem: String,
    /// The size of a page.
    bytes: usize,
    pages: usize,
    ranks: usize,
    pairs: usize,
    peers: Vec<usize>,
    path: Path,
    link: Link,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    reversed: Option<bool>,
    gpu_access: Option<String>,
    /// An iteration is one transfer of each pair, and a message is a page.
    #[serde(flatten)]
    pub(super) figures: Figures,
    pub(super) ceiling_gbit_per_s: Option<f64>,
    pub(super) ceiling_percent: Option<f64>,
    pub(super) ceiling_by: Option<Bound>,
    weakest: Option<WeakestPair>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rails: Vec<RailRecord>,
}

impl PagedRow {
    pub(super) fn new(measurement: &Measurement) -> Self {
        let Measurement { topology, case, pairs, .. } = measurement;
        let Case { op, pages, bytes, mem, .. } = **case;
        let (peers, rails) = (pairs.concat(), measurement.rail_records());
        let link = topology.link_among(peers.iter().copied());
        let verified =
            case.verify.then(|| peers.iter().all(|&rank| measurement.reports[rank].fault.is_none()));
        Self {
            op,
            transport: if link == Link::SharedMemory { TransportName::Shm } else { TransportName::Verbs },
            mem: format!("{},{}", mem[0], mem[1]),
            bytes,
            pages,
            ranks: peers.len(),
            pairs: pairs.len(),
            path: topology.path,
            link,
            devices: rails.iter().map(|rail| rail.device.clone()).collect(),
            reversed: case.is_reversed.then_some(true),
            gpu_access: topology.gpu_access(pairs.iter().flat_map(|pair| pair.iter().copied().zip(mem))),
            figures: Figures { verified, ..Figures::new(&measurement.estimate, pairs.len() * pages, bytes) },
            ceiling_gbit_per_s: None,
            ceiling_percent: None,
            ceiling_by: Some(Bound::Unknown),
            weakest: shares::weakest(topology, &measurement.shares()).map(|weakest| WeakestPair {
                ends: weakest.peers.map(|rank| measurement.name_rank(rank)).join(" to "),
                ..weakest
            }),
            rails,
            peers,
        }
    }
}

impl Tabular for PagedRow {
    fn heading(&self) -> String {
        let mut parts = vec![self.link.name().into(), spelled(self.path), format!("mem {}", self.mem)];
        parts.extend(self.gpu_access.as_ref().map(|methods| format!("GPU by {methods}")));
        parts.extend((self.reversed == Some(true)).then(|| "reversed".into()));
        let devices =
            if self.devices.is_empty() { String::new() } else { format!(" on {}", self.devices.join(", ")) };
        format!("{} bandwidth of scattered pages ({}){devices}", self.op, parts.join(", "))
    }

    fn cells(&self) -> Vec<Cell> {
        let Figures { seconds, iterations, gbit_per_s, .. } = self.figures;
        let mut cells = vec![Cell::new("bytes", 10, self.bytes), Cell::new("pages", 6, self.pages)];
        cells.extend((self.pairs > 1).then(|| Cell::new("pairs", 5, self.pairs)));
        let each = Cell::figure("ms each", 1e3 * seconds / iterations as f64).explained(
            "ms each: the mean time of a transfer, from its call until all its pages are in memory.",
        );
        let share = self.ceiling_by.map(|by| by.cell(self.ceiling_percent));
        cells.extend(self.figures.cells([each, Cell::figure("Gb/s", gbit_per_s)].into_iter().chain(share)));
        if let Some(WeakestPair { ends, gbit_per_s, .. }) = &self.weakest {
            cells.push(Cell::remark("weakest pair", format!("{} Gb/s, {ends}", significant(*gbit_per_s))));
        }
        cells.extend(RailRecord::cell(&self.rails, "Gb/s"));
        cells
    }

    fn ranks(&self) -> Option<&[usize]> {
        Some(&self.peers)
    }
}
