//! The guest's drives, and three ways to see them that do not use the product: Linux's driver, their registers, and
//! QEMU's trace.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::libc;
use serde_json::{Value, json};

use crate::harness::run;

/// It has blocks of 512 bytes, and moves up to 512 KiB in a command.
pub const PLAIN: &str = "0000:00:10.0";
/// It has blocks of 4 KiB in namespace 3, moves up to 128 KiB, has four pairs of queues, and is the smaller.
pub const LIMITED: &str = "0000:00:11.0";
/// It cannot read at `BAD_READ`, and cannot write at `BAD_WRITE`.
pub const BAD_BLOCKS: &str = "0000:00:12.0";
pub const CANNOT_FLUSH: &str = "0000:00:13.0";
/// Each command takes six seconds.
pub const SLOW: &str = "0000:00:14.0";
pub const WITH_METADATA: &str = "0000:00:15.0";
pub const NO_NAMESPACE: &str = "0000:00:16.0";
pub const ONE_PAIR: &str = "0000:00:17.0";
pub const ALL: [&str; 8] =
    [PLAIN, LIMITED, BAD_BLOCKS, CANNOT_FLUSH, SLOW, WITH_METADATA, NO_NAMESPACE, ONE_PAIR];

pub const LIMITED_LEN: u64 = 3 << 20;
pub const BAD_READ: usize = 16 << 10;
pub const BAD_WRITE: usize = 32 << 10;

/// Makes the images in `folder`, to which the trace goes too.
pub fn qemu_options(folder: &Path) -> Vec<String> {
    let image = |name: &str, len: u64| {
        let path = folder.join(name);
        File::create(&path).unwrap().set_len(len).unwrap();
        json!({"driver": "file", "filename": path})
    };
    let failing = |name, errors: Value| json!({"driver": "blkdebug", "image": image(name, 1 << 20), "inject-error": errors});
    let error_at =
        |kind: &str, offset: usize| json!({"event": "none", "iotype": kind, "sector": offset / 512});
    let bad_blocks = json!([error_at("read", BAD_READ), error_at("write", BAD_WRITE)]);
    let zeros = |latency_ns: u64| json!({"driver": "null-co", "read-zeroes": true, "latency-ns": latency_ns});
    let large_blocks = ",nsid=3,logical_block_size=4096,physical_block_size=4096";
    let drives = [
        (PLAIN, "", Some((image("plain", 4 << 20), ""))),
        (LIMITED, ",mdts=5,max_ioqpairs=4", Some((image("limited", LIMITED_LEN), large_blocks))),
        (BAD_BLOCKS, "", Some((failing("bad-blocks", bad_blocks), ""))),
        (
            CANNOT_FLUSH,
            "",
            Some((failing("cannot-flush", json!([{"event": "none", "iotype": "flush"}])), "")),
        ),
        (SLOW, "", Some((zeros(6_000_000_000), ""))),
        (WITH_METADATA, "", Some((zeros(0), ",ms=8"))),
        (NO_NAMESPACE, "", None),
        (ONE_PAIR, ",max_ioqpairs=1", Some((zeros(0), ""))),
    ];
    let mut options = vec!["-D".into(), folder.join("trace").display().to_string()];
    for event in ["write", "mmio_shutdown_set", "create_sq", "ub_db_*", "ub_mmiowr_*"] {
        options.extend(["-trace".into(), format!("pci_nvme_{event}")]);
    }
    for (nth, (address, controller, namespace)) in drives.into_iter().enumerate() {
        let slot = address.rsplit(':').next().unwrap();
        options.extend(["-device".into(), format!("nvme,id=nvme{nth},serial={nth},addr={slot}{controller}")]);
        if let Some((mut blocks, namespace)) = namespace {
            blocks["node-name"] = format!("blocks{nth}").into();
            options.extend(["-blockdev".into(), blocks.to_string()]);
            options.extend(["-device".into(), format!("nvme-ns,bus=nvme{nth},drive=blocks{nth}{namespace}")]);
        }
    }
    options
}

/// How often QEMU has traced an event that starts with this name.
pub fn traced(event: &str) -> usize {
    let trace = Path::new(&std::env::var("VM_OUT").unwrap()).join("trace");
    fs::read_to_string(trace).unwrap().matches(&format!("pci_nvme_{event}")).count()
}

pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "waited for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The controller's registers CC and CSTS.
pub fn configuration_and_status(address: &str) -> [u32; 2] {
    let bar = File::open(format!("/sys/bus/pci/devices/{address}/resource0")).unwrap();
    // SAFETY: the kernel picks the address, and both registers are in the page that is mapped.
    unsafe {
        let page =
            libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_READ, libc::MAP_SHARED, bar.as_raw_fd(), 0);
        assert_ne!(page, libc::MAP_FAILED);
        let registers = [0x14, 0x1c].map(|offset| page.byte_add(offset).cast::<u32>().read_volatile());
        libc::munmap(page, 4096);
        registers
    }
}

/// Drives that Linux's own driver has, until this is dropped.
pub struct UnderLinux {
    addresses: String,
    devices: Vec<File>,
}

impl UnderLinux {
    pub fn new(addresses: &[&str]) -> Self {
        run(&format!("rebind nvme {}", addresses.join(" "))).expect(0, "");
        let open = |address: &&str| {
            wait_for(address, || File::options().read(true).write(true).open(block_device(address)?).ok())
        };
        Self { devices: addresses.iter().map(open).collect(), addresses: addresses.join(" ") }
    }

    /// The device that has the `nth` stripe, and the stripe's offset there.
    fn locate(&self, nth: usize, stripe: usize) -> (&File, u64) {
        (&self.devices[nth % self.devices.len()], (nth / self.devices.len() * stripe) as u64)
    }

    pub fn read(&self, len: usize, stripe: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for (nth, part) in bytes.chunks_mut(stripe).enumerate() {
            let (device, offset) = self.locate(nth, stripe);
            device.read_exact_at(part, offset).unwrap();
        }
        bytes
    }

    pub fn write(&self, bytes: &[u8], stripe: usize) {
        for (nth, part) in bytes.chunks(stripe).enumerate() {
            let (device, offset) = self.locate(nth, stripe);
            device.write_all_at(part, offset).unwrap();
        }
        self.devices.iter().for_each(|device| device.sync_all().unwrap());
    }
}

impl Drop for UnderLinux {
    fn drop(&mut self) {
        self.devices.clear();
        run(&format!("rebind vfio-pci {}", self.addresses));
    }
}

fn block_device(address: &str) -> Option<PathBuf> {
    let mut devices = fs::read_dir("/sys/block").unwrap().map(|entry| entry.unwrap().path());
    let is_its =
        |device: &PathBuf| fs::read_link(device).is_ok_and(|link| link.to_string_lossy().contains(address));
    Some(Path::new("/dev").join(devices.find(is_its)?.file_name()?))
}
