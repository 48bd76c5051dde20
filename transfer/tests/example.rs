//! The example runs, alone and under a launcher.

use std::process::Command;

#[test]
fn hello_moves_a_buffer_on_both_transports() {
    let mut build = Command::new(env!("CARGO"));
    let built = build.args(["build", "--example", "hello", "--message-format=json"]).output().unwrap();
    let messages = String::from_utf8(built.stdout).unwrap();
    let program = messages.rsplit_once(r#""executable":""#).unwrap().1.split('"').next().unwrap();
    let refmlx5 = concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refmlx5/run");
    for prefix in [&["env"][..], &[refmlx5], &[refmlx5, "mpirun.mpich", "-np", "2"]] {
        let output = Command::new(prefix[0]).args(&prefix[1..]).arg(program).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, b"rank 1 received hello\n");
    }
}
