//! Ranks, as threads that meet on loopback, on shared memory, on the software ConnectX and on stand-in GPUs.

mod background;
mod cache;
mod calls;
mod diagnostics;
mod faults;
mod gpu;
mod gpu_trainer;
mod messages;
mod trainer;
mod trials;

use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use railgauge_collectives::{Communicator, Options, Paths, Tuning};
use railgauge_transfer::{Job, JobOptions, Verbs, VerbsOptions};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refmlx5/cluster");

/// What each rank returned, in the order of the ranks.
fn on_ranks<R: Send>(ranks: usize, work: impl Fn(Job) -> R + Sync) -> Vec<R> {
    on_ranks_with_timeout(ranks, Duration::from_secs(60), work)
}

fn on_ranks_with_timeout<R: Send>(ranks: usize, timeout: Duration, work: impl Fn(Job) -> R + Sync) -> Vec<R> {
    // Each job has a loopback address of its own, so that none takes a port that another has just found free.
    static NEXT_HOST: AtomicU8 = AtomicU8::new(1);
    let listener = TcpListener::bind(format!("127.0.8.{}:0", NEXT_HOST.fetch_add(1, Relaxed))).unwrap();
    let mut options = JobOptions::default();
    options.rendezvous = Some(listener.local_addr().unwrap().to_string());
    (options.ranks, options.timeout) = (ranks, timeout);
    drop(listener);
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let rank = || {
            let job = Job::join(&options).unwrap();
            (job.rank(), work(job))
        };
        Vec::from_iter((0..ranks).map(|_| scope.spawn(rank)))
            .into_iter()
            .map(|rank| rank.join().unwrap())
            .collect()
    });
    results.sort_by_key(|(rank, _)| *rank);
    results.into_iter().map(|(_, result)| result).collect()
}

fn untuned() -> Options {
    let mut options = Options::default();
    options.tuning = Some(Tuning::default());
    options
}

fn in_shared_memory(ranks_per_node: usize) -> Options {
    let mut options = untuned();
    (options.paths, options.ranks_per_node) = (Paths::SharedMemory, Some(ranks_per_node));
    options
}

fn on_two_adapters(paths: Paths, ranks_per_node: usize) -> Options {
    let open = |name: &str| {
        let mut options = VerbsOptions::default();
        options.device = Some(name.into());
        Verbs::open(&options).unwrap()
    };
    let mut options = untuned();
    (options.paths, options.ranks_per_node, options.adapters) =
        (paths, Some(ranks_per_node), ["mlx5_0", "mlx5_1"].map(open).into());
    options
}

/// Nodes of two ranks, so that calls take both shared memory and the adapters.
fn in_nodes_of_two() -> Options {
    on_two_adapters(Paths::Mixed, 2)
}

/// What `work` returned on each rank, with a communicator that is finished afterwards.
fn on_communicators<R: Send>(
    ranks: usize,
    options: impl Fn() -> Options + Sync,
    work: impl Fn(&mut Communicator<'static>) -> R + Sync,
) -> Vec<R> {
    on_ranks(ranks, |job| {
        let mut communicator = Communicator::from_job(job, &options()).unwrap();
        let result = work(&mut communicator);
        communicator.finish().unwrap();
        result
    })
}

#[test]
fn on_the_software_connectx() {
    // Only `trap` checks each doorbell, and only `poll` moves data after the post has returned.
    for doorbell in ["trap", "poll"] {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refmlx5/run"))
            .arg(std::env::current_exe().unwrap())
            .args(["--ignored", "--test-threads=1", "--skip", "gpu"])
            .env("REFMLX5_DOORBELL", doorbell)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("ok. 0 passed"), "with {doorbell}: {log}");
    }
}

#[test]
fn on_a_fabric_that_reorders_writes() {
    let output = Command::new(CLUSTER)
        .args(["--nodes", "1", "--reorder"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--test-threads=1", "--skip", "gpu", "background::", "messages::", "trainer::"])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("ok. 6 passed"), "{log}");
}

/// `launcher` is the command that runs the example.
fn printed_by_example(name: &str, launcher: &[&str]) -> String {
    let runner = format!("target.'cfg(unix)'.runner={launcher:?}");
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["run", "--quiet", "--example", name, "--config", &runner]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_trainer_learns_on_one_host_and_on_two() {
    let on_two_nodes = [CLUSTER, "--nodes", "2", "--reorder", "srun", "-N2", "-n4", "--distribution=cyclic"];
    for launcher in [&["env"][..], &on_two_nodes] {
        assert_eq!(printed_by_example("trainer", launcher), "the two layers multiply by 6.00\n");
    }
}

#[test]
fn the_example_runs() {
    let printed = printed_by_example("allgather", &["env"]);
    assert!(
        printed.starts_with("squares [0, 1, 4, 9] on slices, by direct\nsum 6 on own buffers, by "),
        "{printed}"
    );
}
