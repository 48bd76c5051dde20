//! From rounds of messages to the steps that the executor runs and the checker proves.
//!
//! All signals are messages in a link's ring. Besides those with payload there are four empty ones:
//!
//! | Signal | Says | Sent |
//! |---|---|---|
//! | clear | You may write into my memory | First in a call, to each link that will |
//! | arrived | I have written | After each pushed or written message |
//! | ready | You may read my memory | For each pulled message |
//! | done | I have read | Last in a call, unless a later message has implied it |
//!
//! Between GPUs a message with payload has no fence, and so implies nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Message, Piece, Place, Protocol, Round, Space, Transfer};
use crate::Layout;

/// An ordered connection to a peer: a ring each way, and on an adapter a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Link {
    pub peer: usize,
    pub port: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub place: Place,
    pub len: usize,
}

/// A location in this rank's memory, or in that of a rank that shares memory with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub rank: usize,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Waits for room in the peer's ring, and puts a message there. It announces the link's earlier writes.
    Post {
        link: Link,
        from: Vec<Span>,
    },
    /// Waits for the link's next message, and copies it out or reduces it `with` another operand.
    Take {
        link: Link,
        to: Vec<Span>,
        with: Option<Place>,
    },
    /// Makes what the link's adapter wrote visible to a GPU's copies and reductions.
    Acquire {
        link: Link,
    },
    Copy {
        from: Address,
        to: Address,
        len: usize,
    },
    Reduce {
        from: Address,
        with: Place,
        to: Place,
        len: usize,
    },
    /// Turns sums into averages.
    Divide {
        place: Place,
        len: usize,
        divisor: u32,
    },
    /// Starts an RDMA write.
    Write {
        link: Link,
        from: Place,
        to: Place,
        len: usize,
    },
    /// Waits until the link's writes have read their sources.
    Flush {
        link: Link,
    },
}

/// One rank's part of a call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub steps: Vec<Step>,
    pub links: BTreeSet<Link>,
    /// The spaces that the peer of a link needs a key to.
    pub exports: BTreeSet<(Link, Space)>,
    /// For each space, whether a peer or an adapter reaches into it.
    pub is_exposed: [bool; Space::COUNT],
    /// For each space, the end of the last byte that is used.
    pub extent: [usize; Space::COUNT],
    /// For a program that runs [in place](Self::make_in_place), where the caller's input starts in its output.
    pub input_in_output: Option<usize>,
}

impl Program {
    pub fn lower(rounds: &[Round], layout: &Layout, rank: usize) -> Self {
        let mut lowering = Lowering { layout, rank, program: Self::default(), outstanding: BTreeMap::new() };
        lowering.open(rounds);
        for round in rounds {
            match round.bounce {
                Some(bounce) => lowering.bounced_round(round, bounce),
                None => lowering.round(round),
            }
        }
        lowering.close();
        lowering.program
    }
}

/// Whether the receiver of a message with this `payload` learns that all its sender's earlier steps are done.
pub(crate) fn is_fenced(layout: &Layout, payload: &[Span]) -> bool {
    layout.is_on_host() || payload.is_empty()
}

/// The signals and flushes that a link still needs before the call ends.
#[derive(Clone, Copy, Default)]
struct Outstanding {
    take_clear: bool,
    post_done: bool,
    take_done: bool,
    flush: bool,
}

pub(super) struct Lowering<'a> {
    layout: &'a Layout,
    pub rank: usize,
    pub program: Program,
    outstanding: BTreeMap<Link, Outstanding>,
}

/// A transfer, with what both its ends work out about it.
#[derive(Clone, Copy)]
struct Routed<'a> {
    link: Link,
    protocol: Protocol,
    message: &'a Message,
}

impl Routed<'_> {
    fn needs_clear(&self) -> bool {
        matches!(self.protocol, Protocol::Push | Protocol::Write)
    }

    /// Where the adapter puts a piece.
    fn landing(&self, piece: &Piece) -> Place {
        self.message.fold.map_or(piece.to, |fold| fold.landing)
    }
}

impl Lowering<'_> {
    fn route<'t>(&self, transfers: &'t [Transfer]) -> Vec<Routed<'t>> {
        let route = |Transfer { peer, message, .. }: &'t Transfer| {
            let port = if self.layout.are_near(self.rank, *peer) {
                0
            } else if message.lands_in_nic() {
                self.layout.port_on_rail(self.rank, *peer, self.layout.nic_memory_rail())
            } else {
                message.port
            };
            let protocol = message.protocol(self.layout, self.rank, *peer);
            Routed { link: Link { peer: *peer, port }, protocol, message }
        };
        transfers.iter().map(route).collect()
    }

    fn open(&mut self, rounds: &[Round]) {
        let mut cleared = BTreeSet::new();
        for round in rounds.iter().filter(|round| round.bounce.is_none()) {
            for receive in self.route(&round.receives) {
                if receive.needs_clear() && cleared.insert(receive.link) {
                    self.post(receive.link, Vec::new());
                }
            }
            for send in self.route(&round.sends) {
                self.outstanding(send.link).take_clear |= send.needs_clear();
            }
        }
    }

    fn round(&mut self, round: &Round) {
        let (sends, receives) = (self.route(&round.sends), self.route(&round.receives));
        let by = |protocol| sends.iter().filter(move |send| send.protocol == protocol);
        by(Protocol::Eager)
            .chain(by(Protocol::Write))
            .chain(by(Protocol::Pull))
            .for_each(|send| self.send(send));

        // Copies of one source follow each other with no wait between them, so that it is read once.
        by(Protocol::Push).for_each(|send| self.await_clear(send.link));
        by(Protocol::Push).for_each(|send| self.send(send));
        let is_pushed_too = |local: &&Routed| {
            local.protocol == Protocol::Local
                && by(Protocol::Push).any(|send| send.message.pieces[0].from == local.message.pieces[0].from)
        };
        let (fused, others) = receives.split_at(receives.iter().take_while(is_pushed_too).count());
        fused.iter().for_each(|local| self.receive(local));
        by(Protocol::Push).for_each(|send| self.post(send.link, Vec::new()));

        // Some signals are taken ahead, so that the reductions into one result run with no wait between them.
        let mut written_rails = BTreeMap::new();
        for receive in others {
            if self.is_signalled_ahead(receive) {
                self.take(receive.link, Vec::new(), None);
                let Link { peer, port } = receive.link;
                if receive.protocol == Protocol::Write {
                    written_rails.insert(self.layout.rail(self.rank, peer, port), receive.link);
                }
            }
        }
        self.program.steps.extend(written_rails.into_values().map(|link| Step::Acquire { link }));
        others.iter().for_each(|receive| self.receive(receive));
        // This comes after the receives. The peer sent this round's messages before it read, so they do not imply its
        // "done".
        by(Protocol::Pull).for_each(|send| self.outstanding(send.link).take_done = true);
    }

    /// On a GPU all are, so that it needs one phase of work and one flush for a round.
    fn is_signalled_ahead(&self, receive: &Routed) -> bool {
        match receive.protocol {
            Protocol::Local | Protocol::Eager => false,
            _ if !self.layout.is_on_host() => true,
            protocol => protocol == Protocol::Pull && receive.message.fold.is_some(),
        }
    }

    fn send(&mut self, send: &Routed) {
        let (link, pieces) = (send.link, &send.message.pieces);
        pieces.iter().for_each(|piece| self.uses(piece.from, piece.len));
        match send.protocol {
            Protocol::Eager => {
                self.post(
                    link,
                    pieces.iter().map(|piece| Span { place: piece.from, len: piece.len }).collect(),
                );
            }
            Protocol::Pull => {
                pieces.iter().for_each(|piece| self.export(link, piece.from));
                self.post(link, Vec::new());
            }
            Protocol::Write => {
                self.await_clear(link);
                for piece in pieces {
                    self.program.is_exposed[piece.from.space as usize] = true;
                    let from = piece.from;
                    let to = send.landing(piece);
                    let len = piece.len;
                    self.program.steps.push(Step::Write { link, from, to, len });
                }
                self.outstanding(link).flush = true;
                self.post(link, Vec::new());
            }
            Protocol::Push | Protocol::Local => {
                for &Piece { from, to, len } in pieces {
                    let (from, to) = (self.own(from), Address { rank: link.peer, place: to });
                    self.program.steps.push(Step::Copy { from, to, len });
                }
            }
        }
    }

    fn receive(&mut self, receive: &Routed) {
        let link = receive.link;
        let Message { pieces, fold, .. } = receive.message;
        let with = fold.map(|fold| fold.with);
        for piece in pieces {
            [piece.to].into_iter().chain(with).for_each(|place| self.uses(place, piece.len));
        }
        if !matches!(receive.protocol, Protocol::Local | Protocol::Eager) && !self.is_signalled_ahead(receive)
        {
            self.take(link, Vec::new(), None);
        }
        match receive.protocol {
            Protocol::Eager => {
                let to = pieces.iter().map(|piece| Span { place: piece.to, len: piece.len }).collect();
                self.take(link, to, with);
            }
            Protocol::Local => {
                for piece in pieces {
                    self.uses(piece.from, piece.len);
                    self.fetch(self.own(piece.from), with, piece);
                }
            }
            Protocol::Pull => {
                for piece in pieces {
                    self.fetch(Address { rank: link.peer, place: piece.from }, with, piece);
                }
                self.outstanding(link).post_done = true;
            }
            Protocol::Push | Protocol::Write => {
                for piece in pieces {
                    let landing = receive.landing(piece);
                    self.uses(landing, piece.len);
                    self.export(link, landing);
                    if fold.is_some() {
                        self.fetch(self.own(landing), with, piece);
                    }
                }
            }
        }
    }

    fn close(&mut self) {
        let outstanding = self.outstanding.clone();
        let owing = |is_owed: fn(&Outstanding) -> bool| {
            outstanding.iter().filter(move |(_, outstanding)| is_owed(outstanding)).map(|(link, _)| *link)
        };
        owing(|outstanding| outstanding.post_done).for_each(|link| self.post(link, Vec::new()));
        owing(|outstanding| outstanding.take_done).for_each(|link| self.take(link, Vec::new(), None));
        self.program.steps.extend(owing(|outstanding| outstanding.flush).map(|link| Step::Flush { link }));
    }

    pub fn fetch(&mut self, from: Address, with: Option<Place>, &Piece { to, len, .. }: &Piece) {
        self.program.steps.push(match with {
            Some(with) => Step::Reduce { from, with, to, len },
            None => Step::Copy { from, to: self.own(to), len },
        });
    }

    pub fn post(&mut self, link: Link, from: Vec<Span>) {
        let is_fenced = is_fenced(self.layout, &from);
        self.outstanding(link).post_done &= !is_fenced;
        self.program.steps.push(Step::Post { link, from });
    }

    pub fn take(&mut self, link: Link, to: Vec<Span>, with: Option<Place>) {
        self.await_clear(link);
        let is_fenced = is_fenced(self.layout, &to);
        self.outstanding(link).take_done &= !is_fenced;
        self.program.steps.push(Step::Take { link, to, with });
    }

    fn await_clear(&mut self, link: Link) {
        if std::mem::take(&mut self.outstanding(link).take_clear) {
            self.program.steps.push(Step::Take { link, to: Vec::new(), with: None });
        }
    }

    fn outstanding(&mut self, link: Link) -> &mut Outstanding {
        self.program.links.insert(link);
        self.outstanding.entry(link).or_default()
    }

    pub fn own(&self, place: Place) -> Address {
        Address { rank: self.rank, place }
    }

    pub fn uses(&mut self, place: Place, len: usize) {
        let extent = &mut self.program.extent[place.space as usize];
        *extent = (*extent).max(place.offset + len);
    }

    pub fn export(&mut self, link: Link, place: Place) {
        self.program.is_exposed[place.space as usize] = true;
        self.program.exports.insert((link, place.space));
    }
}
