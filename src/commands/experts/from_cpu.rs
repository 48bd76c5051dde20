//! The calls as a CPU thread posts them. `exchange_tokens` in measure/kernels/posting.cu explains the counters.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use railgauge_transfer::{Batch, Memory, QueuePair, Request, Result, Transport, Watch, Window};

use super::routing::Message;
use super::run::{Calls, DELIVERED, Endpoint, Peer, READY};

/// The tokens of one post, which are as many as a warp's.
const CHAIN: usize = 32;

/// What a rank posts to one peer for a barrier or for a call. The last batch is the signal.
struct Script<T: Transport> {
    /// The batches that are not in flight. They complete in order, and so stay in it.
    idle: VecDeque<Batch<T>>,
    len: usize,
    unposted: usize,
}

/// The barrier or the call, with a script for each peer.
struct Step<T: Transport> {
    scripts: Vec<Script<T>>,
    counter: usize,
}

pub fn calls<T: Transport>(
    transport: &T,
    end: &Endpoint,
    mut pairs: Vec<QueuePair<T>>,
    counters: Window,
    watch: &Watch,
) -> Result<Calls> {
    let (bytes, stride, sink) = (end.case.bytes(), end.case.stride(), transport.window(8, Memory::Host)?);
    let script = |pair: &QueuePair<T>, peer: &Peer, counter| {
        let write = |&Message { from, to }| {
            Request::write(from * stride..from * stride + bytes, peer.landing.at(to * stride))
        };
        let messages = if counter == DELIVERED { &end.traffic.sent[peer.rank][..] } else { &[] };
        let writes =
            messages.chunks(CHAIN).map(|chain| pair.batch(end.source.clone(), chain.iter().map(write)));
        let signal = pair.batch(sink.clone(), [Request::fetch_add(0, peer.counters.at(counter), 1)]);
        let idle = writes.chain([signal]).collect::<Result<VecDeque<_>>>()?;
        Ok(Script { len: idle.len(), unposted: 0, idle })
    };
    let step = |counter| {
        let scripts = pairs.iter().zip(&end.peers).map(|(pair, peer)| script(pair, peer, counter));
        scripts.collect::<Result<_>>().map(|scripts| Step { scripts, counter })
    };
    let (mut barrier, mut call) = (step(READY)?, step(DELIVERED)?);
    let (watch, mut signals) = (watch.clone(), 0);
    Ok(Box::new(move |count| {
        let time_one = |_| {
            signals += pairs.len() as u64;
            barrier.run(&mut pairs, &counters, signals, &watch)?;
            let start = Instant::now();
            call.run(&mut pairs, &counters, signals, &watch)?;
            Ok(1000 * start.elapsed().as_nanos() as u64)
        };
        (0..count).map(time_one).collect()
    }))
}

impl<T: Transport> Script<T> {
    /// Returns whether there was anything to do.
    fn advance(&mut self, pair: &mut QueuePair<T>) -> Result<bool> {
        if self.unposted > 0 && pair.room() >= CHAIN {
            self.unposted -= 1;
            return pair.post(self.idle.pop_front().expect("it has not been posted")).map(|()| true);
        }
        if self.is_done() {
            return Ok(false);
        }
        Ok(pair.poll()?.map(|batch| self.idle.push_back(batch)).is_some())
    }

    fn is_done(&self) -> bool {
        self.unposted == 0 && self.idle.len() == self.len
    }
}

impl<T: Transport> Step<T> {
    /// Runs until all that it has posted has completed, and its counter has so many `signals`.
    fn run(
        &mut self,
        pairs: &mut [QueuePair<T>],
        counters: &Window,
        signals: u64,
        watch: &Watch,
    ) -> Result<()> {
        // SAFETY: the counter is aligned, and lies in the window's host memory.
        let counter = unsafe { AtomicU64::from_ptr(counters.as_ptr().add(self.counter).cast()) };
        self.scripts.iter_mut().for_each(|script| script.unposted = script.len);
        let mut spinner = watch.spinner();
        while !self.scripts.iter().all(Script::is_done) || counter.load(Acquire) < signals {
            let mut has_moved = false;
            for (script, pair) in self.scripts.iter_mut().zip(&mut *pairs) {
                has_moved |= script.advance(pair)?;
            }
            if has_moved {
                spinner.reset();
                watch.note_progress();
            } else {
                spinner.spin("the other ranks' tokens")?;
            }
        }
        Ok(())
    }
}
