//! The end of a transfer that holds its ticket, and so starts it.

use std::sync::Arc;

use super::copying::Copier;
use super::posting::Posting;
use super::{End, Ended, Link, Question, cancelled};
use crate::engine::control::{Message, Reach};
use crate::engine::pages::RemotePages;
use crate::engine::ticket::Direction;
use crate::engine::transfer::Completion;
use crate::engine::{Pages, Ticket};
use crate::{Error, ErrorKind, Result};

/// What a ticket of the peer's allows.
pub(super) struct Permit {
    pub is_write: bool,
    pub pages: RemotePages,
    /// What the peer can copy from this process.
    pub reach: Reach,
}

pub(super) struct Requester {
    pub pages: Pages,
    pub direction: Direction,
    pub phase: Phase,
    /// Why it stops early. Nothing more is posted once this is set.
    pub failure: Option<Error>,
    completion: Arc<Completion>,
}

pub(super) enum Phase {
    /// The ticket came faster than the message that announces it.
    AwaitingPermit,
    /// The adapters move the pages.
    Posting(Posting),
    /// This process copies the peer's pages, or has copied them and asks whether they were still on offer.
    Copying(RemotePages),
    /// The peer copies into these pages.
    AwaitingFetch(RemotePages),
    /// The peer has been told to stop copying.
    Withdrawn,
}

impl Requester {
    pub fn end(self, outcome: Result<()>) -> Ended {
        Ended { pages: self.pages, completion: self.completion, outcome }
    }
}

impl Link {
    pub fn request(&mut self, ticket: &Ticket, pages: Pages) -> Result<Arc<Completion>> {
        let number = ticket.number;
        if self.requesters.contains_key(&number) || self.abandoned.contains(&number) {
            return Err(
                Error::invalid("could not use a ticket twice").with_remedy("a new ticket for each transfer")
            );
        }
        if number > self.last_permit {
            self.exchange();
            self.identity.loss.get().cloned().map_or(Ok(()), Err)?;
        }
        let completion = Arc::<Completion>::default();
        let (direction, phase) = (ticket.direction, Phase::AwaitingPermit);
        self.requesters.insert(
            number,
            Requester { pages, direction, phase, failure: None, completion: completion.clone() },
        );
        match self.permits.remove(&number) {
            Some(permit) => self.begin(number, permit, true),
            None if number > self.last_permit => self.ask(Question::WasIssued(number)),
            None => self.give_up_on_permit(number),
        }
        Ok(completion)
    }

    pub(super) fn note_permit(&mut self, number: u64, permit: Permit) {
        self.last_permit = number;
        match self.requesters.get(&number) {
            Some(Requester { phase: Phase::AwaitingPermit, .. }) => self.begin(number, permit, true),
            _ if self.abandoned.remove(&number) => {
                self.control.send(&Message::Finished { number, outcome: Err(cancelled()) })
            }
            _ => _ = self.permits.insert(number, permit),
        }
    }

    /// Ends a transfer whose ticket stands for nothing.
    pub(super) fn give_up_on_permit(&mut self, number: u64) {
        self.abandoned.remove(&number);
        let Some(Requester { phase: Phase::AwaitingPermit, .. }) = self.requesters.get(&number) else {
            return;
        };
        let message = format!(
            "the peer {} does not expect this transfer: its ticket was cancelled or used",
            self.identity
        );
        let error = Error::new(ErrorKind::Cancelled, message).with_remedy("a new ticket for each transfer");
        self.ended.extend(self.requesters.remove(&number).map(|requester| requester.end(Err(error))));
    }

    fn begin(&mut self, number: u64, permit: Permit, may_copy: bool) {
        match self.choose_path(number, permit, may_copy) {
            Ok(phase) => {
                self.requesters.entry(number).and_modify(|requester| requester.phase = phase);
                self.review_posting(number);
            }
            Err(error) => self.finish(number, Err(error)),
        }
    }

    fn choose_path(&mut self, number: u64, permit: Permit, may_copy: bool) -> Result<Phase> {
        let requester = &self.requesters[&number];
        requester.failure.clone().map_or(Ok(()), Err)?;
        if permit.is_write != (requester.direction == Direction::Write) {
            return Err(Error::invalid("could not use a ticket: it is damaged"));
        }
        let segments = requester.pages.segments(&permit.pages, self.remote_adapters())?;
        let reach = match permit.is_write {
            _ if !may_copy => Reach::default(),
            true => permit.reach,
            false => self.copier.as_ref().map(Copier::reach).unwrap_or_default(),
        };
        let ours = (reach != Reach::default() && !segments.is_empty()).then(|| requester.pages.remote());
        let is_avoided = |ours: &RemotePages| {
            self.avoids_gpu_copies
                && ours.regions.iter().chain(&permit.pages.regions).any(|region| region.gpu.is_some())
        };
        if let Some(ours) = ours.filter(|ours| !is_avoided(ours)) {
            if permit.is_write && reach.covers(&ours, &permit.pages) {
                self.control.try_send(&Message::Fetch { number, pages: ours })?;
                return Ok(Phase::AwaitingFetch(permit.pages));
            }
            if let Some(copier) =
                self.copier.as_mut().filter(|_| !permit.is_write && reach.covers(&permit.pages, &ours))
            {
                copier.start(End::Requester(number), permit.pages.regions.clone(), segments);
                return Ok(Phase::Copying(permit.pages));
            }
        }
        if self.rails.is_empty() && !segments.is_empty() {
            return Err(self.lack_of_rails());
        }
        Ok(Phase::Posting(self.start_posting(number, permit.pages.regions, segments)))
    }

    pub(super) fn obey_revocation(&mut self, number: u64) {
        let error =
            Error::new(ErrorKind::Cancelled, format!("the peer {} cancelled the transfer", self.identity));
        if self.permits.remove(&number).is_some() {
            self.control.send(&Message::Finished { number, outcome: Err(error) });
        } else {
            self.stop(number, error);
        }
    }

    /// Fails a transfer. It ends once nothing uses its pages.
    pub(super) fn stop(&mut self, number: u64, error: Error) {
        let Some(requester) = self.requesters.get_mut(&number).filter(|it| it.failure.is_none()) else {
            return;
        };
        requester.failure = Some(error.clone());
        match requester.phase {
            Phase::AwaitingPermit | Phase::Withdrawn => {}
            Phase::Posting(_) => self.review_posting(number),
            Phase::Copying(_) => self.finish(number, Err(error)),
            Phase::AwaitingFetch(_) => {
                requester.phase = Phase::Withdrawn;
                self.control.send(&Message::Finished { number, outcome: Err(error) });
                self.ask(Question::WasRevoked(number));
            }
        }
    }

    /// Ends a stopped transfer without waiting for the peer or the adapters.
    pub(super) fn abandon(&mut self, number: u64) {
        while let Some(index) = self.rails.iter().position(|rail| rail.carries(number)) {
            self.reset_rail(index, None);
        }
        // What is left has nothing in flight. The peer has been told of it, or has not announced its ticket.
        if let Some(mut requester) = self.requesters.remove(&number) {
            if matches!(requester.phase, Phase::AwaitingPermit) {
                self.abandoned.insert(number);
            }
            let error = requester.failure.take().unwrap_or_else(cancelled);
            self.ended.push(requester.end(Err(error)));
        }
    }

    pub(super) fn note_fetched(&mut self, number: u64, outcome: Result<()>) {
        if let Some(Requester { phase: Phase::AwaitingFetch(_), .. }) = self.requesters.get(&number) {
            self.finish_copy(number, outcome);
        }
    }

    /// As [`finish`](Self::finish). Only a copy shows whether CUDA IPC works between two GPUs, so where it does not, the
    /// transfer starts again on the adapters.
    pub(super) fn finish_copy(&mut self, number: u64, outcome: Result<()>) {
        let is_out_of_reach = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
        let requester =
            self.requesters.get_mut(&number).filter(|_| is_out_of_reach && !self.rails.is_empty());
        let Some(requester) = requester else { return self.finish(number, outcome) };
        let is_write = requester.direction == Direction::Write;
        match std::mem::replace(&mut requester.phase, Phase::AwaitingPermit) {
            Phase::Copying(pages) | Phase::AwaitingFetch(pages) => {
                self.avoids_gpu_copies = true;
                self.begin(number, Permit { is_write, pages, reach: Reach::default() }, false)
            }
            _ => self.finish(number, outcome),
        }
    }

    /// Ends a transfer within a host, now that the peer has acted on all that was sent before.
    pub(super) fn conclude(&mut self, number: u64) {
        match self.requesters.get(&number).map(|requester| &requester.phase) {
            Some(Phase::Copying(_)) => self.finish(number, Ok(())),
            Some(Phase::Withdrawn) => self.abandon(number),
            _ => {}
        }
    }

    /// Ends a transfer that has nothing in flight, and tells the peer.
    pub(super) fn finish(&mut self, number: u64, outcome: Result<()>) {
        let Some(requester) = self.requesters.remove(&number) else { return };
        self.stop_copying(End::Requester(number));
        self.control.send(&Message::Finished { number, outcome: outcome.clone() });
        self.ended.push(requester.end(outcome));
    }
}
