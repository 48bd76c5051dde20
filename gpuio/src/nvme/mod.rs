//! NVMe drives under `vfio-pci`, whose queues the service kernel drives itself.
//!
//! The host only sets up and resets the controllers, and has one pair of queues on each for its own reads and writes.

mod backend;
mod command;
mod controller;
mod dma;
mod drives;
mod host_pair;
mod identify;
mod kernel_queues;
mod pci;
mod registers;
mod vfio;

use std::time::Duration;

use railgauge_transfer::{Gpu, Result, Window};

use self::backend::HostQueues;
use self::drives::Drives;
pub use self::drives::SharedDrives;
pub use self::kernel_queues::KernelQueues;
use crate::store::{Bounds, Stripes, invalid};
use crate::{Medium, Store};

/// Settings for [`Store::nvme`]. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NvmeOptions {
    /// Lets kernels and the host write to the drives. Default: false.
    pub overwrite: bool,
    /// Stages lines through pinned host memory, even where the drives can reach the GPU's. Default: false.
    pub staged: bool,
    /// The bytes that go to one of several drives before the next has its turn: a power of two from 4 KiB to
    /// 1 GiB, and at least a line. Default: 64 KiB.
    pub stripe: u64,
    /// The store ends after this many bytes, if the drives have more. A session takes at most 2³² lines.
    /// Default: no limit.
    pub max_len: u64,
    /// The longest wait for one of the host's own commands. Default: 30 seconds.
    pub timeout: Duration,
}

impl Default for NvmeOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            staged: false,
            stripe: 64 << 10,
            max_len: u64::MAX,
            timeout: Duration::from_secs(30),
        }
    }
}

/// One of the drives of [`Store::nvme`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriveInfo {
    /// The PCI address, as sysfs spells it: `0000:5e:00.0`.
    pub pci_address: String,
    /// The model that the controller reports.
    pub model: String,
    /// The number of the namespace that is used, which is the first that is active.
    pub namespace: u32,
    /// The bytes in one of its logical blocks.
    pub block_size: usize,
}

impl Store {
    /// Stripes a store over NVMe drives that are bound to `vfio-pci`. A session on `gpu` then writes the drives' own
    /// queues, with no proxy. **This is experimental:** it has run only against an emulated controller.
    ///
    /// Lines land in the GPU's memory if the drives can reach it, and otherwise the store is
    /// [staged](Self::staging_cause). The controllers are shut down when the store and its sessions have been dropped.
    /// If the process ends first, Linux resets them.
    ///
    /// # Errors
    /// A drive is missing, named twice, bound to another driver or in use; it has no namespace that is formatted
    /// without metadata; or its doorbells cannot be mapped into the GPU.
    pub fn nvme(gpu: Gpu, pci_addresses: &[impl AsRef<str>], options: &NvmeOptions) -> Result<Self> {
        let stripes = Stripes::new(pci_addresses.len(), options.stripe, "drives")?;
        if options.max_len == 0 {
            return Err(invalid("could not make a store of 0 bytes"));
        }
        let mut drives = Drives::open(gpu, &pci::find_all(pci_addresses)?, stripes, options)?;
        let staging_cause = if options.staged { None } else { drives.check_gpu_memory().err() };
        let bounds = Bounds {
            len: drives.len()?.min(options.max_len),
            stripe: stripes.len(),
            is_writable: options.overwrite,
        };
        let drives = SharedDrives::new(drives);
        let backend = Box::new(HostQueues::new(drives.clone()));
        let attach = Box::new(|window: &Window| Ok(window.clone()));
        let store = Self::new(vec![backend], attach, bounds, Medium::Nvme, options.timeout)?;
        Ok(store.on_drives(drives, options.staged || staging_cause.is_some(), staging_cause))
    }
}
