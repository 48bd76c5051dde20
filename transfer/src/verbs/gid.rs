//! Choosing the pair of GIDs for a connection. Indexes differ between hosts, so only values are compared.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use if_addrs::IfAddr;
use serde::{Deserialize, Serialize};

use super::handles::Context;
use super::sys::{IBV_GID_TYPE_ROCE_V2, ibv_gid_entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gid {
    pub address: Ipv6Addr,
    pub index: u8,
    /// The leading bits of `address` that name its subnet.
    pub prefix_len: u8,
    pub is_roce_v2: bool,
}

impl Gid {
    fn new(entry: &ibv_gid_entry, index: u8, interfaces: &[if_addrs::Interface]) -> Self {
        // SAFETY: each member of the union is 16 plain bytes.
        let address = Ipv6Addr::from(unsafe { entry.gid.raw });
        let interface = interfaces.iter().find(|interface| interface.ip() == address.to_canonical());
        let prefix_len = interface.map_or(128, |interface| match &interface.addr {
            IfAddr::V4(v4) => 96 + v4.prefixlen,
            IfAddr::V6(v6) => v6.prefixlen,
        });
        Self { address, index, prefix_len, is_roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2 }
    }

    fn is_ipv4(&self) -> bool {
        self.address.to_ipv4_mapped().is_some()
    }

    pub(super) fn is_link_local(&self) -> bool {
        match self.address.to_canonical() {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        }
    }

    fn can_reach(&self, other: &Self) -> bool {
        let class = |gid: &Self| (gid.is_roce_v2, gid.is_ipv4());
        class(self) == class(other)
    }

    /// Higher is better, and the same from either end.
    fn merit_with(&self, other: &Self) -> impl Ord + use<> {
        let shared_bits = (self.address.to_bits() ^ other.address.to_bits()).leading_zeros();
        let same_subnet = shared_bits >= self.prefix_len.min(other.prefix_len).into();
        let routable = !self.is_link_local() && !other.is_link_local();
        let same_scope = self.is_link_local() == other.is_link_local();
        let tie_break = Reverse((self.address.min(other.address), self.address.max(other.address)));
        (self.is_roce_v2, routable, same_scope, same_subnet, self.is_ipv4(), tie_break)
    }
}

/// The entries that are in use among `indexes`, the most preferred first.
pub(super) fn usable(context: &Context, port: u8, indexes: impl Iterator<Item = u8>) -> Vec<Gid> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let entries =
        indexes.filter_map(|index| Some(Gid::new(&context.query_gid(port, index)?, index, &interfaces)));
    let mut gids: Vec<_> = entries.filter(|gid| !gid.address.is_unspecified()).collect();
    gids.sort_by_key(|gid| Reverse(gid.merit_with(gid)));
    gids
}

/// Our GID and the peer's. The peer, given the same lists, picks the same two.
pub(super) fn best_pair(ours: &[Gid], theirs: &[Gid]) -> Option<(Gid, Gid)> {
    let pairs = ours.iter().flat_map(|our| theirs.iter().map(move |their| (*our, *their)));
    pairs.filter(|(our, their)| our.can_reach(their)).max_by_key(|(our, their)| our.merit_with(their))
}

pub(super) fn describe(gids: &[Gid]) -> String {
    let version = |gid: &Gid| if gid.is_roce_v2 { "v2" } else { "v1" };
    let each = gids
        .iter()
        .map(|gid| format!("{} ({}, index {})", gid.address.to_canonical(), version(gid), gid.index));
    each.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(entries: &[(&str, u8, bool)]) -> Vec<Gid> {
        let gid = |(&(address, prefix_len, is_roce_v2), index): (&(&str, u8, bool), u8)| Gid {
            address: address.parse().unwrap(),
            index,
            prefix_len,
            is_roce_v2,
        };
        entries.iter().zip(0..).map(gid).collect()
    }

    fn indexes(ours: &[Gid], theirs: &[Gid]) -> Option<(u8, u8)> {
        let chosen = best_pair(ours, theirs);
        assert_eq!(chosen, best_pair(theirs, ours).map(|(their, our)| (our, their)), "the two ends disagree");
        chosen.map(|(our, their)| (our.index, their.index))
    }

    #[test]
    fn picks_version_2_on_the_common_subnet_at_whatever_index() {
        let ours = table(&[
            ("fe80::1", 64, false),
            ("fe80::1", 64, true),
            ("::ffff:10.1.0.1", 120, false),
            ("::ffff:10.1.0.1", 120, true),
        ]);
        let theirs =
            table(&[("fe80::2", 64, true), ("::ffff:10.0.0.2", 120, true), ("::ffff:10.1.0.2", 120, true)]);
        assert_eq!(indexes(&ours, &theirs), Some((3, 2)));
    }

    #[test]
    fn prefers_a_routed_address_to_a_link_local_one() {
        let ours = table(&[("fe80::1", 64, true), ("::ffff:10.1.0.1", 127, true)]);
        let theirs = table(&[("::ffff:10.2.0.1", 127, true), ("fe80::2", 64, true)]);
        assert_eq!(indexes(&ours, &theirs), Some((1, 0)));
    }

    #[test]
    fn two_common_subnets_give_one_answer() {
        let ours = table(&[("::ffff:10.1.0.9", 120, true), ("::ffff:10.2.0.1", 120, true)]);
        let theirs = table(&[("::ffff:10.2.0.9", 120, true), ("::ffff:10.1.0.1", 120, true)]);
        assert_eq!(indexes(&ours, &theirs), Some((0, 1)));
    }

    #[test]
    fn versions_and_families_do_not_mix() {
        let v2 = table(&[("::ffff:10.1.0.1", 120, true)]);
        assert_eq!(indexes(&v2, &table(&[("::ffff:10.1.0.2", 120, false), ("fe80::2", 64, true)])), None);
    }
}
