//! Another rank, and the errors that report its loss.

use std::time::Duration;

use crate::{Error, ErrorKind};

/// The rank at the other end of a connection.
#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub rank: usize,
    pub host: String,
}

impl Peer {
    pub fn ended(&self) -> Error {
        self.lost(
            "ended unexpectedly",
            "look in that host's log for a crash, the out-of-memory killer or a time limit",
        )
    }

    pub fn stalled(&self, silence: Duration) -> Error {
        self.lost(
            &format!("stalled: nothing came from it for {:.1} s", silence.as_secs_f64()),
            "check that the process is not stopped or swapping, and that its host is reachable; or raise the timeout",
        )
    }

    fn lost(&self, how: &str, remedy: &str) -> Error {
        Error::new(ErrorKind::RankLost, how).with_remedy(remedy).at_rank(self.rank, &self.host)
    }
}
