//! The kernel of kernels/schedule.cu, and the programs that it runs. kernels/layout.cuh has their layout.

use std::ffi::c_void;

use railgauge_transfer::{Gpu, Kernel, Result};

use super::links::Links;
use super::mailbox::Mailbox;
use crate::Call;
use crate::schedule::{Address, Location, Phase, Task, TaskKind};
use crate::thresholds::{BYTES_PER_BLOCK, MAX_OPERANDS};

const PTX: &str = include_str!("../../../kernels/schedule.ptx");
const MAX_BLOCKS: usize = 64;
/// The kernel has the sum, the minimum and the maximum of each datatype.
const OPERATORS: usize = 3;

#[derive(Clone, Copy)]
enum Kind {
    End,
    Send,
    Receive,
    Move,
    FeedProxy,
    AwaitProxy,
}

#[derive(Clone, Copy)]
pub(super) struct ScheduleKernel {
    pub gpu: Gpu,
    kernel: Kernel,
    threads: usize,
    /// A rank's blocks wait for each other, so all have to be resident. A multiprocessor holds at least one.
    pub max_blocks: usize,
}

/// One launch. Each rank has so many `blocks`, and its program lies `stride` bytes after that of the rank before.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub programs: u64,
    pub stride: usize,
    pub ranks: usize,
    pub blocks: usize,
}

impl ScheduleKernel {
    pub fn load(gpu: Gpu) -> Result<Self> {
        let kernel = gpu.kernel(PTX, "run_schedule")?;
        let max_blocks = gpu.info().multiprocessors.min(MAX_BLOCKS);
        Ok(Self { gpu, kernel, threads: gpu.max_threads(kernel)?, max_blocks })
    }

    /// # Safety
    /// The stream is of this GPU. The programs, and all that they name, stay allocated until the kernel has ended.
    pub unsafe fn launch(&self, stream: *mut c_void, grid: Grid) -> Result<()> {
        let mut arguments = [grid.programs, grid.stride as u64, grid.blocks as u64];
        let mut pointers = arguments.each_mut().map(|argument| (&raw mut *argument).cast());
        let blocks = (grid.ranks * grid.blocks) as u32;
        // SAFETY: the caller's promise, and these are the kernel's arguments.
        unsafe { self.gpu.launch_on(stream, self.kernel, blocks, self.threads as u32, &mut pointers) }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct CallId {
    /// It is unique within a rank.
    pub number: u32,
    /// It is the same on all ranks.
    pub digest: u32,
}

pub(super) struct ProgramWriter<'a> {
    max_blocks: usize,
    links: &'a Links,
    words: Vec<u64>,
    /// The most blocks that any phase has.
    blocks: usize,
}

impl<'a> ProgramWriter<'a> {
    pub fn new(kernel: ScheduleKernel, links: &'a Links, mailbox: &Mailbox) -> Self {
        let timeout_ns = mailbox.timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        let words = vec![links.state_address(), mailbox.address, timeout_ns];
        Self { max_blocks: kernel.max_blocks, links, words, blocks: 1 }
    }

    /// Adds the `phases` of a call. `locate` gives the device address of so many bytes.
    pub fn add(
        &mut self,
        call: &Call,
        id: CallId,
        phases: &[Phase],
        locate: impl Fn(Address, usize) -> Result<u64>,
    ) -> Result<()> {
        let reduction = call
            .reduction
            .map_or(0, |(datatype, operator)| datatype as usize * OPERATORS + operator.pairwise() as usize);
        for phase in phases {
            let (kind, tasks) = match phase {
                Phase::Proxy { is_awaited: false, .. } => (Kind::FeedProxy, &[][..]),
                Phase::Proxy { is_awaited: true, .. } => (Kind::AwaitProxy, &[][..]),
                Phase::Tasks(tasks) => match tasks[0].kind() {
                    TaskKind::Signal | TaskKind::Send => (Kind::Send, &tasks[..]),
                    TaskKind::Wait | TaskKind::Receive => (Kind::Receive, &tasks[..]),
                    TaskKind::Move | TaskKind::Divide => (Kind::Move, &tasks[..]),
                },
            };
            let blocks = match kind {
                Kind::Move => tasks.iter().map(|task| task.len).sum::<usize>().div_ceil(BYTES_PER_BLOCK),
                _ => 1,
            };
            self.add_phase(kind, tasks, blocks, id, reduction);
            tasks.iter().try_for_each(|task| self.add_task(task, &locate))?;
        }
        Ok(())
    }

    fn add_phase(&mut self, kind: Kind, tasks: &[Task], blocks: usize, id: CallId, reduction: usize) {
        let blocks = blocks.clamp(1, self.max_blocks);
        self.blocks = self.blocks.max(blocks);
        // A word of 0 is an empty slot, so no stamp is 0.
        let stamp = id.digest.max(1);
        self.words.extend([
            kind as u64,
            tasks.len() as u64,
            blocks as u64,
            id.number.into(),
            stamp.into(),
            reduction as u64,
            tasks.first().and_then(|task| task.divisor).unwrap_or(0).into(),
        ]);
    }

    fn add_task(&mut self, task: &Task, locate: impl Fn(Address, usize) -> Result<u64>) -> Result<()> {
        let address = |location| match location {
            Location::Memory(address) => locate(address, task.len),
            Location::Message(peer) => Ok(self.links.address(peer)),
        };
        let (mut from, mut messages) = ([0; MAX_OPERANDS], 0);
        for (index, &operand) in task.from.iter().enumerate() {
            from[index] = address(operand)?;
            messages |= u64::from(matches!(operand, Location::Message(_))) << index;
        }
        let to = task.to.map_or(Ok(0), address)?;
        self.words.extend([to, task.len as u64, task.from.len() as u64, messages].into_iter().chain(from));
        Ok(())
    }

    /// The program, and the number of blocks that it needs.
    pub fn finish(mut self) -> (Vec<u8>, usize) {
        self.add_phase(Kind::End, &[], 1, CallId::default(), 0);
        (self.words.into_iter().flat_map(u64::to_le_bytes).collect(), self.blocks)
    }
}
