//! Holds GPU 0's copies against a plain loop and its reductions against its memory, and prints both tables.
//!
//!     cargo bench --bench gpu
//!
//! The variable RAILGAUGE names another binary than this build's. It fails if a target is missed.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;
mod plain_loop;

use std::process::{Command, ExitCode};

use common::{median, output, verdict};
use plain_loop::Driver;
use serde_json::Value;

const ROUNDS: usize = 7;

fn railgauge(arguments: &str) -> Value {
    let binary = std::env::var("RAILGAUGE").unwrap_or(env!("CARGO_BIN_EXE_railgauge").into());
    let mut command = Command::new(binary);
    serde_json::from_str(&output(command.args(arguments.split(' ')).args(["--gpu", "0", "--format", "json"])))
        .unwrap()
}

fn rows(document: &Value) -> impl Iterator<Item = &Value> {
    document["results"].as_array().unwrap().iter()
}

fn copies() -> bool {
    let (mut driver, mut lines) = (None, Vec::<(String, usize, Vec<[f64; 2]>)>::new());
    for _ in 0..ROUNDS {
        let document = railgauge("gpu copy --sizes 64K,1M,16M,256M --budget 0.1");
        let driver = driver.get_or_insert_with(|| {
            println!("On {}.\n", document["environment"]["ranks"][0]["gpu"]["name"].as_str().unwrap());
            Driver::open(256 << 20)
        });
        for (index, row) in rows(&document).filter(|row| row["measure"] == "bw").enumerate() {
            let (mem, bytes) = (row["mem"].as_str().unwrap(), row["bytes"].as_u64().unwrap() as usize);
            lines.extend((index == lines.len()).then(|| (mem.replace(',', " to "), bytes, Vec::new())));
            lines[index].2.push([row["gbit_per_s"].as_f64().unwrap(), driver.gbit_per_s(mem, bytes)]);
        }
    }
    println!(
        "| Copy | Size | Railgauge, GB/s | Plain loop, GB/s | Share | 97% met |\n|---|---|---|---|---|---|"
    );
    let print = |(route, bytes, rounds): &(String, usize, Vec<[f64; 2]>)| {
        let of = |figure: fn(&[f64; 2]) -> f64| median(&Vec::from_iter(rounds.iter().map(figure)));
        let (ours, peer, percent) =
            (of(|it| it[0]) / 8.0, of(|it| it[1]) / 8.0, 100.0 * of(|it| it[0] / it[1]));
        println!(
            "| {route} | {} | {ours:.1} | {peer:.1} | {percent:.1}% | {} |",
            common::size(*bytes),
            verdict(percent >= 97.0)
        );
        percent >= 97.0
    };
    lines.iter().map(print).filter(|is_met| !is_met).count() == 0
}

fn reductions() -> bool {
    let document = railgauge("gpu reduce --sizes 256M --budget 0.3");
    let rows = Vec::from_iter(rows(&document));
    println!("\n| Type | sum | min | max | 85% met |\n|---|---|---|---|---|");
    let print = |rows: &[&Value]| {
        let percent = |row: &Value| row["memory_percent"].as_f64().unwrap();
        let cell = |row: &&Value| {
            format!("{:.0} GB/s, {:.1}%", row["memory_gbit_per_s"].as_f64().unwrap() / 8.0, percent(row))
        };
        let (cells, is_met) =
            (Vec::from_iter(rows.iter().map(cell)), rows.iter().all(|row| percent(row) >= 85.0));
        println!(
            "| {} | {} | {} |",
            rows[0]["datatype"].as_str().unwrap(),
            cells.join(" | "),
            verdict(is_met)
        );
        is_met
    };
    rows.chunks(3).map(print).filter(|is_met| !is_met).count() == 0
}

fn main() -> ExitCode {
    if copies() & reductions() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
