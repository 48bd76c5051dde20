//! `bw --pages`, which uses all rails at once and still has to name the one at fault.

use crate::harness::{column, run};
use crate::{DGX_RAILS, messages, on_cluster};

const PAGES: &str = "railgauge bw --pages 600 --iters 3";

#[test]
fn pages_cross_every_rail_of_a_real_server_and_no_other_port() {
    let options = "--nodes 2 --server dgx-h100 --isolated-rails --reorder";
    let ended = on_cluster(options, &format!("srun -N2 {PAGES} --op write,read --sizes 100,32K"));
    let rows = ended.expect(0, "").rows();
    assert_eq!(column(&rows, "verified"), "true true true true");
    assert_eq!(column(&rows, "pages"), "600 600 600 600");
    for row in [&rows[1], &rows[3]] {
        let rails = row["rails"].as_array().unwrap();
        assert_eq!(column(rails, "device"), DGX_RAILS);
        let sum: f64 = rails.iter().map(|rail| rail["gbit_per_s"].as_f64().unwrap()).sum();
        assert!((sum / row["gbit_per_s"].as_f64().unwrap() - 1.0).abs() < 1e-9 && sum <= 8.0, "{row}");
    }
    // This wire has half the rate that its ports state, which is no one port's fault.
    assert!(ended.blames("warning").iter().all(|blame| blame == "below-ceiling"), "{ended:?}");
}

#[test]
fn a_rail_that_the_engine_works_around_is_named() {
    let job = format!("srun -N4 {PAGES} --min-share 35 --timeout 8");
    let slow = on_cluster("--fault slow,gpu03:mlx5_1,0.2,send", &job);
    let blamed = slow.expect(3, "a slow rail: gpu03:mlx5_1 to gpu01:mlx5_1").blames("error");
    assert!(blamed.contains(&"below-min-share gpu01:mlx5_1 gpu03:mlx5_1".into()), "{blamed:?}");
    assert!(!blamed.iter().any(|blame| blame.contains("mlx5_0")), "{blamed:?}");

    let job = format!("srun -N2 {PAGES} --timeout 8");
    let flapped = on_cluster("--nodes 2 --fault flap,gpu02:mlx5_0,0.1,0.1", &job);
    flapped.expect(3, "the rail from gpu01:mlx5_0 to gpu02:mlx5_0 failed, and others took its pages");
    assert_eq!(flapped.rows()[0]["verified"], true);

    let dead = on_cluster("--nodes 2 --fault dead,gpu02:mlx5_1", &job);
    dead.expect(3, "gpu01:mlx5_1 to gpu02:mlx5_1");

    let corrupt = on_cluster("--nodes 2 --fault corrupt,gpu01:mlx5_1,50", &job);
    assert_eq!(corrupt.expect(3, "data arrived wrong in bw write of 600 pages").rows()[0]["verified"], false);
    assert_eq!(messages(&corrupt, "error").len(), 1);
}

#[test]
fn pages_move_within_a_host_and_between_gpus_and_their_rows_are_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("r.json").display().to_string();
    run(&format!("{PAGES} --op write,read --out {file}")).expect(0, "all rows use shared memory");
    assert!(
        run(&format!("railgauge report {file}"))
            .expect(0, "")
            .stdout
            .contains("scattered pages (shared memory")
    );
    run(&format!("railgauge compare {file} {file} --format csv")).expect(0, "");
    run(&format!("{PAGES} --min-share 90")).expect(3, "shared memory has no link");
    run(&format!("{PAGES} --op send")).expect(2, "pages are moved by write or read");
    run(&format!("{PAGES} --depth 4")).expect(2, "--depth");

    let job = "srun -N2 --ntasks-per-node=2 railgauge bw --pages 50 --iters 2 --mem gpu --format json";
    let rows = run(&format!("refgpu $REFMLX5/cluster --nodes 2 --isolated-rails {job}")).expect(0, "").rows();
    assert!(rows[0]["verified"] == true && rows[0]["gpu_access"] == "dma-buf", "{rows:?}");
    assert_eq!(column(rows[0]["rails"].as_array().unwrap(), "pairs"), "1 1");
}
