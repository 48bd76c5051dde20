//! The payload rate that is left once messages are cut into packets, on the link and on PCIe.

use crate::model::{Op, QpType};
use crate::topology::pcie_link::Lanes;
use crate::topology::wire::Wire;

/// LRH 8, BTH 12, ICRC 4 and VCRC 2.
const INFINIBAND_HEADERS: usize = 26;
/// Preamble 8, Ethernet 14, IPv4 20, UDP 8, BTH 12, ICRC 4, FCS 4 and the gap of 12.
const ROCE_HEADERS: usize = 82;
/// The PCIe payload size that most servers set. It is assumed where the register cannot be read.
pub const USUAL_MAX_PAYLOAD: usize = 256;

#[derive(Clone, Copy)]
pub struct Message {
    pub op: Op,
    pub qp_type: QpType,
    pub bytes: usize,
    /// The path MTU.
    pub mtu: usize,
}

/// How the payload crosses PCIe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Way {
    /// Sent data crosses in the completions of the adapter's reads.
    Sent,
    /// Received data crosses in the adapter's writes.
    Received,
}

impl Message {
    pub fn over_wire(self, wire: &Wire) -> f64 {
        let packets = self.bytes.div_ceil(self.mtu);
        let once = match self.op {
            Op::Write => 16,
            Op::WriteImm => 16 + 4,
            // The first and the last response carry an acknowledgement.
            Op::Read => 4 * packets.min(2),
            Op::Send if self.qp_type == QpType::Ud => 8,
            Op::Send => 0,
            // The request is the longer way: 28 bytes, of which the operand counts as payload.
            Op::Fadd | Op::Cswap => 28 - 8,
        };
        let each = if wire.is_ethernet { ROCE_HEADERS } else { INFINIBAND_HEADERS };
        self.share_of(wire.gbit_per_s(), once + packets * each)
    }

    pub fn over_pcie(self, lanes: Lanes, max_payload: Option<usize>, way: Way) -> f64 {
        let header = if way == Way::Sent { 12 } else { 16 };
        // From Gen6 on, the flit has the framing and the checksum.
        let framing = if lanes.generation() < 6 { 8 } else { 0 };
        let packets = self.bytes.div_ceil(max_payload.unwrap_or(USUAL_MAX_PAYLOAD).min(self.mtu));
        self.share_of(lanes.gbit_per_s(), packets * (header + framing))
    }

    fn share_of(self, gbit_per_s: f64, overhead: usize) -> f64 {
        gbit_per_s * self.bytes as f64 / (self.bytes.next_multiple_of(4) + overhead) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(bytes: usize, mtu: usize) -> Message {
        Message { op: Op::Write, qp_type: QpType::Rc, bytes, mtu }
    }

    #[test]
    fn a_link_loses_its_encoding_and_its_headers() {
        for (rate, is_ethernet, message, expected) in [
            ("40 Gb/sec (4X QDR)", false, write(1 << 20, 4096), 31.80),
            ("40 Gb/sec (4X FDR10)", false, write(1 << 20, 4096), 39.75),
            ("56 Gb/sec (4X FDR)", false, write(1 << 20, 4096), 54.20),
            ("400 Gb/sec (4X NDR)", false, write(1 << 20, 4096), 397.47),
            ("40 Gb/sec (4X QDR)", true, write(1 << 20, 4096), 39.21),
            ("100 Gb/sec (4X EDR)", true, write(1 << 20, 1024), 92.58),
            ("100 Gb/sec (4X EDR)", false, write(2, 4096), 4.35),
        ] {
            let found = message.over_wire(&Wire::parse(rate, is_ethernet).unwrap());
            assert!((found - expected).abs() < 0.01, "{rate}: {found}");
        }
    }

    #[test]
    fn pcie_loses_a_header_for_each_payload() {
        let gen3 = Lanes { gigatransfers: 8.0, width: 16 };
        let received = |payload| write(1 << 20, 4096).over_pcie(gen3, payload, Way::Received).round();
        assert_eq!([Some(128), None, Some(512)].map(received), [106.0, 115.0, 120.0]);
    }
}
