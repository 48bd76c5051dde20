//! The drives of a store together: their namespaces, and the limits that all of them meet.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use railgauge_transfer::{Error, ErrorKind, Gpu, Memory, Result};

use super::command::{StatusField, Subject};
use super::controller::{Controller, HOST_PAIR, unusable};
use super::dma::{DmaMemory, Landing};
use super::identify::{self, Namespace, PAGE_LEN};
use super::pci::Function;
use super::registers::{Capabilities, Registers};
use super::vfio::{BUS_ALIGNMENT, Container};
use super::{DriveInfo, NvmeOptions};
use crate::options::MAX_QUEUES;
use crate::store::{Limits, Op, Stripes, describe, invalid};

pub struct Drive {
    pub controller: Controller,
    pub info: DriveInfo,
    len: u64,
    limits: Limits,
}

pub struct Drives {
    // This field drops first, so the controllers are reset before any memory is taken from them.
    pub members: Vec<Drive>,
    /// The memory of the host's own reads and writes, from the first of them on.
    pub host_landing: Option<Landing>,
    pub container: Arc<Container>,
    /// The GPU that the doorbells are mapped into.
    pub gpu: Gpu,
    pub stripes: Stripes,
    /// The page size that every controller was started with.
    pub page: usize,
    /// The number of the session whose queues the controllers have.
    pub session: u64,
}

/// The drives, which a store and its sessions keep open together. The service kernel takes no part in the lock.
#[derive(Clone)]
pub struct SharedDrives(Arc<Mutex<Drives>>);

impl SharedDrives {
    pub fn new(drives: Drives) -> Self {
        Self(Arc::new(Mutex::new(drives)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Drives> {
        // The controllers have to be reset after a panic too.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drives {
    pub fn open(gpu: Gpu, functions: &[Function], stripes: Stripes, options: &NvmeOptions) -> Result<Self> {
        let container = Arc::new(Container::new(functions)?);
        let map = |function: &Function| {
            Registers::new(container.device(function)?).map_err(|cause| unusable(&function.address, cause))
        };
        let registers = functions.iter().map(map).collect::<Result<Vec<_>>>()?;
        let page = common_page(&Vec::from_iter(registers.iter().map(Registers::capabilities)))?;
        let start = |(function, registers): (&Function, Registers)| {
            if !registers.capabilities().has_nvm_commands {
                return Err(unusable(&function.address, io::Error::other("it has no commands for blocks")));
            }
            let controller =
                Controller::start(function.address.clone(), registers, &container, page, options.timeout)?;
            Drive::new(controller, gpu, options.overwrite)
        };
        let members = functions.iter().zip(registers).map(start).collect::<Result<_>>()?;
        Ok(Self { members, host_landing: None, container, gpu, stripes, page, session: 0 })
    }

    /// The bytes of all drives together. Each gives as much as the smallest has.
    pub fn len(&self) -> Result<u64> {
        let smallest = self.members.iter().min_by_key(|drive| drive.len).expect("a store has a drive");
        let (unit, address) = (self.stripes.unit(), &smallest.info.pci_address);
        if smallest.len < unit {
            return Err(invalid(format!(
                "could not use the drive {address}: it is smaller than a stripe of {unit}"
            )));
        }
        Ok((smallest.len - smallest.len % unit).saturating_mul(self.members.len() as u64))
    }

    pub fn limits(&self) -> Limits {
        self.members.iter().map(|drive| drive.limits).fold(Limits::NONE, Limits::and)
    }

    /// Fails with the reason, unless lines can land straight in the GPU's memory.
    pub fn check_gpu_memory(&mut self) -> Result<()> {
        let unavailable = |message: String| Error::new(ErrorKind::Unavailable, message);
        let gpu = self.gpu;
        if !gpu.orders_adapter_writes(false) {
            return Err(unavailable(format!(
                "a running kernel on {gpu} could see a completion before its data"
            ))
            .with_remedy("a GPU of Hopper or later, in an x86 host"));
        }
        let target = DmaMemory::allocate(&self.container, PAGE_LEN, Memory::Gpu(gpu.ordinal()))?;
        for Drive { controller, .. } in &mut self.members {
            if !controller.reaches(&target)? {
                return Err(unavailable(format!(
                    "what the drive {} writes does not arrive in {gpu}",
                    controller.address
                ))
                .with_remedy("a drive under the GPU's PCIe switch or root complex"));
            }
        }
        Ok(())
    }

    /// The error of a command for `len` bytes at `offset` of the store.
    pub fn failure(&self, member: usize, op: Op, offset: u64, len: u32, status: StatusField) -> Error {
        let action = describe(op, len, self.stripes.locate(offset).1);
        let address = &self.members[member].info.pci_address;
        Error::new(ErrorKind::Transfer, format!("could not {action} the drive {address}: {status}"))
            .with_remedy(status.remedy())
    }
}

/// The smallest page size that all controllers have.
fn common_page(all: &[Capabilities]) -> Result<usize> {
    let page = all.iter().map(|one| one.min_page).max().expect("a store has a drive");
    if page <= BUS_ALIGNMENT && all.iter().all(|one| page <= one.max_page) {
        return Ok(page);
    }
    let message =
        format!("could not start the drives: one needs pages of {page} bytes, which not all can have");
    Err(Error::new(ErrorKind::Unavailable, message).with_remedy("drives of one model"))
}

impl Drive {
    fn new(mut controller: Controller, gpu: Gpu, overwrite: bool) -> Result<Self> {
        let capabilities = controller.registers.capabilities();
        let identity = controller.identify(Subject::Controller)?;
        let (id, namespace) = usable_namespace(&mut controller, overwrite)?;
        let queues = controller.reserve_pairs(MAX_QUEUES)?;
        if queues == 0 {
            let cause = "it has one pair of I/O queues, and the host and the GPU need one each";
            return Err(refusal(
                &controller,
                cause,
                "another drive, or more queues for this virtual function",
            ));
        }
        controller.registers.map_doorbells(gpu, HOST_PAIR + queues as u16)?;
        Ok(Self {
            info: DriveInfo {
                pci_address: controller.address.clone(),
                model: identify::model(&identity),
                namespace: id,
                block_size: namespace.block_size,
            },
            len: namespace.len,
            limits: Limits {
                queues,
                depth: capabilities.queue_entries - 1,
                min_transfer: namespace.block_size,
                max_transfer: identify::max_transfer(&identity, capabilities.min_page),
            },
            controller,
        })
    }
}

fn usable_namespace(controller: &mut Controller, overwrite: bool) -> Result<(u32, Namespace)> {
    let found = match controller.first_namespace()? {
        Some(id) => Namespace::decode(&controller.identify(Subject::Namespace(id))?).map(|found| (id, found)),
        None => None,
    };
    let Some((id, namespace)) = found else {
        let remedy = "under Linux's own driver, `nvme create-ns` and `nvme attach-ns`";
        return Err(refusal(controller, "it has no active namespace", remedy));
    };
    if namespace.metadata > 0 {
        let cause = format!("namespace {id} has {} bytes of metadata beside each block", namespace.metadata);
        let remedy = match namespace.plain_format {
            Some(index) => {
                format!("under Linux's own driver, `nvme format -n {id} --lbaf={index}`, which erases it")
            }
            None => "another drive, since this one has no format without metadata".into(),
        };
        return Err(refusal(controller, &cause, &remedy));
    }
    if overwrite && namespace.is_write_protected {
        return Err(refusal(controller, &format!("namespace {id} is write-protected"), "only read it"));
    }
    Ok((id, namespace))
}

fn refusal(controller: &Controller, cause: &str, remedy: &str) -> Error {
    unusable(&controller.address, io::Error::other(cause)).with_remedy(remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drives_share_the_smallest_page_that_all_have() {
        let with = |min_page, max_page| Capabilities {
            queue_entries: 2,
            ready_timeout: std::time::Duration::ZERO,
            doorbell_stride: 4,
            has_nvm_commands: true,
            min_page,
            max_page,
        };
        assert_eq!(common_page(&[with(4096, 65536), with(16384, 16384)]).unwrap(), 16384);
        assert!(common_page(&[with(4096, 4096), with(16384, 16384)]).is_err());
    }
}
