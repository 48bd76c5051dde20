//! The studies of NIC memory.

use serde_json::Value;

use crate::harness::{column, run, verified_rows};

fn study(words: &str) -> Vec<Value> {
    let rows = verified_rows(&format!("$REFMLX5/run railgauge nicmem {words} --iters 20"));
    let mut host_mean = 0.0;
    for row in &rows {
        let mean = row["seconds"].as_f64().unwrap();
        host_mean = if row["mem"] == "host,host" && row["variant"] != "gather" { mean } else { host_mean };
        assert!((row["speedup_over_host"].as_f64().unwrap() * mean / host_mean - 1.0).abs() < 1e-9, "{row}");
        assert!(
            row["pcie_bytes_basis"] == "counted" && row["link"] == "infiniband" && row["iterations"] == 20,
            "{row}"
        );
    }
    rows
}

#[test]
fn copy_goes_both_ways_by_both_means() {
    let rows = study("copy --sizes 4099");
    assert_eq!(column(&rows, "variant"), "cpu cpu cpu rdma rdma rdma");
    assert_eq!(column(&rows, "mem"), ["host,host host,nic nic,host"; 2].join(" "));
    assert_eq!(column(&rows, "pcie_bytes"), "0.0 4099.0 4099.0 8198.0 4099.0 4099.0");
    assert_eq!(column(&rows[..3], "cpu_free_percent"), "0.0 0.0 0.0");
}

#[test]
fn a_copy_that_the_adapter_makes_leaves_the_cpu_free() {
    let rows = verified_rows("REFWIRE_GBIT=0.1 refwire railgauge nicmem copy --sizes 64K --iters 5");
    assert!(rows[3..].iter().all(|row| row["cpu_free_percent"].as_f64().unwrap() > 0.0), "{rows:?}");
}

#[test]
fn fanout_fetches_once_from_the_host_or_once_for_each_peer() {
    assert_eq!(column(&study("fanout --np 4 --sizes 1,1001"), "pcie_bytes"), "3.0 1.0 3003.0 1001.0");
}

#[test]
fn strided_blocks_arrive_packed_whatever_their_size() {
    let rows = study("strided --np 3 --sizes 1001 --block 3,64,4K");
    assert_eq!(column(&rows, "variant"), ["pack pack gather"; 3].join(" "));
    run("$REFMLX5/run railgauge nicmem strided --sizes 128K --block 1")
        .expect(1, "too few for so many blocks");
}

#[test]
fn relay_runs_on_an_idle_and_a_loaded_bus() {
    let rows = study("relay --np 3 --sizes 4099 --load-threads 1");
    assert_eq!(column(&rows, "load_threads"), "0 0 1 1");
    assert_eq!(column(&rows, "pcie_bytes"), "8198.0 0.0 8198.0 0.0");
    assert!(rows[2]["load_gbit_per_s"].is_f64() && rows[0]["load_gbit_per_s"].is_null());
}

#[test]
fn counters_count_and_locks_exclude() {
    let rows = study("atomics --np 4");
    assert_eq!(column(&rows, "variant"), "counter counter lock lock");
    assert!(
        rows[0]["pcie_bytes"] == 16.0
            && rows[2]["pcie_bytes"].as_f64() >= Some(32.0)
            && rows[3]["pcie_bytes"] == 0.0
    );
}

#[test]
fn every_study_finds_wrong_and_missing_data() {
    for study in ["copy", "fanout", "strided --block 8K", "relay"] {
        let line = format!("refwire railgauge nicmem {study} --sizes 9000 --iters 5");
        // A relay's two corruptions of one bit cancel, so only its own copy shows them.
        run(&format!("REFWIRE_CORRUPT=1 {line}")).expect(3, "byte 3000 is");
        run(&format!("REFWIRE_DISCARD_AFTER=3 {line}")).expect(3, "data arrived wrong");
    }
    run("REFWIRE_DISCARD=1 refwire railgauge nicmem atomics --iters 5")
        .expect(3, "the count is 0, and should be 32");
}

#[test]
fn what_cannot_run_is_refused_or_skipped() {
    let sweep = run("$REFMLX5/run railgauge nicmem fanout --sizes 128K,129K --iters 3 --format json");
    assert_eq!(column(&sweep.expect(0, "skipped nicmem fanout of 129 KiB").rows(), "bytes"), "131072 131072");
    run("$REFMLX5/run railgauge nicmem copy --sizes 1M").expect(1, "128 KiB");
    run("REFWIRE_NIC_MEMORY=0 refwire railgauge nicmem copy").expect(1, "has no NIC memory on ref0");
    run("railgauge nicmem copy --device none0").expect(1, "has no RDMA");
    run("railgauge nicmem copy --block 8").expect(2, "for the study strided");
    run("railgauge nicmem atomics --sizes 16").expect(2, "atomics work on 8 bytes");
}
