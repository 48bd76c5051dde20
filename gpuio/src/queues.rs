//! The kinds of queue that the service kernel drives. Each has a class in `kernels/`, and a kernel of its own.

use railgauge_transfer::{Error, Gpu, Result, Window};

use crate::layout::Failure;
use crate::nvme::{KernelQueues, SharedDrives};
use crate::proxy::ProxyQueues;
use crate::rdma::{AdapterQueues, RemoteMemory};
use crate::{SessionOptions, Store};

/// How the service kernel reaches a store.
pub enum Route {
    Proxy,
    Drives(SharedDrives),
    Adapter(RemoteMemory),
}

pub enum Queues {
    /// Host threads carry the commands to the store's back ends.
    Proxy(ProxyQueues),
    /// The drives take the commands themselves.
    Drives(Box<KernelQueues>),
    /// The adapter takes RDMA requests to the store's window.
    Adapter(AdapterQueues),
}

impl Queues {
    /// The queues that suit `store`. They move lines into and out of `landing`.
    pub fn new(gpu: Gpu, store: &Store, landing: &Window, options: &SessionOptions) -> Result<Self> {
        match store.route() {
            Route::Proxy => ProxyQueues::new(gpu, store.attach(landing)?, options).map(Self::Proxy),
            Route::Drives(drives) => {
                KernelQueues::new(gpu, drives, landing, options).map(Box::new).map(Self::Drives)
            }
            Route::Adapter(remote) => {
                AdapterQueues::new(gpu, remote, store.attach(landing)?, options).map(Self::Adapter)
            }
        }
    }

    /// The name of the service kernel for this kind.
    pub fn kernel(&self) -> &'static str {
        match self {
            Self::Proxy(_) => "railgauge_gpuio_serve_proxy",
            Self::Drives(_) => "railgauge_gpuio_serve_drives",
            Self::Adapter(_) => "railgauge_gpuio_serve_adapter",
        }
    }

    /// The GPU memory from which that kernel reads where its queues are.
    pub fn description(&self) -> &Window {
        match self {
            Self::Proxy(queues) => &queues.description,
            Self::Drives(queues) => &queues.description,
            Self::Adapter(queues) => &queues.description,
        }
    }

    /// The cause of a request's failure. `recorded` is what the service kernel knows of it.
    pub fn cause(&self, store: &Store, recorded: Option<Failure>) -> Option<Error> {
        match self {
            Self::Proxy(_) => store.last_failure().cloned(),
            Self::Drives(queues) => recorded.map(|failure| queues.explain(failure)),
            Self::Adapter(queues) => queues.cause(),
        }
    }

    /// What to try when nothing completes.
    pub fn timeout_remedy(&self) -> &'static str {
        match self {
            Self::Proxy(_) => {
                "check the drive or the link; raise the timeout if a request can take this long"
            }
            Self::Adapter(_) => {
                "check the link; if the GPU's doorbells do not arrive, let the host ring them"
            }
            Self::Drives(_) => {
                "check the drive; if `dmesg` has IOMMU faults of the GPU, its doorbells are blocked: boot with iommu=pt"
            }
        }
    }
}
