//! Every rank's part in a heat. Its contenders take laps in turn, so that all meet the same conditions.

use std::time::{Duration, Instant};

use railgauge_collectives::{Algorithm, Call, Chooser, Collective, Communicator};
use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use super::heat::{Case, Heat};
use super::mpi::MpiCall;
use super::operands::Operands;
use super::proof::Proof;
use crate::payload::Payload;
use crate::plan::Effort;
use crate::results::Latency;
use crate::stats::{Distribution, Lap, Pace, host_time};

/// How late one rank comes to a barrier that is checked.
const LATENESS: Duration = Duration::from_millis(3);

enum Contender {
    Ours(Call),
    Mpi(MpiCall),
}

/// What one rank saw of one contender.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub latency: Latency,
    /// With the rank that the wrong data came from, if that is known.
    pub fault: Option<(String, Option<usize>)>,
    /// The adapters that carried its calls.
    pub devices: Vec<String>,
}

/// What rank 0 knows of one contender.
pub struct Finish {
    /// None for MPI's.
    pub choice: Option<(Algorithm, Chooser)>,
    pub pace: Pace,
    pub reports: Vec<Report>,
}

struct Trial<'a, 'job> {
    communicator: &'a mut Communicator<'job>,
    operands: &'a mut Operands,
    case: Case,
    /// Of the input and the output.
    lens: [usize; 2],
    calls_made: u64,
}

/// Collective. On rank 0 it returns one for each entry, and then one for MPI if that could run.
pub fn run(communicator: &mut Communicator, operands: &mut Operands, heat: &Heat) -> Result<Vec<Finish>> {
    let (rank, ranks) = (communicator.rank(), communicator.layout().ranks());
    let call = heat.case.call(ranks);
    let lens = [call.input_len(rank, ranks), call.output_len(ranks)];
    let mpi = MpiCall::new(&heat.case, communicator.layout()).map(Contender::Mpi);
    let contenders =
        Vec::from_iter(heat.entries.iter().map(|entry| Contender::Ours(entry.apply(&call))).chain(mpi));
    let mut trial = Trial { communicator, operands, case: heat.case, lens, calls_made: 0 };
    let first_call = |contender| {
        let choice = trial.call(contender)?;
        let adapters = trial.communicator.adapters_used().filter(|_| choice.is_some());
        Ok((choice, Vec::from_iter(adapters.map(|adapter| adapter.port().device.clone()))))
    };
    let choices = contenders.iter().map(first_call).collect::<Result<Vec<_>>>()?;

    let effort = Effort { budget: heat.effort.budget * contenders.len() as u32, ..heat.effort };
    let mut paces = Vec::from_iter(contenders.iter().map(|_| Pace::new(effort)));
    let (mut distributions, mut samples) =
        (Vec::from_iter(contenders.iter().map(|_| Distribution::new())), Vec::new());
    let mut last = contenders.len() - 1;
    while let Some((index, lap)) = trial.communicator.job().broadcast(Some(next_lap(&paces, last)))? {
        let began = Instant::now();
        trial.lap(&contenders[index], lap.count, &mut samples)?;
        let wall_seconds = began.elapsed().as_secs_f64();
        let sums = trial.communicator.job().gather(samples.iter().sum::<u64>() as f64 / 1e12)?;
        paces[index].record_within(lap, sums.iter().sum::<f64>() / ranks as f64, wall_seconds);
        if !lap.is_warm_up {
            distributions[index].record(&samples);
        }
        last = index;
    }

    let mut finishes = Vec::new();
    for (((contender, (choice, devices)), pace), distribution) in
        contenders.iter().zip(choices).zip(paces).zip(distributions)
    {
        let fault = if heat.verify { trial.find_fault(contender)? } else { None };
        let report = Report { latency: distribution.in_microseconds(), fault, devices };
        let reports = trial.communicator.job().gather(report)?;
        finishes.push(Finish { choice, pace, reports });
    }
    Ok(finishes)
}

/// The first after `last` that wants another.
fn next_lap(paces: &[Pace], last: usize) -> Option<(usize, Lap)> {
    (1..=paces.len())
        .map(|step| (last + step) % paces.len())
        .find_map(|index| Some((index, paces[index].next_lap()?)))
}

impl Trial<'_, '_> {
    #[inline(always)]
    fn call(&mut self, contender: &Contender) -> Result<Option<(Algorithm, Chooser)>> {
        match contender {
            Contender::Ours(call) => self
                .operands
                .run(self.communicator, call, self.lens)
                .map(|it| Some((it.algorithm, it.chooser))),
            Contender::Mpi(call) => {
                call.run(self.operands.bytes(self.lens));
                Ok(None)
            }
        }
    }

    /// The first call is not timed: it follows another contender's, and a wait for rank 0.
    fn lap(&mut self, contender: &Contender, count: u64, picoseconds: &mut Vec<u64>) -> Result<()> {
        picoseconds.resize(count as usize, 0);
        self.time(contender)?;
        picoseconds.iter_mut().try_for_each(|sample| self.time(contender).map(|time| *sample = time))
    }

    /// The kernel's clock, unlike the processor's counter, is not read before the call's last load has arrived.
    #[inline(always)]
    fn time(&mut self, contender: &Contender) -> Result<u64> {
        // An input that has not changed stays in its readers' caches, and an output that nobody has read stays
        // in its writer's. Either way nothing would have to move.
        self.operands.bytes(self.lens)[1].consume();
        self.calls_made += 1;
        let given = usize::from(self.case.root == Some(self.communicator.rank()));
        self.operands.bytes(self.lens)[given].fill_with(1 + (self.calls_made % 60) as u8)?;
        match contender {
            Contender::Ours(_) => self.communicator.barrier()?,
            Contender::Mpi(call) => {
                crate::bench::step(self.communicator.job().watch()).map(|()| call.barrier())?
            }
        }
        let start = host_time();
        self.call(contender)?;
        Ok(((host_time() - start).as_nanos() as u64 * 1000).max(1))
    }

    /// Two more calls, on the buffers and the compiled steps of the timed ones, each with new data.
    fn find_fault(&mut self, contender: &Contender) -> Result<Option<(String, Option<usize>)>> {
        let mut fault = None;
        for _ in 0..2 {
            let seed = self.communicator.job().broadcast(Some(Payload::random_seed()))?;
            let proof = Proof {
                case: self.case,
                seed,
                rank: self.communicator.rank(),
                ranks: self.communicator.layout().ranks(),
            };
            let found = match self.case.collective {
                Collective::Barrier => self.check_barrier(contender, seed as usize % proof.ranks)?,
                _ => self.check_data(contender, &proof)?,
            };
            fault = fault.or(found);
        }
        Ok(fault)
    }

    fn check_data(
        &mut self,
        contender: &Contender,
        proof: &Proof,
    ) -> Result<Option<(String, Option<usize>)>> {
        let watch = self.communicator.job().watch().clone();
        let [input, mut output] = self.operands.bytes(self.lens);
        output.fill_with(0)?;
        let (mut given, mut offset) = (if self.case.root.is_some() { output } else { input }, 0);
        for block in proof.given() {
            block.pattern.fill(given.part(offset..offset + block.len), &watch)?;
            offset += block.len;
        }
        self.call(contender)?;
        let ([_, mut output], mut offset) = (self.operands.bytes(self.lens), 0);
        for block in proof.expected() {
            if let Some(wrong) = block.pattern.compare(output.part(offset..offset + block.len), &watch)? {
                let (at, found, expected) = (offset + wrong.offset, wrong.found, wrong.expected);
                let origin = block.origin.map(|origin| format!(", from rank {origin},")).unwrap_or_default();
                return Ok(Some((
                    format!("byte {at} of the output{origin} is {found:#04x}, and should be {expected:#04x}"),
                    block.origin,
                )));
            }
            offset += block.len;
        }
        Ok(None)
    }

    /// All have started their clocks before `late` leaves the first barrier.
    fn check_barrier(
        &mut self,
        contender: &Contender,
        late: usize,
    ) -> Result<Option<(String, Option<usize>)>> {
        let start = Instant::now();
        self.call(contender)?;
        if self.communicator.rank() == late {
            std::thread::sleep(LATENESS);
        }
        self.call(contender)?;
        Ok((start.elapsed() < LATENESS * 9 / 10)
            .then(|| (format!("it left before rank {late} had come"), None)))
    }
}
