//! Plans that come from no schedule: those that bring the ranks in step, and those that measure a node.

use railgauge_transfer::Result;

use super::compile::slice_start;
use super::{Channel, Op, Plan, Work};
use crate::schedule::Space;
use crate::thresholds::MAX_CACHED_LEN;

impl Plan {
    /// A plan that sends an empty message on every channel or, with `takes`, receives one.
    pub fn signals(channels: &mut [Channel], takes: bool) -> Result<Self> {
        let op = |(channel, Channel { rdma, .. }): (usize, &mut Channel)| {
            let batch_ids = rdma.as_mut().map(|rdma| rdma.for_messages_of(0).map(Box::new)).transpose()?;
            let (spans, len) = (0..0, 0);
            Ok(if takes {
                Op::Take { channel, spans, len, with: None }
            } else {
                Op::Post { channel, spans, len, batch_ids }
            })
        };
        Ok(Self { ops: channels.iter_mut().enumerate().map(op).collect::<Result<_>>()?, ..Self::default() })
    }

    /// A plan that swaps an empty message with the peer of channel 0, so many times. The channel is in shared memory.
    pub fn exchanges(count: usize) -> Self {
        let exchange = |_| {
            let take = Op::Take { channel: 0, spans: 0..0, len: 0, with: None };
            [Op::Post { channel: 0, spans: 0..0, len: 0, batch_ids: None }, take]
        };
        Self { ops: (0..count).flat_map(exchange).collect(), ..Self::default() }
    }

    /// A plan that copies `len` bytes of host memory from the caller's input to its output.
    pub fn copy(len: usize) -> Self {
        let work = Work { from: slice_start(Space::Input), with: None, to: slice_start(Space::Output), len };
        let op = if len > MAX_CACHED_LEN { Op::Fused(vec![work]) } else { Op::Work(work) };
        Self { ops: vec![op], ..Self::default() }
    }

    /// A plan that waits until no write is in flight.
    pub fn flushes(channels: &[Channel]) -> Self {
        Self { ops: (0..channels.len()).map(|channel| Op::Flush { channel }).collect(), ..Self::default() }
    }
}
