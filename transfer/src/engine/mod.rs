//! Transfers of scattered pages between peers that come and go, such as the KV caches of inference servers.
//!
//! 1. Each process makes an [`Engine`]. One [listens](Engine::listen), and others [connect](Engine::connect).
//! 2. Each registers memory as [`Region`]s.
//! 3. The receiver names the [`Pages`] that it [expects](Peer::expect), and sends the [`Ticket`] to the writer by any
//!    means.
//! 4. The writer [writes](Engine::write) its own pages with that ticket. [`Peer::offer`] and [`Engine::read`] do the
//!    same for a reader.
//! 5. Each end has a [`Transfer`] to wait for, to await or to cancel.
//!
//! Once a transfer has ended, however it ended, its pages at that end are safe to use again. No late write can land
//! in them, even if the peer has stalled.
//!
//! ```
//! use railgauge_transfer::engine::{Access, Engine, EngineOptions};
//!
//! let mut options = EngineOptions::default();
//! options.secret = "what both ends know".into();
//! let (prefill, decode) = (Engine::new(&options)?, Engine::new(&options)?);
//! let peer = decode.connect(prefill.listen("127.0.0.1:0")?)?;
//!
//! let source = prefill.register_read_only(b"aabbcc", Access::Local)?;
//! let cache = decode.register(vec![b'.'; 8], Access::Writable)?;
//! let (ticket, landing) = peer.expect(&cache.pages(2, [3, 0])?)?;
//! prefill.write(&ticket, &source.pages(2, [1, 2])?)?.wait()?;
//! landing.wait()?;
//! assert_eq!(cache.into_inner::<Vec<u8>>().unwrap(), b"cc....bb");
//! # Ok::<(), railgauge_transfer::Error>(())
//! ```

mod adapters;
mod connecting;
mod control;
mod link;
mod options;
mod pages;
mod peer;
mod progress;
mod region;
mod resources;
mod ticket;
mod transfer;

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use self::connecting::Listening;
pub use self::options::EngineOptions;
pub use self::pages::Pages;
pub use self::peer::{PathStats, Peer};
use self::progress::Shared;
pub use self::region::{Access, Region};
use self::resources::Resources;
use self::ticket::Direction;
pub use self::ticket::Ticket;
pub use self::transfer::Transfer;
use crate::{Error, ErrorKind, Port, Result};

/// One process's end of all its transfers. Any thread may use it.
///
/// A thread of its own answers the peers, and sleeps while there is nothing to do. Dropping the engine cancels its
/// transfers and tells its peers that it has left.
#[doc(alias("transfer engine", "agent"))]
pub struct Engine {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    listeners: Mutex<Vec<Listening>>,
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("ports", &self.shared.resources.port_names()).finish_non_exhaustive()
    }
}

impl Engine {
    /// Opens the adapters. With none, the engine still reaches the processes of its own host.
    ///
    /// # Errors
    /// There is no secret, or a named device or GPU is missing or down.
    pub fn new(options: &EngineOptions) -> Result<Self> {
        options.check()?;
        let shared = Arc::new(Shared::new(Resources::open(options)?)?);
        let thread = spawn("railgauge-engine", shared.clone(), |shared| shared.serve())?;
        Ok(Self { shared, thread: Some(thread), listeners: Mutex::default() })
    }

    /// The ports that it uses.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.shared.resources.adapters.iter().map(|adapter| adapter.port())
    }

    /// Writes `pages` into those that the issuer of `ticket` [expects](Peer::expect). The bytes land in order of the
    /// two lists, whose page sizes may differ. Leave the pages unchanged until the transfer has ended.
    ///
    /// # Errors
    /// The ticket is for reading or for another number of bytes, in which case it stays valid; its issuer is not
    /// connected; or the pages are another engine's. All else is reported by the transfer.
    pub fn write(&self, ticket: &Ticket, pages: &Pages) -> Result<Transfer> {
        self.start(ticket, Direction::Write, pages)
    }

    /// Fills `pages` from those that the issuer of `ticket` [offers](Peer::offer).
    ///
    /// # Errors
    /// As for [`write`](Self::write), or the pages are read-only.
    pub fn read(&self, ticket: &Ticket, pages: &Pages) -> Result<Transfer> {
        pages.regions.iter().try_for_each(Region::check_writable)?;
        self.start(ticket, Direction::Read, pages)
    }

    fn start(&self, ticket: &Ticket, direction: Direction, pages: &Pages) -> Result<Transfer> {
        pages.check_engine(self.shared.resources.id)?;
        ticket.check(direction, pages.bytes())?;
        let started = self.shared.with_link(ticket.link, |link| link.request(ticket, pages.clone()));
        let completion = started.ok_or_else(|| {
            Error::new(ErrorKind::PeerLost, "could not use a ticket: its issuer is not connected").with_remedy(
                "the issuer has left or died, or made the ticket for another peer; connect, and ask for a new one",
            )
        })??;
        Ok(Transfer::new(&self.shared, ticket.link, link::End::Requester(ticket.number), completion))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.listeners.get_mut().clear();
        self.shared.close(Error::new(ErrorKind::Cancelled, "its engine was dropped"));
        // A waker may drop the engine on the engine's own thread.
        if let Some(thread) = self.thread.take().filter(|it| it.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

fn spawn<T: Send + 'static>(name: &str, value: T, run: fn(T)) -> Result<JoinHandle<()>> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(move || run(value));
    spawned.map_err(|cause| Error::system("start a thread", cause))
}
