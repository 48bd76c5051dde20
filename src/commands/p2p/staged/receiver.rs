//! The receiving end of a staged flow. A chunk arrives, is copied into the GPU, and is credited.

use railgauge_transfer::{Batch, QueuePair, Request, Result, Transport, Window};

use super::{ConnectionInfo, STAGING_SLOTS, StagedBuffers, UnconnectedEndpoint};
use crate::measure::Payload;

pub(super) struct StagedReceiver<T: Transport> {
    pub pair: QueuePair<T>,
    pub buffers: StagedBuffers,
    pub payload: Payload,
    /// Whether the sender has said that the round is over.
    pub is_closed: bool,
    empty: Window,
    idle_credits: Vec<Batch<T>>,
    // How many chunks have reached each stage.
    arrived: u64,
    landed: u64,
    credited: u64,
}

impl<T: Transport> StagedReceiver<T> {
    pub(super) fn connect(end: UnconnectedEndpoint<T>, peer: &ConnectionInfo) -> Result<Self> {
        let UnconnectedEndpoint { pair, buffers, empty, .. } = end;
        let mut pair = pair.connect(&peer.address)?;
        pair.receive_each(empty.clone(), std::iter::repeat_n(0..0, STAGING_SLOTS + 1))?;
        let credit = |_| pair.batch(empty.clone(), [Request::send(0..0)]);
        let idle_credits = (0..STAGING_SLOTS).map(credit).collect::<Result<_>>()?;
        let payload = Payload { seed: peer.seed, len: buffers.chunks.message };
        Ok(Self {
            pair,
            buffers,
            payload,
            is_closed: false,
            empty,
            idle_credits,
            arrived: 0,
            landed: 0,
            credited: 0,
        })
    }

    /// How many whole messages have reached their place.
    pub(super) fn messages(&self) -> u64 {
        self.landed / self.buffers.chunks.per_message()
    }

    pub(super) fn is_done(&self) -> bool {
        self.credited == self.arrived && self.idle_credits.len() == STAGING_SLOTS
    }

    /// Moves each stage on, and says whether any moved.
    pub(super) fn step(&mut self) -> Result<bool> {
        let stages = |receiver: &Self| receiver.arrived + receiver.landed + receiver.credited;
        let (before, StagedBuffers { chunks, message, staging }) = (stages(self), &mut self.buffers);
        // Credits go first, so that the caller sees a chunk land before any time is spent on its credit.
        if self.credited < self.landed
            && let Some(credit) = self.idle_credits.pop()
        {
            self.pair.post(credit)?;
            self.credited += 1;
        }
        if self.idle_credits.len() < STAGING_SLOTS {
            self.idle_credits.extend(self.pair.poll()?);
        }
        if let Some(received) = self.pair.poll_receive()? {
            if received.immediate.is_none() {
                self.is_closed = true;
            } else {
                if let Some((ring, stream)) = staging {
                    let offset = chunks.in_message(self.arrived).start;
                    stream.copy(ring, chunks.in_ring(self.arrived), message, offset)?;
                    stream.mark()?;
                }
                self.arrived += 1;
            }
            self.pair.receive_each(self.empty.clone(), std::iter::once(0..0))?;
        }
        if self.landed < self.arrived && staging.as_mut().map_or(Ok(true), |(_, stream)| stream.poll())? {
            self.landed += 1;
        }
        Ok(stages(self) != before)
    }
}
