//! NVIDIA GPUs through the CUDA driver, which is loaded at run time.

mod driver;
mod memory;
mod peers;
mod sharing;
mod stream;

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use self::driver::check;
pub(crate) use self::memory::{DeviceMemory, DmaBufPath, Export, Pin};
pub use self::peers::IoMemory;
pub use self::stream::{GpuStream, Kernel};
use crate::{Error, ErrorKind, Result};

/// The properties of a GPU. They are queried without opening it, which would take hundreds of MiB of its memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number among those that `CUDA_VISIBLE_DEVICES` leaves visible.
    pub ordinal: usize,
    /// The model's name, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The PCI address, as sysfs spells it: `0000:1b:00.0`.
    pub pci_address: String,
    /// The UUID, which is the same in every process and different for each MIG instance.
    pub uuid: [u8; 16],
    /// How many streaming multiprocessors it has.
    pub multiprocessors: usize,
    /// Its second-level cache in bytes.
    pub cache_bytes: usize,
    /// The peak bandwidth that its memory's clock and bus width allow, in 10⁹ bits a second.
    pub memory_gbit_per_s: f64,
}

/// An open GPU. Its primary context, which the CUDA runtime uses too, is kept until the process ends.
///
/// A thread's current context is left as it was. A thread that had none gets this one.
#[derive(Clone, Copy, Debug)]
pub struct Gpu(&'static Device);

#[derive(Debug)]
struct Device {
    info: GpuInfo,
    handle: sys::CUdevice,
    context: sys::CUcontext,
    /// The stream for synchronous copies. Unlike CUDA's default stream, it does not wait for kernels.
    sync_stream: sys::CUstream,
    /// The loaded modules, keyed by their PTX. None is ever unloaded, because unloading waits for every running
    /// kernel.
    modules: Mutex<HashMap<&'static str, sys::CUmodule>>,
}

// SAFETY: the driver's calls are thread-safe, and its handles belong to no thread.
unsafe impl Sync for Device {}

impl Gpu {
    /// The visible GPUs, of which there is at least one.
    ///
    /// # Errors
    /// [`ErrorKind::NoGpu`] with the piece that is missing, or a driver that is too old or broken.
    pub fn list() -> Result<Vec<GpuInfo>> {
        (0..driver::start()?).map(|ordinal| Ok(describe(ordinal)?.1)).collect()
    }

    /// Opens the GPU with this [`ordinal`](GpuInfo::ordinal), or returns the one that is open.
    ///
    /// # Errors
    /// As for [`list`](Self::list), or there is no such GPU, or another process holds it in exclusive mode.
    pub fn open(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());
        let count = driver::start()?;
        if ordinal >= count {
            let message = format!("has no GPU {ordinal}: it sees {count}, numbered from 0");
            return Err(Error::new(ErrorKind::Unavailable, message).with_remedy(
                "numbers count only the GPUs that CUDA_VISIBLE_DEVICES and Slurm leave visible",
            ));
        }
        let mut open = OPEN.lock().expect("opening does not panic");
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal() == ordinal) {
            return Ok(*gpu);
        }
        let (handle, info) = describe(ordinal)?;
        let mut context = null_mut();
        let mut sync_stream = null_mut();
        // SAFETY: the pointer is valid to write.
        let status = unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, handle) };
        check(status, format_args!("open GPU {ordinal}")).map_err(|error| {
            error.with_remedy("see in `nvidia-smi` whether it is full, or in exclusive mode and taken")
        })?;
        check(in_context(context, || stream::create(&mut sync_stream)), "make a CUDA stream")?;
        let gpu = Self(Box::leak(Box::new(Device {
            info,
            handle,
            context,
            sync_stream,
            modules: Mutex::default(),
        })));
        open.push(gpu);
        Ok(gpu)
    }

    /// As [`GpuInfo::ordinal`].
    pub fn ordinal(&self) -> usize {
        self.0.info.ordinal
    }

    /// As [`GpuInfo::name`].
    pub fn name(&self) -> &str {
        &self.0.info.name
    }

    /// The GPU's properties.
    pub fn info(&self) -> &GpuInfo {
        &self.0.info
    }

    /// The bytes of its memory that no process has allocated.
    ///
    /// # Errors
    /// The GPU has failed.
    pub fn free_bytes(&self) -> Result<usize> {
        sharing::free_closed();
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid to write.
        self.call("query the memory", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free)
    }

    /// Lets this GPU reach the memory of `peer` directly, if the hardware can. Otherwise it returns false,
    /// and the driver takes copies between the two through the host.
    ///
    /// # Errors
    /// A GPU has failed, or has too many peers.
    pub fn enable_peer_access(&self, peer: Self) -> Result<bool> {
        let mut can = 0;
        self.call("enable peer access", || {
            // SAFETY: both GPUs are open, and `can` is valid to write.
            let status = unsafe {
                match sys::cuDeviceCanAccessPeer(&mut can, self.0.handle, peer.0.handle) {
                    CUresult::CUDA_SUCCESS if can != 0 => sys::cuCtxEnablePeerAccess(peer.0.context, 0),
                    status => status,
                }
            };
            if status == CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED {
                CUresult::CUDA_SUCCESS
            } else {
                status
            }
        })?;
        Ok(can != 0)
    }

    /// Whether an adapter's writes to its memory are visible to its kernels once a completion has announced them, with no
    /// flush. With `to_peers`, they have to be visible to other GPUs too.
    pub fn orders_adapter_writes(&self, to_peers: bool) -> bool {
        use sys::CUGPUDirectRDMAWritesOrdering::*;
        let needed = match to_peers {
            true => CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES,
            false => CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
        };
        // On Grace the data and the completion may take different ways, whatever the GPU itself promises.
        cfg!(target_arch = "x86_64")
            && attribute(self.0.handle, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
                >= needed as usize
    }

    /// Makes a driver call in this GPU's context.
    #[inline]
    fn call(&self, action: impl fmt::Display, call: impl FnOnce() -> CUresult) -> Result<()> {
        check(in_context(self.0.context, call), format_args!("{action} on {self}"))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.ordinal())
    }
}

#[inline]
fn in_context(context: sys::CUcontext, call: impl FnOnce() -> CUresult) -> CUresult {
    let mut before = null_mut();
    // SAFETY: both contexts are alive. If a switch fails, so does the call, with the same cause.
    unsafe {
        sys::cuCtxGetCurrent(&mut before);
        if before == context {
            return call();
        }
        sys::cuCtxSetCurrent(context);
        let status = call();
        if !before.is_null() {
            sys::cuCtxSetCurrent(before);
        }
        status
    }
}

fn attribute(handle: sys::CUdevice, attribute: CUdevice_attribute) -> usize {
    let mut value = 0;
    // SAFETY: `value` is valid to write. It stays 0 for an attribute that the driver does not know.
    unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, handle) };
    value as usize
}

fn describe(ordinal: usize) -> Result<(sys::CUdevice, GpuInfo)> {
    const TEXT_LEN: usize = 256;
    let queried = |status| check(status, format_args!("query GPU {ordinal}"));
    let (mut handle, mut uuid) = (0, sys::CUuuid { bytes: [0; 16] });
    // SAFETY: the driver has started, and the pointers are valid to write.
    unsafe {
        queried(sys::cuDeviceGet(&mut handle, ordinal as i32))?;
        queried(sys::cuDeviceGetUuid_v2(&mut uuid, handle))?;
    }
    let text = |query: unsafe fn(*mut c_char, i32, sys::CUdevice) -> CUresult| {
        let mut bytes = [0u8; TEXT_LEN + 1];
        // SAFETY: the driver writes at most `TEXT_LEN` bytes.
        queried(unsafe { query(bytes.as_mut_ptr().cast(), TEXT_LEN as i32, handle) })?;
        Ok(CStr::from_bytes_until_nul(&bytes).expect("the last byte is 0").to_string_lossy().into_owned())
    };
    let kilohertz = attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) as f64;
    let bits_per_cycle = 2.0 * attribute(handle, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) as f64;
    let info = GpuInfo {
        ordinal,
        name: text(sys::cuDeviceGetName)?,
        pci_address: text(sys::cuDeviceGetPCIBusId)?.to_lowercase(),
        uuid: uuid.bytes.map(|byte| byte.to_ne_bytes()[0]),
        multiprocessors: attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        cache_bytes: attribute(handle, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        memory_gbit_per_s: kilohertz * bits_per_cycle / 1e6,
    };
    Ok((handle, info))
}
