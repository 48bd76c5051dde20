//! Registering GPU memory, and saying which piece is missing where that fails.

use std::fmt;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::handles::Domain;
use super::memory_region::MemoryRegion;
use crate::error::human;
use crate::gpu::DeviceMemory;
use crate::{Error, ErrorKind, Result};

/// How an adapter is let into GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GpuDirect {
    /// The kernel's own way, which is tried first.
    DmaBuf,
    /// The module nvidia-peermem.
    Peermem,
}

impl fmt::Display for GpuDirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::DmaBuf => "dma-buf",
            Self::Peermem => "nvidia-peermem",
        })
    }
}

struct Obstacle {
    cause: String,
    remedy: &'static str,
    kind: ErrorKind,
}

impl Obstacle {
    fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy, kind: ErrorKind::Unavailable }
    }

    fn refused(cause: Errno) -> Self {
        if cause == Errno::ENOMEM {
            let remedy =
                "smaller buffers, a larger BAR1 (`nvidia-smi -q -d MEMORY`), or `ulimit -l unlimited`";
            return Self {
                kind: ErrorKind::OutOfResources,
                ..Self::new("there is no room to map it", remedy)
            };
        }
        Self::new(
            format!("the adapter's driver refused it ({})", cause.desc()),
            "look in `dmesg`; turn ACS off on the PCIe switches, and boot with iommu=pt",
        )
    }
}

/// Tries the method `only`, or else each in turn.
///
/// # Safety
/// `memory` outlives the registration.
pub(super) unsafe fn register(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
    only: Option<GpuDirect>,
    sysfs: &Path,
) -> Result<(MemoryRegion, GpuDirect)> {
    memory.synchronise_copies();
    let (mut causes, mut remedies, mut kind) = (Vec::new(), Vec::new(), ErrorKind::Unavailable);
    for method in [GpuDirect::DmaBuf, GpuDirect::Peermem] {
        // SAFETY: the caller's promise.
        let attempt = unsafe {
            match method {
                _ if only.is_some_and(|only| only != method) => continue,
                GpuDirect::DmaBuf => by_dma_buf(domain, memory, access),
                GpuDirect::Peermem => by_peermem(domain, memory, access, sysfs),
            }
        };
        let obstacle = match attempt {
            Ok(region) => return Ok((region, method)),
            Err(obstacle) => obstacle,
        };
        causes.push(format!("by {method}, {}", obstacle.cause));
        remedies.push(format!("for {method}, {}", obstacle.remedy));
        kind = if kind == ErrorKind::Unavailable { obstacle.kind } else { kind };
    }
    let (len, device) = (human(memory.len), &domain.context.name);
    let message = format!("could not register {len} of {} on {device}: {}", memory.gpu, causes.join("; "));
    Err(Error::new(kind, message).with_remedy(remedies.join("; or, ")))
}

/// # Safety
/// As for `register`.
unsafe fn by_dma_buf(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
) -> Result<MemoryRegion, Obstacle> {
    let register = domain.context.library.ibv_reg_dmabuf_mr;
    let register = register.ok_or_else(|| Obstacle::new("libibverbs lacks it", "rdma-core 34 or later"))?;
    let (descriptor, offset) = memory.dma_buf().map_err(|cause| {
        Obstacle::new(cause, "NVIDIA's open kernel modules, a data-centre GPU, and Linux 5.12 or later")
    })?;
    // SAFETY: the caller's promise. The registration holds the dma-buf, so its descriptor may be closed.
    let registered = unsafe {
        let raw = register(
            domain.raw.get(),
            offset,
            memory.len,
            memory.start,
            descriptor.as_raw_fd(),
            access as i32,
        );
        MemoryRegion::adopt(domain, raw)
    };
    registered.map_err(|cause| match cause {
        Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT => Obstacle::new(
            "the adapter's driver does not import it",
            "Linux 5.12 or later, with a driver that does, such as mlx5",
        ),
        _ => Obstacle::refused(cause),
    })
}

/// # Safety
/// As for `register`.
unsafe fn by_peermem(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
    sysfs: &Path,
) -> Result<MemoryRegion, Obstacle> {
    // A container may hide the module, so it is looked for only to explain a failure.
    let is_loaded =
        || ["nvidia_peermem", "nv_peer_mem"].iter().any(|name| sysfs.join("module").join(name).exists());
    // SAFETY: the caller's promise.
    unsafe { MemoryRegion::register(domain, memory.start as *mut u8, memory.len, access) }.map_err(|cause| {
        if cause == Errno::ENOMEM || is_loaded() {
            return Obstacle::refused(cause);
        }
        Obstacle::new(
            "the module is not loaded",
            "`modprobe nvidia-peermem`, which needs MLNX_OFED or DOCA's drivers",
        )
    })
}
