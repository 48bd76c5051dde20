//! The most that the hardware allows a bandwidth row: the lower of the links and PCIe.

mod judge;
mod packets;
mod sharing;

use serde::{Deserialize, Serialize};

pub use self::judge::{
    IMPOSSIBLE_PERCENT, Judge, LEAST_JUDGED_BYTES, LOW_PERCENT_OF_PCIE, check_threshold, holds_to_a_share,
};
use self::packets::{Message, Way};
use self::sharing::Flow;
use crate::plan::{Case, Mem, Op, QpType};
use crate::results::Link;
use crate::site::Site;
use crate::site::adapter::Offer;
use crate::site::pcie_link::{Hop, Uplink};
use crate::site::wire::Wire;

/// What sets a ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    Link,
    Pcie,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub gbit_per_s: f64,
    pub by: Bound,
    /// Whose link or PCIe that is.
    pub rank: usize,
}

/// One way of a port or of a PCIe link, on one machine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Channel<'a> {
    machine: &'a str,
    name: &'a str,
    /// None for PCIe.
    port: Option<u8>,
    way: Way,
}

/// Gb/s for writes of `bytes` between a port's host memory and an equal peer.
pub fn of_port(wire: &Wire, uplink: &Uplink, mtu: usize, bytes: usize) -> (f64, Bound) {
    let message = Message { op: Op::Write, qp_type: QpType::Rc, bytes, mtu };
    let link = message.over_wire(wire);
    let pcie =
        uplink.narrowest().map(|hop| message.over_pcie(hop.current, uplink.max_payload, Way::Received));
    pcie.filter(|&pcie| pcie < link).map_or((link, Bound::Link), |pcie| (pcie, Bound::Pcie))
}

/// The share of each of its PCIe links that a port takes when it writes at the rate of its own link.
pub fn pcie_shares(offer: &Offer, bytes: usize) -> impl Iterator<Item = (&str, f64)> {
    let message = Message { op: Op::Write, qp_type: QpType::Rc, bytes, mtu: offer.record.mtu };
    let link = offer.wire.as_ref().map_or(0.0, |wire| message.over_wire(wire));
    offer.uplink.hops.iter().map(move |hop| {
        (&hop.address[..], link / message.over_pcie(hop.current, offer.uplink.max_payload, Way::Received))
    })
}

/// For each pair of a row, or why it is not known.
fn of_row(site: &Site, case: &Case, mtu: usize, counts_pcie: bool) -> Result<Vec<Ceiling>, &'static str> {
    match site.link(case.pairs) {
        Link::SharedMemory => return Err("shared memory has no link"),
        Link::SoftRoce => return Err("Soft-RoCE is as fast as its CPU, whatever rate it states"),
        _ => {}
    }
    let message = Message { op: case.op, qp_type: case.qp_type, bytes: case.bytes, mtu };
    let mut flows = Vec::new();
    for &[first, second] in &site.pairs[..case.pairs] {
        if site.port_of(first) == site.port_of(second) {
            return Err("both ranks of a pair use one port, so their data never reaches the link");
        }
        let (initiator, target) = ((first, case.mem[0]), (second, case.mem[1]));
        let [from, to] = if case.op == Op::Read { [target, initiator] } else { [initiator, target] };
        for (from, to) in [(from, to), (to, from)].into_iter().take(1 + usize::from(case.is_both_ways())) {
            let mut flow = channels(site, from, message, Way::Sent)?;
            flow.extend(channels(site, to, message, Way::Received)?);
            flow.retain(|(_, ceiling)| counts_pcie || ceiling.by != Bound::Pcie);
            flows.push(flow);
        }
    }
    Ok(sharing::fill(&flows)
        .chunks(flows.len() / case.pairs)
        .map(|ways| sharing::total(ways.iter().copied()))
        .collect())
}

/// What one end of a flow passes through, each with its ceiling for that flow alone.
fn channels(
    site: &Site,
    (rank, mem): (usize, Mem),
    message: Message,
    way: Way,
) -> Result<Flow<Channel<'_>>, &'static str> {
    let (offer, machine) = (&site.adapters[rank], &*site.facts[rank].machine);
    let wire = offer.wire.as_ref().ok_or("the device is of no known vendor, and sysfs shows no hardware")?;
    let port = Channel { machine, name: &offer.record.device, port: Some(offer.record.port), way };
    let pcie = crossed(offer, mem).iter().map(|hop| {
        let gbit_per_s = message.over_pcie(hop.current, offer.uplink.max_payload, way);
        (Channel { name: &hop.address, port: None, ..port }, Ceiling { gbit_per_s, by: Bound::Pcie, rank })
    });
    let link = Ceiling { gbit_per_s: message.over_wire(wire), by: Bound::Link, rank };
    Ok(std::iter::once((port, link)).chain(pcie).collect())
}

/// The links that data in `mem` is sure to cross. On its way to a GPU it may turn off in a switch.
fn crossed(offer: &Offer, mem: Mem) -> &[Hop] {
    let hops = &offer.uplink.hops;
    match mem {
        Mem::Nic => &[],
        Mem::Gpu => &hops[..hops.len().min(1)],
        Mem::Host | Mem::Huge | Mem::GpuStaged => hops,
    }
}
