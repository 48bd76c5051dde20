//! A peer in a process of its own, which a test can stop and kill.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use railgauge_transfer::engine::*;

use crate::kit::*;

/// The size of each of its transfers.
pub const LEN: usize = 24 << 20;
pub const PAGE: usize = 32 << 10;
/// The value of every byte that it writes.
pub const FILL: u8 = 0xa5;

pub struct PeerProcess {
    pub engine: Engine,
    pub peer: Peer,
    child: Child,
}

impl PeerProcess {
    pub fn start(path: Path, timeout: Duration) -> Self {
        let mut options = options(path);
        options.timeout = timeout;
        let engine = Engine::new(&options).unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", "peer_process::serve"])
            .env("ENGINE_ADDRESS", engine.listen("127.0.0.1:0").unwrap().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { peer: engine.accept(LONG).unwrap(), engine, child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Has it write the pages of `cache`, last to first.
    pub fn have_written(&self, cache: &Region) -> Transfer {
        let (ticket, landing) = self.peer.expect(&cache.pages(PAGE, (0..LEN / PAGE).rev()).unwrap()).unwrap();
        self.child.stdin.as_ref().unwrap().write_all(format!("{ticket}\n").as_bytes()).unwrap();
        landing
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// Writes with each ticket on its input.
#[test]
#[ignore = "is the other process of several tests"]
fn serve() {
    let engine = Engine::new(&options(Path::InHost)).unwrap();
    let source = match std::env::var_os("REFGPU_NO_PEERS") {
        None => engine.register(vec![0; LEN], Access::Local).unwrap(),
        Some(_) => engine.allocate(LEN, railgauge_transfer::Memory::Gpu(0), Access::Local).unwrap(),
    };
    source.write(0, &vec![FILL; LEN]).unwrap();
    engine.connect(std::env::var("ENGINE_ADDRESS").unwrap()).unwrap();
    let write = |line: String| engine.write(&line.parse().unwrap(), &whole(&source));
    let transfers = Vec::from_iter(std::io::stdin().lines().map(|line| write(line.unwrap())));
    assert!(!transfers.is_empty());
}
