//! The rounds by which the model prices an alltoallv, or a message between two ranks. They run as
//! [streams](crate::schedule::Stream), whose copies through the slots overlap the transfers.

use super::team::Team;
use crate::schedule::Space::{Input, Output, Scratch};
use crate::schedule::{Builder, Message, Protocol};
use crate::{Algorithm, Call, Collective};

pub(super) fn build(builder: &mut Builder, call: &Call, _: Algorithm) {
    // A stream has an eager message wherever a slice would.
    builder.is_on_slices = true;
    if call.collective == Collective::SendReceive {
        if [call.root, call.receiver].contains(&builder.rank) {
            stream(builder, call.root, call.receiver, call.bytes);
        }
        return;
    }
    let team = Team::of_all(builder);
    let len = |to| call.sent_offset(to + 1) - call.sent_offset(to);
    builder.copy(Input.at(0), Output.at(0), len(team.me));
    builder.each(team.size - 1, |builder, turn| {
        let (to, from) = (team.ahead(team.me, turn + 1), team.behind(team.me, turn + 1));
        stream(builder, team.me, to, len(to));
        stream(builder, from, team.me, len(team.me));
    });
}

fn stream(builder: &mut Builder, from: usize, to: usize, len: usize) {
    if len == 0 {
        return builder.notify(from, to);
    }
    let message = Message { is_between_slices: true, ..Message::of(Input.at(0), Scratch.at(0), len) };
    match message.protocol(builder.layout, from, to) {
        Protocol::Eager => {}
        _ if builder.rank == to => builder.copy(Scratch.at(0), Output.at(0), len),
        Protocol::Write => builder.copy(Input.at(0), Scratch.at(0), len),
        _ => {}
    }
    builder.transfer(from, to, message);
}
