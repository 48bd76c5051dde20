//! Other tools' logs. These are made up in their layouts; `perftest.rs` reads the real perftest's.

use serde_json::{Value, json};

use crate::harness::{Ended, column};
use crate::{Folder, assert_near};

pub const PERFTEST: &str = "\
---------------------------------------------------------------------------------------
                    RDMA_Read BW Test
 Number of qps   : 2\t\tTransport type : IB
 Connection type : RC\t\tUsing SRQ      : OFF
 TX depth        : 128
 Mtu             : 4096[B]
 Link type       : IB
 local address: LID 0x01 QPN 0x0101 PSN 0x1 RKey 0x1 VAddr 0x1
---------------------------------------------------------------------------------------
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 4096       1000             8200.00            8192.00\t\t   2.097152
Conflicting CPU frequency values detected: 1200.000000 != 2900.000000. CPU Frequency is not max.
 65536      1000             0.00               11000.00\t\t   0.176000
---------------------------------------------------------------------------------------
";
const OSU: &str = "
# OSU MPI-CUDA Bi-Directional Bandwidth Test v7.4
# Send Buffer on DEVICE (D) and Receive Buffer on HOST (H)
# Size      Bandwidth (MB/s)          Validation
1024                 5000.00                Pass
2048                12500.00                Pass

# OSU MPI Allreduce Latency Test v7.4
# Datatype: MPI_INT.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations
4                       2.50              2.00              3.00        1000

# OSU MPI Barrier Latency Test v7.4
# Avg Latency(us)
             1.75
";
const NCCL: &str = "\
# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
n1:7:7 [0] NCCL INFO Launch mode Parallel
     1048576         65536     float    none      -1n1:7:9 [0] NCCL INFO Connected all rings
   100.00   10.49    7.86      0    90.00   11.65    8.74      0
  1073741824      67108864     float    none      -1    10000  107.37   80.53      0     9000  119.30   89.48      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 46.65
";

fn report(name: &str, text: &str) -> Ended {
    Folder::with(&[(name, text)]).run(&format!("railgauge report {name} --format json"))
}

fn clean_rows(text: &str) -> Vec<Value> {
    let ended = report("log", text);
    assert_eq!(ended.expect(0, "").stderr, "");
    ended.rows()
}

#[test]
fn perftests_megabyte_is_a_mebibyte() {
    let rows = clean_rows(PERFTEST);
    assert_near(&rows[0], "/gbit_per_s", 68.719_477);
    let settings = ["test", "op", "bytes", "qps", "depth", "mtu", "link", "peak_gbit_per_s"]
        .map(|field| &rows[1][field]);
    assert_eq!(json!(settings), json!(["bw", "read", 65536, 2, 128, 4096, "infiniband", null]));
    assert_eq!(clean_rows(&PERFTEST.replace("MB/sec", "MiB/sec")), rows);
    assert_near(&clean_rows(&PERFTEST.replace("MB/sec", "Gb/sec"))[0], "/gbit_per_s", 8192.0);
    // The server's copy of the same run.
    assert_eq!(clean_rows(&PERFTEST.repeat(2)), rows);
}

#[test]
fn osus_megabyte_is_a_million_bytes() {
    let rows = clean_rows(OSU);
    assert_eq!(column(&rows, "op"), "send send allreduce barrier");
    assert_near(&rows[1], "/gbit_per_s", 100.0);
    assert_eq!(
        json!(["direction", "mem", "verified"].map(|field| &rows[1][field])),
        json!(["both-ways", "gpu,host", true])
    );
    assert_eq!(
        json!([rows[2]["latency_us"], rows[2]["slowest_us"], rows[3]["latency_us"]]),
        json!([{"mean": 2.5}, 3.0, {"mean": 1.75}])
    );
    report("log", &OSU.replacen("Pass", "Fail", 1)).expect(3, "wrong data in 1 of the rows");
}

#[test]
fn nccls_size_becomes_one_ranks_and_its_collective_is_found() {
    let rows = clean_rows(NCCL);
    assert_eq!(
        [column(&rows, "op"), column(&rows, "bytes"), column(&rows, "ranks")],
        ["allgather allgather", "262144 268435456", "4 4"]
    );
    assert_near(&rows[0], "/latency_us/mean", 100.0);
    assert_near(&rows[1], "/bus_gbit_per_s", 644.24);
    assert_near(&rows[1], "/in_place/gbit_per_s", 954.4);

    let unchecked = NCCL.replace("      0", "    N/A");
    assert!(report("log", &unchecked).expect(0, "of allgather or alltoall").rows()[0]["op"].is_null());
    report("log", &unchecked.replace("0 OK", "2 FAILED")).expect(3, "the tool found wrong data");
    assert_eq!(report("all_to_all.log", &unchecked).rows()[0]["op"], "alltoall");
    let allreduce =
        NCCL.replace("67108864     float    none", "268435456 float sum").replace("80.53", "187.90");
    assert_eq!(
        json!(["op", "ranks"].map(|field| clean_rows(&allreduce)[1][field].clone())),
        json!(["allreduce", 8])
    );
}

#[test]
fn prefixes_noise_and_line_ends_change_nothing() {
    for log in [PERFTEST, OSU, NCCL] {
        let rows = clean_rows(log);
        for prefix in ["0: ", " 12: ", "[1,0]<stdout>:", "[0] ", "2026-01-02T03:04:05Z node07: "] {
            let lines =
                log.lines().map(|line| format!("{prefix}{line}\r\n[1712.3] [n1:7:0] UCX WARN 3 devices\r\n"));
            assert_eq!(
                clean_rows(&format!("\u{feff}srun: job 7 has been allocated\n{}", String::from_iter(lines))),
                rows,
                "{prefix}"
            );
        }
        assert_eq!(clean_rows(log.trim_end()), rows);
        assert_eq!(clean_rows(&log.replace(' ', "\u{a0}").replace('\n', "\x1b[0m\n\x1b[1;32m")), rows);
    }
    assert_eq!(clean_rows(&[OSU, NCCL, PERFTEST].concat()).len(), 8);
}

#[test]
fn a_log_cut_anywhere_gives_only_whole_rows() {
    for (log, last_row) in [
        (PERFTEST, " 65536 "),
        (&OSU[..OSU.find("\n\n# OSU MPI All").unwrap()], "2048 "),
        (NCCL, "  1073741824"),
    ] {
        let (whole, start) = (clean_rows(log), log.find(last_row).unwrap());
        let length = log[start..].lines().next().unwrap().len();
        for end in (start + 3..start + length).rev().step_by(3) {
            let ended = report("log", &log[..end]);
            assert_eq!(ended.expect(0, "cut off").rows(), whole[..1], "{}", &log[start..end]);
        }
    }
    report("log", &PERFTEST[..PERFTEST.find(" 65536 ").unwrap()]).expect(0, "no closing line");
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    for (text, cause) in [
        ("", "it is empty"),
        ("Dear diary\n", "not Railgauge's JSON or a log"),
        (&PERFTEST[..PERFTEST.find(" 4096  ").unwrap()], "no whole row"),
        (
            &PERFTEST.replace("BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]", "t_min[cycles]"),
            "line 10: no column",
        ),
        (r#"{"schema": 2, "results": []}"#, "it has schema 2"),
        ("{\"schema\": 1,\n\"results\": [", "broken or cut off"),
        ("a,b,1.0,5\nb,a,-1.0,5\n", "line 2"),
    ] {
        report("log", text).expect(2, "could not read log: ").expect(2, cause);
    }
}
