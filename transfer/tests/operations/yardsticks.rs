//! Runs this test program's own ignored tests where there is an adapter.

use std::path::Path;
use std::process::Command;

pub fn yardstick(name: &str) -> Command {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    Command::new(
        folders.map(|folder| folder.join("yardsticks").join(name)).find(|path| path.exists()).unwrap(),
    )
}

/// Runs the ignored tests, but for those of a module `connectx`, in one boot of the Soft-RoCE guest.
pub fn run_ignored_on_soft_roce() {
    let program = std::env::current_exe().unwrap();
    let tests = format!("'{}' --ignored --skip connectx:: --test-threads 1", program.display());
    assert_tests_pass(yardstick("softroce-vm").env("VM_SECONDS", "1200").arg(tests));
}

pub fn assert_tests_pass(command: &mut Command) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && log.contains("test result: ok.") && !log.contains("ok. 0 passed"),
        "{log}"
    );
}
