//! The meeting point, which rank 0 keeps open until its ranks have arrived.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Backlog, MsgFlags, listen, recv};

use super::handshake::{Admission, Hello, KNOCK_LEN, Key, MAGIC, Nonce};
use super::meeting::{Contact, Party};
use super::{Peer, could_not_meet, wire};
use crate::{Error, Result, random};

/// Connections that have yet to prove themselves. The oldest gives way, and a real guest then tries again.
const MOST_STRANGERS: usize = 256;

pub(super) struct Door {
    pub listener: TcpListener,
    pub key: Key,
    pub size: usize,
}

struct Stranger {
    stream: TcpStream,
    challenge: Nonce,
    knock: [u8; KNOCK_LEN],
    filled: usize,
}

#[derive(Default)]
struct Hall {
    strangers: VecDeque<Stranger>,
    /// Guests with their first connection only.
    entering: HashMap<Nonce, TcpStream>,
    seated: Vec<(Hello, TcpStream, TcpStream)>,
    ranks_taken: HashSet<usize>,
    turned_away: usize,
}

impl Door {
    pub(super) fn admit_all(self, host: &str, timeout: Duration) -> Result<Party> {
        let mut hall = Hall::default();
        if let Err(error) = self.fill(&mut hall, timeout) {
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

    fn fill(&self, hall: &mut Hall, timeout: Duration) -> Result<()> {
        self.make_room()?;
        let (mut last_arrival, mut last_word) = (Instant::now(), Instant::now());
        while hall.seated.len() + 1 < self.size {
            let seated = hall.seated.len();
            self.serve(hall, timeout / 16).map_err(could_not_meet)?;
            if hall.seated.len() > seated {
                last_arrival = Instant::now();
            } else if last_arrival.elapsed() > timeout - timeout / 8 {
                return Err(self.absentees(hall));
            }
            let is_time_to_speak = last_word.elapsed() > timeout / 8;
            if is_time_to_speak || hall.seated.len() + 1 == self.size {
                hall.count_heads()?;
            }
            if is_time_to_speak {
                hall.tell_all(&Admission::Waiting);
                last_word = Instant::now();
            }
        }
        Ok(())
    }

    fn make_room(&self) -> Result<()> {
        let needed = (2 * self.size + 2 * MOST_STRANGERS) as u64;
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(could_not_meet)?;
        if hard < 2 * self.size as u64 {
            return Err(could_not_meet(format!(
                "{} ranks need {needed} open files, and the limit is {hard}",
                self.size
            ))
            .with_remedy("a higher `ulimit -Hn`"));
        }
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed).min(hard), hard).map_err(could_not_meet)?;
        listen(&self.listener, Backlog::MAXCONN).map_err(could_not_meet)?;
        self.listener.set_nonblocking(true).map_err(could_not_meet)
    }

    /// Waits up to `pause` for something to do, and does it without blocking.
    fn serve(&self, hall: &mut Hall, pause: Duration) -> io::Result<()> {
        let sockets =
            hall.strangers.iter().map(|stranger| stranger.stream.as_fd()).chain([self.listener.as_fd()]);
        let mut sockets: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sockets, PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX));
        let is_ready: Vec<_> = sockets.iter().map(|socket| socket.any().unwrap_or(true)).collect();
        for (stranger, is_ready) in std::mem::take(&mut hall.strangers).into_iter().zip(is_ready) {
            if is_ready { self.hear(stranger, hall) } else { hall.strangers.push_back(stranger) }
        }
        for stream in self.listener.incoming().take(MOST_STRANGERS / 8).map_while(io::Result::ok) {
            let challenge = random().map_err(io::Error::other)?;
            if greet(&stream, &challenge).is_ok() {
                hall.strangers.push_back(Stranger { stream, challenge, knock: [0; KNOCK_LEN], filled: 0 });
            }
            if hall.strangers.len() > MOST_STRANGERS {
                hall.strangers.pop_front();
            }
        }
        Ok(())
    }

    fn hear(&self, mut stranger: Stranger, hall: &mut Hall) {
        match stranger.stream.read(&mut stranger.knock[stranger.filled..]) {
            Ok(count @ 1..) => stranger.filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            _ => return,
        }
        if stranger.filled < KNOCK_LEN {
            return hall.strangers.push_back(stranger);
        }
        let Stranger { mut stream, challenge, knock, .. } = stranger;
        let has_a_seat = |hello: &Hello| {
            hall.seated.len() + 1 < self.size
                && hello
                    .rank
                    .is_none_or(|rank| (1..self.size).contains(&rank) && !hall.ranks_taken.contains(&rank))
        };
        let Some((hello, answer)) =
            self.key.answer(&challenge, &knock).filter(|(hello, _)| has_a_seat(hello))
        else {
            hall.turned_away += 1;
            let _ = stream.write_all(&[0; super::handshake::PROOF_LEN]);
            return;
        };
        if stream.write_all(&answer).and_then(|()| stream.set_nonblocking(false)).is_err() {
            return;
        }
        if !hello.is_lifeline {
            hall.entering.insert(hello.guest, stream);
        } else if let Some(messages) = hall.entering.remove(&hello.guest) {
            hall.ranks_taken.extend(hello.rank);
            hall.seated.push((hello, messages, stream));
        }
    }

    fn absentees(&self, hall: &Hall) -> Error {
        let count = self.size - 1 - hall.seated.len();
        let mut cause = if hall.seated.iter().any(|(hello, ..)| hello.rank.is_none()) {
            format!("{count} of {} did not arrive", self.size)
        } else {
            let absent = (1..self.size).filter(|rank| !hall.ranks_taken.contains(rank));
            let absent: Vec<_> = absent.take(16).map(|rank| format!("rank {rank}")).collect();
            format!(
                "{}{} did not arrive",
                absent.join(", "),
                if count > absent.len() { " and more" } else { "" }
            )
        };
        if hall.turned_away > 0 {
            cause += &format!(
                "; {} connections of another job or with other settings were turned away",
                hall.turned_away
            );
        }
        let address = self.listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
        could_not_meet(cause)
            .with_remedy(format!("check that they started and can reach {address}, or raise the timeout"))
    }
}

impl Hall {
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

fn greet(mut stream: &TcpStream, challenge: &Nonce) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    stream.write_all(&[&MAGIC[..], challenge].concat())
}
