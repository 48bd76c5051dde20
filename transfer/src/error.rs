//! One error type, which says what failed, why, and what to try.

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`], for callers that handle some failures differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The host has no RDMA adapter, or no libibverbs.
    NoAdapter,
    /// The host has no GPU that this process may use, or no driver for one.
    NoGpu,
    /// The adapter has no port that is up.
    PortDown,
    /// The device, setting or feature that was asked for is not there.
    Unavailable,
    /// An argument is wrong on any hardware.
    InvalidInput,
    /// Memory, locked memory or descriptors ran out.
    OutOfResources,
    /// A request failed. Its queue pair is of no further use.
    Transfer,
    /// A wait made no progress within its timeout.
    Timeout,
    /// The ranks could not meet.
    Bootstrap,
    /// A rank ended or stalled. [`Error::rank`] names it.
    RankLost,
    /// The job was told to stop.
    Interrupted,
    /// Any other failure of the operating system or the driver.
    System,
    /// A peer of an [`Engine`](crate::engine::Engine) left, ended, stalled or could not be reached.
    PeerLost,
    /// One end of a [`Transfer`](crate::engine::Transfer) cancelled it.
    Cancelled,
}

/// A failure with its cause and, where one is known, its remedy.
///
/// The message is complete by itself. [`source`](std::error::Error::source) gives the underlying error, such as an
/// errno, to code that wants to inspect it. The source is not serialised, so an error from another rank has none.
// Boxed, so that a `Result` on the data path stays one word wide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    remedy: Option<String>,
    rank: Option<usize>,
    #[serde(skip)]
    source: Option<Source>,
}

type BoxedError = Box<dyn std::error::Error + Send + Sync>;
/// The two wrappers keep [`Error`] `Clone` and unwind-safe.
type Source = Arc<AssertUnwindSafe<BoxedError>>;

impl Error {
    /// Makes an error. Word `message` so that it can follow a rank's name: "could not ...".
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), remedy: None, rank: None, source: None }))
    }

    /// Adds what the user should try.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    /// Adds the underlying error, for [`source`](std::error::Error::source). The message does not change.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the user should try.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }

    /// The rank that failed or was lost, once a [`Job`](crate::Job) has passed the error on.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Names the rank, unless the error already belongs to one.
    #[must_use]
    pub fn at_rank(mut self, rank: usize, host: &str) -> Self {
        if self.0.rank.is_none() {
            self.0.rank = Some(rank);
            self.0.message = format!("rank {rank} ({host}) {}", self.0.message);
        }
        self
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn within(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[cold]
    pub(crate) fn system(action: impl Display, cause: impl Display + Into<BoxedError>) -> Self {
        Self::new(ErrorKind::System, format!("could not {action}: {cause}")).with_source(cause)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_ref()?.0.as_ref())
    }
}

/// A size as messages spell it: "64 MiB".
pub(crate) fn human(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64).to_string().replace(".0 ", " ")
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn a_source_survives_cloning_but_not_serialising() {
        let cause = io::Error::new(io::ErrorKind::NotFound, "it has gone");
        let error = Error::system("open a file", cause).at_rank(3, "node07").clone();
        assert_eq!(error.to_string(), "rank 3 (node07) could not open a file: it has gone");
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::NotFound);

        let received: Error = postcard::from_bytes(&postcard::to_stdvec(&error).unwrap()).unwrap();
        assert_eq!(received.to_string(), error.to_string());
        assert!(received.source().is_none());
    }
}
