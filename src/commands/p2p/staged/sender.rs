//! The sending end of a staged flow. A chunk is copied out of the GPU, written, and credited by the receiver.

use std::collections::VecDeque;

use railgauge_transfer::{Batch, QueuePair, Request, Result, Transport, Watch, Window};

use super::{ConnectionInfo, STAGING_SLOTS, StagedBuffers, UnconnectedEndpoint};
use crate::measure::Payload;

const SLOTS: u64 = STAGING_SLOTS as u64;

pub(super) struct StagedSender<T: Transport> {
    pub pair: QueuePair<T>,
    pub buffers: StagedBuffers,
    empty: Window,
    /// One batch for each chunk, over as many messages as it takes for chunks and slots to line up again.
    idle: VecDeque<Batch<T>>,
    // How many chunks have reached each stage.
    wanted: u64,
    loading: u64,
    posted: u64,
    completed: u64,
    credited: u64,
}

impl<T: Transport> StagedSender<T> {
    pub(super) fn connect(end: UnconnectedEndpoint<T>, peer: &ConnectionInfo, watch: &Watch) -> Result<Self> {
        let UnconnectedEndpoint { pair, buffers, empty, seed } = end;
        let (mut pair, chunks) = (pair.connect(&peer.address)?, buffers.chunks);
        Payload { seed, len: chunks.message }.fill(&buffers.message, watch)?;
        pair.receive_each(empty.clone(), std::iter::repeat_n(0..0, STAGING_SLOTS))?;
        let batch = |number| {
            let place =
                |is_staged| if is_staged { chunks.in_ring(number) } else { chunks.in_message(number) };
            let write =
                Request::write(place(buffers.staging.is_some()), peer.window.at(place(peer.is_staged).start));
            pair.batch(buffers.exposed().clone(), [write.with_immediate(0)])
        };
        let cycle = (1..).map(|messages| messages * chunks.per_message()).find(|count| count % SLOTS == 0);
        let idle = (0..cycle.unwrap_or_default()).map(batch).collect::<Result<_>>()?;
        Ok(Self { pair, buffers, empty, idle, wanted: 0, loading: 0, posted: 0, completed: 0, credited: 0 })
    }

    pub(super) fn add_message(&mut self) {
        self.wanted += self.buffers.chunks.per_message();
    }

    /// Whether every chunk has been started, so that another message would keep the pipeline full.
    pub(super) fn has_room(&self) -> bool {
        self.loading == self.wanted
    }

    /// Whether every message has reached its place at the other end.
    pub(super) fn is_done(&self) -> bool {
        self.credited == self.wanted && self.completed == self.wanted
    }

    /// Moves each stage on, and says whether any moved.
    pub(super) fn step(&mut self) -> Result<bool> {
        let stages = |sender: &Self| sender.loading + sender.posted + sender.completed + sender.credited;
        let (before, StagedBuffers { chunks, message, staging }) = (stages(self), &mut self.buffers);
        if self.loading < self.wanted.min(self.completed + SLOTS) {
            if let Some((ring, stream)) = staging {
                let offset = chunks.in_ring(self.loading).start;
                stream.copy(message, chunks.in_message(self.loading), ring, offset)?;
                stream.mark()?;
            }
            self.loading += 1;
        }
        if self.posted < self.loading.min(self.credited + SLOTS)
            && staging.as_mut().map_or(Ok(true), |(_, stream)| stream.poll())?
        {
            self.pair.post(self.idle.pop_front().expect("there is a batch for each slot"))?;
            self.posted += 1;
        }
        if let Some(batch) = self.pair.poll()? {
            self.idle.push_back(batch);
            self.completed += 1;
        }
        if self.pair.poll_receive()?.is_some() {
            self.pair.receive_each(self.empty.clone(), std::iter::once(0..0))?;
            self.credited += 1;
        }
        Ok(stages(self) != before)
    }

    /// Tells the receiver that the round is over, once all is done.
    pub(super) fn close(&mut self) -> Result<()> {
        self.pair.post(self.pair.batch(self.empty.clone(), [Request::send(0..0)])?)?;
        self.pair.wait().map(drop)
    }
}
