//! What a store allows a session.

use railgauge_transfer::Result;

use super::invalid;
use crate::SessionOptions;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The pairs of queues that the service kernel can have, and the commands that each can have in flight.
    pub queues: usize,
    pub depth: usize,
    /// The fewest and the most bytes in one command. Both are powers of two, or there is no limit.
    pub min_transfer: usize,
    pub max_transfer: usize,
}

impl Limits {
    pub const NONE: Self =
        Self { queues: usize::MAX, depth: usize::MAX, min_transfer: 1, max_transfer: usize::MAX };

    /// The limits that keep within both.
    pub fn and(self, other: Self) -> Self {
        Self {
            queues: self.queues.min(other.queues),
            depth: self.depth.min(other.depth),
            min_transfer: self.min_transfer.max(other.min_transfer),
            max_transfer: self.max_transfer.min(other.max_transfer),
        }
    }

    /// Lowers the queues and their depth to what is allowed. A line that does not fit is refused, because its size is
    /// part of what a kernel sees.
    pub fn apply(&self, options: SessionOptions) -> Result<SessionOptions> {
        let SessionOptions { line, queues, depth, .. } = options;
        let Self { min_transfer, max_transfer, .. } = *self;
        let refusal = |cause: String| invalid(format!("could not use lines of {line} bytes: {cause}"));
        if line < min_transfer {
            return Err(refusal(format!("a drive's blocks have {min_transfer}")).with_remedy("larger lines"));
        }
        if line > max_transfer {
            return Err(refusal(format!("a drive moves at most {max_transfer} in one command"))
                .with_remedy("smaller lines"));
        }
        Ok(SessionOptions { queues: queues.min(self.queues), depth: depth.min(self.depth), ..options })
    }
}
