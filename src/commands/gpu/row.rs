//! A row of `gpu`.

use std::fmt;

use railgauge_collectives::{Datatype, Operator};
use railgauge_transfer::{Gpu, Result};
use serde::{Deserialize, Serialize};

use super::Study;
use crate::analysis::Measured;
use crate::model::{Cell, Distance, Figures, GridCell, Link, Row, Tabular, human_size, significant, spelled};
use crate::runner::Reporter;

/// Where the data starts and ends. None is the host.
pub struct Route(pub [Option<Gpu>; 2]);

fn end_name(gpu: Option<impl fmt::Display>) -> String {
    gpu.map_or("host".into(), |gpu| format!("GPU {gpu}"))
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.0.map(|end| end_name(end.map(|gpu| gpu.ordinal())));
        write!(f, "from {from} to {to}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Bw,
    Lat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuRow {
    pub study: Study,
    /// The host, in a job of several nodes.
    pub node: Option<String>,
    pub measure: Measure,
    pub mem: String,
    pub bytes: usize,
    pub from_gpu: Option<usize>,
    pub to_gpu: Option<usize>,
    pub datatype: Option<Datatype>,
    pub reduce: Option<Operator>,
    pub device: Option<String>,
    /// Which half of the matrix the row is in.
    pub reads_gpu: Option<bool>,
    pub link: Option<Link>,
    pub distance: Option<Distance>,
    pub gpu_access: Option<String>,
    pub peer_access: Option<bool>,
    /// The PCI addresses of the row's GPUs, with spaces between.
    pub pci_addresses: String,
    pub cpu: usize,
    #[serde(flatten)]
    pub figures: Figures,
    /// The rate at which a reduction reads and writes memory.
    pub memory_gbit_per_s: Option<f64>,
    /// That rate as a share of the card's nominal bandwidth, where the data is far larger than the cache.
    pub memory_percent: Option<f64>,
}

impl GpuRow {
    pub fn new(
        study: Study,
        measure: Measure,
        route: &Route,
        bytes: usize,
        cpu: usize,
        figures: Figures,
    ) -> Self {
        let [from_gpu, to_gpu] = route.0.map(|end| end.map(|gpu| gpu.ordinal()));
        let mut addresses: Vec<_> =
            route.0.iter().flatten().map(|gpu| gpu.info().pci_address.as_str()).collect();
        addresses.dedup();
        Self {
            study,
            node: None,
            measure,
            mem: route.0.map(|end| if end.is_some() { "gpu" } else { "host" }).join(","),
            bytes,
            from_gpu,
            to_gpu,
            datatype: None,
            reduce: None,
            memory_gbit_per_s: None,
            memory_percent: None,
            device: None,
            reads_gpu: None,
            link: None,
            distance: None,
            gpu_access: None,
            peer_access: None,
            pci_addresses: addresses.join(" "),
            cpu,
            figures,
        }
    }

    pub fn add_to(self, reporter: &mut Reporter, host: &str) -> Result<()> {
        let findings = reporter.check_thresholds([Measured {
            what: self.node.iter().map(|node| format!("{node}: ")).chain([self.to_string()]).collect(),
            ranks: Vec::new(),
            blames: vec![host.into()],
            gbit_per_s: Some(self.figures.gbit_per_s).filter(|_| self.measure == Measure::Bw),
            p50_us: self.figures.latency_us.map(|latency| latency.p50),
        }]);
        reporter.add_checked_row(Row::new("gpu", self), findings)
    }
}

impl fmt::Display for GpuRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (from, to) = (end_name(self.from_gpu), end_name(self.to_gpu));
        write!(f, "gpu {} of {} from {from} to {to}", spelled(self.study), human_size(self.bytes))?;
        self.device.iter().try_for_each(|device| write!(f, " through {device}"))
    }
}

impl Tabular for GpuRow {
    fn heading(&self) -> String {
        let heading: String = match (self.study, self.measure) {
            (Study::Copy, Measure::Bw) => "GPU copy bandwidth (one stream, pinned host memory)".into(),
            (Study::Copy, Measure::Lat) => "GPU copy latency, from the call to the end of the wait".into(),
            (Study::Reduce, _) => "GPU reductions: the bytes that they read and write, and their share of the memory's nominal bandwidth".into(),
            (Study::Matrix, _) => format!(
                "Gb/s at which each adapter {} each GPU ({}, loopback, {}), with their distance",
                if self.reads_gpu == Some(true) { "reads" } else { "writes" },
                self.link.map_or("", Link::name),
                human_size(self.bytes),
            ),
        };
        match &self.node {
            Some(node) => format!("{node}: {heading}"),
            None => heading,
        }
    }

    fn cells(&self) -> Vec<Cell> {
        if let Some(((datatype, operator), moved)) =
            self.datatype.zip(self.reduce).zip(self.memory_gbit_per_s)
        {
            let settings = [
                Cell::new("on", 6, end_name(self.from_gpu)),
                Cell::new("bytes", 11, self.bytes),
                Cell::new("reduction", 11, format!("{operator} of {datatype}")),
            ];
            let share = self.memory_percent.map_or("-".into(), |percent| format!("{percent:.1}%"));
            let rates = [Cell::figure("GB/s", moved / 8.0), Cell::new("of memory", 9, share)];
            return settings.into_iter().chain(self.figures.cells(rates)).collect();
        }
        let via_host = if self.peer_access == Some(false) { " via host" } else { "" };
        let settings = [
            Cell::new("from", 6, end_name(self.from_gpu)),
            Cell::new("to", 14, end_name(self.to_gpu) + via_host),
            Cell::new("bytes", 11, self.bytes),
        ];
        let rate = self.figures.gbit_per_s;
        let rates = [Cell::figure("Gb/s", rate), Cell::figure("GB/s", rate / 8.0)];
        settings
            .into_iter()
            .chain(self.figures.cells(rates.into_iter().filter(|_| self.measure == Measure::Bw)))
            .collect()
    }

    fn grid_cell(&self) -> Option<GridCell> {
        let Figures { gbit_per_s, steady, verified, .. } = self.figures;
        let (figure, legend) = match (verified, steady) {
            (Some(false), _) => ("WRONG".into(), Cell::verified(verified).legend),
            (_, true) => (significant(gbit_per_s), None),
            (_, false) => {
                (significant(gbit_per_s) + "?", Some("? after a rate: not steady within --precision."))
            }
        };
        let distance = self.distance.filter(|&distance| distance != Distance::Unknown);
        let distance = distance.map(|distance| format!(" {}", spelled(distance)));
        let access = self.gpu_access.as_ref().map(|method| format!(" ({}, {method})", self.pci_addresses));
        Some(GridCell {
            line: end_name(self.from_gpu.or(self.to_gpu)) + &access.unwrap_or_default(),
            column: self.device.clone()?,
            text: figure + &distance.unwrap_or_default(),
            legend,
        })
    }

    fn cpus(&self) -> Vec<usize> {
        vec![self.cpu]
    }
}
