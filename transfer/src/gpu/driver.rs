//! Starts the CUDA driver, and turns its status codes into errors.

use std::fmt::Display;
use std::sync::OnceLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use crate::{Error, ErrorKind, Result};

/// The CUDA release that the kernels are compiled with. It has every driver function that this crate calls.
const OLDEST_VERSION: i32 = 11_080;

/// Starts the driver and returns the number of GPUs, which is at least 1. cudarc panics on a missing library or
/// symbol, so no other call may come before this has succeeded.
pub(super) fn start() -> Result<usize> {
    static COUNT: OnceLock<Result<usize>> = OnceLock::new();
    COUNT.get_or_init(count_gpus).clone()
}

fn count_gpus() -> Result<usize> {
    let no_gpu = |cause: &str| Error::new(ErrorKind::NoGpu, format!("has no GPU: {cause}"));
    // SAFETY: the driver's initialisers have no preconditions.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_gpu("libcuda.so.1 could not be loaded")
            .with_remedy("install the NVIDIA driver; in a container, pass the GPUs in"));
    }
    let (mut version, mut count) = (0, 0);
    // SAFETY: every driver has these three, and the pointers are valid to write.
    let status = unsafe {
        sys::cuDriverGetVersion(&mut version);
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => sys::cuDeviceGetCount(&mut count),
            failure => failure,
        }
    };
    match status {
        CUresult::CUDA_SUCCESS if version < OLDEST_VERSION => {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            Err(Error::new(
                ErrorKind::Unavailable,
                format!("has a GPU driver that is too old: CUDA {major}.{minor}"),
            )
            .with_remedy("NVIDIA driver 520 (CUDA 11.8) or later"))
        }
        CUresult::CUDA_SUCCESS if count > 0 => Ok(count as usize),
        CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_NO_DEVICE => {
            Err(match std::env::var("CUDA_VISIBLE_DEVICES") {
                Ok(visible) => no_gpu(&format!("CUDA_VISIBLE_DEVICES is `{visible}`, and shows none"))
                    .with_remedy("unset it, or name a GPU that `nvidia-smi -L` lists"),
                Err(_) => no_gpu("the driver lists none")
                    .with_remedy("look at `nvidia-smi`; under Slurm, ask for GPUs with --gpus-per-node"),
            })
        }
        // The toolkit's stub library has no text for its own status code.
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(no_gpu("the libcuda that was found is the toolkit's stub")
            .with_remedy("take the `stubs` folder out of LD_LIBRARY_PATH")),
        CUresult::CUDA_ERROR_SYSTEM_NOT_READY => Err(failed("start the GPU driver", status)
            .with_remedy("start nvidia-fabricmanager, in the driver's own version")),
        _ => Err(failed("start the GPU driver", status).with_remedy("look at `nvidia-smi` and `dmesg`")),
    }
}

#[inline]
pub(super) fn check(status: CUresult, action: impl Display) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failed(action, status)) }
}

#[cold]
fn failed(action: impl Display, status: CUresult) -> Error {
    let kind = match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfResources,
        CUresult::CUDA_ERROR_NOT_SUPPORTED => ErrorKind::Unavailable,
        _ => ErrorKind::System,
    };
    Error::new(kind, format!("could not {action}: {}", status_text(status))).with_source(DriverError(status))
}

pub(super) fn status_text(status: CUresult) -> String {
    let error = DriverError(status);
    error
        .error_string()
        .map_or(format!("CUDA status {}", status as u32), |text| text.to_string_lossy().into_owned())
}
