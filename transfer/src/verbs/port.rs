//! What the host's ports are.

use std::cmp::Reverse;
use std::fmt;

use super::handles::{Context, Devices};
use super::sys::*;
use crate::{Error, ErrorKind, Limits, Result};

/// What a port's figures are figures for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// An InfiniBand port of a known vendor.
    InfiniBand,
    /// An Ethernet port of a known vendor.
    Roce,
    /// A device whose vendor is not known, whatever link it claims.
    Unknown,
    /// The kernel's emulation.
    SoftRoce,
}

/// One port of an RDMA device. It prints as `device:number`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// From 1.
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
    pub(super) limits: Limits,
    state: ibv_port_state,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl Port {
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
    // A job may be denied some devices and given others.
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
    ports.sort_by_cached_key(|port| {
        let rate = Reverse(port.gbit_per_s.unwrap_or(0.0) as u32);
        (!port.is_active, port.link as u8, rate, port.device.len(), port.to_string())
    });
    Ok(ports)
}

fn describe(context: &Context) -> Result<Vec<Port>> {
    let device = context.query_device()?;
    let firmware: Vec<u8> =
        device.fw_ver.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    let describe_port = |number| {
        let port = context.query_port(number)?;
        Ok(Port {
            device: context.name.clone(),
            number,
            is_active: port.state == IBV_PORT_ACTIVE,
            link: link(&context.name, device.vendor_id, port.link_layer.into()),
            mtu: 128 << port.active_mtu,
            gbit_per_s: rate_in_sysfs(&context.name, number)
                .or_else(|| rate(port.active_width, port.active_speed)),
            firmware: String::from_utf8_lossy(&firmware).into_owned(),
            vendor_and_part: (device.vendor_id, device.vendor_part_id),
            limits: Limits {
                message: port.max_msg_sz as usize,
                datagram: 0,
                queue_depth: device.max_qp_wr.min(device.max_cqe) as usize,
                shared_receive_depth: device.max_srq_wr.min(device.max_cqe) as usize,
                atomics: device.atomic_cap != IBV_ATOMIC_NONE,
                pieces: device.max_sge as usize,
                nic_memory: context.query_nic_memory(),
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

/// Preferred to `active_speed`, whose eight bits end at NDR.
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
    fn only_a_known_vendor_counts_as_infiniband() {
        assert_eq!(link("mlx5_0", 0x02c9, IBV_LINK_LAYER_INFINIBAND), Link::InfiniBand);
        assert_eq!(link("mlx5_1", 0x02c9, IBV_LINK_LAYER_ETHERNET), Link::Roce);
        assert_eq!(link("ref0", 0, IBV_LINK_LAYER_INFINIBAND), Link::Unknown);
        assert_eq!(link("mlx5_9", 0xff_ffff, IBV_LINK_LAYER_ETHERNET), Link::SoftRoce);
        assert_eq!(link("rxe0", 0, IBV_LINK_LAYER_ETHERNET), Link::SoftRoce);
    }
}
