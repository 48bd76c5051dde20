//! What a document keeps of a matrix of any size: each endpoint's medians, a heat map, and the hosts to avoid.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::analysis::Analysis;
use super::latency;
use super::matrix::{Endpoint, Matrix};
use crate::report::{Cell, Tabular, significant};
use crate::results::{Finding, Link, Service, Severity};

const MOST_CELLS: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub endpoints: Vec<EndpointRecord>,
    pub heat_map: HeatMap,
    /// For `sbatch --exclude`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndpointRecord {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
    #[serde(flatten)]
    pub service: Option<Service>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_gbit_per_s: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receive_gbit_per_s: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<f32>,
    /// Of the lower of its two rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling_percent: Option<f32>,
    /// Whether an error blames it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded: Option<bool>,
}

/// Lines are senders and columns receivers, in the order of the endpoints. A cell has its worst pair, if any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeatMap {
    pub endpoints_per_cell: usize,
    pub gbit_per_s: Vec<Vec<Option<f32>>>,
    pub latency_us: Vec<Vec<Option<f32>>>,
}

impl HeatMap {
    fn of(matrix: &Matrix) -> Self {
        let endpoints_per_cell = matrix.endpoints.len().div_ceil(MOST_CELLS).max(1);
        let cell_of =
            Vec::from_iter((0..matrix.endpoints.len()).map(|endpoint| endpoint / endpoints_per_cell));
        let side = cell_of.last().map_or(0, |last| last + 1);
        let mut cells = vec![vec![[f32::NAN; 2]; side]; side];
        for sample in &matrix.samples {
            let [line, column] = sample.ends().map(|endpoint| cell_of[endpoint]);
            let [rate, latency] = &mut cells[line][column];
            (*rate, *latency) = (rate.min(sample.gbit_per_s), latency.max(sample.latency_us));
        }
        let [gbit_per_s, latency_us] = [0, 1].map(|figure| {
            let known = |cell: &[f32; 2]| Some(cell[figure]).filter(|figure| !figure.is_nan());
            cells.iter().map(|line| line.iter().map(known).collect()).collect()
        });
        Self { endpoints_per_cell, gbit_per_s, latency_us }
    }
}

impl Summary {
    /// With the findings. `bad_hosts` are to be avoided whatever the matrix shows.
    pub fn of(
        analysis: &Analysis,
        link: Option<Link>,
        mut bad_hosts: BTreeSet<String>,
    ) -> (Self, Vec<Finding>) {
        let matrix = analysis.matrix;
        let (mut findings, excluded): (Vec<_>, Vec<_>) = analysis.verdicts().into_iter().unzip();
        let excluded = BTreeSet::from_iter(excluded.concat());
        bad_hosts.extend(excluded.iter().filter_map(|&endpoint| matrix.endpoints[endpoint].host.clone()));
        let exclude = (!bad_hosts.is_empty()).then(|| Vec::from_iter(bad_hosts).join(","));
        findings.extend(exclude.iter().filter_map(|hosts| {
            // A comma alone needs no quotes.
            let is_plain = hosts.chars().all(|it| it.is_ascii_alphanumeric() || "-_.,".contains(it));
            let word = if is_plain { hosts.into() } else { shlex::try_quote(hosts).ok()? };
            Some(Finding::new(Severity::Info, format!("to avoid these hosts: sbatch --exclude={word}")))
        }));
        let mut summary = Self::of_figures(matrix, link, &analysis.latencies);
        excluded.into_iter().for_each(|endpoint| summary.endpoints[endpoint].excluded = Some(true));
        (Self { exclude, ..summary }, findings)
    }

    /// Of a scan that goes on, which blames nobody yet.
    pub fn so_far(matrix: &Matrix, link: Link) -> Self {
        Self::of_figures(matrix, Some(link), &latency::of_endpoints(matrix))
    }

    fn of_figures(matrix: &Matrix, link: Option<Link>, latencies: &[Option<f32>]) -> Self {
        let rates = matrix.medians(|sample| sample.gbit_per_s);
        let record = |(index, endpoint): (usize, &Endpoint)| EndpointRecord {
            endpoint: endpoint.clone(),
            link,
            service: None,
            send_gbit_per_s: rates[index][0],
            receive_gbit_per_s: rates[index][1],
            latency_us: latencies[index],
            ceiling_percent: None,
            excluded: None,
        };
        let endpoints = matrix.endpoints.iter().enumerate().map(record).collect();
        Self { endpoints, heat_map: HeatMap::of(matrix), exclude: None }
    }

    pub fn with_service(mut self, service: Option<Service>) -> Self {
        let on_adapters = self.endpoints.iter_mut().filter(|it| it.link != Some(Link::SharedMemory));
        on_adapters.for_each(|record| record.service = service);
        self
    }
}

impl Tabular for EndpointRecord {
    fn heading(&self) -> String {
        let method =
            self.link.map(|link| format!(" ({}; writes, and the whole round trip of a read)", link.name()));
        format!("each endpoint's median over its peers{}", method.unwrap_or_default())
    }

    fn cells(&self) -> Vec<Cell> {
        let figure = |title, figure: Option<f32>| {
            Cell::new(title, 9, figure.map_or("-".into(), |it| significant(it.into())))
        };
        vec![
            Cell::new("endpoint", 24, &self.endpoint),
            Cell::new("rank", 5, self.endpoint.rank),
            figure("send Gb/s", self.send_gbit_per_s),
            figure("receive Gb/s", self.receive_gbit_per_s),
            Cell::new(
                "of ceiling",
                10,
                self.ceiling_percent.map_or("unknown".into(), |it| format!("{it:.1}%")),
            ),
            figure("latency µs", self.latency_us),
            Cell::new("avoid", 5, if self.excluded == Some(true) { "yes" } else { "-" }),
        ]
    }
}
