//! Some of the ranks, numbered from 0, so that one algorithm serves a job, a node or the nodes' leaders.

use std::ops::Range;

use crate::schedule::{Builder, Message};

#[derive(Clone, Copy)]
pub(super) struct Team<'a> {
    pub size: usize,
    /// This rank's number in the team.
    pub me: usize,
    pub rank: &'a dyn Fn(usize) -> usize,
}

impl Team<'_> {
    pub fn of_all(builder: &Builder) -> Self {
        Self { size: builder.layout.ranks(), me: builder.rank, rank: &std::convert::identity }
    }

    pub fn ahead(&self, member: usize, distance: usize) -> usize {
        (member + distance) % self.size
    }

    pub fn behind(&self, member: usize, distance: usize) -> usize {
        (member + self.size - distance % self.size) % self.size
    }

    /// Sends to the member `distance` ahead, and receives from the one as far behind. `message` is given the
    /// sender and the receiver.
    pub fn shift(&self, builder: &mut Builder, distance: usize, message: impl Fn(usize, usize) -> Message) {
        for (from, to) in
            [(self.me, self.ahead(self.me, distance)), (self.behind(self.me, distance), self.me)]
        {
            self.transfer(builder, from, to, message(from, to));
        }
    }

    /// Sends to `partner`, and receives from it.
    pub fn swap(&self, builder: &mut Builder, partner: usize, message: impl Fn(usize, usize) -> Message) {
        for (from, to) in [(self.me, partner), (partner, self.me)] {
            self.transfer(builder, from, to, message(from, to));
        }
    }

    pub fn transfer(&self, builder: &mut Builder, from: usize, to: usize, message: Message) {
        builder.transfer((self.rank)(from), (self.rank)(to), message);
    }

    /// `count` members from `first` on, as the part before the numbers wrap round and the part after.
    pub fn wrapping(&self, first: usize, count: usize) -> [Range<usize>; 2] {
        [first..(first + count).min(self.size), 0..(first + count).saturating_sub(self.size)]
    }
}

/// 1, `radix`, `radix`², ... below `size`.
pub(super) fn distances(size: usize, radix: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |distance| Some(distance * radix))
        .take_while(move |&distance| distance < size)
}

/// Gives `whole` members to `core` of them, for an algorithm that needs a certain number. The first few of
/// the core stand in for their right neighbours too.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    pub whole: usize,
    pub core: usize,
}

impl Folding {
    /// The member that has number `seat` in the core. For `core` itself, `whole`.
    pub fn member(self, seat: usize) -> usize {
        seat + seat.min(self.whole - self.core)
    }

    /// The seat of `member`, or of the one that stands in for it.
    pub fn seat(self, member: usize) -> usize {
        member - member.div_ceil(2).min(self.whole - self.core)
    }

    /// The stand-in and its neighbour, if `member` is one of them.
    pub fn pair(self, member: usize) -> Option<(usize, usize)> {
        (member / 2 < self.whole - self.core).then_some((member & !1, member | 1))
    }
}

/// A message between `hub` and each other one of `ranks`, which ascend. `message` is given that one's place.
pub(super) fn star(
    builder: &mut Builder,
    hub: usize,
    ranks: &[usize],
    flow: Flow,
    message: impl Fn(usize) -> Message,
) {
    let spoke = |builder: &mut Builder, seat: usize| match flow {
        _ if ranks[seat] == hub => {}
        Flow::Inward => builder.transfer(ranks[seat], hub, message(seat)),
        Flow::Outward => builder.transfer(hub, ranks[seat], message(seat)),
    };
    if builder.rank == hub {
        builder.each(ranks.len(), spoke);
    } else if let Ok(seat) = ranks.binary_search(&builder.rank) {
        spoke(builder, seat);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Flow {
    Inward,
    Outward,
}
