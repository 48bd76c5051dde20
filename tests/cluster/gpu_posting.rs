//! `--post gpu` and the step of `accept`, with the kernels on CPU threads of 32 lanes.

use serde_json::Value;

use crate::harness::{Ended, column, run, verified_rows};

const HOST: &str = "$REFMLX5/run refgpu railgauge";

fn figure(row: &Value, path: &str) -> f64 {
    row.pointer(path).unwrap().as_f64().unwrap()
}

#[test]
fn every_operation_arrives_with_any_threads_on_any_queue_pairs() {
    for settings in
        ["REFMLX5_DOORBELL=trap", "REFMLX5_DOORBELL=poll", "REFMLX5_DOORBELL=poll REFGPU_SANITIZE=1"]
    {
        for test in ["lat", "bw --depth 64 --chain 4"] {
            let flags = "--post gpu --op all --sizes 8 --threads 2,40 --qps 3 --iters 7";
            let rows = verified_rows(&format!("{settings} {HOST} {test} {flags}"));
            assert_eq!(column(&rows, "op"), "write write read read fadd fadd cswap cswap");
            let fields = ["threads", "iterations", "post", "doorbell", "experimental", "mem"];
            assert_eq!(
                fields.map(|field| column(&rows[1..2], field)),
                ["40", "7", "gpu", "gpu", "true", "gpu,gpu"]
            );
        }
    }
    let rows = verified_rows(&format!(
        "{HOST} bw --post gpu --op all --sizes 8,5000 --direction both-ways --np 4 --iters 9"
    ));
    assert_eq!(column(&rows[..1], "pairs") + " " + &column(&rows[..1], "threads"), "2 32");
}

#[test]
fn a_warp_shares_a_queue_that_is_shorter_than_itself() {
    let rows = verified_rows(&format!(
        "{HOST} bw --post gpu --sizes 4K --depth 1,2,7,40 --chain 1,2 --threads 37 --iters 5"
    ));
    assert_eq!(column(&rows, "chain"), "1 1 1 2 1 1 1 2");
}

#[test]
fn the_cpus_rows_stand_beside_the_gpus_and_are_told_apart_when_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("r.json").display().to_string();
    let job = format!("{HOST} bw --post verbs,Direct,gpu --sizes 8 --threads 1,512 --iters 4 --out {file}");
    let live = run(&job);
    assert_eq!(live.expect(0, "").stdout.matches("write bandwidth").count(), 3);
    let saved = run(&format!("railgauge report {file} --format json")).rows();
    assert_eq!([column(&saved, "post"), column(&saved, "threads")], ["null direct gpu gpu", "1 1 1 512"]);
    assert!(run(&format!("railgauge report {file}")).stdout.contains("posted by the GPU, experimental)"));
    run(&format!("railgauge compare {file} {file}")).expect(0, "");
}

#[test]
fn a_kernel_finds_no_more_than_the_wire_gives() {
    let cluster =
        "refgpu $REFMLX5/cluster --nodes 2 --gbit 1.9 --latency-us 3000 --reorder srun -N2 railgauge";
    let rows = verified_rows(&format!("{cluster} lat --post gpu --op write,read --sizes 4K --iters 20"));
    // The kernels' clock runs three times as fast as their timer.
    for (row, wire_us) in rows.iter().zip([3000.0, 6000.0]) {
        assert!((wire_us..1.9 * wire_us).contains(&figure(row, "/latency_us/min")), "{row}");
    }
    let rows = verified_rows(&format!("{cluster} bw --post gpu --op write,read --sizes 1M --iters 2"));
    assert!(rows.iter().all(|row| (0.95..1.9).contains(&figure(row, "/gbit_per_s"))), "{rows:?}");
}

#[test]
fn data_that_does_not_arrive_is_noticed() {
    for op in ["write", "read", "fadd", "cswap"] {
        run(&format!("REFMLX5_DISCARD=1 {HOST} bw --post gpu --op {op} --sizes 8 --iters 4"))
            .expect(3, "data arrived wrong");
    }
    let job = "srun -N2 railgauge lat --post gpu --sizes 8K --iters 4";
    run(&format!("refgpu $REFMLX5/cluster --nodes 2 --fault corrupt,gpu02:mlx5_0,1 {job}"))
        .expect(3, "data arrived wrong from rank 1 (gpu02) at rank 0");
}

#[test]
fn a_driver_that_maps_no_doorbells_is_named_and_a_host_thread_can_ring() {
    let job = format!("REFGPU_NO_PEER_MAPPING=1 REFGPU_DMABUF=no {HOST} lat --sizes 8 --iters 4 --mem host");
    run(&format!("{job} --post gpu")).expect(1, "PeerMappingOverride=1").expect(1, "--doorbell host");
    let beside = run(&format!("{job} --post direct,gpu --max-latency 1e6"));
    beside.expect(3, "skipped lat write of 8 B posted by the GPU, so a threshold is not met");
    assert_eq!(column(&verified_rows(&format!("{job} --post gpu --doorbell host")), "doorbell"), "host");
    run(&format!("REFGPU_LOSES_DOORBELLS=1 {HOST} bw --post gpu --timeout 2")).expect(1, "--doorbell host");
}

#[test]
fn what_a_gpu_cannot_post_is_refused() {
    for (line, status, words) in [
        ("bw --post gpu --op send", 2, "a GPU posts write, read"),
        ("bw --post gpu --mem nic", 2, "from host, huge or gpu memory"),
        ("lat --post gpu --depth 2", 2, "give --threads"),
        ("bw --post gpu --cq-mod 2", 2, "leave out"),
        ("bw --post gpu --pages 4", 2, "leave out"),
        ("bw --doorbell host", 2, "--doorbell is for --post gpu"),
        ("scan --post gpu", 2, "accept takes --require gpu-posting"),
        ("coll barrier --post verbs,direct", 2, "only lat, bw and experts"),
    ] {
        run(&format!("railgauge {line}")).expect(status, words);
    }
    run("refwire refgpu railgauge bw --post gpu").expect(1, "could not post directly");
    run("CUDA_VISIBLE_DEVICES= $REFMLX5/run railgauge lat --post gpu --mem host").expect(1, "has no GPU");
}

#[test]
fn rows_that_a_gpu_cannot_post_are_skipped_aloud() {
    let job = format!("{HOST} bw --post gpu --op write,send --sizes 8 --iters 4 --min-gbit 0.000001");
    run(&job)
        .expect(3, "skipped bw send of 8 B with mem gpu,gpu posted by the GPU, so a threshold is not met");
    let folder = tempfile::tempdir().unwrap();
    let suite = folder.path().join("suite.toml");
    let entries = ["test = 'lat'\nop = 'send'", "test = 'lat'", "test = 'allreduce'"];
    std::fs::write(
        &suite,
        entries.map(|it| format!("[[benchmark]]\n{it}\nsizes = '8'\niters = 4\n")).concat(),
    )
    .unwrap();
    let ended = run(&format!("{HOST} run {} --post gpu --format json", suite.display()));
    assert_eq!(column(&ended.expect(0, "skipped lat send").rows(), "post"), "gpu null");
}

#[test]
fn the_rank_whose_doorbells_are_lost_is_the_one_that_is_named() {
    for job in ["lat", "experts --tokens 4"] {
        let rank = format!(
            "[ $SLURM_PROCID != 1 ] || export REFGPU_LOSES_DOORBELLS=1; exec railgauge {job} --post gpu --timeout 3"
        );
        run(&format!("refgpu $REFMLX5/cluster --nodes 2 srun -N2 sh -c '{rank}'"))
            .expect(1, "rank 1 (gpu02) waited 3s for a request that its GPU posted on mlx5_0");
    }
}

/// Accepts three nodes, of which gpu02 has the `setting`.
fn accept(setting: &str, flags: &str) -> Ended {
    let accept =
        format!("railgauge accept --min-share 60 --tolerance 40 --require gpu-posting {flags} --format json");
    let node = format!("sh -c '[ $(hostname) != gpu02 ] || export {setting}=1; exec {accept}'");
    run(&format!("refgpu $REFMLX5/cluster --gbit 1.9 --nodes 3 srun -N3 {node}"))
}

fn statuses(ended: &Ended) -> String {
    column(ended.document()["verdict"]["nodes"].as_array().unwrap(), "status")
}

#[test]
fn an_acceptance_that_requires_it_holds_only_the_faulty_node_back() {
    let unmapped = accept("REFGPU_NO_PEER_MAPPING", "");
    assert_eq!(statuses(unmapped.expect(1, "PeerMappingOverride=1")), "accepted incomplete accepted");

    let rung_by_host = accept("REFGPU_NO_PEER_MAPPING", "--doorbell host");
    let posted =
        Vec::from_iter(rung_by_host.expect(0, "").rows().into_iter().filter(|row| row["post"] == "gpu"));
    assert_eq!(column(&posted, "doorbell"), ["host"; 6].join(" "));

    let lost = accept("REFGPU_LOSES_DOORBELLS", "");
    assert_eq!(
        statuses(lost.expect(3, "fails every transfer that its GPU posts")),
        "accepted rejected accepted"
    );
    lost.expect(3, "gpu02 fails on all of its 2 adapters").expect(3, "--doorbell host");
    assert_eq!(lost.blames("error"), ["slow-node gpu02"]);

    assert_eq!(
        statuses(accept("NOTHING", "--gpus 0").expect(1, "no port reaches a GPU")),
        ["incomplete"; 3].join(" ")
    );
}
