//! What a GPU and another PCIe device need to reach each other with no driver between them.

use std::os::fd::OwnedFd;

use cudarc::driver::sys::{self, CUresult};

use super::driver::check;
use super::{DmaBufPath, Gpu, in_context};
use crate::memory::Backing;
use crate::{Error, ErrorKind, Result, Window};

/// A device's registers, such as its doorbells, in the address space of a GPU's kernels. Dropping it waits for every
/// running kernel.
#[derive(Debug)]
#[doc(alias("CU_MEMHOSTREGISTER_IOMEMORY", "MMIO"))]
pub struct IoMemory {
    gpu: Gpu,
    on_host: usize,
    on_gpu: u64,
}

impl IoMemory {
    /// The address at which kernels reach the first byte.
    pub fn address(&self) -> u64 {
        self.on_gpu
    }
}

impl Drop for IoMemory {
    fn drop(&mut self) {
        // SAFETY: unregistered once. A failure only leaks the mapping.
        in_context(self.gpu.0.context, || unsafe { sys::cuMemHostUnregister(self.on_host as *mut _) });
    }
}

impl Gpu {
    /// Lets this GPU's kernels reach whole pages of a device's registers that this process has mapped.
    ///
    /// # Errors
    /// The driver does not allow it. The remedy names the setting that does.
    ///
    /// # Safety
    /// The pages stay mapped until the result is dropped.
    pub unsafe fn map_io_memory(&self, start: *mut u8, len: usize) -> Result<IoMemory> {
        let flags = sys::CU_MEMHOSTREGISTER_IOMEMORY | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller's promise.
        let status =
            in_context(self.0.context, || unsafe { sys::cuMemHostRegister_v2(start.cast(), len, flags) });
        check(status, format_args!("map a device's doorbells into {self}")).map_err(|error| {
            let setting = "`options nvidia NVreg_RegistryDwords=\"PeerMappingOverride=1;\"` in /etc/modprobe.d, \
                           and load the driver again";
            let remedy = match status {
                CUresult::CUDA_ERROR_NOT_PERMITTED => format!("run as root, or put {setting}"),
                _ => format!("a GPU that has GPUDirect RDMA, and {setting}"),
            };
            Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error).with_remedy(remedy)
        })?;
        self.locate_mapped(start)
    }

    /// As [`map_io_memory`](Self::map_io_memory), for pages of host memory that a device's driver has allocated.
    ///
    /// # Safety
    /// The pages stay mapped until the result is dropped.
    #[doc(hidden)]
    pub unsafe fn map_host_pages(&self, start: *mut u8, len: usize) -> Result<IoMemory> {
        // SAFETY: the caller's promise.
        self.call("map a device's queues", || unsafe {
            sys::cuMemHostRegister_v2(start.cast(), len, sys::CU_MEMHOSTREGISTER_DEVICEMAP)
        })?;
        self.locate_mapped(start)
    }

    fn locate_mapped(&self, start: *mut u8) -> Result<IoMemory> {
        let mut memory = IoMemory { gpu: *self, on_host: start as usize, on_gpu: 0 };
        // SAFETY: `on_gpu` is valid to write, and the driver checks the pointer.
        self.call("find what was mapped", || unsafe {
            sys::cuMemHostGetDevicePointer_v2(&mut memory.on_gpu, start.cast(), 0)
        })?;
        Ok(memory)
    }
}

impl Window {
    /// Exports GPU memory as a dma-buf, rounded out to whole host pages. Returns the descriptor, and the offset of the
    /// window's first byte in it.
    ///
    /// # Errors
    /// The window is not in a GPU, or the GPU's driver does not export it.
    pub fn export_dma_buf(&self) -> Result<(OwnedFd, u64)> {
        let Backing::Gpu(memory) = &self.region().storage.backing else {
            return Err(Error::invalid("could not make a dma-buf of memory that is not a GPU's"));
        };
        memory.dma_buf(DmaBufPath::Default).map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("could not make a dma-buf of GPU memory: {cause}"))
                .with_remedy("NVIDIA's open kernel modules, and a GPU that has GPUDirect RDMA")
        })
    }
}
