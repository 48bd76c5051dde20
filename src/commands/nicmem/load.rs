//! Threads that keep the memory bus busy, by copying more than any cache holds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::channel;
use std::thread::JoinHandle;
use std::time::Instant;

use railgauge_transfer::{Result, Watch};

use crate::model::system_error;
use crate::topology::pin_to;

/// The bytes that all threads copy within together, and the minimum for each thread.
const FOOTPRINT: [usize; 2] = [256 << 20, 32 << 20];
const PIECE: usize = 1 << 20;

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    pieces: AtomicU64,
}

pub(super) struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    since: Instant,
}

impl Load {
    /// Returns once a thread is copying on each of `cpus`.
    pub(super) fn start(cpus: &[usize], watch: &Watch) -> Result<Self> {
        let mut load = Self { shared: Arc::default(), threads: Vec::new(), since: Instant::now() };
        let len = (FOOTPRINT[0] / cpus.len()).max(FOOTPRINT[1]).next_multiple_of(2 * PIECE);
        let (ready, all_ready) = channel();
        for &cpu in cpus {
            let (shared, ready) = (load.shared.clone(), ready.clone());
            let copy = move || {
                let pinned = pin_to(&[cpu]);
                let mut bytes = vec![1u8; len];
                _ = ready.send(pinned);
                for start in (0..len / 2).step_by(PIECE).cycle().take_while(|_| !shared.is_over.load(Relaxed))
                {
                    std::hint::black_box(&mut bytes).copy_within(start..start + PIECE, len / 2 + start);
                    shared.pieces.fetch_add(1, Relaxed);
                }
            };
            let thread = std::thread::Builder::new().spawn(copy);
            load.threads.push(thread.map_err(|cause| system_error("start a thread", cause))?);
        }
        all_ready.iter().take(cpus.len()).try_for_each(|pinned| pinned.map(|()| watch.note_progress()))?;
        load.shared.pieces.store(0, Relaxed);
        load.since = Instant::now();
        Ok(load)
    }

    /// What the threads have read and written, since they started.
    pub(super) fn gbit_per_s(&self) -> f64 {
        self.shared.pieces.load(Relaxed) as f64 * (2 * PIECE * 8) as f64
            / self.since.elapsed().as_secs_f64()
            / 1e9
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
