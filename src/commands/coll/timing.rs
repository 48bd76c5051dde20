//! Every rank's part in a comparison. Its candidates take rounds in turn, so that all meet the same conditions.

use std::time::{Duration, Instant};

use railgauge_collectives::{Algorithm, Call, Chooser, Collective, Communicator};
use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use super::case::{Case, Comparison};
use super::expected::ExpectedData;
use super::mpi::MpiCall;
use super::operands::Operands;
use crate::measure::{CountedRounds, Distribution, Payload, Round, host_time, report_progress};
use crate::model::{Estimate, Latency, StopRule};

/// To check a barrier, one rank arrives this late.
const LATENESS: Duration = Duration::from_millis(3);

/// What arrived wrong, and the rank that it came from if that is known.
type Fault = (String, Option<usize>);

enum Candidate {
    Ours(Call),
    Mpi(MpiCall),
}

/// What one rank saw of one candidate.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub latency: Latency,
    pub fault: Option<Fault>,
    /// The adapters that carried its calls.
    pub devices: Vec<String>,
}

/// What rank 0 knows of one candidate.
pub struct CandidateResult {
    /// The algorithm that ran and who chose it. It is None for MPI.
    pub choice: Option<(Algorithm, Chooser)>,
    pub estimate: Estimate,
    pub reports: Vec<Report>,
}

struct Timer<'a, 'job> {
    communicator: &'a mut Communicator<'job>,
    operands: &'a mut Operands,
    case: Case,
    /// The lengths of the input and the output.
    lens: [usize; 2],
    calls_made: u64,
}

/// Collective: times a comparison. Rank 0 gets a result for each entry, and then one for MPI if that could run.
pub fn run(
    communicator: &mut Communicator,
    operands: &mut Operands,
    comparison: &Comparison,
) -> Result<Vec<CandidateResult>> {
    let (rank, ranks) = (communicator.rank(), communicator.layout().ranks());
    let call = comparison.case.call(ranks);
    let lens = [call.input_len(rank, ranks), call.output_len(ranks)];
    let mpi = MpiCall::new(&comparison.case, communicator.layout()).map(Candidate::Mpi);
    let candidates =
        Vec::from_iter(comparison.entries.iter().map(|entry| Candidate::Ours(entry.apply(&call))).chain(mpi));
    let mut timer = Timer { communicator, operands, case: comparison.case, lens, calls_made: 0 };
    let first_call = |candidate| {
        let choice = timer.call(candidate)?;
        let adapters = timer.communicator.adapters_used().filter(|_| choice.is_some());
        Ok((choice, Vec::from_iter(adapters.map(|adapter| adapter.port().device.clone()))))
    };
    let choices = candidates.iter().map(first_call).collect::<Result<Vec<_>>>()?;

    let stop_rule =
        StopRule { budget: comparison.stop_rule.budget * candidates.len() as u32, ..comparison.stop_rule };
    let mut all_rounds = Vec::from_iter(candidates.iter().map(|_| CountedRounds::new(stop_rule)));
    let (mut distributions, mut samples) =
        (Vec::from_iter(candidates.iter().map(|_| Distribution::new())), Vec::new());
    let mut last = candidates.len() - 1;
    while let Some((index, round)) = timer.communicator.job().broadcast(Some(next_turn(&all_rounds, last)))? {
        let began = Instant::now();
        timer.round(&candidates[index], round.count, &mut samples)?;
        let wall_seconds = began.elapsed().as_secs_f64();
        let sums = timer.communicator.job().gather(samples.iter().sum::<u64>() as f64 / 1e12)?;
        all_rounds[index].record(round, sums.iter().sum::<f64>() / ranks as f64, wall_seconds);
        if !round.is_warm_up {
            distributions[index].record(&samples);
        }
        last = index;
    }

    let mut results = Vec::new();
    for (((candidate, (choice, devices)), rounds), distribution) in
        candidates.iter().zip(choices).zip(all_rounds).zip(distributions)
    {
        let fault = if comparison.verify { timer.find_fault(candidate)? } else { None };
        let report = Report { latency: distribution.in_microseconds(), fault, devices };
        let reports = timer.communicator.job().gather(report)?;
        results.push(CandidateResult { choice, estimate: rounds.estimate(), reports });
    }
    Ok(results)
}

/// The first candidate after `last` that needs another round, with that round.
fn next_turn(all_rounds: &[CountedRounds], last: usize) -> Option<(usize, Round)> {
    (1..=all_rounds.len())
        .map(|step| (last + step) % all_rounds.len())
        .find_map(|index| Some((index, all_rounds[index].next_round()?)))
}

impl Timer<'_, '_> {
    #[inline(always)]
    fn call(&mut self, candidate: &Candidate) -> Result<Option<(Algorithm, Chooser)>> {
        match candidate {
            Candidate::Ours(call) => self
                .operands
                .run(self.communicator, call, self.lens)
                .map(|it| Some((it.algorithm, it.chooser))),
            Candidate::Mpi(call) => {
                call.run(self.operands.bytes(self.lens));
                Ok(None)
            }
        }
    }

    /// The first call is not timed: it follows another candidate's, and a wait for rank 0.
    fn round(&mut self, candidate: &Candidate, count: u64, picoseconds: &mut Vec<u64>) -> Result<()> {
        picoseconds.resize(count as usize, 0);
        self.time(candidate)?;
        picoseconds.iter_mut().try_for_each(|sample| self.time(candidate).map(|time| *sample = time))
    }

    /// The kernel's clock, unlike the processor's counter, is not read before the call's last load has arrived.
    #[inline(always)]
    fn time(&mut self, candidate: &Candidate) -> Result<u64> {
        // An input that has not changed stays in its readers' caches, and an output that nobody has read stays
        // in its writer's. Either way nothing would have to move.
        self.operands.bytes(self.lens)[1].consume();
        self.calls_made += 1;
        let given = usize::from(self.case.root == Some(self.communicator.rank()));
        self.operands.bytes(self.lens)[given].fill_with(1 + (self.calls_made % 60) as u8)?;
        match candidate {
            Candidate::Ours(_) => self.communicator.barrier()?,
            Candidate::Mpi(call) => {
                report_progress(self.communicator.job().watch()).map(|()| call.barrier())?
            }
        }
        let start = host_time();
        self.call(candidate)?;
        Ok(((host_time() - start).as_nanos() as u64 * 1000).max(1))
    }

    /// Two more calls, on the buffers and the compiled steps of the timed ones, each with new data.
    fn find_fault(&mut self, candidate: &Candidate) -> Result<Option<Fault>> {
        let mut fault = None;
        for _ in 0..2 {
            let seed = self.communicator.job().broadcast(Some(Payload::random_seed()))?;
            let ranks = self.communicator.layout().ranks();
            let data = ExpectedData { case: self.case, seed, rank: self.communicator.rank(), ranks };
            let found = match self.case.collective {
                Collective::Barrier => self.check_barrier(candidate, seed as usize % data.ranks)?,
                _ => self.check_data(candidate, &data)?,
            };
            fault = fault.or(found);
        }
        Ok(fault)
    }

    fn check_data(&mut self, candidate: &Candidate, data: &ExpectedData) -> Result<Option<Fault>> {
        let watch = self.communicator.job().watch().clone();
        let [input, mut output] = self.operands.bytes(self.lens);
        output.fill_with(0)?;
        let (mut given, mut offset) = (if self.case.root.is_some() { output } else { input }, 0);
        for block in data.given() {
            block.pattern.fill(given.part(offset..offset + block.len), &watch)?;
            offset += block.len;
        }
        self.call(candidate)?;
        let ([_, mut output], mut offset) = (self.operands.bytes(self.lens), 0);
        for block in data.expected() {
            if let Some(wrong) = block.pattern.compare(output.part(offset..offset + block.len), &watch)? {
                let (at, found, expected) = (offset + wrong.offset, wrong.found, wrong.expected);
                let origin = block.origin.map(|origin| format!(", from rank {origin},")).unwrap_or_default();
                let fault =
                    format!("byte {at} of the output{origin} is {found:#04x}, and should be {expected:#04x}");
                return Ok(Some((fault, block.origin)));
            }
            offset += block.len;
        }
        Ok(None)
    }

    /// Checks that no rank leaves a barrier before `late` arrives. The first barrier makes all start their clocks.
    fn check_barrier(&mut self, candidate: &Candidate, late: usize) -> Result<Option<Fault>> {
        let start = Instant::now();
        self.call(candidate)?;
        if self.communicator.rank() == late {
            std::thread::sleep(LATENESS);
        }
        self.call(candidate)?;
        Ok((start.elapsed() < LATENESS * 9 / 10)
            .then(|| (format!("it left before rank {late} had come"), None)))
    }
}
