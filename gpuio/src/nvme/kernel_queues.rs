//! A session's queues on the drives: a pair on every drive for each warp. `kernels/drive_queues.cuh` drives them.

use railgauge_transfer::{Error, Gpu, Memory, Result, Window};

use super::command::{COMMAND_LEN, COMPLETION_LEN, StatusField};
use super::controller::HOST_PAIR;
use super::dma::{DmaMemory, Landing};
use super::drives::{Drives, SharedDrives};
use crate::SessionOptions;
use crate::layout::{Failure, NvmePair};
use crate::shared::{address_on, upload};
use crate::store::invalid;

pub struct KernelQueues {
    // This field drops first, so the queues are deleted before their memory is unmapped.
    pairs: CreatedPairs,
    /// `Drives` of drive_queues.cuh, and then each `DrivePair`.
    pub description: Window,
    line: usize,
    _submissions: QueueMemory,
    _completions: QueueMemory,
    _landing: Landing,
}

/// The queues of one direction. Each starts at a page of the controllers.
struct QueueMemory {
    memory: DmaMemory,
    on_gpu: u64,
    stride: usize,
}

impl QueueMemory {
    fn new(drives: &Drives, count: usize, queue_len: usize, memory: Memory) -> Result<Self> {
        let stride = queue_len.next_multiple_of(drives.page);
        let memory = DmaMemory::allocate(&drives.container, count * stride, memory)?;
        Ok(Self { on_gpu: address_on(drives.gpu, &memory.window)?, memory, stride })
    }

    fn on_bus(&self, nth: usize) -> u64 {
        self.memory.bus_address + (nth * self.stride) as u64
    }

    fn on_gpu(&self, nth: usize) -> u64 {
        self.on_gpu + (nth * self.stride) as u64
    }
}

/// Deletes a session's queues when it is dropped.
struct CreatedPairs {
    drives: SharedDrives,
    session: u64,
}

impl CreatedPairs {
    /// Takes over from the last session, which can no longer serve but may not have been dropped.
    fn new(shared: &SharedDrives) -> Self {
        let mut drives = shared.lock();
        Self::delete(&mut drives);
        drives.session += 1;
        Self { drives: shared.clone(), session: drives.session }
    }

    fn delete(drives: &mut Drives) {
        drives.members.iter_mut().for_each(|drive| drive.controller.delete_pairs_after(HOST_PAIR));
    }
}

impl Drop for CreatedPairs {
    fn drop(&mut self) {
        let mut drives = self.drives.lock();
        if drives.session == self.session {
            Self::delete(&mut drives);
        }
    }
}

impl KernelQueues {
    /// `options` has to come from [`Store::settle`](crate::Store::settle).
    pub fn new(gpu: Gpu, shared: &SharedDrives, landing: &Window, options: &SessionOptions) -> Result<Self> {
        let drives = shared.lock();
        if gpu.ordinal() != drives.gpu.ordinal() {
            return Err(invalid(format!(
                "could not use {gpu} with drives that were opened for {}",
                drives.gpu
            )));
        }
        let count = options.queues * drives.members.len();
        let entries = options.depth + 1;
        // A drive reads host memory faster than a GPU's. Completions go where the data goes, so they cannot overtake it.
        let submissions =
            QueueMemory::new(&drives, count, entries * COMMAND_LEN, Memory::Pinned(gpu.ordinal()))?;
        let completions = QueueMemory::new(&drives, count, entries * COMPLETION_LEN, landing.memory())?;
        let landing =
            Landing::new(&drives.container, landing.clone(), drives.page, options.line).map_err(|error| {
                if landing.memory().is_in_host() || error.remedy().is_some() {
                    return error;
                }
                error.with_remedy("a smaller cache, or stage the lines through host memory")
            })?;
        let mut words = vec![
            landing.data.bus_address,
            landing.page_table(),
            drives.members.len() as u64 | u64::from(drives.stripes.len().ilog2()) << 32,
            drives.page.ilog2().into(),
        ];
        drop(drives);

        let pairs = CreatedPairs::new(shared);
        for nth in 0..count {
            let members = &mut shared.lock().members;
            let member = nth % members.len();
            let drive = &mut members[member];
            let id =
                drive.controller.create_pair(entries, [submissions.on_bus(nth), completions.on_bus(nth)])?;
            let pair = NvmePair {
                submissions: submissions.on_gpu(nth),
                completions: completions.on_gpu(nth),
                doorbells: drive.controller.registers.doorbells_on_gpu(id),
                entries,
            };
            words.extend(pair.words());
            words.push(u64::from(drive.info.namespace) | u64::from(drive.info.block_size.ilog2()) << 32);
        }
        Ok(Self {
            description: upload(gpu, words)?,
            pairs,
            line: options.line,
            _submissions: submissions,
            _completions: completions,
            _landing: landing,
        })
    }

    /// The kernel's code for an error has the drive's number in its upper half, and the status in its lower.
    pub fn explain(&self, Failure { op, block, code }: Failure) -> Error {
        let offset = u64::from(block) * self.line as u64;
        let (member, status) = ((code >> 16) as usize, StatusField(code as u16));
        self.pairs.drives.lock().failure(member, op, offset, self.line as u32, status)
    }
}
