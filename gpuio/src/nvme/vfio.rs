//! Linux's VFIO: access to a PCI function, and the IOMMU domain that limits what it can reach.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};
use nix::libc::{self, EACCES, EBUSY, ENOENT, ENOMEM, EPERM};
use railgauge_transfer::{Error, ErrorKind, Result};
use vfio_bindings::bindings::vfio::*;

use super::pci::Function;

/// The requests of linux/vfio.h, by their distance from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    GroupGetStatus = 3,
    GroupSetContainer = 4,
    GroupGetDeviceFd = 6,
    DeviceGetInfo = 7,
    DeviceGetRegionInfo = 8,
    MapDma = 13,
    UnmapDma = 14,
}

/// # Safety
/// `argument` is what `request` takes: a number, or the address of its structure.
unsafe fn ioctl(file: &File, request: Request, argument: usize) -> io::Result<c_int> {
    let code = u32::from(VFIO_TYPE) << 8 | (VFIO_BASE + request as u32);
    // SAFETY: the caller's promise.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), code as _, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn address_of<T>(argument: &mut T) -> usize {
    std::ptr::from_mut(argument).expose_provenance()
}

fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

fn failed(action: impl std::fmt::Display, cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("could not {action}: {cause}")).with_source(cause)
}

/// Bus addresses start above the window for interrupts, which is under 4 GiB.
const FIRST_BUS_ADDRESS: u64 = 1 << 32;
/// Every mapping starts at a multiple of this, and so at a page of any controller that is accepted.
pub const BUS_ALIGNMENT: usize = 2 << 20;

/// One IOMMU domain for all drives, so that memory has the same bus address for each.
pub struct Container {
    file: File,
    groups: BTreeMap<String, File>,
    /// The end of each mapped range of bus addresses, by its start.
    mapped: Mutex<BTreeMap<u64, u64>>,
}

impl Container {
    pub fn new(functions: &[Function]) -> Result<Self> {
        let file = open("/dev/vfio/vfio")?;
        let mut groups = BTreeMap::new();
        for function in functions {
            if !groups.contains_key(&function.iommu_group) {
                groups.insert(function.iommu_group.clone(), join_group(&file, function)?);
            }
        }
        // SAFETY: the request takes a number.
        unsafe { ioctl(&file, Request::SetIommu, VFIO_TYPE1v2_IOMMU as usize) }.map_err(|cause| {
            let remedy = match cause.raw_os_error() {
                Some(EPERM) => "turn on interrupt remapping, which VFIO requires; `dmesg` has the details",
                _ => "`modprobe vfio_iommu_type1`",
            };
            failed("put the drives into an IOMMU domain", cause).with_remedy(remedy)
        })?;
        Ok(Self { file, groups, mapped: Mutex::default() })
    }

    /// Opens a function that the container was made for. Linux resets it now, and again when it is closed.
    pub fn device(&self, function: &Function) -> Result<Device> {
        let refused = |cause| failed(format_args!("open the drive {}", function.address), cause);
        let name = CString::new(&*function.address).expect("an address has no zero byte");
        let group = &self.groups[&function.iommu_group];
        // SAFETY: the request takes a C string, and returns a new descriptor.
        let file = unsafe {
            File::from_raw_fd(
                ioctl(group, Request::GroupGetDeviceFd, name.as_ptr().expose_provenance())
                    .map_err(refused)?,
            )
        };
        let mut info = vfio_device_info { argsz: argsz::<vfio_device_info>(), ..Default::default() };
        // SAFETY: this is the request's structure.
        unsafe { ioctl(&file, Request::DeviceGetInfo, address_of(&mut info)) }.map_err(refused)?;
        if info.flags & VFIO_DEVICE_FLAGS_RESET == 0 {
            let cause = "Linux has no way to reset it, so it would stay enabled if this process were killed";
            return Err(refused(io::Error::other(cause))
                .with_remedy(format!("see /sys/bus/pci/devices/{}/reset_method", function.address)));
        }
        Ok(Device(file))
    }

    /// Lets the drives read and write whole pages of this process, and returns their bus address.
    ///
    /// # Safety
    /// Until they are [unmapped](Self::unmap), the pages stay allocated and may be written at any time.
    pub unsafe fn map(&self, start: *mut u8, len: usize) -> Result<u64> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        let size = len as u64;
        let iova = first_gap(&mapped, size);
        let mut request = vfio_iommu_type1_dma_map {
            argsz: argsz::<vfio_iommu_type1_dma_map>(),
            flags: VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
            vaddr: start as u64,
            iova,
            size,
        };
        // SAFETY: this is the request's structure, and the rest is the caller's promise.
        unsafe { ioctl(&self.file, Request::MapDma, address_of(&mut request)) }.map_err(|cause| {
            let message = format!("could not map {len} bytes for the drives: {cause}");
            let error = match cause.raw_os_error() {
                Some(ENOMEM) => Error::new(ErrorKind::OutOfResources, message)
                    .with_remedy("`ulimit -l unlimited`, since memory that a drive reaches is locked"),
                _ => Error::new(ErrorKind::Unavailable, message),
            };
            error.with_source(cause)
        })?;
        mapped.insert(iova, iova + size);
        Ok(iova)
    }

    /// Returns whether the drives have lost their access to the mapping at `iova`.
    pub fn unmap(&self, iova: u64) -> bool {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(end) = mapped.get(&iova) else { return true };
        let mut request = vfio_iommu_type1_dma_unmap {
            argsz: argsz::<vfio_iommu_type1_dma_unmap>(),
            iova,
            size: end - iova,
            ..Default::default()
        };
        // SAFETY: this is the request's structure.
        let outcome = unsafe { ioctl(&self.file, Request::UnmapDma, address_of(&mut request)) };
        outcome.is_ok() && mapped.remove(&iova).is_some()
    }
}

/// The lowest bus address at which `len` bytes are free.
fn first_gap(mapped: &BTreeMap<u64, u64>, len: u64) -> u64 {
    let mut candidate = FIRST_BUS_ADDRESS;
    for (&start, &end) in mapped {
        if candidate + len <= start {
            break;
        }
        candidate = end.next_multiple_of(BUS_ALIGNMENT as u64);
    }
    candidate
}

fn open(path: &str) -> Result<File> {
    File::options().read(true).write(true).open(path).map_err(|cause| {
        let remedy = match cause.raw_os_error() {
            Some(EBUSY) => format!("end the process that has the drive; `fuser {path}` names it"),
            Some(EACCES | EPERM) => format!("run as root, or `chown $USER {path}`"),
            Some(ENOENT) => format!("`modprobe vfio-pci`; in a container, pass {path} in"),
            _ => "look at `dmesg`".into(),
        };
        failed(format_args!("open {path}"), cause).with_remedy(remedy)
    })
}

fn join_group(container: &File, Function { address, iommu_group }: &Function) -> Result<File> {
    let group = open(&format!("/dev/vfio/{iommu_group}"))?;
    let refused = |cause| failed(format_args!("use the IOMMU group of the drive {address}"), cause);
    let mut status = vfio_group_status { argsz: argsz::<vfio_group_status>(), flags: 0 };
    // SAFETY: this is the request's structure.
    unsafe { ioctl(&group, Request::GroupGetStatus, address_of(&mut status)) }.map_err(refused)?;
    if status.flags & VFIO_GROUP_FLAGS_VIABLE == 0 {
        return Err(refused(io::Error::other("another device in it has a driver of its own")).with_remedy(format!(
            "bind all of /sys/kernel/iommu_groups/{iommu_group}/devices to vfio-pci, or move the drive to another slot"
        )));
    }
    // SAFETY: the request takes the address of a descriptor.
    unsafe { ioctl(&group, Request::GroupSetContainer, address_of(&mut container.as_raw_fd())) }
        .map_err(refused)?;
    Ok(group)
}

/// An open PCI function.
pub struct Device(File);

impl Device {
    fn region(&self, index: u32) -> io::Result<vfio_region_info> {
        let mut info = vfio_region_info { argsz: argsz::<vfio_region_info>(), index, ..Default::default() };
        // SAFETY: this is the request's structure.
        unsafe { ioctl(&self.0, Request::DeviceGetRegionInfo, address_of(&mut info)) }.map(|_| info)
    }

    /// Lets the function decode its registers and start DMA, with no interrupts. Returns its first BAR.
    pub fn enable(&self) -> io::Result<MmapRaw> {
        const COMMAND_REGISTER: u64 = 4;
        const MEMORY_SPACE: u16 = 1 << 1;
        const BUS_MASTER: u16 = 1 << 2;
        const INTERRUPT_DISABLE: u16 = 1 << 10;
        let at = self.region(VFIO_PCI_CONFIG_REGION_INDEX)?.offset + COMMAND_REGISTER;
        let mut command = [0; 2];
        self.0.read_exact_at(&mut command, at)?;
        let command = u16::from_le_bytes(command) | MEMORY_SPACE | BUS_MASTER | INTERRUPT_DISABLE;
        self.0.write_all_at(&command.to_le_bytes(), at)?;
        let bar = self.region(VFIO_PCI_BAR0_REGION_INDEX)?;
        MmapOptions::new().offset(bar.offset).len(bar.size as usize).map_raw(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bus_addresses_are_aligned_and_used_again() {
        let at = |mebibytes: u64| FIRST_BUS_ADDRESS + (mebibytes << 20);
        let mapped = BTreeMap::from([(at(0), at(1)), (at(4), at(5))]);
        assert_eq!([2 << 20, (2 << 20) + 1].map(|len| first_gap(&mapped, len)), [at(2), at(6)]);
    }
}
