//! A pair of queues that the host drives: a controller's admin pair, or the pair for the host's own reads and writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use railgauge_transfer::{Memory, Result};

use super::command::{COMMAND_LEN, COMPLETION_LEN, Command, StatusField};
use super::dma::DmaMemory;
use super::registers::{Registers, device_barrier};
use super::vfio::Container;
use crate::shared::words;

pub struct Completion {
    pub id: u16,
    pub status: StatusField,
    pub result: u32,
}

/// The caller keeps fewer commands in flight than `entries`.
pub struct HostPair {
    submissions: DmaMemory,
    completions: DmaMemory,
    doorbells: [usize; 2],
    pub entries: usize,
    tail: usize,
    head: usize,
    /// The phase bit of a new completion at the head.
    phase: bool,
}

impl HostPair {
    pub fn new(container: &Arc<Container>, doorbells: [usize; 2], entries: usize) -> Result<Self> {
        Ok(Self {
            submissions: DmaMemory::allocate(container, entries * COMMAND_LEN, Memory::Host)?,
            completions: DmaMemory::allocate(container, entries * COMPLETION_LEN, Memory::Host)?,
            doorbells,
            entries,
            tail: 0,
            head: 0,
            phase: true,
        })
    }

    /// The bus addresses of the submission queue and of the completion queue.
    pub fn bus_addresses(&self) -> [u64; 2] {
        [self.submissions.bus_address, self.completions.bus_address]
    }

    pub fn submit(&mut self, registers: &Registers, id: u16, Command(mut dwords): Command) {
        dwords[0] |= u32::from(id) << 16;
        let entry = &words(&self.submissions.window)[self.tail * dwords.len()..];
        for (word, dword) in entry.iter().zip(dwords) {
            word.store(dword, Relaxed);
        }
        self.tail = (self.tail + 1) % self.entries;
        registers.write(self.doorbells[0], self.tail as u32);
    }

    pub fn poll(&mut self, registers: &Registers) -> Option<Completion> {
        let entry = &words(&self.completions.window)[self.head * COMPLETION_LEN / 4..];
        let last = entry[3].load(Relaxed);
        if (last >> 16 & 1 == 1) != self.phase {
            return None;
        }
        // The rest of the entry, and the command's data, are read only after the phase bit.
        device_barrier();
        let result = entry[0].load(Relaxed);
        self.head = (self.head + 1) % self.entries;
        self.phase ^= self.head == 0;
        registers.write(self.doorbells[1], self.head as u32);
        Some(Completion { id: last as u16, status: StatusField((last >> 17) as u16), result })
    }
}
