//! Splitting a job into smaller ones, each with its own rank 0, connections and heartbeats.

use std::collections::BTreeMap;
use std::net::TcpListener;

use serde::{Deserialize, Serialize};

use super::bootstrap::Role;
use super::client::Client;
use super::overlay::Neighbour;
use super::server::Server;
use super::{Job, JobOptions, bootstrap_error, bootstrap_id};
use crate::{Result, random};

/// A rank's place in its new job.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Assignment {
    rank: usize,
    size: usize,
    /// The rank of the old job that becomes rank 0.
    leader: usize,
    /// Makes the new job's key differ from that of every other.
    nonce: [u8; 16],
}

impl Job {
    /// Makes a new job of the ranks that give the same `colour`. They are numbered in the order of their `key`s, and
    /// where those are equal in the order that they have here. A rank with no colour stays out, and gets `None`. All
    /// ranks have to call it.
    ///
    /// Each job has this one's timeout, and fails and finishes by itself. Its rank 0 listens on any TCP port until the
    /// others have connected.
    ///
    /// # Errors
    /// This job has failed, or the ranks of a new one cannot connect, which fails this one.
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&mut self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.join_part(colour, key).map_err(|error| self.fail(error))
    }

    fn join_part(&mut self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        let wishes = self.gather((colour, key))?;
        let assignments = assign(&wishes)?;
        let own = self.scatter(assignments.clone())?;

        let all_local = self.are_all_local()?;
        let leads = own.is_some_and(|own| own.rank == 0);
        let listener = leads.then(|| bootstrap_id::listen(all_local, 0)).transpose();
        let listener = listener.map_err(bootstrap_error)?;
        let address = listener.as_ref().map(TcpListener::local_addr).transpose().map_err(bootstrap_error)?;
        let ports = self.gather(address.map_or(0, |address| address.port()))?;
        let leader_of = |it: &Option<Assignment>| it.map(|it| self.neighbour(it.leader, ports[it.leader]));
        let leader: Option<Neighbour> = self.scatter(assignments.iter().map(leader_of).collect())?;

        let Some((Assignment { rank, size, nonce, .. }, leader)) = own.zip(leader) else { return Ok(None) };
        let key = self.key.derive(&nonce);
        let role = match listener {
            Some(listener) => Role::Server(Server { listener, key, size }),
            None => Role::Client(Client {
                candidates: vec![self.address_of(&leader, all_local)],
                is_named: false,
                source_address: None,
                key,
                rank: Some(rank),
                size,
            }),
        };
        let options = JobOptions { timeout: self.watch.timeout(), ..JobOptions::default() };
        Ok(Some(Self { is_part: true, ..Self::establish(role, &options)? }))
    }
}

/// Each rank's place, from each rank's colour and key.
fn assign(wishes: &[(Option<u32>, i64)]) -> Result<Vec<Option<Assignment>>> {
    let mut groups = BTreeMap::<u32, Vec<(i64, usize)>>::new();
    for (old_rank, &(colour, key)) in wishes.iter().enumerate() {
        if let Some(colour) = colour {
            groups.entry(colour).or_default().push((key, old_rank));
        }
    }
    let mut assignments = vec![None; wishes.len()];
    for mut members in groups.into_values() {
        members.sort_unstable();
        let first = Assignment { rank: 0, size: members.len(), leader: members[0].1, nonce: random()? };
        for (rank, (_, old_rank)) in members.into_iter().enumerate() {
            assignments[old_rank] = Some(Assignment { rank, ..first });
        }
    }
    Ok(assignments)
}
