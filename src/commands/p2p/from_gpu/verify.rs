//! Checks what a kernel's messages left behind.

use std::time::Duration;

use railgauge_transfer::{Job, Result, Watch, Window};

use super::GpuWorker;
use crate::commands::p2p::{Task, TimedRound};
use crate::measure::{Payload, Verify, payload, verify};
use crate::model::Op;

/// Collective: for the rank's stream, if it has one, what arrived wrong.
pub(super) fn check(job: &mut Job, task: &Task, workers: &mut [GpuWorker]) -> Result<Vec<Option<String>>> {
    let unchecked = vec![None; workers.len()];
    let mut transfers = Transfers { task, workers, has_swapped: false };
    let faults = if task.case.verify { verify(job, &mut transfers)? } else { unchecked };
    // Each end keeps its queues and its memory until the other is done with them.
    job.barrier().map(|()| faults)
}

struct Transfers<'a> {
    task: &'a Task,
    workers: &'a mut [GpuWorker],
    /// The timed swaps leave each counter as it was. The last round shows that a swap can change it.
    has_swapped: bool,
}

impl Verify for Transfers<'_> {
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>> {
        let posted_by_peer = job.swap(self.task.peer(job), self.workers.first().map_or(0, |it| it.posted))?;
        let fault = |worker: &GpuWorker| match worker.case.op {
            Op::Fadd | Op::Cswap => worker.fault_of_atomics(posted_by_peer, self.has_swapped),
            _ => worker.fault_of_payloads(job.watch()),
        };
        self.workers.iter().map(fault).collect()
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        self.workers.iter().try_for_each(|GpuWorker { buffers, case, .. }| {
            payload::wipe(if case.op.is_atomic() { &buffers.source } else { &buffers.landing }, watch)
        })
    }

    fn send_again(&mut self) -> Result<()> {
        self.has_swapped = self.task.case.op == Op::Cswap;
        for worker in self.workers.iter_mut().filter(|_| self.task.is_busy()) {
            if self.has_swapped {
                worker.kernels.change(|messages| messages.operand = messages.expected.wrapping_add(1))?;
            }
            worker.run(TimedRound { duration: Duration::ZERO, is_warm_up: true }, u64::MAX)?;
        }
        Ok(())
    }
}

impl GpuWorker {
    fn slots(&self) -> impl Iterator<Item = usize> {
        (0..self.buffers.landing.len()).step_by(self.kernels.messages().stride)
    }

    fn fault_of_payloads(&self, watch: &Watch) -> Result<Option<String>> {
        let receives =
            self.case.echoes() || if self.case.op == Op::Read { self.initiates } else { self.is_targeted };
        let payload = Payload { seed: self.peer_seed, len: self.case.bytes };
        let compare = |slot| payload.compare(&self.buffers.landing, slot, 0, watch).transpose();
        let mismatch = self.slots().filter(|_| receives).find_map(compare).transpose()?;
        Ok(mismatch.map(|mismatch| mismatch.to_string()))
    }

    /// Each slot's word, less `first`.
    fn rises(&self, window: &Window, first: u64) -> Result<Vec<u64>> {
        self.slots().map(|slot| Ok(payload::word(window, slot)?.wrapping_sub(first))).collect()
    }

    fn fault_of_atomics(&self, posted_by_peer: u64, has_swapped: bool) -> Result<Option<String>> {
        let adds = self.case.op == Op::Fadd;
        let rises = self.rises(&self.buffers.landing, self.buffers.seed)?;
        let expected = if adds { posted_by_peer } else { u64::from(has_swapped) * rises.len() as u64 };
        let risen = rises.into_iter().fold(0, u64::wrapping_add);
        if self.is_targeted && risen != expected {
            return Ok(Some(format!("the counters rose by {risen}, and should have by {expected}")));
        }
        let values = if adds { self.posted } else { 1 + u64::from(has_swapped) };
        let returned = self.rises(&self.buffers.source, self.peer_seed)?;
        let is_wrong = self.initiates && returned.into_iter().any(|rise| rise >= values);
        Ok(is_wrong.then(|| "an atomic returned a value that its counter never held".into()))
    }
}
