//! A lower bound on the cost of any plan.

use rayon::prelude::*;

use crate::mapper::graph::{Graph, NONE};
use crate::{Machine, Traffic};

/// The most edges that the routing bound of one level may visit.
const ROUTING_BUDGET: u64 = 80_000_000;

/// Bounds the cost from below. The cost can be written as a sum over the distinct distances: the step from one to the
/// next, times the bytes that travel at least that far. A rank has only so many slots within each distance, so the
/// bytes to its remaining peers have to travel further.
pub fn lower_bound(traffic: &Traffic, graph: &Graph, machine: &Machine) -> f64 {
    let mut weights = vec![Vec::new(); traffic.ranks()];
    for pair in traffic.pairs() {
        weights[pair.low as usize].push(pair.bytes);
        weights[pair.high as usize].push(pair.bytes);
    }
    // `beyond[k]` sums the bytes that each rank exchanges with all but its k heaviest peers. It halves them, because
    // each pair is seen from both ends.
    let mut beyond = vec![0.0; traffic.ranks() + 1];
    for mut weights in weights {
        weights.sort_by(|one, other| other.total_cmp(one));
        beyond.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight / 2.0);
    }
    for peers in (0..traffic.ranks()).rev() {
        beyond[peers] += beyond[peers + 1];
    }
    let nearest = machine.nearest(traffic.ranks());
    // The routing bound needs nearness to be transitive. That holds in a tree, but not in a measured matrix or among
    // GPU links.
    let transitive_from = match (machine.measured(), machine.links()) {
        (Some(_), _) => f64::INFINITY,
        (None, links) => links.iter().flat_map(|links| links.triangle()).fold(0.0, f64::max),
    };
    let step = |peers: usize| nearest[peers] - if peers == 0 { 0.0 } else { nearest[peers - 1] };
    let mut steps = Vec::from_iter((0..nearest.len()).filter(|&peers| step(peers) > 0.0));
    steps.sort_by(|&one, &other| step(other).total_cmp(&step(one)));
    let bytes = |(index, &peers): (usize, &usize)| {
        let is_routable = index < 3 && peers > 0 && nearest[peers - 1] >= transitive_from;
        let routed = if is_routable { by_routing(traffic, graph, peers) } else { 0.0 };
        step(peers) * beyond[peers].max(routed)
    };
    Vec::from_par_iter(steps.par_iter().enumerate().map(bytes)).iter().sum()
}

/// A bound on the bytes that travel far, by a multicommodity flow. Each rank routes one unit to each of the ranks
/// that are fewest hops from it in the traffic graph. At most `peers` of those can be placed near it, so the other
/// units cross a far edge. The lightest edges that could carry that many units give the bound.
fn by_routing(traffic: &Traffic, graph: &Graph, peers: usize) -> f64 {
    let mut starts = vec![0];
    (0..graph.len()).for_each(|rank| starts.push(starts[rank] + graph.edges(rank).len()));
    let mut loads = vec![0.0; starts[graph.len()]];
    let (mut hops, mut units) = (vec![NONE; graph.len()], vec![1.0; graph.len()]);
    let (mut far_units, mut work) = (0.0, 0);
    for source in 0..graph.len() {
        let (mut reached, mut next) = (vec![source], 0);
        hops[source] = 0;
        while next < reached.len() && reached.len() <= 4 * peers {
            let from = reached[next];
            for &(to, _) in graph.edges(from) {
                if hops[to as usize] == NONE {
                    hops[to as usize] = hops[from] + 1;
                    reached.push(to as usize);
                }
            }
            next += 1;
        }
        far_units += (reached.len() - 1).saturating_sub(peers) as f64;
        for &rank in reached[1..].iter().rev() {
            let back = || {
                graph.edges(rank).iter().enumerate().filter(|(_, edge)| hops[edge.0 as usize] < hops[rank])
            };
            let per_weight = units[rank] / back().map(|(_, edge)| edge.1).sum::<i64>() as f64;
            for (index, &(to, weight)) in back() {
                loads[starts[rank] + index] += per_weight * weight as f64;
                units[to as usize] += per_weight * weight as f64;
            }
            work += graph.edges(rank).len() as u64;
        }
        reached.iter().for_each(|&rank| (hops[rank], units[rank]) = (NONE, 1.0));
        if work > ROUTING_BUDGET {
            break;
        }
    }
    // The graph lists each rank's edges in the order of the pairs.
    let mut take_load = |rank: u32| {
        starts[rank as usize] += 1;
        loads[starts[rank as usize] - 1]
    };
    let loaded = traffic.pairs().iter().map(|pair| (pair.bytes, take_load(pair.low) + take_load(pair.high)));
    let mut edges = Vec::from_iter(loaded.filter(|edge| edge.1 > 0.0));
    edges.sort_unstable_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let mut carry = |&(bytes, load): &(f64, f64)| {
        let carried = load.min(far_units);
        far_units -= carried;
        bytes * carried / load
    };
    edges.iter().map(&mut carry).sum()
}
