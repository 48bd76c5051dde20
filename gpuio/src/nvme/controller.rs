//! One controller from its start to its reset, and the admin commands between.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use railgauge_transfer::{Error, ErrorKind, Memory, Result};

use super::command::{Command, Subject};
use super::dma::DmaMemory;
use super::host_pair::{Completion, HostPair};
use super::identify::{self, IDENTITY_LEN, PAGE_LEN, Page};
use super::registers::Registers;
use super::vfio::Container;

/// The identifier of the host's I/O pair. The service kernel's follow it.
pub const HOST_PAIR: u16 = 1;
const ADMIN_ENTRIES: usize = 32;
const HOST_ENTRIES: usize = 64;

pub struct Controller {
    pub address: String,
    pub registers: Registers,
    admin: HostPair,
    host: HostPair,
    /// The memory that Identify answers in.
    answers: DmaMemory,
    /// The I/O pairs from 1 to this exist.
    created_pairs: u16,
    /// Whether it has been reset, after which it takes no more commands.
    is_stopped: bool,
    timeout: Duration,
}

/// An error for a controller that cannot be used.
pub fn unusable(address: &str, cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("could not use the drive {address}: {cause}"))
        .with_source(cause)
        .with_remedy("look at `dmesg`, and see whether Linux's own driver can use it")
}

impl Controller {
    /// Resets and enables the controller, with pages of `page` bytes.
    pub fn start(
        address: String,
        registers: Registers,
        container: &Arc<Container>,
        page: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let capabilities = registers.capabilities();
        let host_entries = HOST_ENTRIES.min(capabilities.queue_entries);
        let mut controller = Self {
            admin: HostPair::new(container, capabilities.doorbells(0), ADMIN_ENTRIES)?,
            host: HostPair::new(container, capabilities.doorbells(HOST_PAIR), host_entries)?,
            answers: DmaMemory::allocate(container, PAGE_LEN, Memory::Host)?,
            address,
            registers,
            created_pairs: 0,
            is_stopped: false,
            timeout,
        };
        let Self { registers, admin, .. } = &controller;
        match registers.disable().and_then(|()| registers.enable(admin.bus_addresses(), ADMIN_ENTRIES, page))
        {
            Ok(()) => Ok(controller),
            Err(cause) => {
                controller.stop();
                Err(unusable(&controller.address, cause))
            }
        }
    }

    /// Runs one admin command, and returns its result. A controller that does not answer is stopped.
    fn run(&mut self, action: impl Display, command: Command) -> Result<u32> {
        self.check_running()?;
        self.admin.submit(&self.registers, 0, command);
        let began = Instant::now();
        let answer = loop {
            let is_late = began.elapsed() > self.timeout;
            match self.admin.poll(&self.registers) {
                None if !is_late => std::thread::yield_now(),
                answer => break answer,
            }
        };
        let message = |cause: &dyn Display| format!("could not {action} the drive {}: {cause}", self.address);
        match answer {
            Some(Completion { status, result, .. }) if status.is_success() => Ok(result),
            Some(Completion { status, .. }) => {
                Err(Error::new(ErrorKind::Transfer, message(&status)).with_remedy(status.remedy()))
            }
            None => {
                let silence = io::Error::other(format!("it did not answer in {:?}", self.timeout));
                let message = message(&self.registers.check_health().err().unwrap_or(silence));
                self.stop();
                Err(Error::new(ErrorKind::Timeout, message).with_remedy("look for IOMMU faults in `dmesg`"))
            }
        }
    }

    pub fn check_running(&self) -> Result<()> {
        if !self.is_stopped {
            return Ok(());
        }
        let message = format!("could not use the drive {}: it was reset after it had failed", self.address);
        Err(Error::new(ErrorKind::Transfer, message).with_remedy("open it again"))
    }

    pub fn identify(&mut self, subject: Subject) -> Result<Page> {
        self.run("identify", Command::identify(subject, self.answers.bus_address))?;
        let mut page = [0; PAGE_LEN];
        self.answers.window.read(0, &mut page).map(|()| page)
    }

    /// The lowest active namespace. NVMe 1.0 has no list of them.
    pub fn first_namespace(&mut self) -> Result<Option<u32>> {
        if self.registers.version() < (1, 1) {
            return Ok(Some(1));
        }
        Ok(identify::first_namespace(&self.identify(Subject::ActiveNamespaces)?))
    }

    /// Whether the controller's writes arrive in `target`. It asks for an answer that is known, and reads no data.
    pub fn reaches(&mut self, target: &DmaMemory) -> Result<bool> {
        let expected = self.identify(Subject::Controller)?;
        let mut landed = [0; IDENTITY_LEN];
        target.window.write(0, &landed)?;
        self.run("reach GPU memory from", Command::identify(Subject::Controller, target.bus_address))?;
        target.window.read(0, &mut landed)?;
        Ok(landed == expected[..IDENTITY_LEN])
    }

    /// Asks for the host's I/O pair and `wanted` more, and makes the host's. Returns how many more there can be.
    pub fn reserve_pairs(&mut self, wanted: usize) -> Result<usize> {
        let granted = self.run("reserve queues on", Command::ask_for_queues(wanted + 1))?;
        // Both halves count from 0, so they leave out the host's pair.
        let more = (granted & 0xffff).min(granted >> 16) as usize;
        self.create_pair(self.host.entries, self.host.bus_addresses())?;
        Ok(more.min(wanted).min(self.registers.doorbell_pairs().saturating_sub(2)))
    }

    /// Makes the next I/O pair, whose queues start at these bus addresses, and returns its identifier. The completion
    /// queue has to be zeroed.
    pub fn create_pair(&mut self, entries: usize, [submissions, completions]: [u64; 2]) -> Result<u16> {
        let id = self.created_pairs + 1;
        self.run("make a completion queue on", Command::create_completion_queue(id, entries, completions))?;
        // Half a pair would keep its identifier from being used again.
        self.run("make a submission queue on", Command::create_submission_queue(id, entries, submissions))
            .inspect_err(|_| self.stop())?;
        self.created_pairs = id;
        Ok(id)
    }

    /// Deletes the I/O pairs after `kept`, which ends their commands. If that fails, the controller is stopped.
    pub fn delete_pairs_after(&mut self, kept: u16) {
        while self.created_pairs > kept {
            let id = self.created_pairs;
            self.created_pairs -= 1;
            let commands = [Command::delete_submission_queue(id), Command::delete_completion_queue(id)];
            if commands.into_iter().any(|command| self.run("delete a queue of", command).is_err()) {
                self.stop();
            }
        }
    }

    /// The commands that the host's I/O pair can have in flight.
    pub fn host_depth(&self) -> usize {
        self.host.entries - 1
    }

    pub fn submit(&mut self, id: u16, command: Command) {
        self.host.submit(&self.registers, id, command);
    }

    pub fn poll(&mut self) -> Option<Completion> {
        self.host.poll(&self.registers)
    }

    /// Resets the controller, so that it no longer touches any memory.
    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            // If even this fails, the IOMMU still protects memory that is unmapped, and Linux resets the function.
            let _ = self.registers.disable();
        }
        self.created_pairs = 0;
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.delete_pairs_after(0);
        if !self.is_stopped {
            // Every flush has been answered already, so a failed shutdown loses nothing that was promised.
            let _ = self.registers.shut_down(self.timeout);
        }
        self.stop();
    }
}
