//! The meeting point, which rank 0 keeps open until its ranks have arrived.

use std::collections::{HashMap, HashSet};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::handshake::{Admission, Hello, Key, Nonce};
use super::listener::{Admitter, Listener};
use super::meeting::{Contact, Party};
use super::{Peer, could_not_meet, open_files, wire};
use crate::{Error, Result};

pub(super) struct Door {
    pub listener: TcpListener,
    pub key: Key,
    pub size: usize,
}

#[derive(Default)]
struct Hall {
    size: usize,
    /// Guests with their first connection only.
    entering: HashMap<Nonce, TcpStream>,
    seated: Vec<(Hello, TcpStream, TcpStream)>,
    ranks_taken: HashSet<usize>,
}

impl Door {
    pub(super) fn admit_all(self, host: &str, timeout: Duration) -> Result<Party> {
        let mut hall = Hall { size: self.size, ..Hall::default() };
        if let Err(error) = Listener::new(self.listener, self.key).and_then(|it| hall.fill(it, host, timeout))
        {
            let error = error.at_rank(0, host);
            hall.tell_all(&Admission::Failed(error.clone()));
            return Err(error);
        }
        // Guests with no rank of their own are numbered by host, that of rank 0 first.
        hall.seated.sort_by_cached_key(|(hello, ..)| (hello.rank, hello.host != host, hello.host.clone()));
        let mut contacts = Vec::new();
        for ((hello, mut messages, lifeline), rank) in hall.seated.into_iter().zip(1..) {
            // A guest that has gone is named by its lifeline.
            let _ = wire::write(
                &mut messages,
                &Admission::Welcome { rank, host_of_rank_0: host.to_owned(), timeout },
            );
            contacts.push(Contact { peer: Peer { rank, host: hello.host }, messages, lifeline });
        }
        Ok(Party { rank: 0, size: self.size, timeout, contacts })
    }
}

impl Hall {
    fn is_full(&self) -> bool {
        self.seated.len() + 1 == self.size
    }

    fn fill(&mut self, mut listener: Listener, host: &str, timeout: Duration) -> Result<()> {
        if let Err(shortage) = open_files::reserve_for(self.size) {
            self.refuse_all(&mut listener, &shortage.clone().at_rank(0, host), timeout);
            return Err(shortage);
        }
        let (mut last_arrival, mut last_word) = (Instant::now(), Instant::now());
        while !self.is_full() {
            let seated = self.seated.len();
            listener.serve(timeout / 16, self)?;
            if self.seated.len() > seated {
                last_arrival = Instant::now();
            } else if last_arrival.elapsed() > timeout - timeout / 8 {
                return Err(self.absentees(&listener));
            }
            let is_time_to_speak = last_word.elapsed() > timeout / 8;
            if is_time_to_speak || self.is_full() {
                self.count_heads()?;
            }
            if is_time_to_speak {
                self.tell_all(&Admission::Waiting);
                last_word = Instant::now();
            }
        }
        Ok(())
    }

    /// Tells each guest why the job cannot start, and lets it go. With no answer it would suspect the network.
    fn refuse_all(&mut self, listener: &mut Listener, cause: &Error, timeout: Duration) {
        let (mut untold, deadline) = (self.size - 1, Instant::now() + timeout / 2);
        while untold > 0 && Instant::now() < deadline && listener.serve(timeout / 16, self).is_ok() {
            self.tell_all(&Admission::Failed(cause.clone()));
            untold = untold.saturating_sub(self.seated.len());
            self.seated.clear();
        }
    }

    fn absentees(&self, listener: &Listener) -> Error {
        let count = self.size - 1 - self.seated.len();
        let mut cause = if self.seated.iter().any(|(hello, ..)| hello.rank.is_none()) {
            format!("{count} of {} did not arrive", self.size)
        } else {
            let absent = (1..self.size).filter(|rank| !self.ranks_taken.contains(rank));
            let absent: Vec<_> = absent.take(16).map(|rank| format!("rank {rank}")).collect();
            format!(
                "{}{} did not arrive",
                absent.join(", "),
                if count > absent.len() { " and more" } else { "" }
            )
        };
        if listener.turned_away > 0 {
            cause += &format!(
                "; {} connections of another job or with other settings were turned away",
                listener.turned_away
            );
        }
        let address = listener.socket.local_addr().map(|address| address.to_string()).unwrap_or_default();
        could_not_meet(cause)
            .with_remedy(format!("check that they started and can reach {address}, or raise the timeout"))
    }

    /// A guest that was started by hand may be started again, so it only loses its seat. A launcher's will not be.
    fn count_heads(&mut self) -> Result<()> {
        let has_left = |(_, _, lifeline): &mut (Hello, TcpStream, TcpStream)| {
            recv(lifeline.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT)
                != Err(Errno::EAGAIN)
        };
        let departed: Vec<_> = self.seated.extract_if(.., has_left).collect();
        let mut ranks =
            departed.into_iter().filter_map(|(hello, ..)| Some(Peer { rank: hello.rank?, host: hello.host }));
        ranks.next().map_or(Ok(()), |peer| Err(peer.ended()))
    }

    fn tell_all(&mut self, admission: &Admission) {
        for (_, messages, _) in &mut self.seated {
            let _ = wire::write(messages, admission);
        }
    }
}

impl Admitter for Hall {
    fn wants(&self, hello: &Hello) -> bool {
        let is_free = |rank| (1..self.size).contains(&rank) && !self.ranks_taken.contains(&rank);
        !self.is_full() && hello.rank.is_none_or(is_free)
    }

    fn admit(&mut self, hello: Hello, stream: TcpStream) {
        if !hello.is_lifeline {
            self.entering.insert(hello.guest, stream);
        } else if let Some(messages) = self.entering.remove(&hello.guest) {
            self.ranks_taken.extend(hello.rank);
            self.seated.push((hello, messages, stream));
        }
    }
}
