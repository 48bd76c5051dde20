//! A rank's part in the pairs whose writes its GPUs post. It passes all other work on.

use std::time::Duration;

use railgauge_transfer::{Gpu, Result, Verbs};

use super::connections::not_connected;
use super::probe::{Adapter, Probe};
use super::protocol::{Action, Answer, Answers, Item, Traffic, Work};
use crate::measure::Length;
use crate::measure::gpu_posting::{Extent, GpuQueues, MessageKernels, Messages, Poster, WARP};
use crate::model::{Op, unavailable};
use crate::topology::{pin_to, try_gpu_posting};

/// One warp posts, and has a second batch in flight while it waits for the first.
pub const DEPTH: usize = 2 * WARP;
/// A port whose doorbells are lost is tried several times, so it must not take the job's timeout each time.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct GpuProbe<'a> {
    /// They hold the queue pairs that have been used, to which the peers may still write.
    kernels: Vec<MessageKernels>,
    probe: Probe<'a, Verbs>,
    /// Whether the present connections are the GPUs'.
    is_active: bool,
}

fn gpu_of(adapter: &Adapter<Verbs>) -> Result<Gpu> {
    Gpu::open(adapter.gpu.ok_or_else(|| unavailable("has no GPU for the adapter"))?)
}

impl<'a> GpuProbe<'a> {
    pub fn new(probe: Probe<'a, Verbs>) -> Self {
        Self { kernels: Vec::new(), probe, is_active: false }
    }

    pub fn serve(&mut self, work: Work) -> Answers {
        if let Action::Open(setup) = work.action {
            self.kernels.clear();
            self.is_active = setup.traffic == Traffic::PairsFromGpus;
        }
        match work.action {
            Action::TryGpuPosting => work.items.iter().map(|item| self.try_posting(item)).collect(),
            _ if !self.is_active => self.probe.serve(work),
            Action::Open(_) => self.open(work),
            // A GPU takes over only a queue pair on which nothing has been posted.
            Action::Read(_) => work.items.iter().map(|_| Ok(Answer::Done)).collect(),
            Action::Write { length, repeats } => {
                work.items.iter().map(|item| self.write(item, length, repeats)).collect()
            }
            _ => self.probe.serve(work),
        }
    }

    fn try_posting(&self, item: &Item) -> Result<Answer> {
        let adapter = &self.probe.adapters[item.adapter];
        self.probe.watch.note_progress();
        try_gpu_posting(gpu_of(adapter)?, &adapter.transport, self.probe.flags.doorbell())
            .map(|()| Answer::Done)
    }

    /// Makes the queue pairs with direct posting, and leaves the adapters as they were for the other steps.
    fn open(&mut self, work: Work) -> Answers {
        let to_direct = |adapter: &mut Adapter<Verbs>| {
            let direct =
                adapter.transport.with_direct_posting().unwrap_or_else(|_| adapter.transport.clone());
            std::mem::replace(&mut adapter.transport, direct)
        };
        let usual = Vec::from_iter(self.probe.adapters.iter_mut().map(to_direct));
        let answers = self.probe.serve(work);
        self.probe.adapters.iter_mut().zip(usual).for_each(|(adapter, usual)| adapter.transport = usual);
        answers
    }

    fn write(&mut self, item: &Item, length: Length, repeats: usize) -> Result<Answer> {
        let adapter = &mut self.probe.adapters[item.adapter];
        pin_to(&adapter.cpus)?;
        let (pair, source, scratch, target) =
            adapter.connections.as_mut().ok_or_else(not_connected)?.take(item)?;
        let doorbell = self.probe.flags.doorbell();
        let queues =
            GpuQueues { gpu: gpu_of(adapter)?, doorbell, depth: DEPTH, lands_on_gpu: true, timeout: TIMEOUT };
        let poster = Poster::new(queues, &adapter.transport, vec![pair], &self.probe.watch)?;
        let messages = Messages {
            op: Op::Write,
            bytes: source.len(),
            stride: source.len(),
            local: source,
            remote: target,
            signals: None,
            operand: 0,
            expected: 0,
            threads: WARP,
            queues: 1,
            chain: 1,
            slots: 1,
        };
        let mut kernels = MessageKernels::new(poster, messages)?;
        let extent = match length {
            Length::Count(count) => Extent::exactly(count.div_ceil(WARP as u64)),
            Length::Time(duration) => Extent { least: 1, most: u64::MAX, duration },
        };
        let mut rounds = (0..repeats).map(|_| kernels.post(extent)).collect::<Result<Vec<_>>>()?;
        // A signal is an atomic on the peer's GPU memory, and may need a flush. Adding 0 leaves the payload as it is.
        kernels.change(|messages| (messages.op, messages.local) = (Op::Fadd, scratch))?;
        kernels.post(Extent::exactly(1))?;
        self.kernels.push(kernels);
        rounds.sort_by(|one, other| (one.0 as f64 / one.1).total_cmp(&(other.0 as f64 / other.1)));
        let (messages, seconds) = rounds[rounds.len() / 2];
        Ok(Answer::Written { messages, seconds, uncertainty_percent: None })
    }
}
