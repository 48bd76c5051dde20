//! The traffic and the memory that a schedule needs on one rank, for planning a run.

use std::collections::BTreeMap;

use railgauge_transfer::Result;

use crate::executor::{RING_LEN, rings_per_link};
use crate::schedule::{Detail, Program, Round, Space, Transfer};
use crate::{Algorithm, Call, Layout, invalid};

/// What one rank sends and allocates in a call, from [`Algorithm::demand`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand {
    /// For each other rank, the bytes of payload that go there.
    pub sent_bytes: BTreeMap<usize, usize>,
    /// The memory that the rank needs besides its input and its output. It is of the same kind as those.
    pub scratch_bytes: usize,
    /// The memory that it needs on its adapter.
    pub nic_bytes: usize,
    /// The host memory of the rings that its connections need: 80 KiB for each between nodes, and half that within one.
    pub ring_bytes: usize,
}

impl Algorithm {
    /// What `rank` sends and needs in `call`.
    ///
    /// # Errors
    /// The algorithm does not [fit](Self::fits), or there is no such rank.
    pub fn demand(self, call: &Call, layout: &Layout, rank: usize) -> Result<Demand> {
        self.fits(call, layout)?;
        if rank >= layout.ranks() {
            return Err(invalid(format!("could not find rank {rank} among {}", layout.ranks())));
        }
        let (rounds, mut sent_bytes) = (self.rounds(call, layout, rank, Detail::Exact), BTreeMap::new());
        for send in rounds.iter().flat_map(|round| &round.sends) {
            *sent_bytes.entry(send.peer).or_default() += send.message.len();
        }
        let Program { extent, links, .. } =
            self.program(&call.as_made_by(rank, layout.ranks()), layout, rank);
        Ok(Demand {
            sent_bytes,
            scratch_bytes: extent[Space::Scratch as usize],
            nic_bytes: extent[Space::Nic as usize],
            ring_bytes: links.iter().map(|link| ring_bytes(layout, rank, link.peer)).sum(),
        })
    }

    /// Estimates the root's memory for rings and scratch space, from a sample of its messages.
    pub(crate) fn footprint(self, call: &Call, layout: &Layout) -> Footprint {
        let rank = call.root;
        let rounds = self.rounds(call, layout, rank, Detail::Sampled);
        // A sampled message of weight n stands for n connections. A connection that is sampled twice is being reused,
        // and counts once.
        let rings = |transfers: fn(&Round) -> &[Transfer]| {
            let mut counts = BTreeMap::new();
            for round in &rounds {
                for Transfer { peer, message, weight } in transfers(round).iter().filter(|it| it.peer != rank)
                {
                    counts
                        .entry((*peer, message.port))
                        .and_modify(|it| *it = 1.0)
                        .or_insert(round.weight * weight);
                }
            }
            counts
                .iter()
                .map(|(&(peer, _), count)| *count as usize * ring_bytes(layout, rank, peer))
                .sum::<usize>()
        };
        Footprint {
            ring_bytes: rings(|round| &round.sends).max(rings(|round| &round.receives)),
            scratch_bytes: Program::lower(&rounds, layout, rank).extent[Space::Scratch as usize],
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub ring_bytes: usize,
    pub scratch_bytes: usize,
}

impl Footprint {
    pub fn total(self) -> usize {
        self.ring_bytes + self.scratch_bytes
    }
}

fn ring_bytes(layout: &Layout, rank: usize, peer: usize) -> usize {
    rings_per_link(layout.are_near(rank, peer)) * RING_LEN
}
