//! The signalling rate of a port's link.

use std::path::Path;

use railgauge_transfer::{Link, Port};
use serde::{Deserialize, Serialize};

use super::sysfs;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wire {
    pub is_ethernet: bool,
    /// The rate that the port states.
    pub nominal_gbit_per_s: f64,
    /// The width and speed, such as `4X HDR`. It is empty on Ethernet, where the kernel makes it up.
    pub mode: String,
}

impl Wire {
    /// Reads it from sysfs. Returns None for a device that is on no bus, such as Soft-RoCE, whose rate is made up.
    pub fn read(sysfs: &Path, device: &str, port: u8) -> Option<Self> {
        let folder = sysfs::port_folder(sysfs, device, port);
        sysfs::text(sysfs::adapter_folder(sysfs, device).join("device/vendor"))?;
        Self::parse(&sysfs::text(folder.join("rate"))?, sysfs::text(folder.join("link_layer"))? == "Ethernet")
    }

    /// As `read`, but where sysfs is hidden it trusts the rate that libibverbs gives for a known vendor's device.
    pub fn of(port: &Port, sysfs: &Path) -> Option<Self> {
        let stated =
            port.gbit_per_s.filter(|&rate| rate > 0.0 && matches!(port.link, Link::InfiniBand | Link::Roce));
        let is_ethernet = port.link == Link::Roce;
        let stated = stated.map(|rate| Self { is_ethernet, nominal_gbit_per_s: rate, mode: String::new() });
        Self::read(sysfs, &port.device, port.number).or(stated).filter(|_| port.link != Link::SoftRoce)
    }

    /// Reads the kernel's form, such as `200 Gb/sec (4X HDR)`.
    pub fn parse(rate: &str, is_ethernet: bool) -> Option<Self> {
        let nominal_gbit_per_s: f64 = rate.split_whitespace().next()?.parse().ok()?;
        let mode = rate.split(['(', ')']).nth(1).filter(|_| !is_ethernet).unwrap_or_default().to_owned();
        let is_valid = nominal_gbit_per_s.is_finite() && nominal_gbit_per_s > 0.0;
        is_valid.then_some(Self { is_ethernet, nominal_gbit_per_s, mode })
    }

    /// The data rate after the encoding. From EDR on, and on Ethernet, that is the nominal rate.
    pub fn gbit_per_s(&self) -> f64 {
        let encoding = match self.mode.split_once(' ').map(|(_, speed)| speed) {
            Some("SDR" | "DDR" | "QDR") => 8.0 / 10.0,
            // Each lane signals at 14.0625, and is stated as 14.
            Some("FDR") => 14.0625 / 14.0 * 64.0 / 66.0,
            _ => 1.0,
        };
        self.nominal_gbit_per_s * encoding
    }
}

impl std::fmt::Display for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} Gb/s", self.nominal_gbit_per_s)?;
        if self.mode.is_empty() { Ok(()) } else { write!(f, " ({})", self.mode) }
    }
}
