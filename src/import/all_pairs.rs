//! All-pairs CSV: source, destination, µs and MB/s.

use std::io::Read;

use railgauge_placement::{PairFigures, read_pairs};
use railgauge_transfer::Result;

use crate::model::{Document, Endpoint, Finding, Matrix, OtherRow, Row, Sample, invalid};

/// A name may be a rank, a host or `host:adapter`. The document has a row for each pair, and no summary yet.
pub fn read(source: impl Read) -> Result<(Document, Matrix)> {
    let mut samples = Vec::new();
    let table = read_pairs(source, |PairFigures { from, to, latency_us, megabytes_per_s, .. }| {
        let [latency_us, megabytes_per_s] =
            [latency_us, megabytes_per_s].map(|it| it.unwrap_or(f64::NAN) as f32);
        let gbit_per_s = megabytes_per_s / Sample::MEGABYTES_IN_A_GIGABIT;
        samples.push(Sample { from, to, latency_us, gbit_per_s });
        Ok(())
    });
    let table = table.map_err(|cause| invalid(cause.to_string()))?;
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
            let host = node.split('/').next().map(String::from);
            Endpoint { node: node.into(), host, device, rank: index }
        }
    };
    let matrix = Matrix { endpoints: table.names.iter().enumerate().map(endpoint).collect(), samples };
    let mut findings = Vec::new();
    if table.is_cut_off {
        findings
            .push(Finding::warning("input-cut-off", "the file is cut off within a row, which is left out"));
    }
    let has_rows = matrix.samples.len() <= Matrix::MAX_ROWS;
    let results = matrix.samples.iter().take_while(|_| has_rows).map(|sample| row(&matrix, sample)).collect();
    Ok((Document { results, findings, ..Document::new() }, matrix))
}

fn row(matrix: &Matrix, sample: &Sample) -> Row {
    let (mut row, ends) = (OtherRow::new("scan"), sample.ends().map(|end| &matrix.endpoints[end]));
    row.set("pattern", "pairs");
    row.set("peers", ends.map(|end| end.rank).to_vec());
    if ends[0].host.is_some() {
        row.set("origin", format!("{} to {}", ends[0], ends[1]));
    }
    for (field, figure) in [("latency_us/mean", sample.latency_us), ("gbit_per_s", sample.gbit_per_s)] {
        // Convert through text, or 0.97 would become 0.9700000286.
        let figure: Option<f64> = figure.to_string().parse().ok();
        row.set_if_known(field, figure.filter(|figure| !figure.is_nan()));
    }
    row.into()
}
