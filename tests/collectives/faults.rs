//! Wrong data, wrong flags, and sizes that cannot run.

use crate::harness::{column, run};
use crate::{CORRUPTING, UNEVEN};

#[test]
fn corruption_exits_3_in_every_collective_that_has_data() {
    let line = format!("{CORRUPTING} railgauge coll all --sizes 8,64K --datatype i32 {UNEVEN} --format json");
    let ended = run(&line);
    let rows = ended.expect(3, "in allgather of 64 KiB by").rows();
    assert_eq!(column(&rows, "verified"), ["true false"; 6].join(" ") + " true");
    assert!(ended.stderr.contains("of the output, from rank "), "{ended:?}");
    assert!(
        run(&format!("{line} --no-verify")).expect(0, "").rows().iter().all(|row| row["verified"].is_null())
    );
}

#[test]
fn a_path_that_moves_no_data_is_found() {
    let line =
        "REFMLX5_DISCARD=1 $REFMLX5/run railgauge coll allgather --sizes 64K --ranks-per-node 1 --timeout 1";
    run(line).expect(1, "waited 1s for rank");
}

#[test]
fn wrong_flags_are_refused_by_name() {
    for (flags, cause) in [
        ("scatter", "`scatter` is no collective: choose from allgather,"),
        ("alltoallv", "`alltoallv` is no collective: choose from allgather,"),
        ("allreduce --reduce avg", "`avg` is no reduction: choose from sum, min, max"),
        ("gather --algo nccl", "--algo nccl has no gather"),
        ("allgather --algo split", "allgather has no algorithm split: choose from direct,"),
        ("allgather --algo rung", "`rung` is no algorithm"),
        ("allreduce --sizes 6", "a whole number of f32 elements"),
        ("allgather --reduce max", "are for allreduce, reduce-scatter and reduce"),
        ("barrier --min-gbit 1", "a barrier has no bandwidth"),
        ("allgather --ports 2", "--ports is for --algo multiport-bruck"),
        ("allgather --algo all --ports 65", "the most ports is 64"),
        ("broadcast --root 2", "from rank 2: the last is 1"),
        ("allgather --mem gpu,host", "the same kind of memory"),
        ("allreduce --mem nic", "only allgather, allgatherv and broadcast"),
        ("allgather --mem gpu --buffers slices", "slices lie in the host"),
        ("allgather --tuning /nowhere.toml", "could not read the tuning file /nowhere.toml"),
        ("allgather --traffic /no/where", "could not write to /no/where"),
        ("all --algo all --sizes 1..1G --datatype all --reduce all --buffers all", "more than 10000 rows"),
    ] {
        run(&format!("railgauge coll {flags}")).expect(2, cause);
    }
}

#[test]
fn sizes_that_cannot_run_are_skipped_with_the_reason() {
    let ended = run("railgauge coll allreduce --sizes 2,4,64G --iters 2 --np 3 --format json");
    ended.expect(0, "skipped allreduce of 2 B: a size has to be a whole number");
    assert_eq!(
        column(&ended.expect(0, "skipped allreduce of 64 GiB: buffers and queues need more").rows(), "bytes"),
        "4"
    );
    run("railgauge coll alltoall --sizes 64G --np 8").expect(1, "could not run alltoall of 64 GiB");
}

#[test]
fn too_few_open_files_are_named_on_every_rank() {
    let job = "sh -c 'ulimit -n 48; exec railgauge coll barrier --transport shm --iters 1 --timeout 8'";
    let ended = run(&format!("$REFMLX5/cluster --nodes 2 srun -N2 -n24 {job}"));
    ended.expect(1, "open files, and the limit is 48").expect(1, "ulimit -Hn");
    assert!(!ended.stderr.contains("firewall"), "{ended:?}");
}
