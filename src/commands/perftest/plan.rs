//! From perftest's flags to our rows and our adapter's settings.

use std::net::IpAddr;
use std::time::Duration;

use railgauge_transfer::{Gpu, GpuDirect, Result, Verbs};

use super::flags::{Flags, LinkType, Tool};
use crate::commands::p2p::{Case, EndOptions};
use crate::model::{
    AdapterRecord, Device, Direction, Doorbell, Link, Mem, Pinning, QpType, StopRule, Test, unavailable,
};
use crate::options::{AdapterFlags, DeviceList, TransportChoice};
use crate::topology::adapter::{named_or_rails, open_port};

const DEPTH: u16 = 128;
const SECONDS_BETWEEN_ROWS: u32 = 5;

impl Flags {
    pub fn mem(&self) -> Mem {
        if self.use_cuda.is_some() || self.use_cuda_bus_id.is_some() {
            Mem::Gpu
        } else if self.use_hugepages {
            Mem::Huge
        } else {
            Mem::Host
        }
    }

    pub fn end_options(&self) -> EndOptions {
        EndOptions {
            flow_labels: self.flow_label.clone(),
            outstanding_reads: self.outs,
            null_memory: self.use_null_mr,
        }
    }

    fn gpu(&self) -> Result<Option<usize>> {
        let Some(wanted) = &self.use_cuda_bus_id else { return Ok(self.use_cuda) };
        // nvidia-smi prints a domain of eight digits, and lspci none.
        let numbers = |address: &str| {
            let mut numbers =
                Vec::from_iter(address.rsplit([':', '.']).map(|part| u32::from_str_radix(part, 16).ok()));
            numbers.resize(4, Some(0));
            numbers
        };
        let gpus = Gpu::list()?;
        let found =
            gpus.iter().find(|gpu| numbers(&gpu.pci_address) == numbers(wanted)).ok_or_else(|| {
                let addresses = Vec::from_iter(gpus.iter().map(|gpu| &gpu.pci_address[..])).join(", ");
                unavailable(format!("has no GPU at {wanted}")).with_remedy(format!("one of {addresses}"))
            })?;
        Ok(Some(found.ordinal))
    }

    /// Ethernet's addressing also works on InfiniBand, as a global route. The reverse does not.
    fn gid_index(&self, device: Option<Device>) -> Result<Option<u8>> {
        let Some(forced) = self.force_link else { return Ok(self.gid_index) };
        let defaults = AdapterFlags::plain(Vec::new());
        let port = open_port(&defaults, device.or_else(|| named_or_rails(&defaults).into_iter().next()))?;
        match (forced, AdapterRecord::from(port.port()).link) {
            (LinkType::Ethernet, Link::Infiniband) => Ok(self.gid_index.or(Some(0))),
            (LinkType::Infiniband, Link::Roce | Link::SoftRoce) => Err(unavailable(format!(
                "could not force a link of IB: {} is Ethernet, and has no LID",
                port.port()
            ))),
            _ => Ok(self.gid_index),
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
            (None, _) if self.uses_rdma_cm() => {
                Verbs::ports()?.iter().map(|port| AdapterRecord::from(port).as_device()).find(has_address)
            }
            (None, Some(port)) => {
                named_or_rails(&defaults).into_iter().next().map(|it| Device { port: Some(port), ..it })
            }
            (None, None) => None,
        };
        let mut flags = AdapterFlags::plain(vec![DeviceList::of(device.clone())]);
        flags.transport = TransportChoice::Verbs;
        flags.gpu.extend(self.gpu()?);
        flags.gpu_direct = self
            .use_data_direct
            .then_some(GpuDirect::DataDirect)
            .or(self.use_cuda_dmabuf.then_some(GpuDirect::DmaBuf));
        flags.rdma_cm = self.uses_rdma_cm();
        flags.gid_index = self.gid_index(device)?;
        flags.ipv6 = self.ipv6;
        flags.mtu.extend(self.mtu);
        flags.sl.extend(self.sl);
        flags.tclass.extend(self.tclass);
        flags.ack_timeout = self.qp_timeout;
        flags.retry_count = self.retry_count;
        Ok(flags)
    }

    /// Returns a case for each size, by the client's flags and a few of the `server`'s. `mem` is the initiator's, then the target's, and `mtu` bounds a datagram.
    pub fn cases(&self, server: &Self, mem: [Mem; 2], mtu: usize) -> Vec<Case> {
        let (test, op) = (self.tool.test(), self.op());
        let most = if self.connection == QpType::Ud { mtu } else { 8 << 20 };
        let sizes = match (self.size, test) {
            _ if op.is_atomic() => vec![8],
            _ if self.all && !self.run_infinitely => (1..=most.ilog2()).map(|power| 1 << power).collect(),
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
        // As in perftest, no queue is deeper than the count.
        let most_in_flight = if seconds.is_none() { count.try_into().unwrap_or(u16::MAX) } else { u16::MAX };
        let case = |bytes| Case {
            test,
            op,
            qp_type: self.connection,
            direction: if self.bidirectional { Direction::BothWays } else { Direction::OneWay },
            pinning: Pinning::Cores,
            pairs: 1,
            threads: 1,
            gpu_threads: 0,
            post: None,
            doorbell: Doorbell::Gpu,
            qps: self.qp.into(),
            depth: (test == Test::Bw).then_some(self.tx_depth.unwrap_or(DEPTH).min(most_in_flight).into()),
            bytes,
            mem,
            srq: self.use_srq,
            inline: self.inline_size.map(usize::from),
            chain: self.post_list.or(self.cq_mod.and(Some(1))).map(usize::from),
            path: None,
            cq_mod: self.cq_mod.map(usize::from),
            stop_rule,
            receives: server.rx_depth.or(self.rx_depth).filter(|_| op.uses_receives()).map(usize::from),
            lowest_over: self.report_min_bw,
            verify: !self.use_null_mr && !server.use_null_mr,
            min_share: None,
        };
        sizes.into_iter().map(case).collect()
    }
}
