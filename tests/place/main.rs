//! `railgauge place`, run as its users run it.

#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;
mod input;
mod launchers;
mod output;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Ended, shell};

/// A folder with the examples in it, to run commands in.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run(concat!("cp '", env!("CARGO_MANIFEST_DIR"), "'/placement/examples/* .")).expect(0, "");
        folder
    }

    fn with(self, name: &str, text: &str) -> Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The mapper takes every core, which would disturb other tests' ranks.
    fn run(&self, line: &str) -> Ended {
        let _turn = harness::take_turn();
        shell(line).current_dir(&self.0).spawn().unwrap().into()
    }

    #[track_caller]
    fn place(&self, arguments: &str) -> Value {
        self.run(&format!("railgauge place {arguments} --format json")).expect(0, "").document()["placement"]
            .take()
    }
}

fn list<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    serde_json::from_value(value.clone()).unwrap()
}
