//! Barrier.

use super::team::{Team, distances};
use crate::schedule::Builder;
use crate::{Algorithm, Call};

pub(super) fn build(builder: &mut Builder, _: &Call, algorithm: Algorithm) {
    let team = Team::of_all(builder);
    match algorithm {
        Algorithm::Dissemination => disseminate(builder, &team),
        Algorithm::Direct => builder.each(team.size - 1, |builder, turn| signal(builder, &team, turn + 1)),
        Algorithm::Leader => by_leaders(builder),
        _ => unreachable!("barrier has no {algorithm}"),
    }
}

fn signal(builder: &mut Builder, team: &Team, distance: usize) {
    builder.notify(builder.rank, (team.rank)(team.ahead(team.me, distance)));
    builder.notify((team.rank)(team.behind(team.me, distance)), builder.rank);
}

fn disseminate(builder: &mut Builder, team: &Team) {
    for distance in distances(team.size, 2) {
        signal(builder, team, distance);
        builder.end_round();
    }
}

fn by_leaders(builder: &mut Builder) {
    let (layout, rank) = (builder.layout, builder.rank);
    let node = layout.node_of(rank);
    let (&leader, members) = layout.members(node).split_first().expect("a node has a rank");
    let others = if rank == leader { members } else { std::slice::from_ref(&rank) };
    builder.each(others.len(), |builder, local_rank| builder.notify(others[local_rank], leader));
    builder.end_phase();
    if rank == leader {
        disseminate(builder, &Team { size: layout.nodes(), me: node, rank: &|node| layout.members(node)[0] });
    }
    builder.end_phase();
    builder.each(others.len(), |builder, local_rank| builder.notify(leader, others[local_rank]));
}
