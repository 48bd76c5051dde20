//! The command `gpu`.

use crate::harness::{column, run, verified_rows};

#[test]
fn copy_takes_every_route_for_bandwidth_and_latency() {
    let rows = verified_rows("REFGPU_NO_PEERS=1 refgpu railgauge gpu copy --sizes 4099 --iters 5");
    assert_eq!(column(&rows, "measure"), [["bw"; 8], ["lat"; 8]].concat().join(" "));
    assert_eq!(column(&rows[..8], "from_gpu"), "null 0 null 1 0 0 1 1");
    assert_eq!(column(&rows[..8], "to_gpu"), "0 null 1 null 0 1 0 1");
    assert_eq!(column(&rows[4..8], "peer_access"), "null false false null");
    assert!(rows.iter().all(|row| row["latency_us"].is_object() == (row["measure"] == "lat")));
}

#[test]
fn copy_finds_corruption_and_skips_what_does_not_fit() {
    run("REFGPU_CORRUPT=1 refgpu railgauge gpu copy --sizes 9000 --iters 5")
        .expect(3, "from host to GPU 0: byte 3000 is");
    run("REFGPU_MEMORY_MB=8 refgpu railgauge gpu copy --gpu 1 --sizes 8,1G --iters 5")
        .expect(0, "skipped a copy of 1 GiB");
}

#[test]
fn reduce_counts_three_passes_and_rates_only_what_is_past_the_cache() {
    let rows = verified_rows(
        "refgpu railgauge gpu reduce --gpu 1 --sizes 1001,2M --datatype f16,i64 --reduce max --iters 2",
    );
    assert_eq!(
        [column(&rows, "datatype"), column(&rows, "bytes")],
        ["f16 i64 f16 i64", "1002 1008 2097152 2097152"]
    );
    let [rate, moved, percent] =
        ["gbit_per_s", "memory_gbit_per_s", "memory_percent"].map(|field| rows[3][field].as_f64().unwrap());
    // The stand-in claims 1 GHz, twice a cycle, on 1,024 bits.
    assert!((moved / rate - 3.0).abs() < 1e-9 && (moved / 2048.0 - percent / 100.0).abs() < 1e-9);
    assert!(rows[0]["memory_percent"].is_null());
}

#[test]
fn the_matrix_is_shown_as_one() {
    let line = "$REFMLX5/run refgpu railgauge gpu matrix --sizes 64K --iters 5";
    for (format, header) in [
        ("table", ["mlx5_0:1", "mlx5_1:1"].as_slice()),
        ("markdown", &["|", "|", r"mlx5\_0:1", "|", r"mlx5\_1:1", "|"]),
    ] {
        let ended = run(&format!("{line} --format {format}"));
        let lines: Vec<_> = ended.expect(0, "").stdout.lines().collect();
        assert_eq!(
            lines.iter().filter(|line| line.split_whitespace().eq(header.iter().copied())).count(),
            2,
            "{ended:?}"
        );
        assert_eq!(
            lines.iter().filter(|line| line.contains("GPU 1 (0000:23:00.0, dma-buf)")).count(),
            2,
            "{ended:?}"
        );
    }
    run("REFWIRE_CORRUPT=1 refwire refgpu railgauge gpu matrix --sizes 64K --iters 5")
        .expect(3, "through ref1:1: byte");
    run(&format!("REFGPU_DMABUF=no {line}")).expect(1, "modprobe nvidia-peermem");
}

#[test]
fn under_srun_the_file_has_each_nodes_rows_once() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("matrix.json");
    let job = format!("railgauge gpu matrix --sizes 64K --iters 5 --out {}", file.display());
    let cluster = "refgpu $REFMLX5/cluster --nodes 2";
    let nodes_in_file = || {
        let document: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        column(document["results"].as_array().unwrap(), "node")
    };
    let ended = run(&format!("{cluster} srun -N2 -n4 {job}"));
    assert!(ended.expect(0, "").stdout.contains("gpu02: Gb/s at which each adapter reads"), "{ended:?}");
    assert_eq!(nodes_in_file(), [["gpu01"; 12], ["gpu02"; 12]].concat().join(" "));

    let without_gpus_on_gpu01 = "[ $SLURM_PROCID = 0 ] && export CUDA_VISIBLE_DEVICES=";
    run(&format!("{cluster} srun -N2 sh -c '{without_gpus_on_gpu01}; exec {job}'"))
        .expect(1, "gpu01 has no GPU");
    assert_eq!(nodes_in_file(), ["gpu02"; 12].join(" "));
}

#[test]
fn without_a_gpu_the_cause_is_named() {
    for study in ["copy", "reduce", "matrix"] {
        run(&format!("CUDA_VISIBLE_DEVICES= railgauge gpu {study}")).expect(1, "has no GPU");
    }
    run("railgauge gpu copy --device mlx5_0").expect(2, "only `gpu matrix`");
}
