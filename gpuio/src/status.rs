//! How a call in a kernel ended.

use std::fmt;

/// The errors of `railgauge::gpuio::Status`, for host code to which a kernel reports one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The bytes reach past the end of the store or the array.
    OutOfRange = 2,
    /// The store was not opened for writing.
    ReadOnly,
    /// The back end could not read a line.
    ReadFailed,
    /// The back end could not write a line, or make it durable. This ends the session.
    WriteFailed,
    /// Nothing moved for the whole timeout. This ends the session.
    TimedOut,
    /// The host gave up, or the service was idle for too long. This ends the session.
    Stopped,
}

impl Status {
    /// The error with this number, if it is one.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::OutOfRange, Self::ReadOnly, Self::ReadFailed, Self::WriteFailed, Self::TimedOut, Self::Stopped]
            .into_iter()
            .find(|&status| status as u32 == code)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfRange => "an access was out of range",
            Self::ReadOnly => "the store is read-only",
            Self::ReadFailed => "a read failed",
            Self::WriteFailed => "a write failed",
            Self::TimedOut => "the back end did not answer within the timeout",
            Self::Stopped => "the service kernel stopped",
        })
    }
}
