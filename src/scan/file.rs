//! All-pairs CSV: source, destination, µs and MB/s.

use std::collections::BTreeSet;
use std::io::Read;

use railgauge_placement::{PairFigures, read_pairs};
use railgauge_transfer::{Error, ErrorKind, Result};

use super::analysis::Analysis;
use super::matrix::{Endpoint, Matrix, Sample};
use super::{Summary, Tolerance};
use crate::results::{Document, Finding, Severity};

const MEGABYTES_IN_A_GIGABIT: f32 = 125.0;

/// Another tool's matrix, with its faults found as a scan's are. A name may be a rank, a host or `host:adapter`.
pub fn read_all_pairs(source: impl Read, tolerance: Tolerance) -> Result<Document> {
    let mut samples = Vec::new();
    let table = read_pairs(source, |PairFigures { from, to, latency_us, megabytes_per_s, .. }| {
        let [latency_us, megabytes_per_s] =
            [latency_us, megabytes_per_s].map(|it| it.unwrap_or(f64::NAN) as f32);
        samples.push(Sample { from, to, latency_us, gbit_per_s: megabytes_per_s / MEGABYTES_IN_A_GIGABIT });
        Ok(())
    });
    let table = table.map_err(|cause| Error::new(ErrorKind::InvalidInput, cause.to_string()))?;
    for sample in &mut samples {
        [sample.from, sample.to] = sample.ends().map(|end| table.places[end]);
    }
    let ranks = table.names.iter().map(|name| name.parse().ok()).collect::<Option<Vec<usize>>>();
    let endpoint = |(index, name): (usize, &String)| match &ranks {
        Some(ranks) => {
            Endpoint { node: format!("rank {name}"), host: None, device: None, rank: ranks[index] }
        }
        None => {
            let (node, device) =
                name.split_once(':').map_or((&name[..], None), |(node, device)| (node, Some(device.into())));
            Endpoint {
                node: node.into(),
                host: node.split('/').next().map(String::from),
                device,
                rank: index,
            }
        }
    };
    let matrix = Matrix { endpoints: table.names.iter().enumerate().map(endpoint).collect(), samples };
    let (summary, mut findings) =
        Summary::of(&Analysis::of(&matrix, tolerance.share()), None, BTreeSet::new());
    findings.extend(
        table
            .is_cut_off
            .then(|| Finding::new(Severity::Warning, "the file ends within a row, which is left out")),
    );
    Ok(Document { findings, scan: Some(summary), ..Document::new() })
}

pub(super) fn render(matrix: &Matrix) -> String {
    use std::fmt::Write;
    let names = Vec::from_iter(matrix.endpoints.iter().map(Endpoint::to_string));
    let mut text = "source,destination,latency_us,bandwidth_MB/s\n".to_owned();
    for sample in &matrix.samples {
        let ([from, to], rate) =
            (sample.ends().map(|end| &names[end]), sample.gbit_per_s * MEGABYTES_IN_A_GIGABIT);
        let latency = if sample.latency_us.is_nan() { String::new() } else { sample.latency_us.to_string() };
        writeln!(text, "{from},{to},{latency},{rate}").expect("a string takes any text");
    }
    text
}
