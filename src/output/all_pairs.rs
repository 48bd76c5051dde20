//! A scan's matrix as all-pairs CSV: source, destination, µs and MB/s.

use crate::model::{Endpoint, Matrix, Sample, UNFINISHED};

/// A title line marks the matrix of a scan that `is_partial`.
pub fn all_pairs_csv(matrix: &Matrix, is_partial: bool) -> String {
    use std::fmt::Write;
    let names = Vec::from_iter(matrix.endpoints.iter().map(Endpoint::to_string));
    let mut text = if is_partial { format!("# {UNFINISHED}\n") } else { String::new() };
    text += "source,destination,latency_us,bandwidth_MB/s\n";
    for sample in &matrix.samples {
        let ([from, to], rate) =
            (sample.ends().map(|end| &names[end]), sample.gbit_per_s * Sample::MEGABYTES_IN_A_GIGABIT);
        let latency = if sample.latency_us.is_nan() { String::new() } else { sample.latency_us.to_string() };
        writeln!(text, "{from},{to},{latency},{rate}").expect("a string takes any text");
    }
    text
}
