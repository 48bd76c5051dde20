//! The TCP connection between two engines, and the messages on it.
//!
//! The engine's safety rests on their order. A message that takes back a ticket arrives before any that makes a new
//! queue pair, and one that gives up a queue pair arrives before any that ends a transfer which was repeated.

use std::io::{self, ErrorKind::WouldBlock, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pages::RemotePages;
use super::region::RemoteRegion;
use super::resources::MARK_LEN;
use crate::job::framing;
use crate::{Address, Error, Result};

/// Engines of different versions refuse each other. It comes first in the first message.
pub(super) const VERSION: u32 = 1;
/// How long an engine that leaves waits for its last messages to go out.
const LINGER: Duration = Duration::from_millis(100);

/// `number` is a ticket's. The responder is the end that issued it, and the requester the end that holds it.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Version(u32),
    Greeting(Greeting),
    Rail {
        index: usize,
        epoch: u64,
        news: RailNews,
    },
    /// From the responder: the pages that a new ticket stands for.
    Issued {
        number: u64,
        is_write: bool,
        pages: RemotePages,
        reach: Reach,
    },
    /// From the responder, which cancels.
    Revoked {
        number: u64,
    },
    /// From a requester that writes within a host: the responder is to copy these pages.
    Fetch {
        number: u64,
        pages: RemotePages,
    },
    /// The answer to `Fetch`.
    Fetched {
        number: u64,
        outcome: Result<()>,
    },
    /// From the requester, once for each ticket: it has stopped using the pages for good.
    Finished {
        number: u64,
        outcome: Result<()>,
    },
    /// Asks for a `Pong`, which shows that all earlier messages have been acted on.
    Ping,
    Pong,
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    /// The sender's name for this link.
    pub link: u64,
    pub host: String,
    pub ports: Vec<String>,
    pub scratch: RemoteRegion,
    /// None if the sender does not use shared memory.
    pub process: Option<Process>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Process {
    pub machine: String,
    pub id: u32,
    pub mark: [u8; MARK_LEN],
}

/// What one process can copy from another by itself.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reach {
    pub shared_memory: bool,
    pub private_memory: bool,
}

/// A step in the life of a rail's queue pairs. Each new pair of them has a new epoch.
#[derive(Serialize, Deserialize)]
pub(super) enum RailNews {
    /// The sender has made a queue pair, and destroyed its earlier one.
    Created(Box<Address>),
    /// The sender has connected it, so it can be reached.
    Connected,
    /// The sender has destroyed it: after this failure, or else to cancel a transfer.
    Destroyed(Option<Error>),
}

/// A connection that never blocks.
pub(super) struct Control {
    stream: TcpStream,
    unsent: Vec<u8>,
    unread: Vec<u8>,
}

impl Control {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, unsent: Vec::new(), unread: Vec::new() })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    /// Sends a message whose length its sender does not bound.
    pub fn try_send(&mut self, message: &Message) -> Result<()> {
        framing::write(&mut self.unsent, message).map_err(|cause| {
            Error::invalid(format!("could not describe the pages to the peer: {cause}"))
                .with_remedy("fewer regions or pages in one transfer")
        })?;
        self.flush();
        Ok(())
    }

    pub fn send(&mut self, message: &Message) {
        self.try_send(message).expect("only lists of pages are long");
    }

    /// Sends what the socket has room for. A broken connection shows when it is read.
    pub fn flush(&mut self) {
        while !self.unsent.is_empty()
            && let Ok(sent @ 1..) = self.stream.write(&self.unsent)
        {
            self.unsent.drain(..sent);
        }
    }

    /// Returns the whole messages that have arrived, and after them the connection's failure, if any.
    pub fn receive(&mut self) -> (Vec<Message>, Option<io::Error>) {
        let mut failure = match self.stream.read_to_end(&mut self.unread) {
            Ok(_) => Some(io::ErrorKind::UnexpectedEof.into()),
            Err(cause) => (cause.kind() != WouldBlock).then_some(cause),
        };
        let mut messages = Vec::new();
        let mut rest = &self.unread[..];
        while let Some(message) = framing::take(&mut rest, framing::MAX_VALUE_LEN) {
            match message {
                Ok(message) => messages.push(message),
                Err(cause) => {
                    failure = Some(cause);
                    break;
                }
            }
        }
        let taken = self.unread.len() - rest.len();
        self.unread.drain(..taken);
        (messages, failure)
    }

    /// Ends the connection in order, so that the peer gets all that was sent.
    pub fn close(&mut self) {
        // Closing a socket with unread bytes resets the connection, which discards what is still to be sent.
        let _ = self.stream.read_to_end(&mut self.unread);
        if self.stream.set_nonblocking(false).and(self.stream.set_write_timeout(Some(LINGER))).is_ok() {
            self.flush();
        }
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}
