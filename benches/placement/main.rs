//! Measures `railgauge place` beside Scotch, and prints the tables of `results/placement.md`.
//!
//!     cargo bench --bench placement [-- quality|scale]
//!
//! It runs the binary on a file of shuffled ranks, and prices every plan itself. Nothing else should be running.

mod scotch;
mod tiling;

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use railgauge_placement::{Pattern, Traffic, TrafficBuilder};
use serde_json::Value;
use tiling::Stencil;

const DISTANCES: [f64; 3] = [100.0, 10.0, 1.0];

type Shape = [usize; 3];

const STENCILS: [(Stencil, Shape); 9] = [
    (Stencil { extents: &[16, 16, 16], weights: &[10.0, 10.0, 10.0], wraps: true }, [32, 16, 8]),
    (Stencil { extents: &[16, 8, 8], weights: &[30.0, 4.0, 100.0], wraps: true }, [16, 8, 8]),
    (Stencil { extents: &[12, 12, 12], weights: &[10.0, 10.0, 10.0], wraps: true }, [27, 8, 8]),
    (Stencil { extents: &[18, 12, 10], weights: &[5.0, 7.0, 3.0], wraps: true }, [15, 24, 6]),
    (Stencil { extents: &[15, 15, 15], weights: &[10.0, 10.0, 10.0], wraps: true }, [27, 25, 5]),
    (Stencil { extents: &[24, 16, 12], weights: &[10.0, 10.0, 10.0], wraps: true }, [36, 16, 8]),
    (Stencil { extents: &[20, 12, 12], weights: &[10.0, 20.0, 10.0], wraps: false }, [30, 12, 8]),
    (Stencil { extents: &[60, 60], weights: &[10.0, 10.0], wraps: true }, [25, 16, 9]),
    (Stencil { extents: &[8, 8, 8, 8], weights: &[10.0, 10.0, 10.0, 10.0], wraps: true }, [16, 16, 16]),
];

const IRREGULAR: [(&str, Shape); 4] = [
    ("geometric:4096,degree=10,bytes=10", [32, 16, 8]),
    ("geometric:2160,degree=20,bytes=10", [15, 24, 6]),
    ("geometric:512,degree=14,bytes=10", [8, 8, 8]),
    ("training:tp=8,pp=4,ep=4,tp_bytes=800,dp_bytes=128,pp_bytes=25,ep_bytes=12", [16, 8, 8]),
];

fn main() {
    let names: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    let cpus = std::thread::available_parallelism().unwrap();
    println!("{cpus} CPUs, Scotch {}\n", scotch::version());
    for (name, measure) in [("quality", quality as fn()), ("scale", scale)] {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            measure();
        }
    }
}

fn quality() {
    println!(
        "| Traffic | Machine | Scotch | Best boxes | Railgauge | On Scotch | On boxes | Seconds | CPU s | Scotch's seconds | Met |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|---|");
    for (stencil, shape) in &STENCILS {
        let (extents, weights) = (by(stencil.extents), by(stencil.weights));
        let pattern =
            format!("stencil:{extents},bytes={weights}{}", if stencil.wraps { "" } else { ",wrap=no" });
        compare(
            &format!("`{pattern}`"),
            &generate(&pattern, shape),
            shape,
            stencil.best_tiling(shape, &DISTANCES),
        );
    }
    for (pattern, shape) in &IRREGULAR {
        compare(
            &format!("`{}`", pattern.split(",tp_").next().unwrap()),
            &generate(pattern, shape),
            shape,
            None,
        );
    }
    let shape = [16, 16, 8];
    compare(
        "geometric, 2048 ranks, weights 1 to 100",
        &reweighted(&generate("geometric", &shape)),
        &shape,
        None,
    );
    println!();
}

fn compare(name: &str, traffic: &Traffic, shape: &Shape, tiling: Option<f64>) {
    let began = Instant::now();
    let theirs = scotch::map(traffic, shape, &DISTANCES);
    let their_seconds = began.elapsed().as_secs_f64();
    let run = Run::of(traffic, shape);
    assert_eq!(shared_slots(&run.slots), 0);
    let (ours, peer) = (cost(traffic, shape, &run.slots), cost(traffic, shape, &theirs));
    let is_met = run.seconds <= 5.0 && tiling.map_or(ours <= 0.95 * peer, |tiling| ours <= 1.05 * tiling);
    let beside = |other: f64| format!("{:+.1}%", 100.0 * (ours / other - 1.0));
    println!(
        "| {name} | {} | {peer}{} | {} | {ours} | {} | {} | {:.1} | {:.1} | {their_seconds:.2} | {} |",
        by(shape),
        if shared_slots(&theirs) > 0 { " (shares slots)" } else { "" },
        tiling.map_or("-".into(), |tiling| tiling.to_string()),
        beside(peer),
        tiling.map_or("-".into(), beside),
        run.seconds,
        run.cpu_seconds,
        verdict(is_met),
    );
}

fn scale() {
    println!(
        "| Input | Machine | Railgauge | Scotch | Seconds | CPU s | Peak MiB | Met |\n|---|---|--:|--:|--:|--:|--:|---|"
    );
    let report = |input: &str, shape: &Shape, costs: String, run: &Run, most_mib: f64| {
        let Run { seconds, cpu_seconds, peak_mib, .. } = *run;
        let met = verdict(seconds < 60.0 && peak_mib < most_mib);
        println!(
            "| {input} | {} | {costs} | {seconds:.1} | {cpu_seconds:.1} | {peak_mib:.0} | {met} |",
            by(shape)
        );
    };
    let shape = [500, 25, 8];
    for pattern in ["stencil:50x50x40,bytes=10", "geometric:100000,bytes=10"] {
        let traffic = generate(pattern, &shape);
        let (run, theirs) = (Run::of(&traffic, &shape), scotch::map(&traffic, &shape, &DISTANCES));
        let costs = format!("{} | {}", cost(&traffic, &shape, &run.slots), cost(&traffic, &shape, &theirs));
        report(&format!("`{pattern}`"), &shape, costs, &run, 2048.0);
    }

    let shape = [16, 8, 8];
    let (traffic, file) = (generate("stencil", &shape), tempfile::NamedTempFile::new().unwrap());
    let mut out = BufWriter::new(file.as_file());
    for (index, pair) in traffic.pairs().iter().cycle().take(10_000_000).enumerate() {
        let before = if index == 0 { '[' } else { ',' };
        writeln!(out, r#"{before}{{"src":{},"dst":{},"bytes":4096}}"#, pair.low, pair.high).unwrap();
    }
    writeln!(out, "]").and_then(|()| out.flush()).unwrap();
    let run = Run::on(file.path(), &shape, &["--effort", "0"]);
    report("ten million events in one JSON array, `--effort 0`", &shape, "- | -".into(), &run, 100.0);
}

struct Run {
    slots: Vec<u32>,
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

impl Run {
    fn of(traffic: &Traffic, shape: &Shape) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let edges = traffic.pairs().iter().map(|pair| format!("{},{},{}\n", pair.low, pair.high, pair.bytes));
        std::fs::write(&file, String::from_iter(edges)).unwrap();
        Self::on(file.path(), shape, &["--ranks", &traffic.ranks().to_string()])
    }

    fn on(traffic: &Path, shape: &Shape, flags: &[&str]) -> Self {
        let mut command = Command::new("time");
        command.args([
            "--format",
            "%e %U %S %M",
            env!("CARGO_BIN_EXE_railgauge"),
            "place",
            "--format",
            "json",
        ]);
        let output = command.args(["--shape", &by(shape)]).args(flags).arg(traffic).output().unwrap();
        let usage = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{usage}");
        let usage = Vec::from_iter(usage.split_whitespace().map(|figure| figure.parse::<f64>().unwrap()));
        let mut document: Value = serde_json::from_slice(&output.stdout).unwrap();
        let slots = serde_json::from_value(document["placement"]["slots"].take()).unwrap();
        Self { slots, seconds: usage[0], cpu_seconds: usage[1] + usage[2], peak_mib: usage[3] / 1024.0 }
    }
}

fn generate(pattern: &str, shape: &Shape) -> Traffic {
    pattern.parse::<Pattern>().unwrap().generate(shape.iter().product()).unwrap().shuffled(1)
}

fn reweighted(traffic: &Traffic) -> Traffic {
    let mut builder = TrafficBuilder::new(traffic.ranks());
    builder.include_ranks(traffic.ranks()).unwrap();
    for (index, pair) in traffic.pairs().iter().enumerate() {
        // The ranks are shuffled, so the weights fall at random in space.
        builder.send(pair.low as usize, pair.high as usize, (index * 37 % 100 + 1) as f64, 1.0).unwrap();
    }
    builder.build().unwrap()
}

/// Two ranks in one slot, which Scotch may leave, cost nothing.
fn cost(traffic: &Traffic, shape: &Shape, slots: &[u32]) -> f64 {
    let sizes = [shape[1] * shape[2], shape[2], 1].map(|size| size as u32);
    let distance = |one: u32, other: u32| (0..3).find(|&level| one / sizes[level] != other / sizes[level]);
    let level =
        |pair: &railgauge_placement::Pair| distance(slots[pair.low as usize], slots[pair.high as usize]);
    traffic.pairs().iter().filter_map(|pair| Some(pair.bytes * DISTANCES[level(pair)?])).sum()
}

fn shared_slots(slots: &[u32]) -> usize {
    slots.len() - HashSet::<_>::from_iter(slots).len()
}

fn by(numbers: &[impl ToString]) -> String {
    Vec::from_iter(numbers.iter().map(ToString::to_string)).join("x")
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}
