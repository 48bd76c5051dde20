//! `lat` and `bw` with each kind of memory at each end.

use crate::harness::{column, run, verified_rows};

const BRIEF: &str = "--iters 30 --sizes 7,4099";

fn pairings(kinds: &[&str]) -> Vec<String> {
    kinds
        .iter()
        .flat_map(|first| kinds.iter().map(move |second| format!("{first},{second}")))
        .skip(1)
        .collect()
}

/// A suite with `lat` and `bw` for each of `mems`.
fn suite(mems: &[String], settings: &str) -> tempfile::NamedTempFile {
    let benchmarks = mems.iter().flat_map(|mem| {
        ["lat", "bw"].map(|test| format!("[[benchmark]]\ntest = '{test}'\nmem = '{mem}'\n{settings}\n"))
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, benchmarks.collect::<String>()).unwrap();
    file
}

#[test]
fn every_operation_runs_on_every_pairing_by_each_registration() {
    let suite = suite(&pairings(&["host", "gpu", "nic"]), "op = 'all'");
    for (adapter, method) in [
        ("$REFMLX5/run", "dma-buf"),
        ("REFMLX5_DOORBELL=poll $REFMLX5/run", "dma-buf"),
        ("REFGPU_DMABUF=no REFGPU_PEERMEM=1 REFWIRE_SCATTER=1 refwire", "peermem"),
    ] {
        let rows =
            verified_rows(&format!("{adapter} refgpu railgauge run {} {BRIEF}", suite.path().display()));
        assert_eq!(rows.len(), 8 * 2 * (4 * 2 + 2));
        for row in rows {
            let mem = row["mem"].as_str().unwrap();
            assert_eq!(row["gpu_access"].as_str(), mem.contains("gpu").then_some(method), "{row}");
            assert_eq!(row["immediate"] == true, row["test"] == "lat" && row["op"] == "write", "{row}");
            assert!(row["inline"] != true || row["test"] == "bw" && mem.starts_with("host"), "{row}");
        }
    }
}

#[test]
fn data_direct_comes_first_where_the_adapter_and_the_driver_have_it() {
    for (settings, flags, method) in [
        ("", "", "data-direct"),
        ("", "--gpu-direct dma-buf", "dma-buf"),
        ("REFGPU_VERSION=12040", "", "dma-buf"),
    ] {
        let line = format!(
            "{settings} REFWIRE_DATA_DIRECT=1 refwire refgpu railgauge bw --mem gpu --sizes 4099 --iters 9"
        );
        assert_eq!(column(&verified_rows(&format!("{line} {flags}")), "gpu_access"), method);
    }
    run("$REFMLX5/run refgpu railgauge bw --mem gpu --gpu-direct data-direct")
        .expect(1, "has no such function");
}

#[test]
fn ranks_of_one_host_share_gpu_memory_by_ipc() {
    let suite = suite(
        &pairings(&["host", "gpu"]),
        "op = 'write,write-imm,read,send'\ndirection = 'one-way,both-ways'",
    );
    let rows = verified_rows(&format!("refgpu railgauge run {} {BRIEF}", suite.path().display()));
    assert!(rows.len() == 3 * 2 * 4 * 2 * 2 && rows.iter().all(|row| row["gpu_access"] == "cuda-ipc"));
    run("refgpu railgauge lat --op fadd --mem gpu").expect(1, "GPU memory has no atomics");
    run("REFGPU_NO_PEERS=1 refgpu railgauge bw --mem gpu").expect(1, "nvidia-smi topo -p2p");
}

#[test]
fn staging_is_named_and_needs_no_gpudirect() {
    let mems = ["gpu-staged,gpu-staged", "host,gpu-staged", "gpu-staged,host"].map(String::from);
    let suite = suite(&mems, "sizes = '1,300001,17M'\niters = 3");
    let rows = verified_rows(&format!(
        "REFGPU_DMABUF=no $REFMLX5/run refgpu railgauge run {}",
        suite.path().display()
    ));
    assert!(rows.iter().all(|row| row["gpu_access"] == "staging" && row["iterations"] == 3));
    assert_eq!(column(&rows[..3], "chunk_bytes"), "1 131072 1048576");
    let mixed = verified_rows(
        "$REFMLX5/run refgpu railgauge bw --mem gpu,gpu-staged --direction both-ways --threads 2 --sizes 1M --iters 40",
    );
    assert_eq!(column(&mixed, "gpu_access"), "dma-buf,staging");
    verified_rows("refgpu railgauge lat --mem gpu-staged --sizes 8 --budget 0.05");
    run("railgauge bw --mem gpu-staged --op read").expect(2, "pipeline of writes");
}

#[test]
fn wrong_or_missing_data_is_found_in_every_kind() {
    for mem in ["gpu", "nic", "gpu-staged"] {
        let bw = format!("refwire refgpu railgauge bw --mem host,{mem} --sizes 9000 --iters 300");
        run(&format!("REFWIRE_CORRUPT=1 {bw}")).expect(3, "byte 3000 is");
        run(&format!("REFWIRE_DISCARD_AFTER=200 {bw}")).expect(3, "byte 0 is 0x00");
    }
    run("REFGPU_CORRUPT=1 refgpu railgauge lat --mem gpu --sizes 9000 --iters 5").expect(3, "byte 3000 is");
}

#[test]
fn each_missing_piece_is_named() {
    let module = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(module.path().join("module/nvidia_peermem")).unwrap();
    let loaded = format!("--sysfs {}", module.path().display());
    for (settings, flags, words) in [
        (
            "REFGPU_DMABUF=no",
            "",
            ["do not export it", "open kernel modules", "modprobe nvidia-peermem", "--mem gpu-staged"]
                .as_slice(),
        ),
        (
            "REFGPU_DMABUF=refused",
            "",
            &["refused to export it (operation not supported)", "module is not loaded"],
        ),
        ("REFWIRE_DMABUF_ERRNO=93", "", &["does not import it", "Linux 5.12"]),
        ("REFWIRE_DMABUF_ERRNO=95", &loaded, &["does not import it", "refused it (Bad address)", "iommu=pt"]),
        ("REFWIRE_DMABUF_ERRNO=12", "", &["no room to map it", "BAR1"]),
        ("", "--gpu-direct peermem", &["on ref0: by nvidia-peermem, the module is not loaded"]),
        ("REFGPU_DMABUF=no REFGPU_PEERMEM=1", "--gpu-direct dma-buf", &["do not export it"]),
        ("REFGPU_COUNT=0", "", &["has no GPU: the driver lists none"]),
        ("CUDA_VISIBLE_DEVICES=", "", &["CUDA_VISIBLE_DEVICES is ``"]),
        ("REFGPU_VERSION=11040", "", &["too old: CUDA 11.4"]),
        ("", "--gpu 0,2", &["rank 1", "has no GPU 2: it sees 2"]),
        ("REFGPU_MEMORY_MB=8", "--sizes 9M", &["8 MiB", "free of GPU memory"]),
    ] {
        let ended = run(&format!("{settings} refwire refgpu railgauge bw --mem gpu {flags}"));
        words.iter().for_each(|words| _ = ended.expect(1, words));
    }
    run("REFWIRE_NIC_MEMORY=0 refwire railgauge lat --mem nic").expect(1, "has no NIC memory on ref0");
    run("railgauge lat --mem nic --transport shm").expect(1, "has no NIC memory, since it uses no adapter");
    run("railgauge lat --gpu 0").expect(2, "that takes --mem gpu");
}

#[test]
fn a_suite_skips_the_memory_that_is_missing_and_says_why() {
    let suite = suite(&["gpu", "nic", "host"].map(String::from), "");
    let ended = run(&format!(
        "CUDA_VISIBLE_DEVICES= REFWIRE_NIC_MEMORY=0 refwire railgauge run {} {BRIEF} --format json",
        suite.path().display()
    ));
    ended
        .expect(0, "with mem gpu,gpu and 3 more rows")
        .expect(0, "has no GPU")
        .expect(0, "has no NIC memory");
    assert_eq!(column(&ended.rows(), "mem"), ["host,host"; 4].join(" "));
}

#[test]
fn a_sweep_skips_what_nic_memory_cannot_hold() {
    let sweep =
        |flags| run(&format!("$REFMLX5/run railgauge bw --sizes 64K..256K --iters 9 --format json {flags}"));
    let shared = sweep("--mem nic");
    assert_eq!(column(&shared.expect(0, "128 KiB that").rows(), "bytes"), "65536");
    assert_eq!(column(&sweep("--mem nic --device mlx5_0,mlx5_1").rows(), "bytes"), "65536 131072");
    run("$REFMLX5/run railgauge bw --mem host,nic --sizes 129K")
        .expect(1, "all users of mlx5_0 share 128 KiB");
}

#[test]
fn the_shipped_gpu_suite_runs() {
    let rows = verified_rows("$REFMLX5/run refgpu railgauge run configs/gpu.toml --iters 3 --sizes 4K");
    assert!(
        ["gpu,gpu", "gpu,host", "host,gpu", "gpu-staged,gpu-staged"]
            .iter()
            .all(|mem| column(&rows, "mem").contains(mem))
    );
}
