//! Accepts connections, and admits those that prove that they know the job's key.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Backlog, listen};

use super::handshake::{Hello, Key, MAGIC, Nonce, PROOF_LEN, SIGNED_HELLO_LEN};
use super::{bootstrap_error, open_files};
use crate::{Result, random};

/// The most connections that may be in the handshake at once. Beyond it the oldest is dropped, and a real client then
/// tries again.
pub(crate) const MAX_PENDING: usize = 256;

pub(crate) struct Listener {
    pub socket: TcpListener,
    key: Key,
    pending: VecDeque<PendingConnection>,
    /// The number of connections that were rejected, because they had another key or were not wanted.
    pub rejected: usize,
}

struct PendingConnection {
    stream: TcpStream,
    challenge: Nonce,
    signed_hello: [u8; SIGNED_HELLO_LEN],
    filled: usize,
}

/// Decides which clients to admit, and takes over their connections.
pub(crate) trait Admitter {
    fn wants(&self, hello: &Hello) -> bool;
    fn admit(&mut self, hello: Hello, stream: TcpStream);
}

impl Listener {
    pub fn new(socket: TcpListener, key: Key) -> Result<Self> {
        listen(&socket, Backlog::MAXCONN).map_err(bootstrap_error)?;
        socket.set_nonblocking(true).map_err(bootstrap_error)?;
        Ok(Self { socket, key, pending: VecDeque::new(), rejected: 0 })
    }

    /// Waits up to `pause` for a new connection or for handshake data, and handles it without blocking.
    pub fn serve(&mut self, pause: Duration, admitter: &mut impl Admitter) -> Result<()> {
        let sockets = self.pending.iter().map(|pending| pending.stream.as_fd()).chain([self.socket.as_fd()]);
        let mut sockets: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sockets, PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX));
        let is_ready: Vec<_> = sockets.iter().map(|socket| socket.any().unwrap_or(true)).collect();
        for (pending, is_ready) in std::mem::take(&mut self.pending).into_iter().zip(is_ready) {
            if is_ready { self.read_hello(pending, admitter) } else { self.pending.push_back(pending) }
        }
        self.accept()
    }

    fn accept(&mut self) -> Result<()> {
        for _ in 0..MAX_PENDING / 8 {
            let stream = match self.socket.accept() {
                Ok((stream, _)) => stream,
                // Connections that never prove themselves must not end the job by using up its open files.
                Err(cause) if open_files::have_run_out(&cause) => {
                    return self.pending.pop_front().map(drop).ok_or_else(open_files::shortage);
                }
                Err(_) => break,
            };
            let challenge = random()?;
            if send_challenge(&stream, &challenge).is_ok() {
                self.pending.push_back(PendingConnection {
                    stream,
                    challenge,
                    signed_hello: [0; SIGNED_HELLO_LEN],
                    filled: 0,
                });
            }
            if self.pending.len() > MAX_PENDING {
                self.pending.pop_front();
            }
        }
        Ok(())
    }

    fn read_hello(&mut self, mut pending: PendingConnection, admitter: &mut impl Admitter) {
        match pending.stream.read(&mut pending.signed_hello[pending.filled..]) {
            Ok(count @ 1..) => pending.filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            _ => return,
        }
        if pending.filled < SIGNED_HELLO_LEN {
            return self.pending.push_back(pending);
        }
        let PendingConnection { mut stream, challenge, signed_hello, .. } = pending;
        let Some((hello, answer)) =
            self.key.answer(&challenge, &signed_hello).filter(|(hello, _)| admitter.wants(hello))
        else {
            self.rejected += 1;
            let _ = stream.write_all(&[0; PROOF_LEN]);
            return;
        };
        if stream.write_all(&answer).and_then(|()| stream.set_nonblocking(false)).is_ok() {
            admitter.admit(hello, stream);
        }
    }
}

fn send_challenge(mut stream: &TcpStream, challenge: &Nonce) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    stream.write_all(&[&MAGIC[..], challenge].concat())
}
