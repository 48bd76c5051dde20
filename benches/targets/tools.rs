//! Running Railgauge, perftest and the yardsticks, and reading their figures.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub struct Tools {
    built: PathBuf,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Tools {
    pub fn build() -> Self {
        let built = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
        for (name, library) in [("bare_loop", "-libverbs"), ("limits", "-pthread")] {
            output(
                Command::new("cc")
                    .arg("-O2")
                    .arg(repository().join(format!("yardsticks/{name}.c")))
                    .arg(library)
                    .arg("-o")
                    .arg(built.join(name)),
            );
        }
        Self { built }
    }

    /// On `refwire` with these variables, if there are any.
    pub fn document(&self, wire: Option<&str>, arguments: &str) -> Value {
        let mut command = wire.map_or_else(|| Command::new("env"), refwire);
        command
            .arg(env!("CARGO_BIN_EXE_railgauge"))
            .args(arguments.split_whitespace())
            .args(["--format", "json"]);
        serde_json::from_str(&output(&mut command)).unwrap()
    }

    /// One figure of each row.
    pub fn railgauge(&self, wire: Option<&str>, arguments: &str, figure: &str) -> Vec<f64> {
        let document = self.document(wire, arguments);
        document["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row.pointer(figure).unwrap().as_f64().unwrap())
            .collect()
    }

    /// The columns of each row that the client prints.
    pub fn perftest(&self, wire: &str, command: &str) -> Vec<Vec<f64>> {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let script = format!(
            "taskset -c 1 {command} -F -p {port} >/dev/null &
             until grep -qs ':{port:04X} [0:]* 0A' /proc/net/tcp /proc/net/tcp6; do kill -0 $! || exit 1; done
             taskset -c 0 {command} -F -p {port} 127.0.0.1 && wait $!"
        );
        let text = output(refwire(wire).args(["sh", "-c", &script]));
        let numbers =
            |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
        text.lines().filter_map(numbers).filter(|columns| columns.len() >= 5).collect()
    }

    /// Million messages a second.
    pub fn bare_loop(&self) -> f64 {
        last_number(
            refwire("REFWIRE_DISCARD=1").args(["taskset", "-c", "0"]).arg(self.built.join("bare_loop")),
        )
    }

    /// Microseconds.
    pub fn cache_line(&self) -> f64 {
        last_number(Command::new(self.built.join("limits")).arg("cacheline"))
    }
}

fn refwire(variables: &str) -> Command {
    let mut command = Command::new(repository().join("yardsticks/refwire"));
    command.envs(variables.split_whitespace().filter_map(|pair| pair.split_once('=')));
    command
}

fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|cause| panic!("{command:?}: {cause}; scripts/install-tools installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn last_number(command: &mut Command) -> f64 {
    output(command).split_whitespace().last().unwrap().parse().unwrap()
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

pub fn machine() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let kind = if processors.contains(" hypervisor") { "a virtual machine" } else { "a machine" };
    let cpus = std::thread::available_parallelism().unwrap();
    let perftest = Command::new("ib_write_bw").arg("--version").output().unwrap().stdout;
    let perftest = String::from_utf8_lossy(&perftest).trim().to_lowercase().replace(':', "");
    format!("{kind} with {cpus} CPUs ({}), beside perftest ({perftest})", model.unwrap_or("unknown"))
}
