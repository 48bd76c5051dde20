//! The host's own reads and writes of the drives, which fill a store and check it. No kernel's request comes here.

use railgauge_transfer::{Error, Result, Window};

use super::command::Command;
use super::dma::Landing;
use super::drives::{Drives, SharedDrives};
use crate::store::{Backend, Done, InFlight, Op, Transfer, describe, invalid};

pub struct HostQueues {
    drives: SharedDrives,
    in_flight: InFlight,
}

impl HostQueues {
    pub fn new(drives: SharedDrives) -> Self {
        // A transfer has at most one command on each drive, so the shallowest queue is never overfilled.
        let depth = drives.lock().members.iter().map(|drive| drive.controller.host_depth()).min();
        Self { in_flight: InFlight::new(depth.expect("a store has a drive")), drives }
    }
}

/// Submits the commands of `transfer`, or none of them.
fn submit(drives: &mut Drives, in_flight: &mut InFlight, memory: &Window, transfer: Transfer) -> Result<()> {
    let Transfer { op, offset, address, len, .. } = transfer;
    drives.members.iter().try_for_each(|drive| drive.controller.check_running())?;
    if op == Op::Flush {
        let id = in_flight.insert(transfer, drives.members.len()) as u16;
        for drive in &mut drives.members {
            drive.controller.submit(id, Command::flush(drive.info.namespace));
        }
        return Ok(());
    }
    let landing = match &mut drives.host_landing {
        Some(landing) => landing,
        none => none.insert(Landing::new(&drives.container, memory.clone(), drives.page, memory.len())?),
    };
    assert!(landing.data.window.as_ptr() == memory.as_ptr() && address + len as usize <= memory.len());
    let (member, at) = drives.stripes.locate(offset);
    let drive = &mut drives.members[member];
    let block = drive.info.block_size as u32;
    if !at.is_multiple_of(block.into())
        || !len.is_multiple_of(block)
        || !address.is_multiple_of(block as usize)
    {
        let (action, address) = (describe(op, len, at), &drive.info.pci_address);
        return Err(invalid(format!(
            "could not {action} the drive {address}: its blocks have {block} bytes"
        ))
        .with_remedy("offsets and lengths that are multiples of that"));
    }
    let prp = landing.prp(address, len);
    let command = Command::transfer(op, drive.info.namespace, prp, at / u64::from(block), len / block);
    drive.controller.submit(in_flight.insert(transfer, 1) as u16, command);
    Ok(())
}

impl Backend for HostQueues {
    fn room(&self) -> usize {
        self.in_flight.room()
    }

    fn is_idle(&self) -> bool {
        self.in_flight.len() == 0
    }

    fn start(&mut self, memory: &Window, transfers: &[Transfer], done: &mut Vec<Done>) {
        let mut drives = self.drives.lock();
        for &transfer in transfers {
            if let Err(error) = submit(&mut drives, &mut self.in_flight, memory, transfer) {
                self.in_flight.note_failure(transfer.op, error);
                done.push(transfer.done(false));
            }
        }
    }

    fn poll(&mut self, done: &mut Vec<Done>) {
        let mut drives = self.drives.lock();
        for member in 0..drives.members.len() {
            while let Some(completion) = drives.members[member].controller.poll() {
                let (key, is_ok) = (usize::from(completion.id), completion.status.is_success());
                let Transfer { op, offset, len, .. } = self.in_flight.transfer(key);
                if !is_ok {
                    self.in_flight
                        .note_failure(op, drives.failure(member, op, offset, len, completion.status));
                }
                self.in_flight.finish_part(key, is_ok, done);
            }
        }
    }

    fn last_failure(&self) -> Option<&Error> {
        self.in_flight.last_failure()
    }
}
