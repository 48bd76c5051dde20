//! The thread that runs a kernel's steps between nodes, and cancels its waits when the job fails.
//!
//! Its queue holds the segments of a call, which were built ahead. The kernel moves the tail, and the proxy the head.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use railgauge_transfer::{Error, ErrorKind, Result, Watch};

use super::mailbox::Mailbox;
use crate::executor::{Channel, Cursor, Plan, Progress, Resources, Waiting};

/// A proxy polls without a pause for this long after its last work.
const SPIN_FOR: Duration = Duration::from_millis(50);
/// Then it sleeps so long between two polls. Only the launch of a graph does not wake it.
const NAP: Duration = Duration::from_micros(100);
/// Within one node it has only the job to watch.
const WATCH_EVERY: Duration = Duration::from_millis(10);

/// The proxy's part of one call.
pub(super) struct Segments {
    pub stamp: u32,
    pub plans: Vec<Plan>,
}

pub(super) struct Proxy {
    thread: JoinHandle<Vec<Channel>>,
    is_stopped: Arc<AtomicBool>,
    has_channels: bool,
}

struct Server {
    channels: Vec<Channel>,
    mailbox: Arc<Mailbox>,
    watch: Watch,
    is_stopped: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(
        channels: Vec<Channel>,
        calls: HashMap<u32, Arc<Segments>>,
        mailbox: Arc<Mailbox>,
        watch: Watch,
        cpus: Option<CpuSet>,
    ) -> Result<Self> {
        let (is_stopped, has_channels) = (Arc::new(AtomicBool::new(false)), !channels.is_empty());
        let mut server = Server { channels, mailbox, watch, is_stopped: is_stopped.clone() };
        let serve = move || {
            // If those CPUs have been taken away, the caller's are as good.
            cpus.map(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
            if let Err(error) = server.serve(&calls) {
                server.mailbox.cancel(error);
            }
            server.channels
        };
        let thread = thread::Builder::new().name("railgauge-proxy".into()).spawn(serve).map_err(|cause| {
            Error::new(ErrorKind::System, format!("could not start a proxy thread: {cause}"))
                .with_source(cause)
        })?;
        Ok(Self { thread, is_stopped, has_channels })
    }

    /// Has it poll without a pause, because a call is about to run.
    pub fn wake(&self) {
        if self.has_channels {
            self.thread.thread().unpark();
        }
    }

    pub fn stop(self) -> Vec<Channel> {
        self.is_stopped.store(true, Relaxed);
        self.thread.thread().unpark();
        self.thread.join().expect("the proxy does not panic")
    }
}

impl Server {
    fn serve(&mut self, calls: &HashMap<u32, Arc<Segments>>) -> Result<()> {
        while let Some(number) = self.await_segment()? {
            let Segments { stamp, plans } = &*calls[&number];
            for plan in plans {
                if self.await_segment()?.is_none() {
                    return Ok(());
                }
                self.run(plan, *stamp)?;
                self.mailbox.finish_segment();
            }
        }
        Ok(())
    }

    /// Returns the number of the segment's call, or `None` once the proxy is stopped.
    fn await_segment(&self) -> Result<Option<u32>> {
        let mut spinning_since = Instant::now();
        while !self.is_stopped.load(Relaxed) {
            self.watch.check()?;
            if let Some(number) = self.mailbox.waiting_call() {
                return Ok(Some(number));
            } else if self.channels.is_empty() {
                thread::park_timeout(WATCH_EVERY);
            } else if spinning_since.elapsed() < SPIN_FOR {
                // The caller may be waiting on the same core.
                thread::yield_now();
            } else {
                let asleep_since = Instant::now();
                thread::park_timeout(NAP);
                let was_woken = asleep_since.elapsed() < NAP;
                spinning_since = if was_woken { Instant::now() } else { spinning_since };
            }
        }
        Ok(None)
    }

    fn run(&mut self, plan: &Plan, stamp: u32) -> Result<()> {
        let mut progress = Progress::new(Cursor::new(stamp, null(), null_mut()));
        loop {
            let resources =
                Resources { plan, channels: &mut self.channels, watch: &self.watch, waiting: Waiting::Yield };
            // SAFETY: the plan was compiled with these channels, and has no pointers.
            if unsafe { progress.run(resources, false) }? {
                return Ok(());
            }
            self.mailbox.check()?;
        }
    }
}
