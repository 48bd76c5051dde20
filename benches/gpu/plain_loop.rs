//! The peer: the driver's own copy calls in a loop, with nothing around them.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys::*;

const TIMED: Duration = Duration::from_millis(60);

pub struct Driver {
    stream: CUstream,
    host: u64,
    device: [u64; 2],
}

#[track_caller]
fn check(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

impl Driver {
    /// With buffers of `len` bytes on GPU 0, and in pinned host memory.
    pub fn open(len: usize) -> Self {
        let (mut context, mut stream, mut host, mut device) = (null_mut(), null_mut(), null_mut(), [0; 2]);
        // SAFETY: each pointer is valid to write, and the host's memory has `len` bytes.
        unsafe {
            check(cuInit(0));
            check(cuDevicePrimaryCtxRetain(&mut context, 0));
            check(cuCtxSetCurrent(context));
            check(cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32));
            check(cuMemAllocHost_v2(&mut host, len));
            host.cast::<u8>().write_bytes(0x5a, len);
            for buffer in &mut device {
                check(cuMemAlloc_v2(buffer, len));
                check(cuMemcpy(*buffer, host as u64, len));
            }
        }
        Self { stream, host: host as u64, device }
    }

    /// The Gb/s of `cuMemcpy` or of `cuMemcpyAsync`, whichever is faster. `mem` is that of a row.
    pub fn gbit_per_s(&self, mem: &str, bytes: usize) -> f64 {
        let (from, to) = match mem {
            "host,gpu" => (self.host, self.device[0]),
            "gpu,host" => (self.device[0], self.host),
            _ => (self.device[0], self.device[1]),
        };
        // SAFETY: both buffers hold `bytes`, and are never freed.
        let copies: [&dyn Fn() -> CUresult; 2] = [&|| unsafe { cuMemcpy(to, from, bytes) }, &|| unsafe {
            cuMemcpyAsync(to, from, bytes, self.stream)
        }];
        let rate = |copy: &dyn Fn() -> CUresult| {
            let time = |count: u32| {
                let start = Instant::now();
                (0..count).for_each(|_| check(copy()));
                // SAFETY: the context is current.
                check(unsafe { cuCtxSynchronize() });
                start.elapsed()
            };
            let count = TIMED.div_duration_f64(time(4) / 4).ceil() as u32;
            f64::from(count) * bytes as f64 * 8e-9 / time(count).as_secs_f64()
        };
        copies.into_iter().map(rate).fold(0.0, f64::max)
    }
}
