//! The multi-core-aware allgathers.
//!
//! Each node's ranks form as many groups as there are lanes. The first rank of a group is its leader. A lane consists
//! of one group from each node. The leaders of one lane run an allgather between the nodes on their own connections,
//! and every rank reads what each of its node's leaders has gained.

use std::ops::Range;

use super::gather::{Gather, GatherPattern, slices};
use super::team::{Flow, Team, star};
use crate::schedule::Space::{Input, Output};
use crate::schedule::{Builder, Message, Piece, Place};
use crate::thresholds::PACK_BELOW;
use crate::{Call, Layout};

/// When the ranks of a node read from its leaders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Afterwards,
    /// The ranks read while the leaders' next messages are on the wire.
    Meanwhile,
}

struct Lanes<'a> {
    layout: &'a Layout,
    call: &'a Call,
    count: usize,
    /// This is `None` if the leaders keep each block at its final offset in the output.
    packing: Option<Packing>,
}

/// The layout of blocks that a leader packs end to end in its scratch memory.
struct Packing {
    start: Place,
    /// For each lane, where each node's group starts and where the last ends.
    offsets: Vec<Vec<usize>>,
}

impl<'a> Lanes<'a> {
    fn new<'layout: 'a>(builder: &mut Builder<'layout>, call: &'a Call, count: usize) -> Self {
        let layout = builder.layout;
        let mut lanes = Self { layout, call, count, packing: None };
        let is_scattered = count > 1 || !layout.has_consecutive_nodes();
        if is_scattered && call.bytes < PACK_BELOW && layout.nodes() > 1 {
            let offsets = |lane| {
                let mut offsets = vec![0];
                for node in 0..layout.nodes() {
                    offsets.push(offsets[node] + lanes.len_of(lanes.group(node, lane)));
                }
                offsets
            };
            let offsets: Vec<_> = (0..count).map(offsets).collect();
            let longest = offsets.iter().map(|lane| lane[layout.nodes()]).max();
            lanes.packing = Some(Packing { start: builder.reserve(longest.unwrap_or(0)), offsets });
        }
        lanes
    }

    fn group(&self, node: usize, lane: usize) -> &'a [usize] {
        let members = self.layout.members(node);
        &members[members.len() * lane / self.count..members.len() * (lane + 1) / self.count]
    }

    fn len(&self, rank: usize) -> usize {
        self.call.offset(rank + 1) - self.call.offset(rank)
    }

    fn len_of(&self, ranks: &[usize]) -> usize {
        ranks.iter().map(|&rank| self.len(rank)).sum()
    }

    /// The blocks that `lane` collects from `nodes`. Each goes `from` where the leader keeps it `to` its offset in
    /// the output.
    fn blocks(&self, lane: usize, nodes: Range<usize>) -> impl Iterator<Item = Piece> {
        let mut packed =
            self.packing.as_ref().map(|packing| packing.start + packing.offsets[lane][nodes.start]);
        nodes.flat_map(move |node| self.group(node, lane)).map(move |&rank| {
            let (to, len) = (Output.at(self.call.offset(rank)), self.len(rank));
            let from = packed.unwrap_or(to);
            packed = packed.map(|place| place + len);
            Piece { from, to, len }
        })
    }

    fn between_leaders(&self, lane: usize, nodes: Range<usize>) -> Message {
        let Some(Packing { start, offsets }) = &self.packing else {
            return self.blocks(lane, nodes).collect();
        };
        let (first, end) = (offsets[lane][nodes.start], offsets[lane][nodes.end]);
        Message::of(*start + first, *start + first, end - first)
    }

    /// Every rank of this node reads one slice of the blocks that its leaders have collected from the nodes in
    /// `origins`.
    fn share(
        &self,
        builder: &mut Builder,
        lane: usize,
        origins: &[Range<usize>; 2],
        (slice, slices): (usize, usize),
    ) {
        let (rank, node) = (builder.rank, self.layout.node_of(builder.rank));
        let message = |lane| {
            let blocks = origins.iter().flat_map(|nodes| self.blocks(lane, nodes.clone()));
            Message::from_iter(blocks).slice(slice, slices).pulled(true)
        };
        if rank == self.group(node, lane)[0] {
            let own = message(lane);
            star(builder, rank, self.layout.members(node), Flow::Outward, |_| own.clone());
            if self.packing.is_some() {
                builder.transfer(rank, rank, own);
            }
        }
        // Each rank starts at its own lane, so that they do not all read from one leader at once.
        builder.each(self.count, |builder, turn| {
            let other = (lane + turn) % self.count;
            let leader = self.group(node, other)[0];
            if leader != rank {
                builder.transfer(leader, rank, message(other));
            }
        });
    }
}

pub(super) fn allgather(
    builder: &mut Builder,
    call: &Call,
    count: usize,
    pattern: GatherPattern,
    sharing: Sharing,
) {
    let layout = builder.layout;
    let rank = builder.rank;
    let lanes = Lanes::new(builder, call, count);
    let node = layout.node_of(rank);
    let lane = ((layout.local_rank_of(rank) + 1) * count - 1) / layout.members(node).len();
    let group = lanes.group(node, lane);
    let leads = rank == group[0];

    let kept: Vec<_> = lanes.blocks(lane, node..node + 1).collect();
    let to_leader = |position: usize| Message::of(Input.at(0), kept[position].from, kept[position].len);
    if leads {
        builder.transfer(rank, rank, to_leader(0));
    }
    star(builder, group[0], group, Flow::Inward, to_leader);
    builder.end_phase();

    let leader = |node| lanes.group(node, lane)[0];
    let team = Team { size: layout.nodes(), me: node, rank: &leader };
    let gather = Gather { team, blocks: &|_, nodes| lanes.between_leaders(lane, nodes) };
    if sharing == Sharing::Afterwards {
        if leads {
            gather.follow(builder, pattern);
        }
        builder.end_phase();
        return lanes.share(builder, lane, &team.wrapping(0, team.size), (0, 1));
    }
    let slices =
        if pattern == GatherPattern::Ring { slices(call.bytes * layout.ranks_per_node() / count) } else { 1 };
    let turns = pattern.rounds(team.size) * slices;
    builder.rounds(turns + 1, |builder, turn| {
        // The first turn shares the node's own blocks, whole. Each later one shares the slice that the turn before
        // brought.
        let (rounds, slice) =
            turn.checked_sub(1).map_or((0, (0, 1)), |last| (last / slices + 1, (last % slices, slices)));
        let (first, count) = pattern.gain(&team, rounds);
        lanes.share(builder, lane, &team.wrapping(first, count), slice);
        if leads && turn < turns {
            gather.round(builder, pattern, turn / slices, (turn % slices, slices));
        }
    });
}
