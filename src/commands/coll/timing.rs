//! Timing and checking our algorithms on one case, beside the site's MPI or NCCL.

use railgauge_collectives::{Call, Collective, Communicator, Outcome};
use railgauge_transfer::{Gpu, GpuStream, Job, Memory, Result};

use super::case::{Case, Comparison, Timing};
use super::expected::{ExpectedData, Fault, check_barrier};
use super::mpi::MpiCall;
use super::nccl::{NcclCall, Worker};
use super::operands::Operands;
use super::turns::{self, CandidateResult, Candidates};
use crate::measure::{host_time, report_progress};

enum Candidate {
    Ours(Call),
    Mpi(MpiCall),
}

/// What rank 0 knows of a comparison.
pub struct Results {
    /// For each entry, how it ran and what was measured.
    pub ours: Vec<(Outcome, CandidateResult)>,
    pub by_mpi: Option<CandidateResult>,
    pub by_nccl: Option<CandidateResult>,
}

struct Timer<'a, 'job> {
    communicator: &'a mut Communicator<'job>,
    operands: &'a mut Operands,
    case: Case,
    /// The lengths of the input and the output.
    lens: [usize; 2],
    calls_made: u64,
    /// The stream of queued calls. Without one, each call is awaited.
    stream: Option<GpuStream>,
}

/// The candidates of a comparison. NCCL comes after the others.
struct Lineup<'a, 'job> {
    timer: Timer<'a, 'job>,
    candidates: Vec<Candidate>,
    nccl: Option<(&'a Worker, NcclCall)>,
    timing: Timing,
    /// For each of ours, the adapters that carry its calls.
    devices: Vec<Vec<String>>,
}

/// Collective: times a comparison, with NCCL too if its worker is given.
pub fn run(
    communicator: &mut Communicator,
    operands: &mut Operands,
    nccl: Option<&Worker>,
    comparison: &Comparison,
) -> Result<Results> {
    let (case, rank, ranks) = (comparison.case, communicator.rank(), communicator.layout().ranks());
    let call = case.call(ranks);
    let lens = [call.input_len(rank, ranks), call.output_len(ranks)];
    let (mut candidates, mut outcomes, mut devices) = (Vec::new(), Vec::new(), Vec::new());
    for call in comparison.entries.iter().map(|entry| entry.apply(&call)) {
        outcomes.push(operands.run(communicator, &call, lens)?);
        devices.push(communicator.adapters_used().map(|adapter| adapter.port().device.clone()).collect());
        candidates.push(Candidate::Ours(call));
    }
    candidates.extend(MpiCall::new(&case, communicator.layout()).map(Candidate::Mpi));
    let nccl = nccl.filter(|_| super::nccl::runs(case.collective));
    let nccl =
        nccl.zip(operands.windows()).map(|(worker, both)| (worker, NcclCall::new(case, rank, ranks, both)));
    let (has_nccl, count) = (nccl.is_some(), candidates.len() + usize::from(nccl.is_some()));
    let stream = match (comparison.timing, communicator.layout().memory()) {
        (Timing::Queued, Memory::Gpu(ordinal)) => Some(Gpu::open(ordinal)?.stream()?),
        _ => None,
    };
    let timer = Timer { communicator, operands, case, lens, calls_made: 0, stream };
    let mut lineup = Lineup { timer, candidates, nccl, timing: comparison.timing, devices };
    let mut results = turns::take(&mut lineup, count, comparison.stop_rule, comparison.verify)?;
    let by_nccl = results.pop_if(|_| has_nccl);
    let by_mpi = results.split_off(outcomes.len()).pop();
    Ok(Results { ours: outcomes.into_iter().zip(results).collect(), by_mpi, by_nccl })
}

impl Lineup<'_, '_> {
    fn nccl(&self) -> (&Worker, NcclCall) {
        self.nccl.clone().expect("it is the last candidate")
    }
}

impl Candidates for Lineup<'_, '_> {
    fn job(&mut self) -> &mut Job {
        self.timer.communicator.job()
    }

    fn round(&mut self, index: usize, count: u64, picoseconds: &mut Vec<u64>) -> Result<()> {
        if let Some(candidate) = self.candidates.get(index) {
            return self.timer.round(candidate, count, picoseconds);
        }
        let ((worker, call), timing) = (self.nccl(), self.timing);
        *picoseconds = worker.run(move |member| member.time(&call, timing, count))?;
        Ok(())
    }

    fn check(&mut self, index: usize, seed: u64) -> Result<Option<Fault>> {
        if let Some(candidate) = self.candidates.get(index) {
            return self.timer.check(candidate, seed);
        }
        let (worker, call) = self.nccl();
        worker.run(move |member| member.check(&call, seed))
    }

    fn devices(&self, index: usize) -> Vec<String> {
        self.devices.get(index).cloned().unwrap_or_default()
    }
}

impl Timer<'_, '_> {
    /// Makes one call, or as many as are `queued` on the stream.
    #[inline(always)]
    fn call(&mut self, candidate: &Candidate, queued: u64) -> Result<()> {
        match (candidate, &mut self.stream) {
            (Candidate::Ours(call), None) => _ = self.operands.run(self.communicator, call, self.lens)?,
            (Candidate::Ours(call), Some(stream)) => {
                self.operands.queue(self.communicator, call, stream, queued)?
            }
            (Candidate::Mpi(call), _) => call.run(self.operands.bytes(self.lens)),
        }
        Ok(())
    }

    /// The first call is not timed: it follows another candidate's, and a wait for rank 0. Queued calls all get their
    /// mean.
    fn round(&mut self, candidate: &Candidate, count: u64, picoseconds: &mut Vec<u64>) -> Result<()> {
        picoseconds.resize(count as usize, 0);
        self.time(candidate, 1)?;
        if self.stream.is_some() {
            picoseconds.fill((self.time(candidate, count)? / count).max(1));
            return Ok(());
        }
        picoseconds.iter_mut().try_for_each(|sample| self.time(candidate, 1).map(|time| *sample = time))
    }

    /// The kernel's clock, unlike the processor's counter, is not read before the call's last load has arrived.
    #[inline(always)]
    fn time(&mut self, candidate: &Candidate, queued: u64) -> Result<u64> {
        // An input that has not changed stays in its readers' caches, and an output that nobody has read stays
        // in its writer's. Either way nothing would have to move.
        self.operands.bytes(self.lens)[1].consume();
        self.calls_made += 1;
        let given = usize::from(self.case.broadcaster() == Some(self.communicator.rank()));
        self.operands.bytes(self.lens)[given].fill_with(1 + (self.calls_made % 60) as u8)?;
        match candidate {
            Candidate::Ours(_) => self.communicator.barrier()?,
            Candidate::Mpi(call) => {
                report_progress(self.communicator.job().watch()).map(|()| call.barrier())?
            }
        }
        let start = host_time();
        self.call(candidate, queued)?;
        Ok(((host_time() - start).as_nanos() as u64 * 1000).max(1))
    }

    fn check(&mut self, candidate: &Candidate, seed: u64) -> Result<Option<Fault>> {
        let (rank, ranks) = (self.communicator.rank(), self.communicator.layout().ranks());
        let data = ExpectedData { case: self.case, seed, rank, ranks };
        if self.case.collective == Collective::Barrier {
            return check_barrier(&data, || self.call(candidate, 1));
        }
        let watch = self.communicator.job().watch().clone();
        let [input, mut output] = self.operands.bytes(self.lens);
        output.fill_with(0)?;
        data.fill(if self.case.broadcaster().is_some() { output } else { input }, &watch)?;
        self.call(candidate, 1)?;
        let [_, output] = self.operands.bytes(self.lens);
        data.fault_in(output, &watch)
    }
}
