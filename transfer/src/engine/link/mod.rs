//! An engine's connection to one peer, with its rails and the transfers on them.
//!
//! A transfer has two ends. The [responder] issued the ticket, and the [requester] holds it and posts the work. A
//! responder's pages are out of the peer's reach in one of two ways: the requester has said that it is finished, or
//! the queue pairs through which it could reach them are destroyed.

mod copying;
mod posting;
mod rail;
mod requester;
mod responder;

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use self::copying::Copier;
use self::rail::Rail;
use self::requester::{Permit, Requester};
use self::responder::Responder;
use super::control::{Control, Greeting, Message, Process, VERSION};
use super::peer::Identity;
use super::resources::Resources;
use super::transfer::Completion;
use super::{Pages, PathStats, Region, adapters};
use crate::{Error, ErrorKind, Result};

/// A peer that has been silent for this part of the timeout is asked for a sign of life.
const PINGS_PER_TIMEOUT: u32 = 4;

/// This engine's end of a transfer, with the ticket's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Requester(u64),
    Responder(u64),
}

/// A transfer whose pages nothing uses any more.
pub(super) struct Ended {
    pages: Pages,
    completion: Arc<Completion>,
    outcome: Result<()>,
}

impl Ended {
    /// No task is woken before all have their outcomes, since one that dropped another would wait for it in vain.
    pub fn publish(all: Vec<Self>) {
        let set = |Self { pages, completion, outcome }| {
            // A caller that learns the outcome may take its memory back at once.
            drop(pages);
            completion.set(outcome)
        };
        Vec::from_iter(all.into_iter().flat_map(set)).into_iter().for_each(std::task::Waker::wake);
    }
}

/// Why a `Ping` was sent.
enum Question {
    IsAlive,
    /// Whether the ticket of this number, which has not been announced, was ever issued.
    WasIssued(u64),
    /// Whether the ticket of this number was revoked before its requester stopped.
    WasRevoked(u64),
}

pub(super) struct Link {
    pub identity: Arc<Identity>,
    pub ended: Vec<Ended>,
    resources: Arc<Resources>,
    scratch: Region,
    control: Control,
    greeting: Option<Greeting>,
    /// Whether the peer connected to this engine, and `accept` is yet to be told.
    is_unannounced: bool,
    // The rails drop before the transfers, whose pages they may be using.
    rails: Vec<Rail>,
    /// None unless this process can copy from the peer.
    copier: Option<Copier>,
    requesters: HashMap<u64, Requester>,
    responders: HashMap<u64, Responder>,
    /// The peer's tickets that have not been used.
    permits: HashMap<u64, Permit>,
    /// The tickets that were used and cancelled before they were announced.
    abandoned: HashSet<u64>,
    /// Whether a copy from a GPU has failed where the adapters may succeed.
    avoids_gpu_copies: bool,
    last_issued: u64,
    last_permit: u64,
    /// The requesters that have segments to post, the oldest first.
    unposted: VecDeque<u64>,
    /// When a request last completed, or the rails were last idle.
    progressed_at: Instant,
    /// The pings that have no answer yet, with the times at which they were sent.
    questions: VecDeque<(Question, Instant)>,
    heard_at: Instant,
}

impl Link {
    pub fn new(
        id: u64,
        stream: TcpStream,
        is_incoming: bool,
        resources: Arc<Resources>,
        scratch: Region,
    ) -> Result<Self> {
        let failed = |cause| Error::system("set up a peer's connection", cause);
        let address = stream.peer_addr().map_err(failed)?;
        let mut control = Control::new(stream).map_err(failed)?;
        let process =
            Process { machine: resources.machine.clone(), id: std::process::id(), mark: resources.mark };
        control.send(&Message::Version(VERSION));
        control.send(&Message::Greeting(Greeting {
            link: id,
            host: resources.host.clone(),
            ports: resources.port_names(),
            scratch: scratch.remote(),
            process: resources.uses_shared_memory.then_some(process),
        }));
        Ok(Self {
            identity: Arc::new(Identity {
                link: id,
                address,
                host: Default::default(),
                loss: Default::default(),
            }),
            ended: Vec::new(),
            resources,
            scratch,
            control,
            greeting: None,
            is_unannounced: is_incoming,
            rails: Vec::new(),
            copier: None,
            requesters: HashMap::new(),
            responders: HashMap::new(),
            permits: HashMap::new(),
            abandoned: HashSet::new(),
            avoids_gpu_copies: false,
            last_issued: 0,
            last_permit: 0,
            unposted: VecDeque::new(),
            progressed_at: Instant::now(),
            questions: VecDeque::new(),
            heard_at: Instant::now(),
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.control.descriptor()
    }

    pub fn is_lost(&self) -> bool {
        self.identity.loss.get().is_some()
    }

    /// Returns true once, when a peer that connected to this engine has greeted it.
    pub fn take_arrival(&mut self) -> bool {
        self.greeting.is_some() && std::mem::take(&mut self.is_unannounced)
    }

    /// Whether pages can be moved, or `None` while that is not known. With `needs_all`, every rail has to be settled.
    pub fn readiness(&self, needs_all: bool) -> Option<Result<()>> {
        self.greeting.as_ref()?;
        let has_a_path = self.copier.is_some() || self.rails.iter().any(Rail::is_up);
        let is_settled = !self.rails.iter().any(Rail::is_connecting);
        if has_a_path {
            (is_settled || !needs_all).then_some(Ok(()))
        } else {
            is_settled.then(|| Err(self.lack_of_rails()))
        }
    }

    pub fn paths(&self) -> Vec<PathStats> {
        self.rails
            .iter()
            .map(|rail| PathStats { is_up: rail.is_up(), ..rail.stats.clone() })
            .chain(self.copier.as_ref().map(Copier::stats))
            .collect()
    }

    /// Sends what is waiting, and acts on the messages that have arrived.
    pub fn exchange(&mut self) {
        self.control.flush();
        let (messages, failure) = self.control.receive();
        if !messages.is_empty() {
            self.heard_at = Instant::now();
        }
        for message in messages {
            if !self.is_lost() {
                self.act_on(message);
            }
        }
        match failure {
            Some(cause) if cause.kind() == std::io::ErrorKind::InvalidData => self.lose_to_protocol(),
            Some(_) => {
                self.lose_peer("ended, or its connection broke", "look at its log and its exit status")
            }
            None => {}
        }
    }

    fn act_on(&mut self, message: Message) {
        match message {
            Message::Version(VERSION) => {}
            Message::Greeting(greeting) if self.greeting.is_none() => self.greet(greeting),
            Message::Version(_) | Message::Greeting(_) => self.lose_to_protocol(),
            Message::Rail { index, epoch, news } => self.follow_rail(index, epoch, news),
            Message::Issued { number, is_write, pages, reach } => {
                self.note_permit(number, Permit { is_write, pages, reach })
            }
            Message::Revoked { number } => self.obey_revocation(number),
            Message::Fetch { number, pages } => self.start_fetch(number, pages),
            Message::Fetched { number, outcome } => self.note_fetched(number, outcome),
            Message::Finished { number, outcome } => self.note_finished(number, outcome),
            Message::Ping => self.control.send(&Message::Pong),
            Message::Pong => match self.questions.pop_front() {
                Some((Question::WasIssued(number), _)) => self.give_up_on_permit(number),
                Some((Question::WasRevoked(number), _)) => self.conclude(number),
                Some((Question::IsAlive, _)) | None => {}
            },
            Message::Leave => self.lose_peer("left", "connect again once it is back"),
        }
    }

    fn greet(&mut self, greeting: Greeting) {
        if greeting.scratch.windows.len() != greeting.ports.len() {
            return self.lose_to_protocol();
        }
        let ports = self.resources.port_names();
        // Both ends have to number the rails alike.
        let pairs = if self.identity.link < greeting.link {
            adapters::pair_up(&ports, &greeting.ports)
        } else {
            adapters::pair_up(&greeting.ports, &ports)
                .into_iter()
                .map(|(theirs, ours)| (ours, theirs))
                .collect()
        };
        for (index, (ours, theirs)) in pairs.into_iter().enumerate() {
            let mut rail =
                Rail::new(index, ours, theirs, (ports[ours].clone(), greeting.ports[theirs].clone()));
            rail.reconnect(&self.resources, &mut self.control);
            self.rails.push(rail);
        }
        self.copier = Copier::probe(&self.resources, &greeting);
        self.identity.host.get_or_init(|| greeting.host.clone());
        self.greeting = Some(greeting);
    }

    fn remote_adapters(&self) -> usize {
        self.greeting.as_ref().map_or(0, |greeting| greeting.ports.len())
    }

    fn ask(&mut self, question: Question) {
        self.control.send(&Message::Ping);
        self.questions.push_back((question, Instant::now()));
    }

    /// When the peer is to be asked for a sign of life, or has failed to give one.
    fn liveness_deadline(&self) -> Instant {
        let interval = self.resources.timeout / PINGS_PER_TIMEOUT;
        match self.questions.front() {
            Some(&(_, asked_at)) => asked_at.max(self.heard_at) + (self.resources.timeout - interval),
            None => self.heard_at + interval,
        }
    }

    /// When [`do_what_is_due`](Self::do_what_is_due) has work next.
    pub fn next_deadline(&self) -> Instant {
        let copy = self.copier.as_ref().and_then(Copier::busy_since);
        [copy, self.rail_deadline()].into_iter().flatten().fold(self.liveness_deadline(), Instant::min)
    }

    pub fn do_what_is_due(&mut self, now: Instant) {
        // If this process was stopped, what it seems to have waited for in vain may have come meanwhile.
        self.exchange();
        self.drive_rails();
        self.copy_some();
        self.tend_rails(now);
        if now < self.liveness_deadline() {
            return;
        }
        if self.questions.is_empty() {
            self.ask(Question::IsAlive);
            self.copier.iter_mut().for_each(Copier::sweep);
        } else {
            let silence = format!("has not answered for {:.1?}", now - self.heard_at);
            self.lose_peer(
                &silence,
                "see whether its process is stopped or its host is down, or raise the timeout",
            );
        }
    }

    /// Starts to cancel a transfer. It ends once the peer has agreed and nothing is in flight.
    pub fn cancel(&mut self, end: End) {
        match end {
            End::Requester(number) => self.stop(number, cancelled()),
            End::Responder(number) => self.revoke(number),
        }
    }

    /// Ends a cancelled transfer now, without the peer's help.
    pub fn fence(&mut self, end: End) {
        match end {
            End::Requester(number) => self.abandon(number),
            End::Responder(number) => self.shut_out(number),
        }
    }

    pub fn leave(&mut self, cause: Error) {
        self.lose(cause);
        self.control.send(&Message::Leave);
        self.control.close();
    }

    fn lose_peer(&mut self, what_it_did: &str, remedy: &str) {
        let message = format!("lost the peer {}: it {what_it_did}", self.identity);
        self.lose(Error::new(ErrorKind::PeerLost, message).with_remedy(remedy));
    }

    fn lose_to_protocol(&mut self) {
        self.lose_peer("speaks another version of the protocol", "the same release at both ends");
    }

    fn lose(&mut self, cause: Error) {
        // Once its queue pairs are gone, nothing of the peer's can land. Only then may the loss be known.
        self.rails.clear();
        self.copier = None;
        self.unposted.clear();
        let cause = self.identity.loss.get_or_init(|| cause);
        let requesters = self.requesters.drain().map(|(_, requester)| requester.end(Err(cause.clone())));
        let responders = self.responders.drain().map(|(_, responder)| responder.end(Err(cause.clone())));
        self.ended.extend(requesters.chain(responders));
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the transfer was cancelled")
}
