//! The verbs transport: InfiniBand and RoCE through libibverbs, which is loaded at run time.

mod address;
mod chain;
mod cm;
mod connect;
mod creation;
mod events;
mod extended;
mod fabric;
mod failure;
mod gid;
mod gpu_direct;
mod handles;
#[cfg(test)]
mod layout_test;
mod library;
mod memory_region;
mod mlx5;
mod nic_memory;
mod partition;
mod port;
mod poster;
mod queues;
mod rails;
mod receiver;
mod retry;
mod sender;
#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all, clippy::restriction)]
#[rustfmt::skip]
mod sys;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::address::VerbsAddress;
use self::connect::Route;
pub use self::events::CompletionEvents;
pub(crate) use self::failure::is_fault_of_path;
use self::failure::registration_failed;
pub use self::gpu_direct::GpuDirect;
use self::handles::{Context, Domain};
pub(crate) use self::memory_region::MemoryRegion;
pub use self::mlx5::Mlx5Queues;
pub(crate) use self::mlx5::requests_in;
pub(crate) use self::nic_memory::NicMemory;
pub use self::port::{Link, Port};
use self::receiver::VerbsReceiver;
use self::sender::VerbsSender;
use crate::backend::{Backend, unique_id};
use crate::gpu::DeviceMemory;
use crate::memory::{Backing, Mapping, Region, Registration, Rights, Storage};
use crate::{Error, ErrorKind, Gpu, Limits, Memory, QueuePairOptions, Result, Transport};

/// Overrides for [`Verbs::open`]. Each one that is left out is chosen automatically.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerbsOptions {
    /// A device's name, such as `mlx5_0`. Default: that of the first of [`Verbs::ports`] that is active.
    pub device: Option<String>,
    /// A port's number, from 1.
    pub port: Option<u8>,
    /// Default: on RoCE, the best match for each peer's GIDs. Giving one on InfiniBand adds a global route.
    pub gid_index: Option<u8>,
    /// On RoCE, choose only among the GIDs that are IPv6 addresses.
    pub ipv6: bool,
    /// The largest path MTU in bytes. Default: the port's.
    pub mtu: Option<usize>,
    /// The service level, from 0 to 15.
    #[doc(alias = "SL")]
    pub service_level: u8,
    /// The traffic class of the global route: on RoCE, DSCP times 4 plus ECN.
    pub traffic_class: u8,
    /// A partition key, with or without its membership bit. Default: one of which the port is a full member.
    #[doc(alias = "pkey")]
    pub partition_key: Option<u16>,
    /// An RC queue pair retransmits after 4.096 µs times 2 to this power, from 1 to 31; with 0 it never does.
    /// Default: the longest, from 14 to 20, with which a silent peer is reported within the timeout of the pair's
    /// [`Watch`](crate::Watch). For 30 seconds that is 17.
    pub ack_timeout: Option<u8>,
    /// How often an RC queue pair retransmits before it fails, from 0 to 7. Default: 7, or as few as 2 if more would
    /// outlast the timeout of the pair's [`Watch`](crate::Watch).
    pub retry_count: Option<u8>,
    /// Forces one method of registering GPU memory. Default: the first that works.
    pub gpu_direct: Option<GpuDirect>,
    /// Connect queue pairs through rdma_cm, which then chooses the GIDs, the partition and the path from the ports'
    /// IP addresses. Both ends need it. RC only. Two pairs of one `Verbs` are connected directly.
    pub rdma_cm: bool,
    /// Where to look for kernel modules, to explain a failure. Default: `/sys`.
    pub sysfs: Option<PathBuf>,
}

/// One open port of an RDMA adapter (HCA), with a protection domain.
#[derive(Clone, Debug)]
#[doc(alias("HCA", "ibv_context", "protection domain", "PD"))]
pub struct Verbs {
    adapter: Arc<Adapter>,
    relaxed_ordering: bool,
    events: Option<CompletionEvents>,
    posts_directly: bool,
}

#[derive(Debug)]
struct Adapter {
    domain: Arc<Domain>,
    port: Port,
    route: Route,
    manager: Option<cm::Manager>,
    id: u64,
    options: VerbsOptions,
    sysfs: PathBuf,
}

impl Verbs {
    /// Every port of this host, the most preferred first: active, usable, real, fast, InfiniBand.
    ///
    /// # Errors
    /// [`ErrorKind::NoAdapter`], with the piece that is missing.
    #[doc(alias = "ibv_get_device_list")]
    pub fn ports() -> Result<Vec<Port>> {
        port::list()
    }

    /// Opens the most preferred port that `options` allows.
    ///
    /// # Errors
    /// There is no such port, it is down, or it lacks the GID, MTU or partition key.
    pub fn open(options: &VerbsOptions) -> Result<Self> {
        let port = choose(Self::ports()?, options)?;
        let context = Context::open(&port.device)?;
        let route = Route::new(&context, &port, options)?;
        let sysfs = options.sysfs.clone().unwrap_or("/sys".into());
        let start = || cm::Manager::start(&port, route.ip_addresses(&port, &sysfs), options.traffic_class);
        let adapter = Adapter {
            manager: options.rdma_cm.then(start).transpose()?,
            domain: Domain::new(context)?,
            port,
            route,
            id: unique_id(),
            options: options.clone(),
            sysfs,
        };
        Ok(Self { adapter: Arc::new(adapter), relaxed_ordering: false, events: None, posts_directly: false })
    }

    /// A clone whose new queues raise [events](Transport::events), so that a thread can sleep until a completion.
    ///
    /// # Errors
    /// The process has no descriptor to spare.
    pub fn with_events(&self) -> Result<Self> {
        let events = Some(CompletionEvents::new(&self.adapter.domain)?);
        Ok(Self { events, posts_directly: false, ..self.clone() })
    }

    /// A clone whose new queue pairs write the adapter's work requests and read their completions themselves, with no
    /// call into the provider. That takes less of the CPU for each post. Receives still go through the provider, and
    /// so does everything on a clone [with events](Self::with_events).
    ///
    /// Each such pair takes one of the adapter's doorbell registers, of which a process gets about a thousand.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`], with the reason: it needs a ConnectX, on x86-64 or AArch64, and no events.
    #[doc(alias("mlx5dv", "BlueFlame"))]
    pub fn with_direct_posting(&self) -> Result<Self> {
        let has_events = self.events.as_ref().map(|_| "its queues raise events");
        if let Some(reason) =
            has_events.or_else(|| mlx5::obstacle_to_direct_posting(&self.adapter.domain.context))
        {
            let message = format!("could not post directly on {}: {reason}", self.port());
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(Self { posts_directly: true, ..self.clone() })
    }

    /// Whether this is from [`with_direct_posting`](Self::with_direct_posting).
    pub fn posts_directly(&self) -> bool {
        self.posts_directly
    }

    /// The port that is open.
    pub fn port(&self) -> &Port {
        &self.adapter.port
    }

    /// The port's routable IP addresses: those of its GIDs, or on InfiniBand of its IPoIB interfaces.
    pub fn ip_addresses(&self) -> Vec<IpAddr> {
        self.adapter.route.ip_addresses(&self.adapter.port, &self.adapter.sysfs)
    }

    /// The most NIC memory that could be allocated now. Finding out takes that memory for a moment, so only one
    /// process should ask at a time.
    pub fn free_nic_memory(&self) -> usize {
        NicMemory::largest_free(&self.adapter.domain, self.limits().nic_memory)
    }

    pub(crate) fn region(&self, storage: Arc<Storage>, rights: Rights) -> Result<Region> {
        let Adapter { domain, route, options, sysfs, .. } = &*self.adapter;
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let access = flag(rights.local_write, sys::IBV_ACCESS_LOCAL_WRITE)
            | flag(rights.remote_read, sys::IBV_ACCESS_REMOTE_READ)
            | flag(rights.remote_write, sys::IBV_ACCESS_REMOTE_WRITE)
            | flag(rights.remote_atomic, route.remote_access & sys::IBV_ACCESS_REMOTE_ATOMIC)
            | flag(self.relaxed_ordering, sys::IBV_ACCESS_RELAXED_ORDERING);
        let failed = |cause| registration_failed(storage.len(), rights, &domain.context.name, cause);
        // SAFETY: the region below keeps the storage until it has been deregistered.
        let (registered, method) = unsafe {
            match &storage.backing {
                Backing::Gpu(memory) => {
                    let (registered, method) =
                        gpu_direct::register(domain, memory, access, options.gpu_direct, sysfs)?;
                    (registered, Some(method))
                }
                Backing::Nic(memory) => (memory.register(domain, storage.len(), access)?, None),
                Backing::Pages { .. } | Backing::CallersPages => (
                    MemoryRegion::register(domain, storage.start(), storage.len(), access).map_err(failed)?,
                    None,
                ),
            }
        };
        Ok(Region::new(storage, Registration::Verbs(registered, method), self.domain()))
    }
}

fn choose(ports: Vec<Port>, options: &VerbsOptions) -> Result<Port> {
    let is_allowed = |port: &&Port| {
        options.device.as_ref().is_none_or(|device| *device == port.device)
            && options.port.is_none_or(|number| number == port.number)
    };
    let Some(port) = ports.iter().filter(is_allowed).min_by_key(|port| port.is_iwarp) else {
        let number = options.port.map(|number| format!(":{number}")).unwrap_or_default();
        let names: Vec<_> = ports.iter().map(Port::to_string).collect();
        let message = format!("has no RDMA port {}{number}", options.device.as_deref().unwrap_or("*"));
        return Err(
            Error::new(ErrorKind::Unavailable, message).with_remedy(format!("one of {}", names.join(", ")))
        );
    };
    if port.is_iwarp {
        let message =
            format!("has no InfiniBand or RoCE port: {port} has another transport, such as iWARP or EFA");
        let kind = if options.device.is_some() { ErrorKind::Unavailable } else { ErrorKind::NoAdapter };
        return Err(Error::new(kind, message));
    }
    port.check_active()?;
    Ok(port.clone())
}

impl Transport for Verbs {
    fn limits(&self) -> Limits {
        Limits { datagram: self.adapter.route.mtu, ..self.adapter.port.limits }
    }

    fn with_relaxed_ordering(&self) -> Self {
        Self { relaxed_ordering: true, ..self.clone() }
    }

    fn events(&self) -> Option<CompletionEvents> {
        self.events.clone()
    }
}

impl Backend for Verbs {
    type Sender = VerbsSender;
    type Receiver = VerbsReceiver;

    fn domain(&self) -> u64 {
        self.adapter.id
    }

    fn allocate(&self, len: usize, memory: Memory, exposed: bool) -> Result<Region> {
        let storage = match memory {
            Memory::Gpu(ordinal) => Storage::on_gpu(DeviceMemory::allocate(Gpu::open(ordinal)?, len)?),
            Memory::Nic => Storage::on_nic(
                NicMemory::allocate(&self.adapter.domain, len, self.limits().nic_memory)?,
                len,
            ),
            Memory::Host | Memory::Huge | Memory::Pinned(_) => {
                Storage::in_pages(Mapping::private(len, memory)?, len, memory)?
            }
        };
        self.region(storage, Rights::of_writable(exposed))
    }

    fn expose(&self, storage: Arc<Storage>) -> Result<Region> {
        self.region(storage, Rights::of_writable(true))
    }

    fn create_pair(
        &self,
        options: &QueuePairOptions,
        shared: Option<&VerbsReceiver>,
    ) -> Result<(VerbsSender, Option<VerbsReceiver>)> {
        let sender = VerbsSender::new(self, options, shared.and_then(VerbsReceiver::shared_queue))?;
        let own = shared.is_none().then(|| VerbsReceiver::own(sender.responder(), options.receive_depth));
        shared.or(own.as_ref()).inspect(|receiver| receiver.attach(sender.responder(), options));
        Ok((sender, own))
    }

    fn create_shared_receiver(&self, depth: usize) -> Result<VerbsReceiver> {
        VerbsReceiver::shared(&self.adapter.domain, depth, self.events.as_ref())
    }
}
