//! The time that rank 0 takes to coordinate a whole scan. The product's own coordinator calls every round, and the
//! ranks answer at once, with answers of the real size. So the figure leaves out only the adapters' work.

use std::process::Command;
use std::time::{Duration, Instant};

use railgauge_transfer::{Job, Memory, QueuePairOptions, Result, Transport, Verbs, VerbsOptions};

use crate::common::{output, repository, verdict};
use crate::coordinator::{Coordinator, Driver, PairTest};
use crate::measure::Length;
use crate::model::Latency;
use crate::protocol::{Action, Answer, Answers, ConnectionInfo, Control, Setup, Traffic, Work};
use crate::ranks::{Role, simulate};
use crate::rounds;

pub const RANK_PER_NODE: Role = Role { name: "scan-nodes", play: |job| scan(job, 1, RAILS) };
/// A scan gives each rail to the first of the node's ranks that is near it, which on two sockets makes two drivers.
pub const RANK_PER_RAIL: Role = Role { name: "scan-rails", play: |job| scan(job, RAILS, RAILS / 2) };

const RAILS: usize = 8;
const TARGET_SECONDS: f64 = 180.0;
/// The scan's default size.
const BYTES: usize = 64 << 10;
/// Holds a real queue pair's address for the simulated ranks, which have no adapter.
const CONNECTION: &str = "CONTROL_CONNECTION";

pub fn print(endpoints: usize) {
    if std::env::var_os("REFMLX5_ROOT").is_some() {
        return println!("{}", serde_json::to_string(&real_connection().unwrap()).unwrap());
    }
    let mut on_adapter = Command::new(repository().join("yardsticks/refmlx5/run"));
    let printed = output(on_adapter.arg(std::env::current_exe().unwrap()).arg("scan"));
    // SAFETY: this process has one thread.
    unsafe { std::env::set_var(CONNECTION, printed.lines().last().unwrap()) };
    let nodes = endpoints / RAILS;
    println!(
        "\n| A scan of {nodes} × {RAILS} endpoints | Flows | Seconds | Rank 0's CPU seconds | Target | Met |"
    );
    println!("|---|--:|--:|--:|--:|---|");
    for (role, ranks) in [(RANK_PER_NODE, nodes), (RANK_PER_RAIL, endpoints)] {
        let [flows, seconds, cpu_seconds] = simulate(&role, ranks)[..] else { unreachable!() };
        assert_eq!(flows as usize, RAILS * nodes * (nodes - 1), "every pair is measured both ways");
        let is_met = verdict(seconds < TARGET_SECONDS);
        println!(
            "| {ranks} ranks | {flows} | {seconds:.0} | {cpu_seconds:.0} | {TARGET_SECONDS} | {is_met} |"
        );
    }
}

fn real_connection() -> Result<ConnectionInfo> {
    let verbs = Verbs::open(&VerbsOptions::default())?;
    let address = verbs.queue_pair(&QueuePairOptions::default())?.address();
    Ok(ConnectionInfo { address, landing: verbs.window(BYTES, Memory::Host)?.remote() })
}

/// Rank 0 returns the flows that it measured, the seconds that they took, and the CPU seconds of its own thread.
fn scan(job: &mut Job, ranks_per_node: usize, rails_per_driver: usize) -> Result<Vec<f64>> {
    let connection: ConnectionInfo = serde_json::from_str(&std::env::var(CONNECTION).unwrap()).unwrap();
    job.barrier()?;
    if job.rank() > 0 {
        while let Control::Work(work) = job.receive_from(0)?? {
            job.send_to(0, &answer(work, &connection))?;
        }
        return job.send_to(0, &()).map(|()| Vec::new());
    }
    let endpoints = job.size() / ranks_per_node * RAILS;
    let driver = |endpoint: usize| {
        let first_endpoint = endpoint - endpoint % rails_per_driver;
        Driver { rank: first_endpoint * ranks_per_node / RAILS, adapter: endpoint % rails_per_driver }
    };
    let drivers = Vec::from_iter((0..endpoints).map(driver));
    let rails = Vec::from_iter((0..RAILS).map(|rail| Vec::from_iter((rail..endpoints).step_by(RAILS))));
    let test = PairTest {
        setup: Setup {
            seed: u64::MAX,
            bytes: BYTES,
            verifies: true,
            is_on_gpu: false,
            traffic: Traffic::Pairs,
        },
        reads: Length::Time(Duration::from_millis(2)),
        writes: Length::Time(Duration::from_millis(10)),
        repeats: 3,
        ways: [true; 2],
    };
    let mut coordinator = Coordinator::new(job, &drivers, |work| answer(work, &connection));
    let start = Instant::now();
    let cpu_start = thread_cpu_time();
    let mut flows = 0;
    for batch in rounds::batches(&rails, rounds::count(endpoints / RAILS), BYTES) {
        flows += coordinator.pairs(&batch, &test)?.iter().filter(|flow| flow.verified == Some(true)).count();
    }
    coordinator.dismiss()?;
    Ok(vec![flows as f64, start.elapsed().as_secs_f64(), (thread_cpu_time() - cpu_start).as_secs_f64()])
}

fn thread_cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}

fn answer(Work { action, items }: Work, connection: &ConnectionInfo) -> Answers {
    let latency = Latency { min: 1.0, p50: 2.0, mean: 2.0, p99: 3.0, p999: 4.0, max: 5.0, stdev: 1.0 };
    let answer = || match action {
        Action::Open(_) => Answer::Opened(Box::new(connection.clone())),
        Action::Read(_) => Answer::Latency(latency),
        Action::Write { .. } => {
            Answer::Written { messages: 500, seconds: 0.01, uncertainty_percent: Some(1.0) }
        }
        Action::Connect | Action::Stream(_) | Action::Check | Action::Count | Action::TryGpuPosting => {
            Answer::Done
        }
    };
    items.iter().map(|_| Ok(answer())).collect()
}
