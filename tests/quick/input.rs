//! Bad input exits 2 with its cause, once, and loses nothing.

use crate::harness::run;

#[test]
fn nonsense_is_refused() {
    for (flags, cause) in [
        ("bw --sizes 0", "at least 1 byte"),
        ("bw --sizes 8..1T", "the most is 64G"),
        ("bw --sizes 4M..64K", "runs backwards"),
        ("lat --op fadd --sizes 64", "atomics work on 8 bytes"),
        ("lat --op read --qp-type uc", "no operation suits"),
        ("lat --op swap", "not one of write, write-imm, read, send, fadd, cswap"),
        ("bw --srq", "send and write-imm only"),
        ("bw --depth 0", "not a count"),
        ("bw --threads 5000", "the most threads is 1024"),
        ("bw --iters 0", "not a count"),
        ("bw --timeout nan", "not a number"),
        ("bw --sysfs /no/such/folder", "no such folder"),
        ("bw --max-latency 2", "max-latency is for lat"),
        ("lat --min-gbit 2", "min-gbit and min-share are for bw"),
        ("bw --np 1", "at least 2 ranks"),
        ("bw --mem host,host,host", "not one of host, huge"),
        ("bw --transport shm --device mlx5_0", "uses no adapter"),
        ("bw --rendezvous nowhere", "as HOST:PORT"),
        ("bw --out /no/such/folder/r.json", "could not write to /no/such/folder/r.json"),
        ("run no-such-suite.toml", "could not use no-such-suite.toml: No such file"),
        ("run /dev/zero", "at most 1 MiB"),
        ("run Cargo.toml", "line 1: `package` is not one of"),
    ] {
        let ended = run(&format!("railgauge {flags}"));
        ended.expect(2, cause);
        assert_eq!((ended.stderr.matches("error:").count(), ended.stdout.as_str()), (1, ""), "{ended:?}");
    }
}

#[test]
fn a_refused_run_leaves_earlier_results_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "earlier results").unwrap();
    for flags in ["run Cargo.toml", "lat --transport shm --qp-type ud"] {
        assert_ne!(run(&format!("railgauge {flags} --out {}", file.path().display())).status, Some(0));
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "earlier results");
    }
}

#[test]
fn a_suite_can_come_through_a_pipe() {
    let ended = run(
        "printf '[[benchmark]]\\ntest=\"bw\"\\nsizes=8\\niters=9' | railgauge run /dev/stdin --format json",
    );
    assert_eq!(ended.expect(0, "").rows()[0]["iterations"], 9);
}
