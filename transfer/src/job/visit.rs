//! The way of every other rank to the meeting point.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::handshake::{Admission, Hello, Key};
use super::meeting::{Contact, Party};
use super::{Peer, could_not_meet, open_files, wire};
use crate::{Result, random};

pub(super) struct Visit {
    /// Where rank 0 may be. Not all of them need be reachable, or even its own.
    pub candidates: Vec<SocketAddr>,
    /// Whether the user named the place, so that a refusal is final.
    pub is_named: bool,
    pub key: Key,
    pub rank: Option<usize>,
    pub size: usize,
}

impl Visit {
    pub(super) fn enter(self, host: &str, timeout: Duration) -> Result<Party> {
        let hello = Hello { guest: random()?, is_lifeline: false, rank: self.rank, host: host.to_owned() };
        let (address, mut messages, lifeline) = self.find_host(&hello, timeout - timeout / 8)?;
        let silence = timeout - timeout / 4;
        messages.set_read_timeout(Some(silence)).map_err(could_not_meet)?;
        loop {
            let rank_0 = |host: String| Peer { rank: 0, host };
            match wire::read(&mut messages, wire::LONGEST_NOTICE) {
                Ok(Admission::Waiting) => {}
                Ok(Admission::Welcome { rank, host_of_rank_0, timeout }) => {
                    let contacts = vec![Contact { peer: rank_0(host_of_rank_0), messages, lifeline }];
                    return Ok(Party { rank, size: self.size, timeout, contacts });
                }
                Ok(Admission::Failed(error)) => return Err(error),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return Err(rank_0(address.to_string()).stalled(silence));
                }
                Err(_) => return Err(rank_0(address.to_string()).ended()),
            }
        }
    }

    fn find_host(&self, hello: &Hello, timeout: Duration) -> Result<(SocketAddr, TcpStream, TcpStream)> {
        let (deadline, mut failures) = (Instant::now() + timeout, Vec::new());
        // Patience grows, so that an address that swallows packets costs little and a busy host is still heard.
        let (mut pause, mut patience) = (Duration::from_millis(2), Duration::from_millis(500));
        while Instant::now() < deadline {
            failures.clear();
            for &address in &self.candidates {
                let patience = patience
                    .min(deadline.saturating_duration_since(Instant::now()))
                    .max(Duration::from_millis(10));
                let both = self.knock(address, hello, patience).and_then(|messages| {
                    Ok((
                        address,
                        messages,
                        self.knock(address, &Hello { is_lifeline: true, ..hello.clone() }, timeout)?,
                    ))
                });
                match both {
                    Ok(found) => return Ok(found),
                    Err(cause) if open_files::have_run_out(&cause) => return Err(open_files::shortage()),
                    Err(cause) if self.is_named && cause.kind() == io::ErrorKind::InvalidData => {
                        return Err(could_not_meet(format!("{address}: {cause}")).with_remedy(
                            "the same command and RAILGAUGE_SECRET on every host, and a port that nothing else uses",
                        ));
                    }
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                        failures.push(format!("{address}: no answer"))
                    }
                    Err(cause) => failures.push(format!("{address}: {cause}")),
                }
            }
            std::thread::sleep(pause);
            (pause, patience) = ((pause * 2).min(Duration::from_millis(100)), (patience * 2).min(timeout));
        }
        failures.truncate(3);
        Err(could_not_meet(format!("rank 0 did not answer ({})", failures.join("; "))).with_remedy(
            "check that it started and that no firewall is in the way, or name a rendezvous address",
        ))
    }

    fn knock(&self, address: SocketAddr, hello: &Hello, patience: Duration) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        self.key.introduce(&mut stream, hello)?;
        Ok(stream)
    }
}
