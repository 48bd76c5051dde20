//! Memory that the host shares with a kernel or a drive.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use nix::unistd::{SysconfVar, sysconf};
use railgauge_transfer::{Gpu, Memory, Result, Shm, Transport, Window};

use crate::layout::ServiceMode;

pub fn host_page() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

/// Zeroed memory that no other process needs.
pub fn allocate(len: usize, memory: Memory) -> Result<Window> {
    Shm::new().unshared().window(len, memory)
}

/// A copy of `words` in the GPU's memory.
pub fn upload(gpu: Gpu, words: impl IntoIterator<Item = u64>) -> Result<Window> {
    let bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    let window = allocate(bytes.len(), Memory::Gpu(gpu.ordinal()))?;
    window.write(0, &bytes).map(|()| window)
}

/// The address at which the GPU's kernels reach a window of its own memory, or of pinned memory.
pub fn address_on(gpu: Gpu, window: &Window) -> Result<u64> {
    if window.memory().is_in_host() { gpu.address_of_pinned(window) } else { Ok(window.as_ptr() as u64) }
}

/// A window of host memory from [`allocate`], as 32-bit words.
pub fn words(window: &Window) -> &[AtomicU32] {
    assert!(window.memory().is_in_host() && window.as_ptr().cast::<AtomicU32>().is_aligned());
    // SAFETY: the memory is the host's and is aligned, and atomics allow others to write it.
    unsafe { std::slice::from_raw_parts(window.as_ptr().cast(), window.len() / 4) }
}

/// The words with which the host starts and ends the service kernel: the mode, and then one for each warp.
pub struct ServiceControl(Window);

impl ServiceControl {
    pub fn new(gpu: Gpu, warps: usize) -> Result<Self> {
        allocate((1 + warps) * 4, Memory::Pinned(gpu.ordinal())).map(Self)
    }

    /// The addresses of the mode and of the warps' words, as `gpu` sees them.
    pub fn addresses(&self, gpu: Gpu) -> Result<[u64; 2]> {
        address_on(gpu, &self.0).map(|start| [start, start + 4])
    }

    pub fn set_mode(&self, mode: ServiceMode) {
        words(&self.0)[0].store(mode as u32, Release);
    }

    pub fn are_all_resident(&self, serial: u32) -> bool {
        words(&self.0)[1..].iter().all(|warp| warp.load(Acquire) == serial)
    }
}
