//! The end of a transfer that issued its ticket.

use std::sync::Arc;

use super::copying::Copier;
use super::{End, Ended, Link, cancelled};
use crate::engine::control::Message;
use crate::engine::pages::RemotePages;
use crate::engine::ticket::Direction;
use crate::engine::transfer::Completion;
use crate::engine::{Pages, Ticket};
use crate::{ErrorKind, Result};

pub(super) struct Responder {
    pub pages: Pages,
    direction: Direction,
    is_revoked: bool,
    completion: Arc<Completion>,
}

impl Responder {
    pub fn end(self, outcome: Result<()>) -> Ended {
        Ended { pages: self.pages, completion: self.completion, outcome }
    }
}

impl Link {
    pub fn issue(&mut self, direction: Direction, pages: Pages) -> Result<(Ticket, Arc<Completion>)> {
        let link = self.greeting.as_ref().expect("a peer is handed out after its greeting").link;
        let number = self.last_issued + 1;
        self.control.try_send(&Message::Issued {
            number,
            is_write: direction == Direction::Write,
            pages: pages.remote(),
            reach: self.copier.as_ref().map(Copier::reach).unwrap_or_default(),
        })?;
        self.last_issued = number;
        let ticket = Ticket { link, number, direction, bytes: pages.bytes() };
        let completion = Arc::<Completion>::default();
        self.responders.insert(
            number,
            Responder { pages, direction, is_revoked: false, completion: completion.clone() },
        );
        Ok((ticket, completion))
    }

    pub(super) fn revoke(&mut self, number: u64) {
        if let Some(responder) = self.responders.get_mut(&number).filter(|it| !it.is_revoked) {
            responder.is_revoked = true;
            self.control.send(&Message::Revoked { number });
            self.stop_copying(End::Responder(number));
        }
    }

    /// Ends a revoked transfer whose requester has not answered. That reads the revocation before it can connect a new
    /// queue pair.
    pub(super) fn shut_out(&mut self, number: u64) {
        if self.responders.contains_key(&number) {
            (0..self.rails.len()).for_each(|index| self.reset_rail(index, None));
            self.note_finished(number, Err(cancelled()));
        }
    }

    pub(super) fn start_fetch(&mut self, number: u64, from: RemotePages) {
        let remote_adapters = self.remote_adapters();
        let Some(responder) = self.responders.get(&number).filter(|it| !it.is_revoked) else { return };
        match (&mut self.copier, responder.direction, responder.pages.segments(&from, remote_adapters)) {
            (Some(copier), Direction::Write, Ok(segments)) => {
                copier.start(End::Responder(number), from.regions, segments)
            }
            _ => self.lose_to_protocol(),
        }
    }

    pub(super) fn note_finished(&mut self, number: u64, outcome: Result<()>) {
        let Some(responder) = self.responders.remove(&number) else { return };
        self.stop_copying(End::Responder(number));
        let outcome = outcome.map_err(|error| match error.kind() {
            ErrorKind::Cancelled if responder.is_revoked => cancelled(),
            _ => error.within(format_args!("at the peer {}", self.identity)),
        });
        self.ended.push(responder.end(outcome));
    }
}
