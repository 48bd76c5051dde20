//! The examples run, alone and under a launcher.

use std::process::Command;

const REFMLX5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refmlx5/run");

fn build(example: &str) -> String {
    let mut build = Command::new(env!("CARGO"));
    let built = build.args(["build", "--example", example, "--message-format=json"]).output().unwrap();
    let messages = String::from_utf8(built.stdout).unwrap();
    messages.rsplit_once(r#""executable":""#).unwrap().1.split('"').next().unwrap().into()
}

#[test]
fn kv_cache_moves_its_pages_over_two_adapters() {
    let output =
        Command::new(REFMLX5).arg(build("kv_cache")).env("RAILGAUGE_SECRET", "a test").output().unwrap();
    assert_eq!(output.stdout, b"2000 pages landed over 2 rails\n", "{output:?}");
    let source = include_str!("../examples/kv_cache.rs");
    assert!(source.lines().count() < 30 && !source.contains("unsafe"));
}

#[test]
fn hello_moves_a_buffer_on_both_transports() {
    let program = &build("hello");
    for prefix in [&["env"][..], &[REFMLX5], &[REFMLX5, "mpirun.mpich", "-np", "2"]] {
        let output = Command::new(prefix[0]).args(&prefix[1..]).arg(program).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, b"rank 1 received hello\n");
    }
}
