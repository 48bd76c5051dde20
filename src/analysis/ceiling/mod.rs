//! The most that the hardware allows a bandwidth row: the lower of the links and PCIe.

mod packets;
mod sharing;

use serde::{Deserialize, Serialize};

pub use self::packets::Message;
use self::packets::Way;
use self::sharing::Flow;
pub use self::sharing::total;
use crate::model::{Cell, Link, Mem, Op, QpType, spelled};
use crate::topology::pcie_link::{Hop, Uplink};
use crate::topology::wire::Wire;
use crate::topology::{AdapterInfo, Topology};

/// Smaller messages are bound by the message rate of the adapter or the core, which no data sheet gives.
pub const MIN_ASSESSED_BYTES: usize = 64 << 10;
pub const LOW_PERCENT_OF_LINK: f64 = 85.0;
/// PCIe also carries read requests, descriptors, completions and credits, which its ceiling leaves out.
pub const LOW_PERCENT_OF_PCIE: f64 = 75.0;
/// A payload size of 512 where 256 was assumed is worth 4.5%. Beyond that the ceiling is wrong.
pub const IMPOSSIBLE_PERCENT: f64 = 105.0;

/// What sets a ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    Link,
    Pcie,
    Unknown,
}

impl Bound {
    /// The cell of a row that has reached this `percent` of its ceiling.
    pub fn cell(self, percent: Option<f64>) -> Cell {
        let share = percent.map(|percent| format!("{percent:.1}% "));
        Cell::new("of ceiling", 11, share.unwrap_or_default() + &spelled(self))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub gbit_per_s: f64,
    pub by: Bound,
    /// The rank whose link or PCIe sets the ceiling.
    pub rank: usize,
}

/// One direction of a port or of a PCIe link, on one machine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Channel<'a> {
    machine: &'a str,
    name: &'a str,
    /// None for PCIe.
    port: Option<u8>,
    way: Way,
}

/// The ceiling in Gb/s for writes of `bytes` between a port's host memory and an equal peer.
pub fn of_port(wire: &Wire, uplink: &Uplink, mtu: usize, bytes: usize) -> (f64, Bound) {
    let message = Message { op: Op::Write, qp_type: QpType::Rc, bytes, mtu };
    let link = message.over_wire(wire);
    let pcie =
        uplink.narrowest().map(|hop| message.over_pcie(hop.current, uplink.max_payload, Way::Received));
    pcie.filter(|&pcie| pcie < link).map_or((link, Bound::Link), |pcie| (pcie, Bound::Pcie))
}

/// The share of each of its PCIe links that a port takes when it writes at the rate of its own link.
pub fn pcie_shares(adapter: &AdapterInfo, bytes: usize) -> impl Iterator<Item = (&str, f64)> {
    let message = Message { op: Op::Write, qp_type: QpType::Rc, bytes, mtu: adapter.record.mtu };
    let link = adapter.wire.as_ref().map_or(0.0, |wire| message.over_wire(wire));
    let Uplink { hops, max_payload } = &adapter.uplink;
    let share = move |hop: &Hop| link / message.over_pcie(hop.current, *max_payload, Way::Received);
    hops.iter().map(move |hop| (&hop.address[..], share(hop)))
}

/// The ceiling of each of the `pairs` while all of them run, or why it is not known. `mem` is the initiator's and the
/// target's.
pub fn of_pairs(
    topology: &Topology,
    pairs: &[[usize; 2]],
    message: Message,
    mem: [Mem; 2],
    is_both_ways: bool,
    counts_pcie: bool,
) -> Result<Vec<Ceiling>, &'static str> {
    check_link(topology, pairs)?;
    let mut flows = Vec::new();
    for pair in pairs {
        let [initiator, target] =
            [0, 1].map(|end| End { rank: pair[end], adapter: &topology.adapters[pair[end]], mem: mem[end] });
        let [from, to] = if message.op == Op::Read { [target, initiator] } else { [initiator, target] };
        flows.extend([[from, to], [to, from]].into_iter().take(1 + usize::from(is_both_ways)));
    }
    let ceilings = of_flows(topology, &flows, message, counts_pcie)?;
    Ok(ceilings.chunks(flows.len() / pairs.len()).map(|ways| total(ways.iter().copied())).collect())
}

/// Fails if the `pairs` have no link whose rate bounds them.
pub fn check_link(topology: &Topology, pairs: &[[usize; 2]]) -> Result<(), &'static str> {
    match topology.link_among(pairs.concat()) {
        Link::SharedMemory => Err("shared memory has no link"),
        Link::SoftRoce => Err("Soft-RoCE is as fast as its CPU, whatever rate it states"),
        _ => Ok(()),
    }
}

/// One end of a flow.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub rank: usize,
    pub adapter: &'a AdapterInfo,
    pub mem: Mem,
}

/// The ceiling of each of the `flows` while all of them run. Each has its sender first.
pub fn of_flows<'a>(
    topology: &'a Topology,
    flows: &[[End<'a>; 2]],
    message: Message,
    counts_pcie: bool,
) -> Result<Vec<Ceiling>, &'static str> {
    let port = |End { rank, adapter, .. }: End<'a>| {
        (&topology.hosts[rank].machine, &adapter.record.device, adapter.record.port)
    };
    let through_channels = |&[from, to]: &[End<'a>; 2]| {
        if port(from) == port(to) {
            return Err("both ranks of a pair use one port, so their data never reaches the link");
        }
        let mut flow = channels(topology, from, message, Way::Sent)?;
        flow.extend(channels(topology, to, message, Way::Received)?);
        flow.retain(|(_, ceiling)| counts_pcie || ceiling.by != Bound::Pcie);
        Ok(flow)
    };
    Ok(sharing::fill(&flows.iter().map(through_channels).collect::<Result<Vec<_>, _>>()?))
}

/// What one end of a flow passes through, each with its ceiling for that flow alone.
fn channels<'a>(
    topology: &'a Topology,
    End { rank, adapter, mem }: End<'a>,
    message: Message,
    way: Way,
) -> Result<Flow<Channel<'a>>, &'static str> {
    let machine = &*topology.hosts[rank].machine;
    let wire =
        adapter.wire.as_ref().ok_or("the device is of no known vendor, and sysfs shows no hardware")?;
    let port = Channel { machine, name: &adapter.record.device, port: Some(adapter.record.port), way };
    let pcie = crossed(adapter, mem).iter().map(|hop| {
        let gbit_per_s = message.over_pcie(hop.current, adapter.uplink.max_payload, way);
        (Channel { name: &hop.address, port: None, ..port }, Ceiling { gbit_per_s, by: Bound::Pcie, rank })
    });
    let link = Ceiling { gbit_per_s: message.over_wire(wire), by: Bound::Link, rank };
    Ok(std::iter::once((port, link)).chain(pcie).collect())
}

/// The links that data in `mem` is sure to cross. On its way to a GPU it may turn off in a switch.
pub fn crossed(adapter: &AdapterInfo, mem: Mem) -> &[Hop] {
    let hops = &adapter.uplink.hops;
    match mem {
        Mem::Nic => &[],
        Mem::Gpu => &hops[..hops.len().min(1)],
        Mem::Host | Mem::Huge | Mem::GpuStaged => hops,
    }
}
