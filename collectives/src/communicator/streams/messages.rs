//! Messages between two ranks. The two connect through the job's relay at their first message each way, so that no
//! other rank takes part.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use railgauge_transfer::{Relay, Result};
use serde::{Deserialize, Serialize};

use super::connect::{HalfStream, Route, StreamInfo};
use crate::communicator::links::{Endpoint, LinkOptions};
use crate::communicator::operand::{Member, Operand};
use crate::executor::{Advance, Copier, StreamCursor, StreamLink};
use crate::schedule::Stream;
use crate::{Algorithm, Call, Collective, invalid};

/// A rank's links for messages. Several threads may each advance their own messages. It keeps no address of an
/// operand, so a message whose owner has gone touches nothing.
pub(in crate::communicator) struct Messages {
    endpoint: Endpoint,
    member: Member,
    pub relay: Relay,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues: HashMap<Route, Queue>,
    /// It is made for the first message.
    copier: Option<Copier>,
}

/// The messages of one route, which take the link in turn, and the parts of that link as they come together.
#[derive(Default)]
struct Queue {
    enqueued: u64,
    finished: u64,
    half: Option<HalfStream>,
    peers_half: Option<StreamInfo>,
    link: Option<StreamLink>,
    /// A queue pair can be reached only once its own end has connected.
    has_peer_connected: bool,
}

#[derive(Serialize, Deserialize)]
enum Notice {
    Half(Box<StreamInfo>),
    Connected { is_send: bool },
}

/// A send or a receive that is under way.
pub(in crate::communicator) struct Message {
    cursor: StreamCursor,
    /// How many messages of its route are before it.
    turn: u64,
}

impl Messages {
    pub fn new(endpoint: Endpoint, member: Member, relay: Relay) -> Self {
        Self { endpoint, member, relay, state: Mutex::default() }
    }

    /// Checks a call, and returns the operand that this rank uses.
    pub fn operand_of<'a>(&self, call: &Call, [input, output]: [Operand<'a>; 2]) -> Result<Operand<'a>> {
        let rank = self.member.rank;
        call.algorithm.unwrap_or(Algorithm::Direct).fits(call, &self.endpoint.layout)?;
        if rank != call.root && rank != call.receiver {
            return Err(invalid(format!("could not run {call}: this is rank {rank}"))
                .with_remedy("make the call only on the sender and the receiver"));
        }
        self.member.check(call, [input, output])?;
        Ok(if rank == call.root && !input.is_in_place() { input } else { output })
    }

    /// Gives a call that was [checked](Self::operand_of) its turn. It then has to be advanced to its end.
    pub fn enqueue(&self, call: &Call) -> Message {
        let stream = Stream::all_of(call, &self.endpoint.layout, self.member.rank)[0];
        let mut state = self.lock();
        let queue = state.queues.entry(Route { peer: stream.peer, is_send: stream.is_send }).or_default();
        queue.enqueued += 1;
        Message { cursor: StreamCursor::new(stream), turn: queue.enqueued - 1 }
    }

    /// Does a little of the message, and never waits.
    ///
    /// # Safety
    /// `operand` is the start of one that was checked against the message's call, and is borrowed.
    pub unsafe fn advance(&self, message: &mut Message, operand: *mut u8) -> Result<Advance> {
        let watch = self.relay.watch();
        watch.check()?;
        let route = Route { peer: message.cursor.stream.peer, is_send: message.cursor.stream.is_send };
        let state = &mut *self.lock();
        let queue = &state.queues[&route];
        if queue.finished != message.turn {
            return Ok(Advance::Stalled);
        }
        if !queue.is_connected() {
            self.connect(state, route)?;
            return message.cursor.stall(watch);
        }
        let queue = state.queues.get_mut(&route).expect("the message is in it");
        let (link, copier) = queue.link.as_mut().zip(state.copier.as_mut()).expect("it is connected");
        // SAFETY: the caller's promise, and it is this message's turn.
        let advance = unsafe { link.advance(&mut message.cursor, operand, copier, watch) }?;
        queue.finished += u64::from(advance == Advance::Over);
        Ok(advance)
    }

    /// Takes those steps towards the link of `route` that need no waiting.
    fn connect(&self, state: &mut State, route: Route) -> Result<()> {
        while let Some((peer, notice)) = self.relay.try_receive()? {
            match notice {
                Notice::Half(info) => {
                    let queue = state.queues.entry(Route { peer, is_send: !info.is_send }).or_default();
                    queue.peers_half = Some(*info);
                }
                Notice::Connected { is_send } => {
                    state.queues.entry(Route { peer, is_send: !is_send }).or_default().has_peer_connected =
                        true;
                }
            }
        }
        if state.copier.is_none() {
            state.copier = Some(Copier::new(self.member.memory)?);
        }
        let queue = state.queues.entry(route).or_default();
        if queue.half.is_none() && queue.link.is_none() {
            let options = LinkOptions { count: 1, uses_dc: false };
            let peers = (&[route.peer][..], route.is_send);
            let mut halves =
                self.endpoint.begin_streams(self.relay.watch(), peers, Collective::SendReceive, options)?;
            let (_, half, info) = halves.pop().expect("there is one for each peer");
            self.relay.send(route.peer, &Notice::Half(Box::new(info)))?;
            queue.half = Some(half);
        }
        if let Some(theirs) = queue.peers_half.take()
            && let Some(half) = queue.half.take()
        {
            queue.link = Some(self.endpoint.finish_stream(route.peer, half, theirs)?);
            self.relay.send(route.peer, &Notice::Connected { is_send: route.is_send })?;
        }
        Ok(())
    }

    pub fn connections(&self) -> usize {
        self.lock().queues.values().filter(|queue| queue.link.is_some()).count()
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let mut state = self.lock();
        let mut links = state.queues.values_mut().flat_map(|queue| &mut queue.link);
        links.try_fold(true, |are_idle, link| Ok(link.is_idle()? && are_idle))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no code of the caller's runs under the lock")
    }
}

impl Queue {
    fn is_connected(&self) -> bool {
        self.link.is_some() && self.has_peer_connected
    }
}
