//! Thousands of ranks of a real `Job` on loopback. Rank 0 has a process to itself, so that its memory can be
//! measured, and the others are threads of a few more.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use railgauge_transfer::{Job, JobOptions, Result};

/// Few enough that their sockets stay within a usual hard limit on open files.
const RANKS_PER_PROCESS: usize = 256;
const STACK: usize = 512 << 10;
/// Tells a copy of this program its role, the size of the job, and how many ranks it holds and where they meet.
const ORDER: &str = "CONTROL_ORDER";

/// What every rank of a job does. The figures that rank 0 returns are the result.
pub struct Role {
    pub name: &'static str,
    pub play: fn(&mut Job) -> Result<Vec<f64>>,
}

/// Runs a job of `ranks` ranks, and returns the figures of rank 0.
pub fn simulate(role: &Role, ranks: usize) -> Vec<f64> {
    let start = |order: String| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(ORDER, format!("{} {ranks} {order}", role.name)).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut first = start("first".into());
    let mut printed = BufReader::new(first.stdout.take().unwrap());
    let mut address = String::new();
    printed.read_line(&mut address).unwrap();
    let counts = (1..ranks).step_by(RANKS_PER_PROCESS).map(|rank| RANKS_PER_PROCESS.min(ranks - rank));
    let others = Vec::from_iter(counts.map(|count| start(format!("{count} {}", address.trim()))));
    let mut figures = String::new();
    printed.read_to_string(&mut figures).unwrap();
    let failures =
        others.into_iter().chain([first]).filter_map(|mut it| (!it.wait().unwrap().success()).then_some(()));
    assert_eq!(failures.count(), 0, "some ranks of `{}` failed", role.name);
    figures.split_whitespace().map(|figure| figure.parse().unwrap()).collect()
}

/// In a process that [`simulate`] started, runs its ranks and returns true.
pub fn play_if_asked(roles: &[Role]) -> bool {
    let Ok(order) = std::env::var(ORDER) else { return false };
    let words = Vec::from_iter(order.split(' '));
    let role = roles.iter().find(|role| role.name == words[0]).expect("the role is listed");
    let mut options = JobOptions::default();
    // All ranks share this machine's cores, and each heartbeat wakes thousands of threads.
    (options.ranks, options.timeout) = (words[1].parse().unwrap(), Duration::from_secs(1200));
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    match words[2..] {
        [count, address] => play_others(role, &options, count.parse().unwrap(), address.parse().unwrap()),
        _ => {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            println!("{}", listener.local_addr().unwrap());
            play(role, Job::listen(listener, &options)).iter().for_each(|figure| println!("{figure}"));
        }
    }
    true
}

fn play_others(role: &Role, options: &JobOptions, count: usize, address: SocketAddr) {
    std::thread::scope(|scope| {
        for _ in 0..count {
            let rank = || play(role, Job::connect(address, options));
            std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, rank).unwrap();
        }
    });
}

fn play(role: &Role, job: Result<Job>) -> Vec<f64> {
    let played = job.and_then(|mut job| {
        let figures = (role.play)(&mut job).map_err(|error| job.fail(error))?;
        job.finish().map(|()| figures)
    });
    played.unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    })
}
