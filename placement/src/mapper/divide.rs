//! Recursive bisection into parts of given capacities, with a search over where to split.

use super::bisect::bisect;
use super::graph::{Classes, Graph};
use super::refine::Balance;
use super::search::Search;

/// The first cut gets at least the budget divided by this, because all later cuts depend on it.
const FIRST_CUT_SHARE: u64 = 3;
/// The first cut's share of the budget pays for about this many whole divisions.
const DIVISIONS_PER_SHARE: u64 = 6;
const MAX_TRIES: u64 = 8;
/// The probability that a split ignores the factors of the number of parts.
const ANY_SPLIT: f64 = 0.1;

#[derive(Clone)]
pub struct Division {
    pub parts: Vec<u32>,
    pub cut: i64,
    /// How many parts went to side 0 in each bisection, in preorder.
    splits: Vec<usize>,
}

/// One recursive bisection, with `tries` for each cut.
pub fn divide(graph: &Graph, capacities: &[u32], tries: usize, search: &mut Search) -> Division {
    let count = capacities.len();
    if count == 1 || graph.len() <= 1 {
        let roomiest = (0..count).rev().max_by_key(|&part| capacities[part]).unwrap_or(0);
        return Division { parts: vec![roomiest as u32; graph.len()], cut: 0, splits: vec![1; count - 1] };
    }
    let split = choose_split(count, search);
    let halves = bisect(graph, balance(graph.len(), capacities.split_at(split), search), tries, search);
    let sides = Classes::new(halves.sides.into_iter().map(u32::from).collect(), 2);
    join(graph, &sides, capacities, split, search, |_, half, capacities, search| {
        divide(half, capacities, tries, search)
    })
}

/// Tries other first cuts, each judged by the whole division below it, then does the same within each half
/// of the best. The smallest first cut alone often leaves halves that divide badly.
pub fn improve(
    graph: &Graph,
    capacities: &[u32],
    mut best: Division,
    budget: u64,
    search: &mut Search,
) -> Division {
    if best.cut == 0 || graph.len() <= 1 || budget < 30 * graph.volume() {
        return best;
    }
    let depth = u64::from(capacities.len().next_power_of_two().ilog2());
    let (began, share) = (search.work, budget / depth.min(FIRST_CUT_SHARE));
    let tries = tries_for(graph, capacities.len(), share / DIVISIONS_PER_SHARE);
    while search.work - began < share {
        for other in search.each(2, |_, search| divide(graph, capacities, tries, search)) {
            if other.cut <= best.cut {
                best = other;
            }
        }
    }
    let (split, left) = (best.splits[0], budget.saturating_sub(search.work - began));
    let sides = Classes::new(best.parts.iter().map(|&part| u32::from(part as usize >= split)).collect(), 2);
    join(graph, &sides, capacities, split, search, |side, half, capacities, search| {
        let first = (side * split) as u32;
        let parts = Vec::from_iter(sides.members(side).iter().map(|&rank| best.parts[rank as usize] - first));
        let splits = best.splits[if side == 0 { 1..split } else { split..best.splits.len() }].to_vec();
        let so_far = Division { cut: half.cut(&parts), parts, splits };
        improve(half, capacities, so_far, left / graph.len() as u64 * half.len() as u64, search)
    })
}

/// The number of tries for each cut that makes one division cost about `budget`.
pub fn tries_for(graph: &Graph, parts: usize, budget: u64) -> usize {
    let one_try = 30 * graph.volume() * u64::from(parts.next_power_of_two().ilog2().max(1));
    (budget / one_try).clamp(1, MAX_TRIES) as usize
}

fn join(
    graph: &Graph,
    sides: &Classes,
    capacities: &[u32],
    split: usize,
    search: &mut Search,
    solve: impl Fn(usize, &Graph, &[u32], &mut Search) -> Division + Sync,
) -> Division {
    search.work += 3 * graph.volume();
    let halves = [&capacities[..split], &capacities[split..]];
    let solve = |side, search: &mut Search| solve(side, &graph.class(sides, side), halves[side], search);
    let solved =
        if graph.len() > 256 { search.each(2, solve) } else { vec![solve(0, search), solve(1, search)] };
    let part =
        |(&side, &place): (&u32, &u32)| solved[side as usize].parts[place as usize] + side * split as u32;
    Division {
        parts: sides.of.iter().zip(&sides.index).map(part).collect(),
        cut: graph.cut(&sides.of) + solved[0].cut + solved[1].cut,
        splits: [&[split][..], &solved[0].splits, &solved[1].splits].concat(),
    }
}

/// Chooses how many of `count` parts go to side 0. The split is near the middle, and usually follows a factor of
/// `count`: 15 parts split 5:10 or 6:9 more often than 7:8.
fn choose_split(count: usize, search: &mut Search) -> usize {
    let factors = Vec::from_iter((2..=count).filter(|&factor| count.is_multiple_of(factor)));
    if search.rng.f64() < ANY_SPLIT {
        return search.rng.usize(count.div_ceil(4)..=count / 2);
    }
    // The smaller factors come up more often.
    let draw = search.rng.f64().powi(2);
    let slabs = factors[(draw * factors.len() as f64) as usize];
    count / slabs * (slabs / 2)
}

/// The sizes that side 0 may have. A side that will be divided again gets only a random share of its spare room, or
/// the first cut would use it all.
fn balance(ranks: usize, (first, second): (&[u32], &[u32]), search: &mut Search) -> Balance {
    let room = |parts: &[u32]| parts.iter().map(|&capacity| i64::from(capacity)).sum::<i64>();
    let ranks = ranks as i64;
    let even = ranks * room(first) / (room(first) + room(second));
    let share = search.rng.i64(0..=3);
    let limit = |parts: &[u32], even: i64| {
        (even + (room(parts) - even) * if parts.len() == 1 { 3 } else { share } / 3).min(ranks)
    };
    Balance { least: ranks - limit(second, ranks - even), even, most: limit(first, even) }
}
