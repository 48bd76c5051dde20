//! The two kinds of RDMA write, and the order that verbs guarantees for each. The executor builds its requests from
//! these constants, and the checker assumes no more order than they give.

use std::ops::Range;

use railgauge_transfer::{RemoteWindow, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    /// It may overtake earlier writes, as with adaptive routing, and its own bytes may land in any order.
    Write,
    /// It completes a receive once its own bytes and those of all earlier writes on its queue pair have landed.
    WriteWithImmediate,
}

impl Opcode {
    /// Carries a large payload. Only a plain write may be routed adaptively.
    pub const PAYLOAD: Self = Self::Write;
    /// Carries a message of a ring, which also announces the payloads before it.
    pub const MESSAGE: Self = Self::WriteWithImmediate;

    /// Whether the receiver that learns of this write knows that it, and all before it, have landed.
    pub fn is_ordered(self) -> bool {
        self == Self::WriteWithImmediate
    }

    pub fn request(self, from: Range<usize>, to: RemoteWindow) -> Request {
        match self {
            Self::Write => Request::write(from, to),
            Self::WriteWithImmediate => Request::write(from, to).with_immediate(0),
        }
    }
}
