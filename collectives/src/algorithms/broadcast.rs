//! Broadcast. Teams here are numbered from the root.

use super::team::{Flow, Team, distances, star};
use crate::schedule::Space::{Nic, Output};
use crate::schedule::{Builder, Message, share};
use crate::{Algorithm, Call};

pub(super) fn build(builder: &mut Builder, call: &Call, algorithm: Algorithm) {
    let size = builder.layout.ranks();
    let rank = |member| (member + call.root) % size;
    let team = Team { size, me: (builder.rank + size - call.root) % size, rank: &rank };
    let whole = Message::of(Output.at(0), Output.at(0), call.bytes);
    match algorithm {
        Algorithm::Binomial => binomial(builder, &team, |_| whole.clone()),
        Algorithm::DirectRead if team.me == 0 => builder.each(size - 1, |builder, turn| {
            team.transfer(builder, 0, turn + 1, whole.clone().pulled(true));
        }),
        Algorithm::DirectRead => team.transfer(builder, 0, team.me, whole.pulled(true)),
        Algorithm::ScatterRing => scatter_ring(builder, &team, call.bytes),
        Algorithm::Leader | Algorithm::NicForward => {
            by_leaders(builder, call, algorithm == Algorithm::NicForward)
        }
        _ => unreachable!("broadcast has no {algorithm}"),
    }
}

/// Broadcasts down a binomial tree. `message` makes the message for a given receiver.
fn binomial(builder: &mut Builder, team: &Team, message: impl Fn(usize) -> Message) {
    for distance in Vec::from_iter(distances(team.size, 2)).into_iter().rev() {
        let (parent, child) = (team.me & !distance, team.me | distance);
        if team.me.is_multiple_of(distance) && child < team.size {
            team.transfer(builder, parent, child, message(child));
        }
        builder.end_round();
    }
}

fn scatter_ring(builder: &mut Builder, team: &Team, len: usize) {
    builder.stripes = true;
    let subtree = |member: usize| match member {
        0 => 0..team.size,
        _ => member..team.size.min(member + (1 << member.trailing_zeros())),
    };
    let shares = |members: std::ops::Range<usize>| {
        let [start, end] = [members.start, members.end].map(|member| share(len, 64, member, team.size).start);
        Message::of(Output.at(start), Output.at(start), end - start)
    };
    binomial(builder, team, |child| shares(subtree(child)));
    builder.relay(team.size - 1, |builder, round| {
        team.shift(builder, 1, |from, to| match team.behind(from, round) {
            owner if subtree(to).contains(&owner) => Message::default(),
            owner => shares(owner..owner + 1),
        });
    });
}

/// Broadcasts among the nodes' leaders, and then within each node. The root is the leader of its own node.
fn by_leaders(builder: &mut Builder, call: &Call, is_through_nic: bool) {
    let (layout, rank) = (builder.layout, builder.rank);
    let nodes = layout.nodes();
    let node = layout.node_of(rank);
    let home = layout.node_of(call.root);
    let leader = |member| if member == 0 { call.root } else { layout.members((member + home) % nodes)[0] };
    let team = Team { size: nodes, me: (node + nodes - home) % nodes, rank: &leader };
    let (data, nic) = (Output.at(0), Nic.at(0));
    if rank == leader(team.me) && is_through_nic {
        builder.copy(data, nic, if team.me == 0 { call.bytes } else { 0 });
        builder.end_round();
        binomial(builder, &team, |_| Message::of(nic, nic, call.bytes));
        builder.copy(nic, data, if team.me == 0 { 0 } else { call.bytes });
    } else if rank == leader(team.me) {
        binomial(builder, &team, |_| Message::of(data, data, call.bytes));
    }
    builder.end_phase();
    let whole = |_| Message::of(data, data, call.bytes).pulled(true);
    star(builder, leader(team.me), layout.members(node), Flow::Outward, whole);
}
