//! Collectives between the nodes of real servers, on a fabric that reorders writes and has no route between rails.

use serde_json::{Value, json};

use crate::harness::verified_rows;

const CLUSTER: &str = "$REFMLX5/cluster --gbit 1 --isolated-rails --reorder";

fn devices(numbers: impl IntoIterator<Item = usize>) -> Value {
    json!(Vec::from_iter(numbers.into_iter().map(|number| format!("mlx5_{number}"))))
}

#[test]
fn every_algorithm_is_right_when_writes_overtake_each_other() {
    let job = "railgauge coll all --algo all --sizes 1000,40000 --iters 1";
    let rows = verified_rows(&format!("{CLUSTER} --nodes 3 srun -N3 -n5 {job}"));
    assert_eq!(rows.len(), 2 * (15 + 15 + 12 + 4 + 4 + 5) + 3);
}

#[test]
fn reduce_and_gather_are_right_at_any_root_when_writes_overtake_each_other() {
    let job = "railgauge coll reduce,gather --root 3 --algo all --sizes 1000,40000 --buffers all --iters 1";
    let rows = verified_rows(&format!("{CLUSTER} --nodes 3 srun -N3 -n5 {job}"));
    assert_eq!(rows.len(), 2 * 2 * (4 + 3));
    assert!(rows.iter().all(|row| row["root"] == 3));
}

#[test]
fn a_row_names_the_compute_rails_that_it_used() {
    let job = "railgauge coll allgather --algo ring,striped --sizes 256K --iters 1";
    for (server, rails) in
        [("dgx-h100", [0, 3, 4, 5, 6, 9, 10, 11]), ("hgx-b200", [4, 5, 6, 7, 8, 9, 10, 11])]
    {
        let rows = verified_rows(&format!("{CLUSTER} --server {server} srun -N4 {job}"));
        assert_eq!(rows[0]["devices"].as_array().unwrap().len(), 1);
        assert_eq!(rows[1]["devices"], devices(rails));
    }
}

#[test]
fn a_nodes_ranks_spread_over_its_rails() {
    let job = "railgauge coll alltoall --algo direct,leader --sizes 8K --iters 1";
    let rows =
        verified_rows(&format!("{CLUSTER} --server dgx-h100 --nodes 2 srun -N2 --ntasks-per-node=4 {job}"));
    let counts = Vec::from_iter(rows.iter().map(|row| row["devices"].as_array().unwrap().len()));
    assert_eq!(counts, [4, 1]);

    let job = "$REFMLX5/run railgauge coll barrier --algo direct --np 4 --iters 2";
    let rows = verified_rows(&format!("{job} --ranks-per-node 2 --device mlx5_1"));
    assert_eq!([&rows[0]["adapters"], &rows[0]["devices"]], [&json!(1), &devices([1])]);
    assert_eq!(verified_rows(job)[0]["devices"], Value::Null);
}

#[test]
fn a_rank_with_gpu_buffers_uses_the_rail_of_its_gpu() {
    let job = "refgpu railgauge coll allreduce --algo all --mem gpu --gpu 2,5 --sizes 20000 --iters 1";
    let rows =
        verified_rows(&format!("{CLUSTER} --server dgx-h100 --nodes 2 srun -N2 --ntasks-per-node=2 {job}"));
    let by_all_leaders = rows.iter().find(|row| row["algorithm"] == "all-leaders").unwrap();
    assert_eq!(by_all_leaders["devices"], devices([4, 9]));
}

#[test]
fn leaders_on_different_rails_forward_from_nic_memory() {
    // The root leads its node, and is on the second rail.
    let job = "railgauge coll broadcast --mem nic --root 1 --sizes 1001 --iters 1";
    let rows = verified_rows(&format!("{CLUSTER} --nodes 3 srun -N3 --ntasks-per-node=2 {job}"));
    assert_eq!(rows[0]["devices"].as_array().unwrap().len(), 1);
}

#[test]
fn a_call_with_many_connections_is_right_on_its_small_queues() {
    let job = "railgauge coll alltoall --algo direct --sizes 8,9000 --iters 1 --np 66 --transport verbs";
    assert_eq!(verified_rows(&format!("$REFMLX5/run {job}")).len(), 2);
}
