//! Starting jobs and reading what they print.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_railgauge");

/// Ranks spin on their cores, so only one test at a time may run any.
pub fn take_turn() -> File {
    let lock =
        File::create(std::env::temp_dir().join(format!("railgauge-tests-{}.lock", nix::unistd::getuid())))
            .unwrap();
    lock.lock().unwrap();
    lock
}

/// A shell line in the repository, with the binary and the yardsticks on its path. `$REFMLX5` is the folder of the
/// software ConnectX, so `$REFMLX5/run` and `$REFMLX5/cluster` start it.
pub fn shell(line: &str) -> Command {
    let (repository, binaries) = (env!("CARGO_MANIFEST_DIR"), Path::new(BINARY).parent().unwrap().display());
    let mut command = Command::new("bash");
    command
        .args(["-c", line])
        .current_dir(repository)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.env("PATH", format!("{binaries}:{repository}/yardsticks:{}", std::env::var("PATH").unwrap()));
    command.env("REFMLX5", format!("{repository}/yardsticks/refmlx5"));
    command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    // Open MPI 4 and 5 each have their own word for more ranks than cores.
    command.envs([
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ]);
    command
}

pub fn run(line: &str) -> Ended {
    let _turn = take_turn();
    Ended::from(shell(line).spawn().unwrap())
}

/// The rows of a job that has to succeed, with every one verified.
#[track_caller]
pub fn verified_rows(line: &str) -> Vec<Value> {
    let ended = run(&format!("{line} --format json"));
    let rows = ended.expect(0, "").rows();
    assert!(!rows.is_empty() && rows.iter().all(|row| row["verified"] == true), "{ended:#?}");
    rows
}

/// The values that `field` takes in the rows, in order, with spaces between.
pub fn column(rows: &[Value], field: &str) -> String {
    let values =
        rows.iter().map(|row| row[field].as_str().map_or_else(|| row[field].to_string(), String::from));
    values.collect::<Vec<_>>().join(" ")
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stderr: String,
    pub stdout: String,
}

impl From<Child> for Ended {
    fn from(child: Child) -> Self {
        let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
        Self {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Ended {
    /// Checks the exit status, and that standard error has these words.
    #[track_caller]
    pub fn expect(&self, status: i32, words: &str) -> &Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(words),
            "expected {status} and `{words}`: {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn document(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        self.document()["results"].as_array().unwrap().clone()
    }

    /// The findings of this severity, each as its code and then the parts that it blames, in sorted order.
    #[track_caller]
    #[allow(dead_code, reason = "not every tier checks blame")]
    pub fn blames(&self, severity: &str) -> Vec<String> {
        let findings = self.document()["findings"].as_array().unwrap().clone();
        let line = |finding: &Value| {
            let words =
                [&finding["code"]].into_iter().chain(finding["blames"].as_array().into_iter().flatten());
            Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
        };
        let mut lines = Vec::from_iter(findings.iter().filter(|it| it["severity"] == severity).map(line));
        lines.sort();
        lines
    }
}
