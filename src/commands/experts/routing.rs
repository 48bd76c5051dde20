//! Which token goes to which rank. It follows from the settings alone, so that any two runs carry the same traffic.

use serde::{Deserialize, Serialize};

use super::Phase;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Routing {
    /// The tokens of each rank.
    pub tokens: usize,
    pub experts: usize,
    pub top_k: usize,
    pub skew: f64,
}

/// One write, between two slots of a token's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    pub from: usize,
    pub to: usize,
}

/// One rank's part in a phase. Its own experts' tokens do not travel.
pub struct Traffic {
    /// The messages to each rank, and from each.
    pub sent: Vec<Vec<Message>>,
    pub received: Vec<Vec<Message>>,
    pub source_slots: usize,
    pub landing_slots: usize,
}

impl Routing {
    /// Calls `visit` with each token's rank, the number of the choice among that rank's, and the chosen expert's rank.
    fn for_each_choice(&self, ranks: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let mut random = Random(0);
        let mut by_popularity = Vec::from_iter(0..self.experts);
        by_popularity.sort_by_cached_key(|_| random.next());
        let mut total = 0.0;
        let sums = Vec::from_iter((1..=self.experts).map(|place| {
            total += (place as f64).powf(-self.skew);
            total
        }));
        let mut chosen = Vec::new();
        for (rank, choice) in
            (0..ranks).flat_map(|rank| (0..self.tokens * self.top_k).map(move |it| (rank, it)))
        {
            chosen.truncate(choice % self.top_k);
            let draw = random.next() as f64 / u64::MAX as f64 * total;
            // A token that has chosen this expert already takes the next most popular.
            let places = (sums.partition_point(|&sum| sum < draw)..).map(|place| place % self.experts);
            let place = places.into_iter().find(|place| !chosen.contains(place)).expect("an expert is left");
            chosen.push(place);
            visit(rank, choice, by_popularity[place] * ranks / self.experts);
        }
    }

    /// The tokens that each rank is dispatched by the others.
    pub fn arrivals(&self, ranks: usize) -> Vec<usize> {
        let mut arrivals = vec![0; ranks];
        self.for_each_choice(ranks, |owner, _, holder| arrivals[holder] += usize::from(owner != holder));
        arrivals
    }

    /// Tokens lie side by side at their experts' rank. Each result returns to a slot for its token and its choice.
    pub fn traffic(&self, phase: Phase, rank: usize, ranks: usize) -> Traffic {
        let (mut sent, mut received) = (vec![Vec::new(); ranks], vec![Vec::new(); ranks]);
        let mut arrivals = vec![0; ranks];
        self.for_each_choice(ranks, |owner, choice, holder| {
            if owner == holder {
                return;
            }
            let (sender, receiver, message) = match phase {
                Phase::Dispatch => {
                    (owner, holder, Message { from: choice / self.top_k, to: arrivals[holder] })
                }
                Phase::Combine => (holder, owner, Message { from: arrivals[holder], to: choice }),
            };
            arrivals[holder] += 1;
            if sender == rank {
                sent[receiver].push(message);
            } else if receiver == rank {
                received[sender].push(message);
            }
        });
        let (source_slots, landing_slots) = match phase {
            Phase::Dispatch => (self.tokens, arrivals[rank]),
            Phase::Combine => (arrivals[rank], self.tokens * self.top_k),
        };
        Traffic { sent, received, source_slots, landing_slots }
    }
}

/// A library's generator may change with its version, and saved results would then not be comparable.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 += 1;
        crate::measure::payload::scramble(self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const USUAL: Routing = Routing { tokens: 128, experts: 256, top_k: 8, skew: 0.5 };

    #[test]
    fn both_ends_agree_on_each_message_and_none_shares_its_slot() {
        for (routing, ranks) in [(USUAL, 5), (Routing { tokens: 3, experts: 4, top_k: 4, skew: 4.0 }, 7)] {
            for phase in [Phase::Dispatch, Phase::Combine] {
                let all = Vec::from_iter((0..ranks).map(|rank| routing.traffic(phase, rank, ranks)));
                for (rank, own) in all.iter().enumerate() {
                    assert!((0..ranks).all(|peer| own.sent[peer] == all[peer].received[rank]));
                    assert!(
                        own.sent[rank].is_empty()
                            && own.sent.concat().iter().all(|it| it.from < own.source_slots)
                    );
                    let slots = BTreeSet::from_iter(own.received.concat().iter().map(|it| it.to));
                    assert!(
                        slots.len() == own.received.concat().len() && slots.last() < Some(&own.landing_slots)
                    );
                }
            }
        }
    }

    #[test]
    fn a_token_chooses_different_experts_and_skew_makes_ranks_uneven() {
        assert_eq!(Routing { tokens: 5, experts: 4, top_k: 4, skew: 4.0 }.arrivals(4), [15; 4]);
        let imbalance = |skew| {
            let arrivals = Routing { skew, ..USUAL }.arrivals(16);
            *arrivals.iter().max().unwrap() as f64 * 16.0 / arrivals.iter().sum::<usize>() as f64
        };
        assert!(imbalance(0.0) < 1.1 && imbalance(0.5) > 1.2 && imbalance(1.0) > 1.8);
        // Saved results stay comparable only while the routing stays as it is.
        assert_eq!(USUAL.arrivals(4), [743, 739, 757, 841]);
    }
}
