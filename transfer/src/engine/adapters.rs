//! Which ports an engine uses, and which of two peers' ports face each other.

use super::EngineOptions;
use crate::{Port, Result, Verbs};

/// Opens the named ports, or else the near ones.
pub(super) fn open(options: &EngineOptions) -> Result<Vec<Verbs>> {
    let mut names = options.devices.clone();
    if names.is_empty() {
        names.extend(Port::nearest(Verbs::rails()?, options.gpu)?.iter().map(Port::to_string));
    }
    names.iter().map(|name| Verbs::open_named(name, &options.verbs)).collect()
}

/// Pairs two hosts' ports, by their indexes, so that every port is used. Ports of one name are paired with each other,
/// because different rails may have no route between them.
pub(super) fn pair_up(first: &[String], second: &[String]) -> Vec<(usize, usize)> {
    if first.is_empty() || second.is_empty() {
        return Vec::new();
    }
    let namesake = |(index, name)| Some((index, second.iter().position(|other| other == name)?));
    let mut pairs = Vec::from_iter(first.iter().enumerate().filter_map(namesake));
    let unpaired = |names: &[String], others: &[String]| {
        Vec::from_iter((0..names.len()).filter(|&index| !others.contains(&names[index])))
    };
    let (left, right) = (unpaired(first, second), unpaired(second, first));
    for turn in 0..left.len().max(right.len()) {
        let pick = |unpaired: &[usize], all: usize| unpaired.get(turn).copied().unwrap_or(turn % all);
        pairs.push((pick(&left, first.len()), pick(&right, second.len())));
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(first: &str, second: &str) -> Vec<(usize, usize)> {
        let names = |list: &str| Vec::from_iter(list.split_whitespace().map(String::from));
        pair_up(&names(first), &names(second))
    }

    #[test]
    fn ports_face_their_namesakes_and_none_is_left_out() {
        assert_eq!(pairs("a b", "b a"), [(0, 1), (1, 0)]);
        assert_eq!(pairs("a b", "b c"), [(1, 0), (0, 1)]);
        assert_eq!(pairs("a b c", "b"), [(1, 0), (0, 0), (2, 0)]);
        assert_eq!(pairs("a", "x y"), [(0, 0), (0, 1)]);
        assert_eq!(pairs("a", ""), []);
    }
}
