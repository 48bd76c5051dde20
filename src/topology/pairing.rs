//! Pairing the ranks. Throughout, `nodes[rank]` is the number of that rank's node.

fn by_node(nodes: &[usize]) -> Vec<usize> {
    let mut ranks: Vec<_> = (0..nodes.len()).collect();
    ranks.sort_by_key(|&rank| nodes[rank]);
    ranks
}

/// Each rank's place when the ranks are listed node by node.
pub fn positions(nodes: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; nodes.len()];
    by_node(nodes).into_iter().enumerate().for_each(|(position, rank)| positions[rank] = position);
    positions
}

/// As many disjoint pairs as can be formed, all across nodes if there are several. The first half of the
/// ranks, listed node by node, initiates, so the first few pairs share one node's adapter.
pub fn pairs(nodes: &[usize]) -> Vec<[usize; 2]> {
    let ranks = by_node(nodes);
    let largest = ranks.chunk_by(|&a, &b| nodes[a] == nodes[b]).map(<[_]>::len).max().unwrap_or(0);
    let distance = if largest == ranks.len() { ranks.len() / 2 } else { largest.max(ranks.len() / 2) };
    let (initiators, targets) = ranks.split_at(distance);
    initiators.iter().zip(targets).map(|(&initiator, &target)| [initiator, target]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_and_cyclic_layouts_pair_across_nodes() {
        assert_eq!(pairs(&[0, 0, 1, 1]), [[0, 2], [1, 3]]);
        assert_eq!(pairs(&[0, 1, 0, 1]), [[0, 1], [2, 3]]);
        assert_eq!(pairs(&[0, 0, 0]), [[0, 1]]);
        assert!(pairs(&[0]).is_empty());
    }

    #[test]
    fn every_layout_of_several_nodes_gets_the_most_pairs_and_none_within_a_node() {
        for size in 2..=7u32 {
            for code in 0..3usize.pow(size) {
                let nodes: Vec<_> = (0..size).map(|rank| code / 3usize.pow(rank) % 3).collect();
                let largest =
                    (0..3).map(|node| nodes.iter().filter(|&&other| other == node).count()).max().unwrap();
                if largest < nodes.len() {
                    let pairs = pairs(&nodes);
                    let distinct: std::collections::HashSet<_> = pairs.iter().flatten().collect();
                    assert_eq!(pairs.len(), (nodes.len() / 2).min(nodes.len() - largest), "{nodes:?}");
                    assert_eq!(distinct.len(), 2 * pairs.len(), "{nodes:?}");
                    assert!(pairs.iter().all(|&[a, b]| nodes[a] != nodes[b]), "{nodes:?}");
                }
            }
        }
    }
}
