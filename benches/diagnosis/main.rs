//! Times `doctor`, and the analysis of a large scan, and prints the table of `results/diagnosis.md`.
//!
//!     cargo bench --bench diagnosis

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;

use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use common::{machine, median, refwire, verdict};
use serde_json::Value;

const RAILGAUGE: &str = env!("CARGO_BIN_EXE_railgauge");
const ENDPOINTS: usize = 4096;

fn main() {
    println!("On {}\n\n| Command | Seconds | Target | Met |\n|---|--:|--:|---|", machine());
    time(
        "`doctor`, with 8 adapters of `refwire`",
        refwire("REFWIRE_DEVICES=8").args([RAILGAUGE, "doctor"]),
        1.0,
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    let (mut out, mut random) = (BufWriter::new(file.as_file()), fastrand::Rng::with_seed(1));
    for (from, to) in
        (0..ENDPOINTS.pow(2)).map(|cell| (cell / ENDPOINTS, cell % ENDPOINTS)).filter(|(from, to)| from != to)
    {
        let is_slow = from == 700 || to == 3000 || (from / 32 == 5) != (to / 32 == 5);
        let noise = 0.04 * (random.f64() + random.f64() + random.f64() - 1.5);
        let rate = 24_000.0 * if is_slow { 0.85 } else { 1.0 } * (1.0 + noise);
        writeln!(out, "{from},{to},{:.2},{rate:.2}", 1.0 + noise).unwrap();
    }
    out.flush().unwrap();
    let name = "`report` on all pairs of 4,096 endpoints, from CSV";
    let document = time(name, Command::new(RAILGAUGE).arg("report").arg(file.path()), 5.0);
    let blamed =
        document["findings"].as_array().unwrap().iter().map(|it| it["ranks"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(blamed), [1, 1, 32], "{}", document["findings"]);
}

/// Returns the command's document.
fn time(name: &str, command: &mut Command, target: f64) -> Value {
    command.args(["--format", "json"]);
    let runs = [(); 5].map(|()| {
        let began = Instant::now();
        (command.output().unwrap().stdout, began.elapsed().as_secs_f64())
    });
    let seconds = median(&runs.each_ref().map(|run| run.1));
    println!("| {name} | {seconds:.2} | {target} | {} |", verdict(seconds < target));
    serde_json::from_slice(&runs[0].0).unwrap()
}
