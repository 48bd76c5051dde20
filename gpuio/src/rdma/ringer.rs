//! The host thread that rings doorbells for a GPU that cannot reach them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;

use railgauge_transfer::{Error, ErrorKind, Mlx5Queues, Result, Window};

/// After this many looks in vain, the thread lets others on its core have a turn.
const LOOKS_PER_YIELD: u32 = 1024;

/// The thread runs until this is dropped.
pub struct Ringer {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Ringer {
    /// Each of `queues` has the offset of the word in `shared` to which kernels write in place of its register. A later
    /// doorbell covers all earlier ones, so none is lost when it replaces one that has not been passed on.
    ///
    /// # Safety
    /// The queues' pairs outlive the ringer.
    pub unsafe fn start(shared: &Window, queues: Vec<(usize, Mlx5Queues)>) -> Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let (shared, has_ended) = (shared.clone(), is_over.clone());
        let ring = move || {
            let mut idle = 0;
            while !has_ended.load(Relaxed) {
                idle += 1;
                for (offset, queue) in &queues {
                    // SAFETY: the word is aligned, and lies in the window's host memory.
                    let word = unsafe { AtomicU64::from_ptr(shared.as_ptr().add(*offset).cast()) };
                    if word.load(Relaxed) != 0 {
                        // SAFETY: the caller's promise, and the kernel has written the requests that it names.
                        unsafe { queue.ring_doorbell(word.swap(0, Acquire)) };
                        idle = 0;
                    }
                }
                if idle == LOOKS_PER_YIELD {
                    std::thread::yield_now();
                    idle = 0;
                }
            }
        };
        let thread =
            std::thread::Builder::new().name("railgauge-doorbell".into()).spawn(ring).map_err(|cause| {
                Error::new(ErrorKind::System, format!("could not start a thread: {cause}")).with_source(cause)
            })?;
        Ok(Self { is_over, thread: Some(thread) })
    }
}

impl Drop for Ringer {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
