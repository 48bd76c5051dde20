//! Registering GPU memory, and saying which piece is missing where that fails.

use std::fmt;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::handles::Domain;
use super::memory_region::MemoryRegion;
use super::mlx5;
use crate::error::human;
use crate::gpu::{DeviceMemory, DmaBufPath};
use crate::{Error, ErrorKind, Result};

/// The method by which an adapter gets access to GPU memory (GPUDirect RDMA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GpuDirect {
    /// Linux's dma-buf, which is tried before nvidia-peermem.
    DmaBuf,
    /// The module nvidia-peermem.
    Peermem,
    /// A dma-buf through the separate PCIe function that a ConnectX-8 has beside the GPU, as in GB300. It is tried
    /// first where the adapter has one, since the other ways lead through the CPU there.
    DataDirect,
}

impl fmt::Display for GpuDirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::DmaBuf => "dma-buf",
            Self::Peermem => "nvidia-peermem",
            Self::DataDirect => "Data Direct",
        })
    }
}

struct Failure {
    cause: String,
    remedy: &'static str,
    kind: ErrorKind,
}

impl Failure {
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
            "look in `dmesg`, and at what `railgauge doctor` says of ACS; on bare metal, boot with iommu=pt",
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
    let mut causes = Vec::new();
    let mut remedies = Vec::new();
    let mut kind = ErrorKind::Unavailable;
    let data_direct = mlx5::data_direct(&domain.context);
    for method in [GpuDirect::DataDirect, GpuDirect::DmaBuf, GpuDirect::Peermem] {
        // SAFETY: the caller's promise.
        let attempt = unsafe {
            match method {
                _ if only.is_some_and(|only| only != method) => continue,
                GpuDirect::DataDirect if only.is_none() && data_direct.is_none() => continue,
                GpuDirect::DataDirect => by_data_direct(domain, memory, access, data_direct),
                GpuDirect::DmaBuf => by_dma_buf(domain, memory, access),
                GpuDirect::Peermem => by_peermem(domain, memory, access, sysfs),
            }
        };
        let failure = match attempt {
            Ok(region) => return Ok((region, method)),
            Err(failure) => failure,
        };
        causes.push(format!("by {method}, {}", failure.cause));
        remedies.push(format!("for {method}, {}", failure.remedy));
        kind = if kind == ErrorKind::Unavailable { failure.kind } else { kind };
    }
    let (len, device) = (human(memory.len), &domain.context.name);
    let message = format!("could not register {len} of {} on {device}: {}", memory.gpu, causes.join("; "));
    Err(Error::new(kind, message).with_remedy(remedies.join("; or, ")))
}

/// # Safety
/// As for `register`.
unsafe fn by_data_direct(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
    register: Option<mlx5::RegisterDmaBuf>,
) -> Result<MemoryRegion, Failure> {
    let register = register.ok_or_else(|| {
        Failure::new(
            "the adapter has no such function",
            "a ConnectX-8 that is set up for it, and rdma-core 54 or later",
        )
    })?;
    let (descriptor, offset) = memory
        .dma_buf(DmaBufPath::Pcie)
        .map_err(|cause| Failure::new(cause, "NVIDIA's open kernel modules, with CUDA 12.8 or later"))?;
    // The kernel requires a Data Direct region to be page-aligned, so it starts where the dma-buf does.
    let (start, len) = (memory.start - offset, memory.len + offset as usize);
    // SAFETY: as in `by_dma_buf`.
    let registered = unsafe {
        let raw = register(
            domain.raw.get(),
            0,
            len,
            start,
            descriptor.as_raw_fd(),
            access as i32,
            mlx5::ACCESS_DATA_DIRECT,
        );
        MemoryRegion::adopt(domain, raw)
    };
    registered.map_err(Failure::refused)
}

/// # Safety
/// As for `register`.
unsafe fn by_dma_buf(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
) -> Result<MemoryRegion, Failure> {
    let register = domain.context.library.ibv_reg_dmabuf_mr;
    let register = register.ok_or_else(|| Failure::new("libibverbs lacks it", "rdma-core 34 or later"))?;
    let (descriptor, offset) = memory.dma_buf(DmaBufPath::Default).map_err(|cause| {
        Failure::new(cause, "NVIDIA's open kernel modules, a data-centre GPU, and Linux 5.12 or later")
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
        Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT => Failure::new(
            "the adapter's driver does not import it",
            "Linux 5.12 or later, with a driver that does, such as mlx5",
        ),
        _ => Failure::refused(cause),
    })
}

/// # Safety
/// As for `register`.
unsafe fn by_peermem(
    domain: &Arc<Domain>,
    memory: &DeviceMemory,
    access: u32,
    sysfs: &Path,
) -> Result<MemoryRegion, Failure> {
    // A container may hide the module, so it is looked for only to explain a failure.
    let is_loaded =
        || ["nvidia_peermem", "nv_peer_mem"].iter().any(|name| sysfs.join("module").join(name).exists());
    // SAFETY: the caller's promise.
    unsafe { MemoryRegion::register(domain, memory.start as *mut u8, memory.len, access) }.map_err(|cause| {
        if cause == Errno::ENOMEM || is_loaded() {
            return Failure::refused(cause);
        }
        Failure::new(
            "the module is not loaded",
            "`modprobe nvidia-peermem`, which needs MLNX_OFED or DOCA's drivers",
        )
    })
}
