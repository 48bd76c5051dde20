//! Failures that users of other tools report. Each ends in a right result, or in its cause and remedy.

use std::fs;

use serde_json::json;

use crate::harness::{column, run, verified_rows};

#[test]
fn corrupted_data_exits_3_for_every_operation() {
    for test in ["lat", "bw"] {
        let line = format!(
            "$REFMLX5/cluster --nodes 2 --fault 'corrupt,*:*,1' srun -N2 railgauge {test} --op write,write-imm,read,send --sizes 8,6000 --iters 20 --format json"
        );
        let ended = run(&line);
        assert_eq!(
            column(&ended.expect(3, "data arrived wrong").rows(), "verified"),
            ["true false"; 4].join(" ")
        );
        let document = ended.document();
        let finding =
            document["findings"].as_array().unwrap().iter().find(|it| it["severity"] == "error").unwrap();
        assert_eq!(finding["ranks"], json!([0, 1]));
    }
}

#[test]
fn data_that_never_moves_exits_3() {
    run("REFMLX5_DISCARD=1 $REFMLX5/run railgauge bw --sizes 1 --iters 20").expect(3, "byte 0 is 0x00");
}

#[test]
fn data_that_stops_moving_exits_3() {
    for benchmark in ["bw --op write", "bw --op write-imm", "bw --op read", "lat --op read"] {
        run(&format!("REFWIRE_DISCARD_AFTER=300 refwire railgauge {benchmark} --sizes 64K --iters 1000"))
            .expect(3, "is 0x00");
    }
}

#[test]
fn wrong_data_exits_3_even_if_a_later_row_fails() {
    run("REFWIRE_DISCARD=1 refwire railgauge lat --op read,write --sizes 8 --iters 10 --timeout 1")
        .expect(3, "waited 1s");
}

#[test]
fn set_up_may_take_longer_than_the_timeout() {
    let job = "railgauge bw --sizes 8 --qps 100 --depth 4 --iters 10 --np 4 --pairs 1 --timeout 1";
    assert_eq!(column(&verified_rows(&format!("REFWIRE_MODIFY_MS=10 refwire {job}")), "qps"), "100");
}

#[test]
fn a_write_that_never_arrives_ends_at_the_timeout() {
    run("REFWIRE_DISCARD=1 refwire railgauge lat --sizes 8 --timeout 1")
        .expect(1, "waited 1s for a write of 8 B to or from rank");
}

#[test]
fn one_gibibyte_is_one_gibibyte() {
    let rows =
        run("REFMLX5_DISCARD=1 $REFMLX5/run railgauge bw --sizes 1G --iters 5 --no-verify --format json")
            .expect(0, "")
            .rows();
    let bits = rows[0]["gbit_per_s"].as_f64().unwrap() * 1e9 * rows[0]["seconds"].as_f64().unwrap();
    assert_eq!(column(&rows, "bytes"), "1073741824");
    assert!((bits / (5.0 * 8.0 * 1_073_741_824.0) - 1.0).abs() < 1e-6, "{}", rows[0]);
}

#[test]
fn a_size_that_the_adapter_or_the_host_cannot_take_is_refused_or_skipped() {
    run("$REFMLX5/run railgauge bw --sizes 5G")
        .expect(1, "could not run bw write of 5 GiB: on the adapter, a message is at most 1 GiB");
    let ended = run("$REFMLX5/run railgauge bw --sizes 8,4G..8G --iters 10 --format json");
    assert_eq!(column(&ended.expect(0, "skipped bw write of 4 GiB and 1 more row").rows(), "bytes"), "8");
    run("railgauge bw --transport shm --sizes 8 --depth 1000000 --qps 1024 --threads 64")
        .expect(1, "has free of memory");
    run("railgauge bw --transport shm --sizes 64G --qps 1024").expect(1, "has free of memory");
    run("railgauge bw --transport shm --sizes 64G --qps 1024 --mem huge,host").expect(1, "vm.nr_hugepages");
}

#[test]
fn a_size_beyond_the_cgroup_or_the_address_space_is_skipped() {
    let job = "railgauge bw --transport shm --sizes 8,1G --iters 5 --format json";
    let limited = sysfs(&[("fs/cgroup/memory.max", "1500000000"), ("fs/cgroup/memory.current", "1000")]);
    for (line, words) in [
        // Each rank's buffer would fit the group, and both together do not.
        (format!("{job} --sysfs {}", limited.path().display()), "in the job's cgroup"),
        (format!("ulimit -v 2000000; {job}"), "under `ulimit -v`"),
    ] {
        assert_eq!(column(&run(&line).expect(0, words).rows(), "bytes"), "8");
    }
}

#[test]
fn counts_past_32_bits_are_exact() {
    let rows = verified_rows("railgauge bw --transport shm --sizes 8 --iters 4294967301");
    assert_eq!(column(&rows, "iterations"), "4294967301");
}

#[test]
fn cores_at_different_frequencies_change_nothing() {
    let cpuinfo = "printf 'processor: 0\\ncpu MHz: 800.0\\n\\nprocessor: 1\\ncpu MHz: 0.0\\n' >$f";
    let job = "REFWIRE_LATENCY_US=200 refwire railgauge lat --sizes 8 --iters 100 \\$*";
    let line = format!(
        "f=$(mktemp); trap 'rm $f' EXIT; {cpuinfo}; unshare -m sh -c \"mount --bind $f /proc/cpuinfo && {job}\" sh"
    );
    assert!((200.0..380.0).contains(&verified_rows(&line)[0]["latency_us"]["min"].as_f64().unwrap()));
}

#[test]
fn a_missing_adapter_is_an_error_wherever_one_was_asked_for() {
    let without_library =
        "d=$(mktemp -d); trap 'rm -r $d' EXIT; touch $d/libibverbs.so.1; LD_LIBRARY_PATH=$d";
    for flag in ["--transport verbs", "--device mlx5_0", "--mtu 4096"] {
        run(&format!("{without_library} railgauge lat {flag}"))
            .expect(1, "has no RDMA adapter")
            .expect(1, "try: install rdma-core");
    }
    run("$REFMLX5/run railgauge lat --device mlx5_0,mlx5_9")
        .expect(1, "rank 1 (")
        .expect(1, "try: one of mlx5_0:1, mlx5_1:1");
    run("refwire railgauge lat --qp-type ud").expect(1, "on the adapter, it has no UD queue pairs");
}

fn sysfs(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

#[test]
fn a_pair_takes_its_nearest_rail_and_a_far_rank_is_named() {
    let root = sysfs(&[
        ("class/infiniband/mlx5_0/device/local_cpulist", "1"),
        ("class/infiniband/mlx5_1/device/local_cpulist", "0,8-11"),
    ]);
    let bound = "$REFMLX5/run mpirun.mpich -np 2 -bind-to user:0,1";
    let job = format!("railgauge bw --sizes 8 --iters 10 --format json --sysfs {}", root.path().display());

    for (cpu, devices) in [(0, "mlx5_1 mlx5_1"), (1, "mlx5_0 mlx5_0")] {
        let near = run(&format!("$REFMLX5/run taskset -c {cpu} {job}")).document();
        assert_eq!(column(near["environment"]["ranks"].as_array().unwrap(), "device"), devices);
        assert_eq!(near["findings"], json!([]));
    }

    let far = run(&format!("{bound} {job} --device mlx5_1"));
    far.expect(0, "far from their adapter").expect(0, "try: bind the rank to CPUs near mlx5_1 (0,8-11)");
    assert_eq!(far.document()["findings"][0]["ranks"], json!([1]));
}

#[test]
fn hyperthread_siblings_are_not_counted_as_cores() {
    let siblings = |cpu| format!("devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    for (lists, expected) in [(["0-1", "0-1"], ["1", "siblings"]), (["0,2", "1,3"], ["2", "none"])] {
        let root = sysfs(&[(&siblings(0), lists[0]), (&siblings(1), lists[1])]);
        let job = "taskset -c 0,1 railgauge bw --transport shm --threads max --sizes 8 --iters 100";
        let rows = verified_rows(&format!("{job} --sysfs {}", root.path().display()));
        assert_eq!(column(&rows, "threads"), "2");
        assert_eq!([column(&rows, "cores"), column(&rows, "sharing")], expected);
    }
}
