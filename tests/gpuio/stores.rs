//! Where the data is: what is written and left behind, what the rows call it, and what a faulty link does.

use std::fs;

use crate::harness::{column, run, verified_rows};
use crate::{folder, line};

const RANDOM: &str = "random --threads 16 --depth 2 --size 256K --cache 32K";

#[test]
fn files_that_a_run_makes_are_gone_after_it() {
    let folder = folder();
    let files = "--file \"$D,$D/new\" --stripe 8K --proxies 2";
    let rows = verified_rows(&line(&folder, "", &format!("{RANDOM} {files}")));
    assert_eq!([column(&rows, "files"), column(&rows, "transport")], ["2 2", "io-uring io-uring"]);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_file_that_exists_is_only_read_without_the_flag() {
    let (folder, bytes) = (folder(), Vec::from_iter((0..1u32 << 16).flat_map(u32::to_le_bytes)));
    let path = folder.path().join("mine");
    fs::write(&path, &bytes).unwrap();
    let on_it = |arguments: &str| line(&folder, "", &format!("{arguments} --file \"$D/mine\""));
    assert_eq!(column(&verified_rows(&on_it(RANDOM)), "op"), "read");
    verified_rows(&on_it("ctc --threads 64 --ratios 0"));
    verified_rows(&on_it("embed --tables 2 --layers 1 --width 4 --batches 2 --batch 4 --cache 32K"));
    run(&on_it(&format!("{RANDOM} --op write"))).expect(2, "--overwrite");
    run(&on_it("bfs --scale 4")).expect(2, "--overwrite");
    run(&on_it("random --size 1M")).expect(2, "could not use 1048576 bytes of a store of 262144");
    run(&on_it(&format!("{RANDOM} --file \"$D/new\""))).expect(2, "which is no file yet");
    assert!(fs::read(&path).unwrap() == bytes);

    assert_eq!(column(&verified_rows(&on_it(&format!("{RANDOM} --overwrite"))), "op"), "read write");
    assert!(fs::read(&path).unwrap() != bytes);
}

#[test]
fn remote_rows_name_the_way_that_the_data_took() {
    for (launcher, flags, way) in [
        ("$REFMLX5/run", "--proxies 2", ["verbs", "dma-buf"]),
        ("REFMLX5_DOORBELL=poll $REFMLX5/run", "", ["verbs", "dma-buf"]),
        ("$REFMLX5/cluster --nodes 1 --reorder", "--proxies 2", ["verbs", "dma-buf"]),
        ("$REFMLX5/run", "--staged", ["verbs", "staging"]),
        ("", "--transport shm", ["shm", "staging"]),
    ] {
        let rows = verified_rows(&line(&folder(), launcher, &format!("{RANDOM} --remote {flags}")));
        assert_eq!(["transport", "gpu_access"].map(|field| column(&rows[1..], field)), way);
    }
}

#[test]
fn a_gpu_that_posts_needs_no_proxy() {
    let without_mapping = "CPU_GPU_NO_PEER_MAPPING=1 $REFMLX5/run";
    for (launcher, arguments, doorbell) in [
        ("$REFMLX5/run", RANDOM, "gpu"),
        ("REFMLX5_DOORBELL=poll CPU_GPU_UNORDERED=1 $REFMLX5/run", "bfs --scale 8 --threads 128", "gpu"),
        (without_mapping, &format!("{RANDOM} --doorbell host --staged"), "host"),
    ] {
        let rows = verified_rows(&line(&folder(), launcher, &format!("{arguments} --remote --post gpu")));
        let fields = ["post", "doorbell", "experimental", "proxies"];
        assert_eq!(fields.map(|field| column(&rows[..1], field)), ["gpu", doorbell, "true", "0"]);
    }
    run(&line(&folder(), without_mapping, "ctc --remote --post gpu")).expect(1, "--doorbell host");
    run(&line(&folder(), "", "ctc --post gpu")).expect(2, "add --remote");
}

#[test]
fn reads_notice_a_link_that_changes_a_bit() {
    for arguments in [
        "ctc --threads 64 --ratios 0 --size 64K",
        &format!("{RANDOM} --op read"),
        "embed --tables 2 --layers 1 --width 4 --batches 2 --batch 32 --size 16K --cache 8K",
    ] {
        let ended = run(&line(
            &folder(),
            "$REFMLX5/cluster --nodes 1 --fault 'corrupt,*:*,1'",
            &format!("{arguments} --remote --format json"),
        ));
        assert_eq!(column(&ended.expect(3, "the GPU's result is not the CPU's").rows(), "verified"), "false");
    }
}

#[test]
fn writes_and_graphs_notice_a_link_that_moves_nothing() {
    for arguments in
        [&format!("{RANDOM} --op write"), "bfs --scale 8 --threads 128", "spmv --scale 8 --threads 128"]
    {
        let ended = run(&line(&folder(), "REFMLX5_DISCARD=1 $REFMLX5/run", &format!("{arguments} --remote")));
        ended.expect(3, "the GPU's result is not the CPU's");
    }
}

#[test]
fn a_stalled_link_ends_the_run_at_the_timeout() {
    let arguments = "random --size 4K --depth 2 --remote --timeout 1";
    run(&line(&folder(), "$REFMLX5/cluster --nodes 1 --gbit 0.000001", arguments))
        .expect(1, "check the drive or the link");
}

/// Nothing else compiles it before a benchmark is run.
#[test]
fn the_benchmarks_stand_in_for_the_service_kernel_compiles() {
    let includes = "-Igpuio/include -Igpuio/kernels -Igpuio/tests/cpu -Iyardsticks";
    let defines = "'-DRAILGAUGE_GPUIO_PLATFORM=<platform.h>' -DWARP_LANES=8 -DRESIDENT_WARPS=8";
    run(&format!("g++ -std=c++17 -fsyntax-only {includes} {defines} benches/gpuio/load.cpp")).expect(0, "");
}

#[test]
fn staged_chunks_are_whole_when_writes_overtake_each_other() {
    let job = "refgpu railgauge bw --mem gpu-staged --sizes 3000000 --iters 4";
    verified_rows(&format!("$REFMLX5/cluster --nodes 2 --reorder srun -N2 {job}"));
}
