//! Transfers on the software cluster's timed wire, which reorders writes, and whose rails fail.

use std::time::{Duration, Instant};

use railgauge_transfer::ErrorKind;
use railgauge_transfer::engine::*;

use crate::kit::*;
use crate::yardsticks::yardstick;

const PAGE: usize = 32 << 10;

/// Runs one of the ignored tests on a cluster of one node, with these options.
fn on_cluster(options: &str, test: &str) {
    let mut cluster = yardstick("refmlx5/cluster");
    crate::run_ignored(cluster.args(["--nodes", "1", "--reorder"]).args(options.split_whitespace()), &[test]);
}

fn ends() -> Ends {
    let mut options = options(Path::Adapters);
    options.timeout = Duration::from_secs(6);
    Ends::with(&options, &options)
}

fn rails(ends: &Ends) -> [PathStats; 2] {
    let mut paths = ends.receiver_as_peer.paths();
    paths.sort_by_key(|path| path.ports.clone());
    paths.try_into().unwrap()
}

#[test]
fn rails_flap_at_seeded_moments() {
    let mut random = fastrand::Rng::with_seed(18);
    // The last flap takes both rails at once.
    let flaps = [("mlx5_0", 0.1), ("mlx5_1", 0.9), ("*", 1.9)].map(|(device, earliest)| {
        format!(
            "--fault flap,gpu01:{device},{:.3},{:.3}",
            earliest + 0.2 * random.f64(),
            0.05 + 0.3 * random.f64()
        )
    });
    on_cluster(&format!("--gbit 0.5 {}", flaps.join(" ")), "wire::through_flaps");
}

#[test]
#[ignore = "needs the software cluster"]
fn through_flaps() {
    let (ends, start) = (ends(), Instant::now());
    for seed in 0.. {
        ends.write_and_check(150, PAGE, seed);
        if start.elapsed() > Duration::from_secs(3) && rails(&ends).iter().all(|rail| rail.error.is_none()) {
            break;
        }
        assert!(start.elapsed() < LONG, "a rail did not come back: {:?}", rails(&ends));
    }
    assert!(rails(&ends).iter().all(|rail| rail.failures > 0), "{:?}", rails(&ends));
}

#[test]
fn a_slow_or_dead_rail_is_avoided() {
    on_cluster("--gbit 0.5 --fault slow,gpu01:mlx5_1,0.25", "wire::beside_a_slow_rail");
    on_cluster("--gbit 0.5 --fault dead,gpu01:mlx5_0", "wire::beside_a_dead_rail");
}

#[test]
#[ignore = "needs the software cluster"]
fn beside_a_slow_rail() {
    let ends = ends();
    ends.write_and_check(2000, PAGE, 1);
    let [fast, slow] = rails(&ends);
    assert!(fast.bytes > 2 * slow.bytes, "{fast:?} {slow:?}");
}

#[test]
#[ignore = "needs the software cluster"]
fn beside_a_dead_rail() {
    let ends = ends();
    ends.write_and_check(100, PAGE, 1);
    assert_eq!(rails(&ends).map(|rail| rail.bytes as usize), [0, 100 * PAGE]);

    let mut only_dead = options(Path::Adapters);
    only_dead.devices = vec!["mlx5_0:1".into()];
    only_dead.timeout = Duration::from_secs(6);
    let other = Engine::new(&only_dead).unwrap();
    let refusal = Engine::new(&only_dead).unwrap().connect(other.listen("127.0.0.1:0").unwrap());
    assert_fails(refusal, ErrorKind::Transfer, "on any rail");
}

#[test]
fn cancellations_meet_writes_on_the_wire() {
    on_cluster("--gbit 4", "any_adapter::nothing_lands");
    // This wire is too slow to drain in time, so each cancellation replaces the queue pairs.
    on_cluster("--gbit 0.1", "wire::on_a_slow_wire");
}

#[test]
#[ignore = "needs the software cluster"]
fn on_a_slow_wire() {
    let (ends, len) = (ends(), 32 << 20);
    let source = ends.sender.register(vec![1; len], Access::Local).unwrap();
    let cache = ends.receiver.register(vec![0; len], Access::Writable).unwrap();
    for cancels_at_receiver in [true, false] {
        let (ticket, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
        let writing = ends.sender.write(&ticket, &whole(&source)).unwrap();
        std::thread::scope(|scope| {
            let bystander = scope.spawn(|| ends.write_and_check(20, PAGE, 1));
            std::thread::sleep(Duration::from_millis(60));
            let cancelled = if cancels_at_receiver { landing.cancel() } else { writing.cancel() };
            let at_cancellation = contents(&cache);
            assert_fails(cancelled, ErrorKind::Cancelled, "cancelled");
            bystander.join().unwrap();
            assert!(ended(&writing).is_err() && ended(&landing).is_err());
            assert!(contents(&cache) == at_cancellation && at_cancellation.contains(&1));
        });
        cache.write(0, &vec![0; len]).unwrap();
    }
}

#[test]
fn only_the_rails_of_a_real_server_are_used() {
    for server in ["dgx-h100", "hgx-b200"] {
        let mut refgpu = yardstick("refgpu");
        refgpu.arg(yardstick("refmlx5/cluster").get_program()).args(["--nodes", "1", "--server", server]);
        crate::run_ignored(refgpu.env("SERVER", server), &["wire::in_a_real_server"]);
    }
}

#[test]
#[ignore = "needs the software cluster"]
fn in_a_real_server() {
    let rails = match std::env::var("SERVER").unwrap().as_str() {
        "dgx-h100" => [0, 3, 4, 5, 6, 9, 10, 11],
        _ => [4, 5, 6, 7, 8, 9, 10, 11],
    };
    let rails = rails.map(|number| format!("mlx5_{number}"));
    let devices = |gpu| {
        let mut options = options(Path::Adapters);
        options.gpu = gpu;
        Vec::from_iter(Engine::new(&options).unwrap().ports().map(|port| port.device.clone()))
    };
    assert_eq!(devices(None), rails);
    assert_eq!(devices(Some(5)), rails[5..6]);
}
