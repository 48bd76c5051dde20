//! Lists the host's RDMA ports and their properties.

use std::cmp::Reverse;
use std::fmt;

use super::gid;
use super::handles::{Context, Devices};
use super::sys::*;
use crate::{Error, ErrorKind, Limits, Result};

/// The kind of link behind a port. It tells whether measurements come from real hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// An InfiniBand port of a known vendor.
    InfiniBand,
    /// An Ethernet port of a known vendor.
    Roce,
    /// A device whose vendor is not known, whatever link it claims, or whose transport is not InfiniBand's.
    Unknown,
    /// The kernel's emulation.
    SoftRoce,
}

/// One port of an RDMA device. It prints as `device:number`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias("HCA", "ibv_port_attr"))]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port's number, counted from 1.
    pub number: u8,
    /// Whether it can carry data.
    pub is_active: bool,
    /// The kind of link.
    pub link: Link,
    /// The active MTU in bytes.
    pub mtu: usize,
    /// The nominal rate in 10⁹ bits a second, if the port reports one that is known.
    pub gbit_per_s: Option<f64>,
    /// The device's firmware version.
    pub firmware: String,
    /// The device's vendor and part numbers.
    pub vendor_and_part: (u32, u32),
    /// The LID of the subnet manager, on an InfiniBand port that has one. Ports that differ in it are on different
    /// fabrics.
    pub subnet_manager_lid: Option<u16>,
    /// The first half of the GID, on an InfiniBand port. Ports that differ in it are on different fabrics.
    pub subnet_prefix: Option<u64>,
    /// Whether its transport is iWARP, or another that is not InfiniBand's, such as EFA. It cannot be opened.
    pub is_iwarp: bool,
    /// False for a RoCE port that has no GID, or only those of another network namespace, as in a pod.
    pub has_usable_gid: bool,
    pub(super) limits: Limits,
    state: ibv_port_state,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl Port {
    /// The key that orders ports: lower is preferred. Names are compared by length first, so that mlx5_2 comes before
    /// mlx5_10.
    fn rank(&self) -> impl Ord + use<> {
        let is_unusable = self.is_iwarp || !self.has_usable_gid;
        let rate = Reverse(self.gbit_per_s.unwrap_or(0.0) as u32);
        let is_emulated = self.link == Link::SoftRoce;
        (
            !self.is_active,
            is_unusable,
            is_emulated,
            rate,
            self.link as u8,
            self.device.len(),
            self.to_string(),
        )
    }

    pub(super) fn check_active(&self) -> Result<()> {
        let (state, remedy) = match self.state {
            IBV_PORT_ACTIVE => return Ok(()),
            IBV_PORT_INIT | IBV_PORT_ARMED => {
                ("up, but not configured", "start a subnet manager, such as opensm")
            }
            _ => ("down", "check the cable, the switch port and `rdma link`"),
        };
        Err(Error::new(ErrorKind::PortDown, format!("has no active RDMA port: {self} is {state}"))
            .with_remedy(remedy))
    }
}

pub(super) fn list() -> Result<Vec<Port>> {
    let (mut ports, mut first_failure) = (Vec::new(), None);
    // A device that cannot be opened is skipped, because a job may be denied some devices and given others.
    for context in Devices::list()?.open_each() {
        match context.and_then(|context| describe(&context)) {
            Ok(found) => ports.extend(found),
            Err(error) => _ = first_failure.get_or_insert(error),
        }
    }
    if ports.is_empty() {
        return Err(first_failure.unwrap_or_else(|| {
            Error::new(
                ErrorKind::NoAdapter,
                "has no RDMA adapter: libibverbs lists no InfiniBand or RoCE device",
            )
            .with_remedy("load the adapter's driver, install ibverbs-providers, and look at `ibv_devices`")
        }));
    }
    ports.sort_by_cached_key(Port::rank);
    Ok(ports)
}

fn describe(context: &Context) -> Result<Vec<Port>> {
    let device = context.query_device()?;
    let firmware: Vec<u8> =
        device.fw_ver.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    let is_iwarp = !context.has_infiniband_transport();
    let describe_port = |number| {
        let port = context.query_port(number)?;
        let is_ethernet = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let is_infiniband = !is_ethernet && !is_iwarp;
        Ok(Port {
            device: context.name.clone(),
            number,
            is_active: port.state == IBV_PORT_ACTIVE,
            link: if is_iwarp {
                Link::Unknown
            } else {
                link(&context.name, device.vendor_id, port.link_layer.into())
            },
            mtu: 128 << port.active_mtu,
            gbit_per_s: rate_in_sysfs(&context.name, number)
                .or_else(|| rate(port.active_width, port.active_speed)),
            firmware: String::from_utf8_lossy(&firmware).into_owned(),
            vendor_and_part: (device.vendor_id, device.vendor_part_id),
            subnet_manager_lid: (is_infiniband && port.sm_lid != 0).then_some(port.sm_lid),
            subnet_prefix: is_infiniband.then(|| gid::subnet_prefix(context, number)).flatten(),
            is_iwarp,
            has_usable_gid: !is_ethernet || gid::has_visible(context, number, port.gid_tbl_len),
            limits: Limits {
                message: port.max_msg_sz as usize,
                datagram: 0,
                queue_depth: device.max_qp_wr.min(device.max_cqe) as usize,
                shared_receive_depth: device.max_srq_wr.min(device.max_cqe) as usize,
                atomics: device.atomic_cap != IBV_ATOMIC_NONE,
                pieces: device.max_sge as usize,
                nic_memory: context.query_nic_memory(),
                counts_send_blocks: super::mlx5::drives(context),
            },
            state: port.state,
        })
    };
    (1..=device.phys_port_cnt).map(describe_port).collect()
}

fn link(device: &str, vendor: u32, link_layer: u32) -> Link {
    const SOFT_ROCE: u32 = 0xff_ffff;
    // Mellanox (OUI and PCI), Broadcom, Intel, QLogic and Cornelis (OUI), Marvell, Huawei, Pensando.
    const KNOWN: [u32; 8] = [0x02c9, 0x15b3, 0x14e4, 0x8086, 0x1175, 0x1077, 0x19e5, 0x1dd8];
    match link_layer {
        _ if vendor == SOFT_ROCE || device.starts_with("rxe") => Link::SoftRoce,
        IBV_LINK_LAYER_INFINIBAND if KNOWN.contains(&vendor) => Link::InfiniBand,
        IBV_LINK_LAYER_ETHERNET if KNOWN.contains(&vendor) => Link::Roce,
        _ => Link::Unknown,
    }
}

/// The rate that sysfs reports. It is preferred to `active_speed`, whose eight bits cannot express speeds above NDR.
fn rate_in_sysfs(device: &str, port: u8) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/{port}/rate")).ok()?;
    text.split_whitespace().next()?.parse().ok()
}

fn rate(width: u8, speed: u8) -> Option<f64> {
    const LANES: [f64; 5] = [1.0, 4.0, 8.0, 12.0, 2.0];
    const GBIT_PER_LANE: [f64; 8] = [2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0];
    Some(LANES.get(width.checked_ilog2()? as usize)? * GBIT_PER_LANE[speed.checked_ilog2()? as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_width_and_speed() {
        assert_eq!(rate(2, 32), Some(100.0));
        assert_eq!(rate(2, 128), Some(400.0));
        assert_eq!(rate(16, 64), Some(100.0));
        assert_eq!(rate(1, 1), Some(2.5));
        assert_eq!((rate(0, 1), rate(32, 1), rate(2, 0)), (None, None, None));
    }

    #[test]
    fn ports_rank_by_rate_before_kind() {
        let port = |device: &str, link, rate| Port {
            device: device.into(),
            number: 1,
            is_active: true,
            link,
            mtu: 4096,
            gbit_per_s: Some(rate),
            firmware: String::new(),
            vendor_and_part: (0, 0),
            subnet_manager_lid: None,
            subnet_prefix: None,
            is_iwarp: false,
            has_usable_gid: true,
            limits: crate::Transport::limits(&crate::Shm::new()),
            state: IBV_PORT_ACTIVE,
        };
        let mut ports = [
            Port { is_active: false, ..port("down", Link::InfiniBand, 800.0) },
            Port { is_iwarp: true, ..port("iwarp", Link::Unknown, 800.0) },
            Port { has_usable_gid: false, ..port("hidden", Link::Roce, 900.0) },
            port("rxe0", Link::SoftRoce, 800.0),
            port("mlx5_0", Link::InfiniBand, 100.0),
            port("mlx5_4", Link::Roce, 400.0),
            port("mlx5_5", Link::InfiniBand, 400.0),
        ];
        ports.sort_by_key(Port::rank);
        assert_eq!(
            ports.map(|port| port.device),
            ["mlx5_5", "mlx5_4", "mlx5_0", "rxe0", "hidden", "iwarp", "down"]
        );
    }

    #[test]
    fn only_a_known_vendor_counts_as_infiniband() {
        assert_eq!(link("mlx5_0", 0x02c9, IBV_LINK_LAYER_INFINIBAND), Link::InfiniBand);
        assert_eq!(link("mlx5_1", 0x02c9, IBV_LINK_LAYER_ETHERNET), Link::Roce);
        assert_eq!(link("ref0", 0, IBV_LINK_LAYER_INFINIBAND), Link::Unknown);
        assert_eq!(link("mlx5_9", 0xff_ffff, IBV_LINK_LAYER_ETHERNET), Link::SoftRoce);
        assert_eq!(link("rxe0", 0, IBV_LINK_LAYER_ETHERNET), Link::SoftRoce);
    }
}
