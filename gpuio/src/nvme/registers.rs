//! A controller's registers, in its first BAR.

use std::io;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use railgauge_transfer::{Gpu, IoMemory, Result};

use super::vfio::Device;
use crate::shared::host_page;

// The offsets have the specification's names.
const CAP: usize = 0x00;
const VS: usize = 0x08;
const INTMS: usize = 0x0c;
const CC: usize = 0x14;
const CSTS: usize = 0x1c;
const AQA: usize = 0x24;
const ASQ: usize = 0x28;
const ACQ: usize = 0x30;
const DOORBELLS: usize = 0x1000;

const CC_ENABLE: u32 = 1;
const CC_NORMAL_SHUTDOWN: u32 = 1 << 14;
/// Entries of 2⁶ bytes in the submission queues, and of 2⁴ in the completion queues.
const CC_ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
const CSTS_READY: u32 = 1;
const CSTS_FATAL: u32 = 1 << 1;
const CSTS_SHUTDOWN: u32 = 3 << 2;
const CSTS_SHUTDOWN_COMPLETE: u32 = 2 << 2;

/// The register CAP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The most entries in an I/O queue (MQES).
    pub queue_entries: usize,
    /// How long it may take to become ready or to stop (TO).
    pub ready_timeout: Duration,
    /// The bytes from one doorbell to the next (DSTRD).
    pub doorbell_stride: usize,
    pub has_nvm_commands: bool,
    pub min_page: usize,
    pub max_page: usize,
}

impl Capabilities {
    fn decode(register: u64) -> Self {
        let field = |lowest: u32, bits: u32| (register >> lowest & ((1 << bits) - 1)) as usize;
        Self {
            queue_entries: field(0, 16) + 1,
            ready_timeout: Duration::from_millis(500) * field(24, 8).max(1) as u32,
            doorbell_stride: 4 << field(32, 4),
            has_nvm_commands: field(37, 1) == 1,
            min_page: 4096 << field(48, 4),
            max_page: 4096 << field(52, 4),
        }
    }

    /// The offsets of a pair's two doorbells: the submission queue's tail, and the completion queue's head.
    pub fn doorbells(&self, pair: u16) -> [usize; 2] {
        [0, 1].map(|nth| DOORBELLS + (2 * usize::from(pair) + nth) * self.doorbell_stride)
    }
}

pub struct Registers {
    /// The pages of the doorbells as a GPU sees them, with their offset in the BAR. It drops before the BAR.
    on_gpu: Option<(IoMemory, usize)>,
    bar: MmapRaw,
    _device: Device,
}

impl Registers {
    pub fn new(device: Device) -> io::Result<Self> {
        let bar = device.enable()?;
        if bar.len() <= DOORBELLS {
            return Err(io::Error::other("its first BAR has no room for doorbells"));
        }
        let registers = Self { on_gpu: None, bar, _device: device };
        registers.status().map(|_| registers)
    }

    fn at(&self, offset: usize) -> *mut u32 {
        assert!(offset.is_multiple_of(4) && offset + 4 <= self.bar.len());
        self.bar.as_mut_ptr().wrapping_add(offset).cast()
    }

    fn read(&self, offset: usize) -> u32 {
        // SAFETY: `at` checks that the register is in the mapping.
        unsafe { self.at(offset).read_volatile() }
    }

    /// Writes a register, after all that this thread has written to memory.
    pub fn write(&self, offset: usize, value: u32) {
        device_barrier();
        // SAFETY: `at` checks that the register is in the mapping. The IOMMU limits what the device can do with it.
        unsafe { self.at(offset).write_volatile(value) }
    }

    /// Not every controller takes 64-bit accesses, and all take two halves with the lower first.
    fn write_wide(&self, offset: usize, value: u64) {
        self.write(offset, value as u32);
        self.write(offset + 4, (value >> 32) as u32);
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities::decode(u64::from(self.read(CAP)) | u64::from(self.read(CAP + 4)) << 32)
    }

    /// The major and minor version of the specification that it follows.
    pub fn version(&self) -> (u32, u32) {
        let version = self.read(VS);
        (version >> 16, version >> 8 & 0xff)
    }

    /// How many pairs of queues have their doorbells in the BAR, with the admin pair.
    pub fn doorbell_pairs(&self) -> usize {
        (self.bar.len() - DOORBELLS) / (2 * self.capabilities().doorbell_stride)
    }

    fn status(&self) -> io::Result<u32> {
        match self.read(CSTS) {
            u32::MAX => Err(io::Error::other("it does not answer on PCIe")),
            status => Ok(status),
        }
    }

    /// Fails if the controller is gone, or reports that it has failed.
    pub fn check_health(&self) -> io::Result<()> {
        match self.status()? & CSTS_FATAL {
            0 => Ok(()),
            _ => Err(io::Error::other("its controller reports a fatal error")),
        }
    }

    fn await_status(&self, mask: u32, wanted: u32, timeout: Duration, state: &str) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let is_late = began.elapsed() > timeout;
            if self.status()? & mask == wanted {
                return Ok(());
            }
            // A reset is what clears a fatal error, so the wait for one goes on in spite of it.
            if wanted != 0 {
                self.check_health()?;
            }
            if is_late {
                return Err(io::Error::other(format!("its controller was not {state} after {timeout:?}")));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Resets the controller, which ends all commands and deletes all I/O queues.
    pub fn disable(&self) -> io::Result<()> {
        self.write(CC, 0);
        self.await_status(CSTS_READY, 0, self.capabilities().ready_timeout, "reset")
    }

    /// Starts a disabled controller. `admin` has the bus addresses of the admin submission and completion queues.
    pub fn enable(&self, admin: [u64; 2], admin_entries: usize, page: usize) -> io::Result<()> {
        let last = admin_entries as u32 - 1;
        self.write(AQA, last << 16 | last);
        self.write_wide(ASQ, admin[0]);
        self.write_wide(ACQ, admin[1]);
        let settings = CC_ENTRY_SIZES | (page.ilog2() - 12) << 7;
        self.write(CC, settings);
        self.write(CC, settings | CC_ENABLE);
        self.await_status(CSTS_READY, CSTS_READY, self.capabilities().ready_timeout, "ready")?;
        // The admin queue always asks for interrupts, and every queue here is polled.
        self.write(INTMS, u32::MAX);
        Ok(())
    }

    /// Has an enabled controller save its write cache and its tables, as before a loss of power.
    pub fn shut_down(&self, timeout: Duration) -> io::Result<()> {
        self.write(CC, self.read(CC) | CC_NORMAL_SHUTDOWN);
        self.await_status(CSTS_SHUTDOWN, CSTS_SHUTDOWN_COMPLETE, timeout, "shut down")
    }

    /// Maps the doorbells of the pairs up to `last_pair` into `gpu`. With pages of 4 KiB no other register is mapped.
    pub fn map_doorbells(&mut self, gpu: Gpu, last_pair: u16) -> Result<()> {
        let page = host_page();
        let start = DOORBELLS - DOORBELLS % page;
        let end = (self.capabilities().doorbells(last_pair)[1] + 4).next_multiple_of(page);
        // VFIO maps a page at its first access, and the GPU's driver finds only pages that are mapped. Reading a
        // doorbell has no effect.
        for offset in (start..end).step_by(page) {
            self.read(offset);
        }
        // SAFETY: the pages are the BAR's, which drops after `on_gpu`.
        let memory = unsafe { gpu.map_io_memory(self.at(start).cast(), end - start)? };
        self.on_gpu = Some((memory, start));
        Ok(())
    }

    /// The addresses at which a kernel rings a pair's doorbells.
    pub fn doorbells_on_gpu(&self, pair: u16) -> [u64; 2] {
        let (memory, start) = self.on_gpu.as_ref().expect("the doorbells are mapped when a drive is opened");
        self.capabilities().doorbells(pair).map(|offset| memory.address() + (offset - start) as u64)
    }
}

/// Orders this thread's accesses as a device sees them. On AArch64 an atomic fence orders them only for other cores.
pub fn device_barrier() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction only waits.
    unsafe {
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capabilities_give_the_limits_and_the_doorbells() {
        let decoded = Capabilities::decode(0x0051_0022_3c01_03ff);
        let expected = Capabilities {
            queue_entries: 1024,
            ready_timeout: Duration::from_secs(30),
            doorbell_stride: 16,
            has_nvm_commands: true,
            min_page: 8192,
            max_page: 128 << 10,
        };
        assert_eq!(decoded, expected);
        assert_eq!([0, 3].map(|pair| decoded.doorbells(pair)), [[0x1000, 0x1010], [0x1060, 0x1070]]);
    }
}
