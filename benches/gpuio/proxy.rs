//! One run of the proxy, in a process of its own that has `load.cpp` for its CUDA driver.

use std::time::{Duration, Instant};

use railgauge_gpuio::{FileOptions, RemoteOptions, Session, SessionOptions, Store};
use railgauge_transfer::{Gpu, Memory, QueuePairOptions, Result, Transport, Verbs, VerbsOptions};

pub const RUN: Duration = Duration::from_secs(1);

/// Reads a second, with `depth` in flight.
pub fn on_file(path: &str, depth: usize) -> Result<f64> {
    let mut store = Store::open(&[path], &FileOptions::default())?;
    let mut options = SessionOptions::default();
    (options.queues, options.depth) = (1, depth);
    rate(&mut store, &options)
}

/// Reads a second, straight into the cache, with the default queues.
pub fn on_adapter() -> Result<f64> {
    let (near, far) = (Verbs::open(&VerbsOptions::default())?, Verbs::open(&VerbsOptions::default())?);
    let (window, mut pairs) = (far.window(64 << 20, Memory::Host)?, Vec::new());
    let mut store = Store::remote(&near, window.remote(), &RemoteOptions::default(), |address| {
        let pair = far.queue_pair(&QueuePairOptions::default())?;
        let own = pair.address();
        pairs.push(pair.connect(&address)?);
        Ok(own)
    })?;
    rate(&mut store, &SessionOptions::default())
}

/// Starting the threads and draining the queues count against it.
fn rate(store: &mut Store, options: &SessionOptions) -> Result<f64> {
    let mut session = Session::new(Gpu::open(0)?, store, options)?;
    let began = Instant::now();
    session.serve(|_| {
        std::thread::sleep(RUN);
        Ok(())
    })?;
    let seconds = began.elapsed().as_secs_f64();
    Ok(session.counters()?.reads as f64 / seconds)
}
