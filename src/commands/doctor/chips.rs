//! What each ConnectX can do. The kernel tells only the rate that a port runs at.

use super::port_state::PortState;

const MELLANOX: &str = "0x15b3";
/// The one PCI device number of the virtual functions of every chip since ConnectX-6 Dx.
const GENERIC_VIRTUAL_FUNCTION: &str = "0x101e";

pub struct Chip {
    pub name: &'static str,
    /// The rate of its fastest InfiniBand port.
    pub gbit_per_s: f64,
    /// The PCI device numbers of the card, and of its virtual functions.
    devices: &'static [&'static str],
    /// How its firmware versions start.
    firmware: &'static str,
}

const CHIPS: [Chip; 7] = [
    Chip { name: "ConnectX-3", gbit_per_s: 56.0, devices: &["0x1003", "0x1004", "0x1007"], firmware: "2." },
    Chip { name: "ConnectX-4", gbit_per_s: 100.0, devices: &["0x1013", "0x1014"], firmware: "12." },
    Chip {
        name: "ConnectX-5",
        gbit_per_s: 100.0,
        devices: &["0x1017", "0x1018", "0x1019", "0x101a"],
        firmware: "16.",
    },
    Chip { name: "ConnectX-6", gbit_per_s: 200.0, devices: &["0x101b", "0x101c"], firmware: "20." },
    Chip { name: "ConnectX-7", gbit_per_s: 400.0, devices: &["0x1021"], firmware: "28." },
    Chip { name: "BlueField-3", gbit_per_s: 400.0, devices: &["0xa2dc"], firmware: "32." },
    Chip { name: "ConnectX-8", gbit_per_s: 800.0, devices: &["0x1023"], firmware: "40." },
];

pub fn of(port: &PortState) -> Option<&'static Chip> {
    let [vendor, device] = &port.card.chip;
    let is_it = |chip: &&Chip| {
        if device == GENERIC_VIRTUAL_FUNCTION {
            port.firmware.starts_with(chip.firmware)
        } else {
            chip.devices.contains(&device.as_str())
        }
    };
    CHIPS.iter().find(is_it).filter(|_| vendor == MELLANOX)
}
