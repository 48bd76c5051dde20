//! A thread with a queue of tasks.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use railgauge_transfer::{Error, ErrorKind, Result};

/// Dropping it waits for the tasks in its queue.
pub(super) struct Worker<T, R>(Option<(Sender<T>, JoinHandle<R>)>);

impl<T: Send + 'static, R: Send + 'static> Worker<T, R> {
    /// `serve` has to return once its queue is closed and empty.
    pub fn spawn(name: &str, serve: impl FnOnce(Receiver<T>) -> R + Send + 'static) -> Result<Self> {
        let (sender, queue) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(|| serve(queue)).map_err(|cause| {
            Error::new(ErrorKind::System, format!("could not start a progress thread: {cause}"))
                .with_source(cause)
        })?;
        Ok(Self(Some((sender, thread))))
    }
}

impl<T, R> Worker<T, R> {
    /// If the thread has panicked, the task is dropped.
    pub fn send(&self, task: T) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(task);
        }
    }

    /// Closes the queue, and waits for the thread. Returns `None` if that has panicked.
    pub fn join(&mut self) -> Option<R> {
        let (sender, thread) = self.0.take()?;
        drop(sender);
        // A task may hold the last reference to the worker's owner, and a thread cannot wait for itself.
        if thread.thread().id() == thread::current().id() {
            return None;
        }
        thread.join().ok()
    }
}

impl<T, R> Drop for Worker<T, R> {
    fn drop(&mut self) {
        self.join();
    }
}
