//! From perftest's flags to our rows and our adapter's settings.

use std::net::IpAddr;
use std::time::Duration;

use railgauge_transfer::{GpuDirect, Result, Verbs};

use super::flags::{Flags, Tool};
use crate::commands::p2p::Case;
use crate::model::{AdapterRecord, Device, Direction, Mem, Pinning, QpType, StopRule, Test};
use crate::options::{AdapterFlags, DeviceList, TransportChoice};
use crate::topology::adapter::{named_or_rails, open_port};

const DEPTH: u16 = 128;
const SECONDS_BETWEEN_ROWS: u32 = 5;

impl Flags {
    pub fn mem(&self) -> Mem {
        match self.use_cuda {
            Some(_) => Mem::Gpu,
            None if self.use_hugepages => Mem::Huge,
            None => Mem::Host,
        }
    }

    /// `address` is this end's on the way to the other. With -R, it picks the port, as it does in perftest.
    pub fn adapter(&self, address: IpAddr) -> Result<AdapterFlags> {
        let defaults = AdapterFlags::plain(Vec::new());
        let has_address = |device: &Device| {
            open_port(&defaults, Some(device.clone()))
                .is_ok_and(|port| port.ip_addresses().contains(&address))
        };
        let device = match (&self.ib_dev, self.ib_port) {
            (Some(name), port) => Some(Device { name: name.clone(), port }),
            (None, _) if self.rdma_cm => {
                Verbs::ports()?.iter().map(|port| AdapterRecord::from(port).as_device()).find(has_address)
            }
            (None, Some(port)) => {
                named_or_rails(&defaults).into_iter().next().map(|it| Device { port: Some(port), ..it })
            }
            (None, None) => None,
        };
        let mut flags = AdapterFlags::plain(vec![DeviceList::of(device)]);
        flags.gpu.extend(self.use_cuda);
        flags.gpu_direct = self.use_cuda_dmabuf.then_some(GpuDirect::DmaBuf);
        (flags.transport, flags.rdma_cm) = (TransportChoice::Verbs, self.rdma_cm);
        (flags.gid_index, flags.mtu, flags.sl, flags.tclass) =
            (self.gid_index, self.mtu, self.sl, self.tclass);
        Ok(flags)
    }

    /// Returns a case for each size. `mem` is the initiator's, then the target's, and `mtu` bounds a datagram.
    pub fn cases(&self, mem: [Mem; 2], mtu: usize) -> Vec<Case> {
        let (test, op) = (self.tool.test(), self.op());
        let most = if self.connection == QpType::Ud { mtu } else { 8 << 20 };
        let sizes = match (self.size, test) {
            _ if op.is_atomic() => vec![8],
            _ if self.all => (1..=most.ilog2()).map(|power| 1 << power).collect(),
            (Some(size), _) => vec![size],
            (None, Test::Bw) => vec![most.min(64 << 10)],
            (None, Test::Lat) => vec![2],
        };
        let seconds = self.duration.or(self.run_infinitely.then_some(SECONDS_BETWEEN_ROWS));
        let count = self.iters.unwrap_or(if self.tool == Tool::IbWriteBw { 5000 } else { 1000 });
        let stop_rule = StopRule {
            iterations: seconds.is_none().then_some(count.saturating_mul(self.qp.into())),
            precision_percent: 0.0,
            budget: Duration::from_secs(seconds.unwrap_or(1).into()),
        };
        let case = |bytes| Case {
            test,
            op,
            qp_type: self.connection,
            direction: if self.bidirectional { Direction::BothWays } else { Direction::OneWay },
            pinning: Pinning::Cores,
            pairs: 1,
            threads: 1,
            qps: self.qp.into(),
            depth: (test == Test::Bw).then_some(self.tx_depth.unwrap_or(DEPTH).into()),
            bytes,
            mem,
            srq: self.use_srq,
            inline: self.inline_size.map(usize::from),
            chain: self.post_list.or(self.cq_mod).map(usize::from),
            stop_rule,
            verify: true,
            min_share: None,
        };
        sizes.into_iter().map(case).collect()
    }
}
