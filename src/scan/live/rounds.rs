//! Who meets whom.

/// The rounds in which each of `members` meets each other once.
pub fn count(members: usize) -> usize {
    if members < 2 { 0 } else { members - 1 + members % 2 }
}

/// The circle method: one stays, and the others turn. With an odd number, the one that stays is nobody.
pub fn pairs(members: &[usize], round: usize) -> Vec<[usize; 2]> {
    let turning = count(members.len());
    let seats = |step| {
        [(round + step) % turning, if step == 0 { turning } else { (round + turning - step) % turning }]
    };
    (0..turning.div_ceil(2))
        .map(seats)
        .filter_map(|[one, other]| Some([members[one], *members.get(other)?]))
        .collect()
}

pub fn shuffled(members: &[usize], seed: u64) -> Vec<usize> {
    let mut members = members.to_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut members);
    members
}

pub fn reversed(pairs: &[[usize; 2]]) -> Vec<[usize; 2]> {
    pairs.iter().map(|&[one, other]| [other, one]).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn each_pair_meets_once_and_nobody_twice_in_a_round() {
        for size in 0..40usize {
            let (members, mut met) = (Vec::from_iter(100..100 + size), HashSet::new());
            for pairs in (0..super::count(size)).map(|round| super::pairs(&members, round)) {
                assert_eq!(HashSet::<usize>::from_iter(pairs.concat()).len(), size / 2 * 2);
                assert!(pairs.iter().all(|&[one, other]| met.insert([one.min(other), one.max(other)])));
            }
            assert_eq!(met.len(), size * size.saturating_sub(1) / 2);
        }
    }
}
