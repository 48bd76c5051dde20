//! The calls whose traffic grows with the square of the ranks. Small amounts go through rank 0, which needs no
//! further open ports. Larger ones take the [overlay](super::overlay).

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::overlay::{Hop, sends_first};
use super::{Job, framing};
use crate::{Error, Result};

/// The most bytes of one call that rank 0 relays for all ranks together.
const MAX_RELAYED: usize = 16 << 20;
/// Packets are sent in frames of about this size, so that no rank holds two copies of all that it forwards.
const FRAME_LEN: usize = 16 << 10;

/// One serialised value, with its sender and receiver.
#[derive(Serialize, Deserialize)]
struct Packet<'a> {
    sender: usize,
    receiver: usize,
    #[serde(serialize_with = "as_bytes")]
    value: &'a [u8],
}

/// Serde would otherwise write a slice byte by byte.
fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Packets stored end to end. An allocation for each would double the memory of a large exchange.
#[derive(Default, Serialize, Deserialize)]
struct Frames(Vec<Vec<u8>>);

impl Frames {
    fn push(&mut self, packet: &Packet) -> Result<()> {
        const MAX_HEADER: usize = 16;
        let len = MAX_HEADER + packet.value.len();
        if self.0.last().is_none_or(|frame| frame.len() + len > FRAME_LEN) {
            self.0.push(Vec::with_capacity(len.max(FRAME_LEN.min(self.len()))));
        }
        let frame = self.0.last_mut().expect("there is one");
        postcard::to_io(packet, frame).map(drop).map_err(garbled)
    }

    fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Visits every packet, and frees each frame once it is read.
    fn drain(self, mut visit: impl FnMut(Packet) -> Result<()>) -> Result<()> {
        for frame in self.0 {
            let mut rest = &frame[..];
            while !rest.is_empty() {
                let (packet, after) = postcard::take_from_bytes(rest).map_err(garbled)?;
                visit(packet)?;
                rest = after;
            }
        }
        Ok(())
    }
}

/// The packets that a rank holds, sorted by where they go next.
struct Router {
    rank: usize,
    size: usize,
    /// The packets that wait for each hop. A packet takes the hop of each bit of its distance, from the lowest.
    waiting: Vec<Frames>,
    arrived: Frames,
}

impl Router {
    fn add(&mut self, frames: Frames) -> Result<()> {
        frames.drain(|packet| match (packet.receiver + self.size - self.rank) % self.size {
            0 => self.arrived.push(&packet),
            distance => self.waiting[distance.trailing_zeros() as usize].push(&packet),
        })
    }

    /// Sends the packets that wait for `hop`, and then an empty frame to end the round.
    fn send(&mut self, hop: usize, connection: &mut Connection) -> Result<()> {
        let frames = std::mem::take(&mut self.waiting[hop]);
        frames.0.into_iter().chain([Vec::new()]).try_for_each(|frame| connection.send_bytes(&frame))
    }

    fn receive(&mut self, connection: &mut Connection) -> Result<()> {
        loop {
            let frame = connection.receive_bytes()?;
            if frame.is_empty() {
                return Ok(());
            }
            self.add(Frames(vec![frame]))?;
        }
    }
}

impl Job {
    /// Gives every rank the value of rank 0. The other ranks' `value` is ignored. A large value of a large job
    /// spreads from rank to rank, as in [`exchange`](Self::exchange).
    ///
    /// # Errors
    /// Rank 0 gave none, or the job has failed.
    pub fn broadcast<V: Serialize + DeserializeOwned>(&mut self, value: Option<V>) -> Result<V> {
        if self.rank != 0 {
            return match self.call(|_, connections| connections[0].receive())? {
                Some(value) => Ok(value),
                None => {
                    let bytes = self.spread(Vec::new())?;
                    framing::decode(&bytes).map_err(|cause| self.fail(garbled(cause)))
                }
            };
        }
        let value =
            value.ok_or_else(|| self.fail(Error::invalid("could not broadcast: it gave no value")))?;
        let bytes = postcard::to_stdvec(&value).map_err(|cause| self.fail(garbled(cause)))?;
        // A job that outlives its losses always relays, because a lost rank in a tree would cut off all ranks below
        // it.
        let is_relayed =
            bytes.len() * self.connections.len() <= MAX_RELAYED || self.lost_ranks.are_outlived();
        let relayed = is_relayed.then_some(&value);
        self.call(|_, connections| {
            connections.iter_mut().try_for_each(|connection| connection.send(&relayed))
        })?;
        if !is_relayed {
            self.spread(bytes)?;
        }
        Ok(value)
    }

    /// Hands each of `values` to the rank that it names. Returns those for this rank, each with its sender, in
    /// the order of the senders.
    ///
    /// Rank 0 relays up to 16 MiB for all ranks together. If any rank has more than its share of that, the ranks
    /// connect to each other directly, on any TCP port. Each makes about 2 log₂(ranks) connections, which are
    /// authenticated with the job's secret.
    ///
    /// # Errors
    /// There is no such rank, two ranks cannot connect, or the job has failed.
    pub fn exchange<V: Serialize + DeserializeOwned>(
        &mut self,
        values: Vec<(usize, V)>,
    ) -> Result<Vec<(usize, V)>> {
        let exchange = || {
            let outgoing = self.pack(values)?;
            let mut received = Vec::new();
            self.deliver(outgoing)?.drain(|packet| {
                received.push((packet.sender, framing::decode(packet.value).map_err(garbled)?));
                Ok(())
            })?;
            // The sort is stable, and the values of one sender all took the same way.
            received.sort_by_key(|(sender, _)| *sender);
            Ok(received)
        };
        exchange().map_err(|error| self.fail(error))
    }

    fn pack<V: Serialize>(&self, values: Vec<(usize, V)>) -> Result<Frames> {
        let (mut frames, mut bytes) = (Frames::default(), Vec::new());
        for (receiver, value) in values {
            if receiver >= self.size {
                return Err(Error::invalid(format!("could not reach rank {receiver} of {}", self.size)));
            }
            bytes.clear();
            postcard::to_io(&value, &mut bytes).map_err(garbled)?;
            frames.push(&Packet { sender: self.rank, receiver, value: &bytes })?;
        }
        Ok(frames)
    }

    /// Sends `outgoing`, and returns the packets for this rank. All ranks have to call it.
    fn deliver(&mut self, outgoing: Frames) -> Result<Frames> {
        let is_small = outgoing.len() * self.size <= MAX_RELAYED / 2;
        let (relayed, routed) = if is_small { (Some(outgoing), Frames::default()) } else { (None, outgoing) };
        let gathered = self.gather(relayed)?;
        let needs_overlay = gathered.iter().any(Option::is_none);
        let mut inboxes = Vec::from_iter(gathered.iter().map(|_| (needs_overlay, Frames::default())));
        for frames in gathered.into_iter().flatten() {
            frames.drain(|packet| inboxes[packet.receiver].1.push(&packet))?;
        }
        let (needs_overlay, arrived) = self.scatter(inboxes)?;
        if needs_overlay { self.route(routed, arrived) } else { Ok(arrived) }
    }

    /// Sends `outgoing` over the overlay, and adds the packets for this rank to `arrived`. All ranks have to call it.
    fn route(&mut self, outgoing: Frames, arrived: Frames) -> Result<Frames> {
        self.connect_overlay()?;
        let waiting = self.hops.iter().map(|_| Frames::default()).collect();
        let mut router = Router { rank: self.rank, size: self.size, waiting, arrived };
        router.add(outgoing)?;
        for (index, Hop { distance, ahead, behind }) in self.hops.iter_mut().enumerate() {
            if sends_first(self.rank, *distance) {
                router.send(index, ahead)?;
                router.receive(behind)?;
            } else {
                router.receive(behind)?;
                router.send(index, ahead)?;
            }
            self.watch.note_progress();
        }
        Ok(router.arrived)
    }

    /// Passes the `bytes` of rank 0 down a binomial tree. All ranks have to call it.
    fn spread(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.connect_overlay()?;
        let (rank, size) = (self.rank, self.size);
        let passed = self.hops.iter_mut().try_for_each(|Hop { distance, ahead, behind }| {
            if (*distance..2 * *distance).contains(&rank) {
                bytes = behind.receive_bytes()?;
            } else if rank < *distance && rank + *distance < size {
                ahead.send_bytes(&bytes)?;
            }
            self.watch.note_progress();
            Ok(())
        });
        passed.map(|()| bytes).map_err(|error| self.fail(error))
    }
}

pub(super) fn garbled(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::invalid(format!("could not pass a value between the ranks: {cause}")).with_source(cause)
}
