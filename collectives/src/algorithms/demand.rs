//! What a schedule asks of one rank, for those who plan around it.

use std::collections::BTreeMap;

use railgauge_transfer::Result;

use crate::schedule::{Detail, Program, Space};
use crate::{Algorithm, Call, Layout, invalid};

/// One rank's part of a call, from [`Algorithm::demand`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand {
    /// For each other rank, the bytes of payload that go there.
    pub sent_bytes: BTreeMap<usize, usize>,
    /// The memory that it needs besides its input and its output, of the same kind.
    pub scratch_bytes: usize,
    /// The memory that it needs on its adapter.
    pub nic_bytes: usize,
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
        let extent = Program::lower(&rounds, layout, rank).extent;
        Ok(Demand {
            sent_bytes,
            scratch_bytes: extent[Space::Scratch as usize],
            nic_bytes: extent[Space::Nic as usize],
        })
    }
}
