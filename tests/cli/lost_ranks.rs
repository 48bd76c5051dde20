//! A job that loses a rank, or is interrupted, ends soon, says why, keeps its rows and leaves nothing behind.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::{BINARY, Ended, column, shell, take_turn};

const TIMEOUT: Duration = Duration::from_secs(3);
/// For a busy machine, and for a launcher's own clean-up.
const SLACK: Duration = Duration::from_secs(4);
const LAUNCHERS: [&str; 3] = ["mpirun.openmpi -np 2", "mpirun.mpich -np 2", "slurm-cluster srun -N2 -n2"];
const ENDLESS: &str = "[[benchmark]]\ntest = 'bw'\nsizes = '8,16'\niters = 10\n[[benchmark]]\ntest = 'lat'\nsizes = 8\niters = 1000000000000";

/// A job that has measured two rows, and is in the latency loop of a third.
struct Running {
    launcher: Child,
    folder: JobFolder,
    _turn: fs::File,
}

/// Kills the job's processes when a test fails. They would spin through all later tests.
struct JobFolder(tempfile::TempDir);

impl JobFolder {
    fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for JobFolder {
    fn drop(&mut self) {
        processes_with(self.path()).into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

impl Running {
    fn start(launcher: &str, flags: &str) -> Self {
        Self::start_suite(ENDLESS, launcher, flags)
    }

    fn start_suite(suite: &str, launcher: &str, flags: &str) -> Self {
        let (turn, folder) = (take_turn(), JobFolder(tempfile::tempdir().unwrap()));
        fs::write(folder.path().join("suite.toml"), suite).unwrap();
        let line = format!(
            "cd {0}; exec {launcher} railgauge run {0}/suite.toml --timeout {1} {flags}",
            folder.path().display(),
            TIMEOUT.as_secs()
        );
        let running = Self { launcher: shell(&line).spawn().unwrap(), folder, _turn: turn };
        // Nothing but the endless row takes half a second of a core.
        wait_until(Duration::from_secs(60), || {
            running.processes().into_iter().filter(|&pid| cpu_ticks(pid) > 50).count() >= 2
        });
        running
    }

    /// Those of this job, by their command line.
    fn processes(&self) -> Vec<Pid> {
        processes_with(self.folder.path())
    }

    fn signal_rank(&self, rank: usize, signal: Signal) {
        let has_rank = |pid: &Pid| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            let names = ["RAILGAUGE_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
            variables
                .split(|&byte| byte == 0)
                .any(|variable| names.iter().any(|name| variable == format!("{name}={rank}").as_bytes()))
        };
        kill(self.processes().into_iter().find(has_rank).unwrap(), signal).unwrap();
    }

    /// Also returns what `--out r.json` holds.
    fn end(mut self) -> (Ended, Option<Value>) {
        wait_until(TIMEOUT + SLACK, || {
            self.launcher.try_wait().unwrap().is_some() && self.processes().is_empty()
        });
        let leftovers = fs::read_dir("/dev/shm")
            .unwrap()
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().contains("railgauge"));
        assert_eq!(leftovers.count(), 0);
        let saved = fs::read(self.folder.path().join("r.json"))
            .ok()
            .map(|text| serde_json::from_slice(&text).unwrap());
        (self.launcher.into(), saved)
    }
}

fn processes_with(folder: &Path) -> Vec<Pid> {
    let is_ours = |pid: &i32| {
        let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.contains(folder.to_str().unwrap())
            && fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program == Path::new(BINARY))
    };
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(is_ours).map(Pid::from_raw).collect()
}

fn cpu_ticks(pid: Pid) -> u64 {
    let fields = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    fields.split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[track_caller]
fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < limit, "waited {limit:?}");
        sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn assert_keeps_rows(document: &Value) {
    assert_eq!(column(document["results"].as_array().unwrap(), "bytes"), "8 16");
    assert_eq!(document["findings"].as_array().unwrap().last().unwrap()["severity"], "error");
    assert_eq!(document["environment"]["ranks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_killed_or_stalled_rank_is_named_even_if_it_is_rank_0() {
    for (launcher, transport) in [("", "shm"), ("$REFMLX5/run", "verbs")] {
        for (signal, how) in [(Signal::SIGKILL, "ended unexpectedly"), (Signal::SIGSTOP, "stalled")] {
            for rank in [1, 0] {
                let job = Running::start(launcher, &format!("--transport {transport} --format json"));
                job.signal_rank(rank, signal);
                let (ended, _) = job.end();
                let document = ended.expect(1, &format!("error: rank {rank} (")).expect(1, how).document();
                assert_keeps_rows(&document);
                assert_eq!(document["findings"][0]["ranks"][0], rank, "{ended:?}");
            }
        }
    }
}

#[test]
fn a_stalled_rank_ends_the_job_under_every_launcher() {
    for launcher in LAUNCHERS {
        let job = Running::start(launcher, "--out r.json");
        job.signal_rank(1, Signal::SIGSTOP);
        let (ended, saved) = job.end();
        assert!(ended.status != Some(0) && ended.stderr.contains("error: rank 1 ("), "{ended:?}");
        assert_keeps_rows(&saved.unwrap());
    }
}

#[test]
fn a_killed_rank_ends_the_job_under_every_launcher() {
    for launcher in LAUNCHERS {
        let job = Running::start(launcher, "--out r.json");
        job.signal_rank(1, Signal::SIGKILL);
        let (ended, saved) = job.end();
        // MPICH kills the other ranks before they can speak, and names the process itself.
        let is_named = ended.stderr.contains("error: rank 1 (") || ended.stdout.contains("BAD TERMINATION");
        assert!(ended.status != Some(0) && is_named, "{ended:?}");
        assert_keeps_rows(&saved.unwrap());
    }
}

#[test]
fn the_file_has_the_rows_even_if_every_rank_is_killed() {
    let job = Running::start("", "--out r.json");
    job.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    assert_keeps_rows(&job.end().1.unwrap());
}

#[test]
fn the_csv_of_a_run_that_did_not_finish_says_so() {
    for signal in [Signal::SIGKILL, Signal::SIGHUP] {
        // The tests may themselves run under nohup.
        let job = Running::start("env --default-signal=HUP", "--format csv --out r.csv");
        let file = job.folder.path().join("r.csv");
        job.processes().into_iter().for_each(|pid| _ = kill(pid, signal));
        wait_until(TIMEOUT + SLACK, || job.processes().is_empty());
        let rows = csv::Reader::from_path(file).unwrap().into_deserialize::<HashMap<String, String>>();
        assert_eq!(Vec::from_iter(rows.map(|row| row.unwrap()["partial"].clone())), ["true"; 2]);
    }
}

#[test]
fn a_run_under_nohup_outlives_a_hangup() {
    let job = Running::start("nohup", "--format json");
    job.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGHUP));
    sleep(Duration::from_millis(500));
    assert_eq!(job.processes().len(), 3);
    job.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGINT));
    assert_keeps_rows(&job.end().0.document());
}

#[test]
fn ctrl_c_keeps_the_rows() {
    let job = Running::start("", "--format json");
    job.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGINT));
    assert_keeps_rows(&job.end().0.expect(1, "was interrupted").document());
}

#[test]
fn the_ranks_follow_the_process_that_started_them() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let job = Running::start("", "--format json");
        kill(Pid::from_raw(job.launcher.id() as i32), signal).unwrap();
        assert_keeps_rows(&job.end().0.document());
    }
}

#[test]
fn a_collective_ends_on_every_rank_when_one_is_lost() {
    let suite = "[defaults]\ntest = 'allgather'\n[[benchmark]]\nsizes = '8,16'\niters = 10\n[[benchmark]]\nsizes = '8K'\niters = 1000000000000";
    for (rank, signal) in [(3, Signal::SIGKILL), (0, Signal::SIGKILL), (2, Signal::SIGSTOP)] {
        let running = Running::start_suite(suite, "$REFMLX5/run", "--np 4 --ranks-per-node 2 --format json");
        running.signal_rank(rank, signal);
        let (ended, _) = running.end();
        assert_eq!(column(&ended.expect(1, &format!("rank {rank} ")).rows(), "bytes"), "8 16");
    }
}
