//! `accept` rejects the nodes with a planted fault and no other, and never accepts what it could not test.

use crate::harness::{Ended, run};

/// The limits are wide, so that a busy machine rejects nobody.
const ACCEPT: &str = "railgauge accept --min-share 60 --tolerance 40";
const CLUSTER: &str = "refgpu $REFMLX5/cluster --gbit 1.9";

fn accept(options: &str, nodes: usize, flags: &str) -> Ended {
    run(&format!("{CLUSTER} --nodes {nodes} {options} srun -N{nodes} {ACCEPT} {flags} --format json"))
}

/// The cluster's status, and that of each node which is not accepted.
#[track_caller]
fn verdict(ended: &Ended) -> String {
    let verdict = ended.document()["verdict"].clone();
    let nodes = verdict["nodes"].as_array().unwrap().iter().filter(|node| node["status"] != "accepted");
    let nodes = nodes
        .map(|node| format!(", {} {}", node["host"].as_str().unwrap(), node["status"].as_str().unwrap()));
    verdict["status"].as_str().unwrap().to_owned() + &String::from_iter(nodes)
}

fn names(ended: &Ended, list: &str) -> String {
    let items = ended.document()["verdict"][list].as_array().unwrap().clone();
    Vec::from_iter(items.iter().map(|item| item["name"].as_str().unwrap())).join(" ")
}

/// Runs a script in a scratch folder, with the repository in `$REPOSITORY`.
fn in_folder(script: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    run(&format!("export REPOSITORY=$PWD; cd {} && {script}", folder.path().display()))
}

#[test]
fn a_healthy_cluster_is_accepted_despite_a_noisy_moment_and_the_flags_reach_every_step() {
    let options = "--isolated-rails --reorder --fault slow,gpu02:mlx5_0,0.2,0..1";
    // The soak loads all eight ports at once. On faster wires two CPUs would be the limit, and their pauses would be dips.
    let cluster = format!("refgpu $REFMLX5/cluster --gbit 1 --nodes 4 {options}");
    // The ports state the same rate as in the other tests, so this share is the same part of the wire.
    let flags = "--min-share 32 --tolerance 40 --sl 3 --max-latency 5000 --soak 2s --soak-mem host";
    let ended = run(&format!("{cluster} srun -N4 railgauge accept {flags} --format json"));
    assert_eq!(verdict(ended.expect(0, "")), "accepted");
    let met = "rails rate gpus firmware pcie set-up bandwidth bandwidth-together gpu-bandwidth gpu-bandwidth-together \
               latency data scan patterns soak links stability";
    assert_eq!([names(&ended, "criteria"), names(&ended, "not_tested")], [met, "switch-counters nccl"]);
    let rows = ended.rows();
    assert_eq!(rows.iter().filter(|row| row["test"] == "accept").count(), 4 * 8);
    assert!(rows.iter().all(|row| row["sl"] == 3));
}

#[test]
fn each_kind_of_fault_is_blamed_on_its_part_two_at_a_time() {
    for (faults, errors, nodes) in [
        (
            ["slow,gpu03:mlx5_1,0.3,send", "dead,gpu02:mlx5_0"],
            ["dead-endpoint gpu02:mlx5_0", "slow-sender gpu03:mlx5_1"],
            [2, 3],
        ),
        (
            ["slow,gpu01:mlx5_0,0.3,receive", "slow,gpu02:mlx5_0,0.3"],
            ["slow-endpoint gpu02:mlx5_0", "slow-receiver gpu01:mlx5_0"],
            [1, 2],
        ),
        (
            ["down,gpu01:mlx5_0", "slow,gpu04:mlx5_1,0.3,gpu"],
            ["rail-missing gpu01:mlx5_0", "slow-endpoint gpu04:mlx5_1"],
            [1, 4],
        ),
        (
            ["missing,gpu02:mlx5_1", "corrupt,gpu03:mlx5_0,1000"],
            ["rail-missing gpu02:mlx5_1", "wrong-data gpu03:mlx5_0"],
            [2, 3],
        ),
        (
            ["flap,gpu02:mlx5_1,1,0.5", "counter,gpu04:mlx5_0,symbol_error,60000,1"],
            ["link-errors gpu04:mlx5_0", "link-went-down gpu02:mlx5_1"],
            [2, 4],
        ),
        (["missing-gpu,gpu01", "slow,gpu03:*,0.3"], ["gpu-missing gpu01", "slow-node gpu03"], [1, 3]),
    ] {
        let ended = accept(&format!("--fault '{}' --fault '{}'", faults[0], faults[1]), 4, "");
        assert_eq!(ended.expect(3, "").blames("error"), errors, "{ended:?}");
        assert_eq!(
            verdict(&ended),
            format!("rejected, gpu0{} rejected, gpu0{} rejected", nodes[0], nodes[1])
        );
    }
}

#[test]
fn of_two_nodes_only_the_faulty_one_is_rejected() {
    for options in ["", "--isolated-rails"] {
        let ended = accept(&format!("{options} --fault slow,gpu02:mlx5_1,0.3"), 2, "--gpus 0");
        // The healthy node has no peer with which to load that rail.
        assert_eq!(verdict(ended.expect(3, "")), "rejected, gpu01 incomplete, gpu02 rejected");
        assert!(
            ended.blames("error").iter().all(|blame| !blame.contains("gpu01") && !blame.contains('*')),
            "{ended:?}"
        );
    }
}

#[test]
fn the_batch_script_rejects_a_rail_that_is_slow_on_every_node() {
    let submit = "sbatch --wait -N4 $REPOSITORY/slurm/accept.sbatch --gpus 0 --min-share 60 --tolerance 40";
    let ended = in_folder(&format!(
        "{CLUSTER} --fault 'slow,*:mlx5_1,0.33' {submit} >&2; s=$?; test -s *.html && cat *-accept.json && exit $s"
    ));
    assert_eq!(ended.expect(3, "").blames("error"), ["slow-rail *:mlx5_1"]);
}

#[test]
fn a_step_that_cannot_run_makes_it_incomplete_and_a_fault_outranks_that() {
    let without_driver = format!("$REFMLX5/cluster --gbit 1.9 --nodes 2 srun -N2 {ACCEPT} --format json");
    assert_eq!(
        verdict(run(&without_driver).expect(1, "--gpus 0")),
        "incomplete, gpu01 incomplete, gpu02 incomplete"
    );
    let ended = in_folder(&format!(
        "{CLUSTER} --nodes 1 {ACCEPT} --require nccl --out r.json >&2; railgauge report r.json"
    ));
    assert!(ended.expect(1, "nccl was not tested").stdout.contains("verdict: INCOMPLETE"));
    assert_eq!(verdict(accept("", 1, "--require nccl --rails 3").expect(3, "")), "rejected, gpu01 rejected");
}

#[test]
fn a_lost_node_is_rejected_and_the_others_go_on() {
    let rank = format!("[ $SLURM_PROCID != 2 ] || echo $$ >pid; exec {ACCEPT} --gpus 0 --out r.json 2>>log");
    let script = "srun -N4 --kill-on-bad-exit=0 sh -c \"$RANK_SCRIPT\" & \
                  until grep -qs together log; do kill -0 $! || exit 9; sleep 0.02; done; kill -KILL $(cat pid); wait";
    let ended = in_folder(&format!(
        "RANK_SCRIPT='{rank}' {CLUSTER} bash -c '{script}' >&2; railgauge report r.json --format json"
    ));
    assert_eq!(ended.expect(3, "").blames("error"), ["rank-lost gpu03"]);
    assert_eq!(verdict(&ended), "rejected, gpu03 rejected");
}

#[test]
fn one_node_is_accepted_with_no_file_to_write() {
    in_folder(&format!("{CLUSTER} --nodes 1 railgauge accept --min-share 60 >&2"))
        .expect(0, "ACCEPTED (1 of 1");
}

#[test]
fn the_health_check_holds_a_node_to_the_criteria_of_a_good_one() {
    let scontrol = "printf '#!/bin/sh\\necho \"$@\"' >scontrol; chmod +x scontrol";
    let write = format!("{CLUSTER} --nodes 1 railgauge accept --min-share 60 --write-criteria good.toml >&2");
    let check =
        "env PATH=$PWD:$PATH SLURMD_NODENAME=n7 CRITERIA=good.toml METRICS=. $REPOSITORY/slurm/health-check";
    let faults = [
        "",
        "down,gpu01:mlx5_1 --fault missing-gpu,gpu01",
        "missing-gpu,gpu01",
        "slow,gpu01:mlx5_1,0.3",
        "corrupt,gpu01:mlx5_1,500",
    ];
    let checks = faults.map(|fault| {
        let option = if fault.is_empty() { "" } else { "--fault" };
        format!("{CLUSTER} --nodes 1 {option} {fault} {check} | cut -d' ' -f1-9; grep '^railgauge_verdict.* 1' *.prom")
    });
    let ended = in_folder(&format!("{scontrol}; {write}; {}", checks.join("; ")));
    let drained = |reason: &str| format!("update nodename=n7 state=drain reason=railgauge: {reason}");
    let lines = Vec::from_iter(ended.stdout.lines());
    assert_eq!(lines[0], "railgauge_verdict{status=\"accepted\"} 1", "{ended:?}");
    let reasons = [
        "gpu01 has 1 active rails",
        "gpu01 has 1 GPUs",
        "gpu01:mlx5_1 sends and receives",
        "data arrived wrong",
    ];
    for (lines, reason) in lines[1..].chunks(2).zip(reasons) {
        assert!(lines[0].starts_with(&drained(reason)) && lines[1].contains("rejected"), "{ended:?}");
    }
    assert_eq!(lines.len(), 9, "{ended:?}");
}
