//! Reduce and gather. Only the root's output is written, so the other ranks keep what passes through them in scratch
//! memory. Teams here are numbered from the root.

use super::scatter::{Operands, Scatter, contribution, reduce_here};
use super::team::{Flow, Team, distances, star};
use crate::schedule::Space::{Input, Output};
use crate::schedule::{Builder, Message, Piece, Place};
use crate::{Algorithm, Call, Layout};

pub(super) fn reduce(builder: &mut Builder, call: &Call, algorithm: Algorithm) {
    let (size, len) = (builder.layout.ranks(), call.bytes);
    let rank = |member| (member + call.root) % size;
    let team = Team { size, me: (builder.rank + size - call.root) % size, rank: &rank };
    let (from, to) = (Input.at(0), Output.at(0));
    match algorithm {
        Algorithm::Direct => {
            let landing = builder.reserve(len * size);
            reduce_at(builder, &team, 0, Operands { from, to, len, landing });
        }
        Algorithm::Binomial => reduce_up_tree(builder, &team, from, len),
        Algorithm::Split => {
            let own_share = builder.reserve(len.div_ceil(size).next_multiple_of(64) + 64);
            // The shares go by rank. A short vector then falls to the last, which the model always looks at.
            let scatter =
                Scatter { team: Team::of_all(builder), from, len, grain: 64, result: &|_| own_share };
            scatter.direct(builder);
            to_root(builder, &team, |member| {
                let share = scatter.share(rank(member));
                Message::of(own_share, to + share.start, share.len())
            });
        }
        Algorithm::Leader => reduce_by_leaders(builder, call),
        _ => unreachable!("reduce has no {algorithm}"),
    }
}

/// One round, in which the member `hub` reduces the `operands` of all.
fn reduce_at(builder: &mut Builder, team: &Team, hub: usize, operands: Operands) {
    if team.me == hub {
        reduce_here(builder, team, operands);
    } else {
        team.transfer(builder, team.me, hub, contribution(team.me, hub, operands));
    }
}

/// One round, in which member 0 gets the `message` of each member, and its own.
fn to_root(builder: &mut Builder, team: &Team, message: impl Fn(usize) -> Message) {
    if team.me == 0 {
        builder.each(team.size, |builder, member| team.transfer(builder, member, 0, message(member)));
    } else {
        team.transfer(builder, team.me, 0, message(team.me));
    }
}

/// The parent and the child of this member's message in the round of `distance` of a binomial tree, if it has one.
fn tree_edge(team: &Team, distance: usize) -> Option<(usize, usize)> {
    let (parent, child) = (team.me & !distance, team.me | distance);
    (team.me.is_multiple_of(distance) && child < team.size).then_some((parent, child))
}

/// Reduces the `len` bytes at `from` up a binomial tree, into the output of member 0.
fn reduce_up_tree(builder: &mut Builder, team: &Team, from: Place, len: usize) {
    if team.size == 1 {
        return builder.copy(from, Output.at(0), len);
    }
    let partial = builder.reserve(len);
    let sum_of = |member: usize| if member == 0 { Output.at(0) } else { partial };
    for distance in distances(team.size, 2) {
        let landing = builder.reserve(len);
        if let Some((parent, child)) = tree_edge(team, distance) {
            let has_summed = |member: usize| distance > 1 && member + 1 < team.size;
            let held = |member| if has_summed(member) { sum_of(member) } else { from };
            let message = Message::of(held(child), sum_of(parent), len).folded(held(parent), landing);
            team.transfer(builder, child, parent, message);
        }
        builder.end_round();
    }
}

/// The root leads its own node, and the first rank each other.
fn leader_of(layout: &Layout, root: usize, node: usize) -> usize {
    if node == layout.node_of(root) { root } else { layout.members(node)[0] }
}

fn reduce_by_leaders(builder: &mut Builder, call: &Call) {
    let (layout, rank, len) = (builder.layout, builder.rank, call.bytes);
    let (nodes, node, home) = (layout.nodes(), layout.node_of(rank), layout.node_of(call.root));
    let (of_node, landing) = (builder.reserve(len), builder.reserve(len * layout.ranks_per_node()));
    let (members, leader) = (layout.members(node), leader_of(layout, call.root, node));
    let team = Team { size: members.len(), me: layout.local_rank_of(rank), rank: &|member| members[member] };
    let operands = Operands { from: Input.at(0), to: of_node, len, landing };
    reduce_at(builder, &team, layout.local_rank_of(leader), operands);
    builder.end_phase();
    if rank == leader {
        let leader = |member| leader_of(layout, call.root, (member + home) % nodes);
        let leaders = Team { size: nodes, me: (node + nodes - home) % nodes, rank: &leader };
        reduce_up_tree(builder, &leaders, of_node, len);
    }
}

pub(super) fn gather(builder: &mut Builder, call: &Call, algorithm: Algorithm) {
    let (size, len) = (builder.layout.ranks(), call.bytes);
    let rank = |member| (member + call.root) % size;
    let team = Team { size, me: (builder.rank + size - call.root) % size, rank: &rank };
    match algorithm {
        Algorithm::Direct => {
            to_root(builder, &team, |member| Message::of(Input.at(0), Output.at(rank(member) * len), len));
        }
        Algorithm::Binomial => gather_up_tree(builder, &team, len),
        Algorithm::Leader => gather_by_leaders(builder, call),
        _ => unreachable!("gather has no {algorithm}"),
    }
}

/// Each member collects the blocks of its subtree, with its own first, and sends them to its parent.
fn gather_up_tree(builder: &mut Builder, team: &Team, len: usize) {
    let subtree = builder.reserve(len * team.size);
    let place = |holder: usize, member: usize| match holder {
        0 => Output.at((team.rank)(member) * len),
        _ => subtree + (member - holder) * len,
    };
    builder.copy(Input.at(0), place(team.me, team.me), len);
    builder.end_round();
    for distance in distances(team.size, 2) {
        if let Some((parent, child)) = tree_edge(team, distance) {
            let piece = |member| Piece { from: place(child, member), to: place(parent, member), len };
            team.transfer(
                builder,
                child,
                parent,
                (child..team.size.min(child + distance)).map(piece).collect(),
            );
        }
        builder.end_round();
    }
}

/// Each leader collects the blocks of its node, and sends them to the root in one message.
fn gather_by_leaders(builder: &mut Builder, call: &Call) {
    let (layout, rank, len) = (builder.layout, builder.rank, call.bytes);
    let (nodes, node, home) = (layout.nodes(), layout.node_of(rank), layout.node_of(call.root));
    let (members, leader) = (layout.members(node), leader_of(layout, call.root, node));
    let of_node = builder.reserve(len * layout.ranks_per_node());
    let to_leader = |position| Message::of(Input.at(0), of_node + position * len, len);
    if rank == leader {
        builder.transfer(rank, rank, to_leader(layout.local_rank_of(rank)));
    }
    star(builder, leader, members, Flow::Inward, to_leader);
    builder.end_phase();
    if rank == leader {
        let node_of = |member| (member + home) % nodes;
        let leader = |member| leader_of(layout, call.root, node_of(member));
        let leaders = Team { size: nodes, me: (node + nodes - home) % nodes, rank: &leader };
        to_root(builder, &leaders, |member| {
            let piece = |(position, &owner): (usize, &usize)| Piece {
                from: of_node + position * len,
                to: Output.at(owner * len),
                len,
            };
            layout.members(node_of(member)).iter().enumerate().map(piece).collect()
        });
    }
}
