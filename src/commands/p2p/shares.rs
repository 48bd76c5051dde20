//! Each pair's and each rail's share of a row, which its total would hide.

use std::collections::HashMap;

use super::PlannedRow;
use super::row::{PairRow, StreamRecord, WeakestPair};
use crate::analysis::Measured;
use crate::model::RailRecord;
use crate::topology::{Topology, name_ranks};

/// The streams of one pair together.
pub struct PairShare {
    /// The initiator, then the target.
    pub peers: [usize; 2],
    pub gbit_per_s: f64,
    /// The highest median of its streams.
    pub p50_us: Option<f64>,
}

pub fn of_pairs(pairs: &[[usize; 2]], streams: &[StreamRecord]) -> Vec<PairShare> {
    let mut by_sender = HashMap::<_, Vec<_>>::new();
    streams.iter().for_each(|stream| by_sender.entry(stream.peers[0]).or_default().push(stream));
    let share = |&peers: &[usize; 2]| {
        let streams = peers.iter().filter_map(|rank| by_sender.get(rank)).flatten();
        PairShare {
            peers,
            gbit_per_s: streams.clone().map(|stream| stream.gbit_per_s).sum(),
            p50_us: streams.filter_map(|stream| Some(stream.latency_us?.p50)).reduce(f64::max),
        }
    };
    pairs.iter().map(share).collect()
}

/// The pair with the worst figure. It is None where there is only one pair.
pub fn weakest(topology: &Topology, shares: &[PairShare]) -> Option<WeakestPair> {
    let badness = |share: &PairShare| share.p50_us.unwrap_or(-share.gbit_per_s);
    let worst =
        shares.iter().max_by(|a, b| badness(a).total_cmp(&badness(b))).filter(|_| shares.len() > 1)?;
    Some(WeakestPair {
        peers: worst.peers,
        ends: topology.name_pair(worst.peers),
        gbit_per_s: worst.gbit_per_s,
        p50_us: worst.p50_us,
    })
}

/// A rail is named for its initiators' device. Shared memory has none.
pub fn of_rails(topology: &Topology, shares: &[PairShare]) -> Vec<RailRecord> {
    let mut rails = Vec::new();
    for share in shares {
        let Some(device) = topology.device_of(share.peers[0]).map(|it| it.short_name()) else { continue };
        RailRecord::add(&mut rails, device, share.gbit_per_s, share.p50_us);
    }
    rails
}

/// The pairs of a row, which each have to meet the thresholds.
pub fn measured(topology: &Topology, planned: &PlannedRow, row: &PairRow) -> impl Iterator<Item = Measured> {
    let shares = of_pairs(&planned.pairs(topology), &row.streams);
    shares.into_iter().map(|PairShare { peers, gbit_per_s, p50_us }| {
        let device = topology.device_of(peers[0]).map(|device| format!(" on {}", device.short_name()));
        let ranks = name_ranks(&peers, &topology.hosts);
        Measured {
            what: format!("{} between {ranks}{}", planned.case, device.unwrap_or_default()),
            ranks: vec![peers[0].min(peers[1]), peers[0].max(peers[1])],
            blames: topology.parts(&peers),
            gbit_per_s: p50_us.is_none().then_some(gbit_per_s),
            p50_us,
        }
    })
}
