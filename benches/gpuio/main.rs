//! Measures the targets of gpuio's proxy, and prints the table for `results/gpuio.md`.
//!
//!     cargo bench --bench gpuio [-- file|refwire]
//!
//! It needs no GPU: a CPU thread fills the queues. Nothing else should be running.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;
mod proxy;

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{TryRecvError, channel};

use common::{last_number, machine, median, output, refwire, repository, verdict};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde_json::Value;

const ROUNDS: usize = 7;
const BUILT: &str = env!("CARGO_TARGET_TMPDIR");

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["on-file", path, depth] => println!("{}", proxy::on_file(path, depth.parse().unwrap()).unwrap()),
        ["on-adapter"] => println!("{}", proxy::on_adapter().unwrap()),
        names => {
            build_load();
            println!("On {}, beside {}\n", machine(), output(Command::new("fio").arg("--version")).trim());
            println!("| On | Target | The proxy | Beside it | Met |\n|---|---|---|---|---|");
            for (name, measure) in [("file", beside_fio as fn()), ("refwire", on_refwire)] {
                if names.is_empty() || names.contains(&name) {
                    measure();
                }
            }
        }
    }
}

fn build_load() {
    output(
        Command::new("g++")
            .args("-std=c++17 -O2 -shared -fPIC -DRAILGAUGE_GPUIO_PLATFORM=<platform.h>".split(' '))
            .args("-Igpuio/include -Igpuio/kernels -Igpuio/tests/cpu -Iyardsticks".split(' '))
            .args(["-DWARP_LANES=8", "-DRESIDENT_WARPS=8"])
            .args(["benches/gpuio/load.cpp", "gpuio/tests/cpu/driver.cpp", "-o"])
            .arg(Path::new(BUILT).join("libcuda.so"))
            .current_dir(repository()),
    );
}

fn run_proxy(mut launcher: Command, arguments: &[&str]) -> f64 {
    last_number(launcher.env("LD_LIBRARY_PATH", BUILT).arg(std::env::current_exe().unwrap()).args(arguments))
}

/// A GPU takes no CPU, and its stand-in does. On the proxy's it costs two switches for each batch, and on another it
/// slows even `fio` by a quarter where a virtual drive needs that CPU. So both are measured.
fn on_cpu(cpu: usize) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cpu.to_string()]);
    command
}

/// The CPU on which `fio` reads fastest. That is where the drive's interrupts land, and where Linux moves `fio`.
fn cpu_nearest_to(path: &str) -> usize {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let reads = |cpu: &usize| {
        let arguments = format!("--rw=randread --bs=4K --time_based --runtime=2 --cpus_allowed={cpu}");
        fio(path, &arguments)["jobs"][0]["read"]["total_ios"].as_u64().unwrap()
    };
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).max_by_key(reads).unwrap()
}

/// Shows what the GPU's stand-in would cost any reader, since it spins too.
fn beside_a_spinning_thread(measure: impl FnOnce() -> f64) -> f64 {
    let (is_measuring, spinner) = channel::<()>();
    std::thread::spawn(move || {
        while spinner.try_recv() == Err(TryRecvError::Empty) {
            std::thread::yield_now();
        }
    });
    let rate = measure();
    drop(is_measuring);
    rate
}

fn fio(path: &str, arguments: &str) -> Value {
    let shared = "--name=peer --size=1G --ioengine=io_uring --direct=1 --output-format=json";
    // To fio a colon separates files.
    let file = format!("--filename={}", path.replace(':', "\\:"));
    let text = output(Command::new("fio").args(shared.split(' ')).args(arguments.split(' ')).arg(file));
    serde_json::from_str(&text).unwrap()
}

fn print_row(setting: &str, target: &str, ours: &str, peer: &str, is_met: bool) {
    println!("| {setting} | {target} | {ours} | {peer} | {} |", verdict(is_met));
}

fn beside_fio() {
    let file = tempfile::NamedTempFile::new_in(BUILT).unwrap();
    let path = file.path().to_str().unwrap();
    // Blocks that were never written would be read without the drive.
    fio(path, "--rw=write --bs=1M --iodepth=8 --end_fsync=1");
    let cpu = cpu_nearest_to(path);
    for depth in [1, 32, 256] {
        let reads = format!(
            "--rw=randread --bs=4K --norandommap --registerfiles --time_based --runtime={}ms --iodepth={depth}",
            proxy::RUN.as_millis()
        );
        let batched =
            format!("{reads} --fixedbufs --iodepth_batch_submit=0 --iodepth_batch_complete_max={depth}");
        let peer = |arguments: &str| fio(path, arguments)["jobs"][0]["read"]["iops"].as_f64().unwrap();
        let round = |_| {
            let ours = |launcher| run_proxy(launcher, &["on-file", path, &depth.to_string()]);
            let hindered = beside_a_spinning_thread(|| peer(&batched));
            [ours(on_cpu(cpu)), ours(Command::new("env")), peer(&reads), peer(&batched), hindered]
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let typical = |figure: &dyn Fn(&[f64; 5]) -> f64| median(&Vec::from_iter(rounds.iter().map(figure)));
        let [shared, apart, plain, batched, hindered] =
            [0, 1, 2, 3, 4].map(|side| typical(&|round| round[side]) / 1e3);
        let [of_shared, of_apart] = [0, 1]
            .map(|side| 100.0 * typical(&|round| round[side] / round[if plain > batched { 2 } else { 3 }]));
        print_row(
            &format!("A file of 1 GiB, random reads of 4 KiB, depth {depth}"),
            "90% of the faster `fio`",
            &format!(
                "On one CPU {shared:.1} thousand a second: {of_shared:.0}%. On two {apart:.1}: {of_apart:.0}%"
            ),
            &format!(
                "`fio` {plain:.1}; batched, with fixed buffers {batched:.1}; that beside a spinning thread {hindered:.1}"
            ),
            of_shared.max(of_apart) >= 90.0,
        );
    }
}

fn on_refwire() {
    let round = |_| run_proxy(refwire("REFWIRE_DISCARD=1"), &["on-adapter"]) / 1e6;
    let rates: Vec<_> = (0..ROUNDS).map(round).collect();
    let slowest = rates.iter().copied().fold(f64::INFINITY, f64::min);
    print_row(
        "`refwire` discarding, reads of 4 KiB into the cache, one proxy",
        "8 million a second",
        &format!("{:.1} million a second (slowest round {slowest:.1})", median(&rates)),
        "",
        median(&rates) >= 8.0,
    );
}
