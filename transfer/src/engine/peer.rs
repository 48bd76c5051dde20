//! The handle to a connected engine, which issues tickets to it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use super::link::End;
use super::progress::Shared;
use super::ticket::Direction;
use super::{Access, Pages, Ticket, Transfer};
use crate::{Error, ErrorKind, Result};

/// Another engine, as [`connect`](super::Engine::connect) or [`accept`](super::Engine::accept) gives it. It prints as
/// its host and address.
///
/// The connection lasts until either end [disconnects](Self::disconnect), drops its engine or is lost, whether or not
/// this handle is kept.
#[derive(Clone)]
pub struct Peer {
    shared: Arc<Shared>,
    pub(super) identity: Arc<Identity>,
}

/// What outlasts a link.
pub(super) struct Identity {
    pub link: u64,
    pub address: SocketAddr,
    pub host: OnceLock<String>,
    pub loss: OnceLock<Error>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.get() {
            Some(host) => write!(f, "{host} ({})", self.address),
            None => self.address.fmt(f),
        }
    }
}

/// One way to a peer, and what this end has started on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathStats {
    /// This engine's port and the peer's, such as `mlx5_0:1`. Shared memory has none.
    pub ports: Option<(String, String)>,
    /// The payload that this end has written, read or copied on it.
    pub bytes: u64,
    /// Whether it can carry pages now.
    pub is_up: bool,
    /// How often it has failed.
    pub failures: u64,
    /// Why it is not up, if it has failed. A failed rail is tried again while there are pages to move.
    pub error: Option<Error>,
}

impl Peer {
    pub(super) fn new(shared: &Arc<Shared>, identity: Arc<Identity>) -> Self {
        Self { shared: shared.clone(), identity }
    }

    /// Lets the peer [write](super::Engine::write) `pages`. The transfer ends once all of them have landed.
    ///
    /// # Errors
    /// The pages are not [`Writable`](Access::Writable) or are another engine's, or the peer is lost.
    #[doc(alias = "receive")]
    pub fn expect(&self, pages: &Pages) -> Result<(Ticket, Transfer)> {
        if pages.regions.iter().any(|region| region.access() != Access::Writable) {
            return Err(Error::invalid("could not expect pages in a region that peers may not write")
                .with_remedy("register it as writable"));
        }
        self.issue(Direction::Write, pages)
    }

    /// Lets the peer [read](super::Engine::read) `pages`. Leave them unchanged until the transfer has ended.
    ///
    /// # Errors
    /// The pages are [`Local`](Access::Local) or are another engine's, or the peer is lost.
    pub fn offer(&self, pages: &Pages) -> Result<(Ticket, Transfer)> {
        if pages.regions.iter().any(|region| region.access() == Access::Local) {
            return Err(Error::invalid("could not offer pages in a region that peers may not read")
                .with_remedy("register it as readable"));
        }
        self.issue(Direction::Read, pages)
    }

    fn issue(&self, direction: Direction, pages: &Pages) -> Result<(Ticket, Transfer)> {
        pages.check_engine(self.shared.resources.id)?;
        let link = self.identity.link;
        let issued = self.shared.with_link(link, |link| link.issue(direction, pages.clone()));
        let (ticket, completion) =
            issued.unwrap_or_else(|| Err(self.check().expect_err("its link is gone")))?;
        let transfer = Transfer::new(&self.shared, link, End::Responder(ticket.number), completion);
        Ok((ticket, transfer))
    }

    /// # Errors
    /// Why the peer is gone. From then on, none of its writes can land.
    pub fn check(&self) -> Result<()> {
        self.identity.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// Each rail to the peer, and shared memory if it is on this host. A peer that is gone has none.
    pub fn paths(&self) -> Vec<PathStats> {
        self.shared.with_link(self.identity.link, |link| link.paths()).unwrap_or_default()
    }

    /// Leaves the peer at once. All transfers with it fail.
    pub fn disconnect(&self) {
        let cause = Error::new(ErrorKind::Cancelled, format!("disconnected from the peer {self}"));
        self.shared.with_link(self.identity.link, |link| link.leave(cause));
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&format_args!("{self}")).finish()
    }
}
