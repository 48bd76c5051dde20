//! Launches of the workloads' kernels.

use bytemuck::Pod;
use railgauge_gpuio::{Handle, Status};
use railgauge_transfer::{Gpu, GpuStream, Kernel, Result, Watch};

use super::flags::Policy;
pub use crate::measure::Array;
use crate::measure::wait_for_kernels;
use crate::model::spelled;

pub const WARP: usize = 32;
const BLOCK: usize = 128;

pub struct Device {
    pub gpu: Gpu,
    stream: GpuStream,
    policy: Policy,
    /// The first error of any thread.
    failure: Array<u32>,
    watch: Watch,
}

impl Device {
    pub fn new(gpu: Gpu, policy: Policy, watch: &Watch) -> Result<Self> {
        Ok(Self { gpu, stream: gpu.stream()?, policy, failure: Array::zeros(gpu, 1)?, watch: watch.clone() })
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Array<T>> {
        Array::zeros(self.gpu, len)
    }

    pub fn copy_of<T: Pod>(&self, values: &[T]) -> Result<Array<T>> {
        Array::copy_of(self.gpu, values)
    }

    /// The kernel `name` for this run's policy.
    pub fn kernel(&self, ptx: &'static str, name: &str) -> Result<Kernel> {
        self.gpu.kernel(ptx, &format!("{name}_{}", spelled(self.policy)))
    }

    pub fn failure_address(&self) -> u64 {
        self.failure.address(0)
    }

    pub fn failure(&self) -> Result<Option<Status>> {
        Ok(Status::from_code(self.failure.read(0, 1)?[0]))
    }

    /// Starts at least `threads` threads.
    ///
    /// # Safety
    /// The kernel takes a handle and then `args`, whose arrays are as large as it expects and live until `wait`.
    pub unsafe fn launch<Args>(
        &mut self,
        kernel: Kernel,
        threads: usize,
        handle: &Handle,
        mut args: Args,
    ) -> Result<()> {
        let mut arguments = [handle.as_argument(), (&raw mut args).cast()];
        let blocks = threads.div_ceil(BLOCK).max(1) as u32;
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch_with(kernel, blocks, BLOCK as u32, &mut arguments) }
    }

    pub fn wait(&mut self) -> Result<()> {
        wait_for_kernels(&mut self.stream, &self.watch, || ())
    }
}
