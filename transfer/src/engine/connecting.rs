//! How engines meet: by the handshake with which the ranks of a job prove their secret.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::progress::Shared;
use super::{Engine, Peer, spawn};
use crate::job::handshake::Hello;
use crate::job::listener::{Admitter, Listener};
use crate::{Error, ErrorKind, Result, random};

/// How long a new connection that has one working path waits for the rest of its rails.
const PATIENCE_WITH_RAILS: Duration = Duration::from_millis(200);
/// The pause of a listener that has run out of open files.
const PAUSE: Duration = Duration::from_millis(100);

/// A thread that admits peers, until this is dropped.
pub(super) struct Listening {
    socket: TcpListener,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        // This wakes the thread.
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Admitter for Arc<Shared> {
    fn wants(&self, _: &Hello) -> bool {
        true
    }

    fn admit(&mut self, _: Hello, stream: TcpStream) {
        // The other end reports a connection that closes at once.
        let _ = self.add_link(stream, true);
    }
}

impl Engine {
    /// Admits the engines that [`connect`](Self::connect) to `address` from now on, and returns that address with
    /// its port. With port 0, the system chooses one.
    ///
    /// # Errors
    /// The address is not this host's, or is in use.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<SocketAddr> {
        let failed = |cause| {
            Error::system("listen for peers", cause)
                .with_remedy("HOST:PORT, with an address of this host and a free port")
        };
        let socket = TcpListener::bind(address).map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let listener = Listener::new(socket.try_clone().map_err(failed)?, self.shared.resources.key.clone())?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let parts = (listener, self.shared.clone(), is_stopped.clone());
        let thread = spawn("railgauge-listen", parts, |(mut listener, mut shared, is_stopped)| {
            while !is_stopped.load(Relaxed) {
                if listener.serve(Duration::MAX, &mut shared).is_err() {
                    std::thread::sleep(PAUSE);
                }
            }
        })?;
        self.listeners.lock().push(Listening { socket, is_stopped, thread: Some(thread) });
        Ok(address)
    }

    /// The next peer that has connected, or `None` after `timeout`. Only an engine that issues tickets to its peers
    /// needs this: they are admitted in any case.
    pub fn accept(&self, timeout: Duration) -> Option<Peer> {
        let accepted = self.shared.accept(Instant::now().checked_add(timeout));
        accepted.map(|identity| Peer::new(&self.shared, identity))
    }

    /// Connects to an engine that [listens](Self::listen) at `address`, and tests each rail to it.
    ///
    /// # Errors
    /// [`ErrorKind::PeerLost`] if nothing answers there, or the secrets differ; or the reason why no path works.
    pub fn connect(&self, address: impl ToSocketAddrs) -> Result<Peer> {
        let timeout = self.shared.resources.timeout;
        let peer = Peer::new(&self.shared, self.shared.add_link(self.dial(address)?, false)?);
        let wait = |patience, needs_all| {
            self.shared.wait_for(peer.identity.link, Instant::now() + patience, |link| match link {
                Some(link) => link.readiness(needs_all),
                None => Some(peer.check()),
            })
        };
        let readiness = wait(timeout, false).unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Timeout, format!("waited {timeout:?} for a rail to {peer}"))
                .with_remedy("check both hosts with `railgauge doctor`"))
        });
        readiness.inspect_err(|_| peer.disconnect())?;
        wait(PATIENCE_WITH_RAILS, true).transpose()?;
        Ok(peer)
    }

    fn dial(&self, address: impl ToSocketAddrs) -> Result<TcpStream> {
        let resources = &self.shared.resources;
        let hello =
            Hello { client_id: random()?, is_heartbeat: false, rank: None, host: resources.host.clone() };
        let dial = |address| -> io::Result<TcpStream> {
            let mut stream = TcpStream::connect_timeout(&address, resources.timeout)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(resources.timeout))?;
            resources.key.authenticate(&mut stream, &hello)?;
            Ok(stream)
        };
        let unresolved = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("could not resolve the peer's address: {cause}")).with_remedy("HOST:PORT")
        };
        let mut failure = unresolved(&"the name has none");
        for address in address.to_socket_addrs().map_err(|cause| unresolved(&cause))? {
            match dial(address) {
                Ok(stream) => return Ok(stream),
                Err(cause) => failure = unreachable(address, cause),
            }
        }
        Err(failure)
    }
}

fn unreachable(address: SocketAddr, cause: io::Error) -> Error {
    let (reason, remedy) = match cause.kind() {
        io::ErrorKind::InvalidData => (
            "what listens there has another secret, or is no engine".into(),
            "the same secret at both ends, and a port that nothing else uses",
        ),
        io::ErrorKind::WouldBlock => ("it does not answer".into(), "check that an engine listens there"),
        _ => (cause.to_string(), "check that the peer listens there, and that no firewall is in the way"),
    };
    Error::new(ErrorKind::PeerLost, format!("could not connect to {address}: {reason}"))
        .with_remedy(remedy)
        .with_source(cause)
}
