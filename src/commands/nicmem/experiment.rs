//! Timing and checking one row of any study.

use railgauge_transfer::{Job, Result, Watch, Window};
use serde::{Deserialize, Serialize};

use super::Task;
use crate::measure::{PackedDistribution, Part, Payload, Verify, payload, time_each, verify};
use crate::model::Estimate;

/// One rank's part in an experiment.
pub(super) trait Experiment: Sized {
    /// One iteration, on a rank that the case keeps busy.
    fn once(&mut self) -> Result<()>;

    /// Where the message ends up on this rank, if it does.
    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(None)
    }

    /// Empties whatever the message passes through on its way.
    fn wipe_stages(&mut self, _watch: &Watch) -> Result<()> {
        Ok(())
    }

    fn extras(&mut self) -> Extras {
        Extras::default()
    }

    /// Collective: what is wrong on this rank.
    fn check(&mut self, job: &mut Job, task: &Task) -> Result<Option<String>> {
        let is_busy = task.case.keeps_busy(job.rank());
        let mut transfers = Transfers { experiment: self, payload: task.payload(), is_busy };
        Ok(verify(job, &mut transfers)?.pop().flatten())
    }

    /// Collective: times and checks the row.
    fn run(mut self, job: &mut Job, task: &Task) -> Result<Report> {
        let part = match job.rank() {
            rank if task.case.is_timed_by(rank) => Part::Timed,
            rank if task.case.keeps_busy(rank) => Part::Answering,
            _ => Part::Idle,
        };
        let (estimate, distribution) = time_each(job, task.case.stop_rule, part, || self.once())?;
        let extras = self.extras();
        let fault = if task.case.verify { self.check(job, task)? } else { None };
        // No rank's memory may go before all are done with it.
        job.barrier()?;
        Ok(Report { estimate, latency: (part == Part::Timed).then(|| distribution.pack()), extras, fault })
    }
}

struct Transfers<'a, E> {
    experiment: &'a mut E,
    payload: Payload,
    is_busy: bool,
}

impl<E: Experiment> Verify for Transfers<'_, E> {
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>> {
        let Some(landing) = self.experiment.landing()? else { return Ok(Vec::new()) };
        Ok(vec![self.payload.fault_in(landing, job.watch())?])
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        self.experiment.wipe_stages(watch)?;
        self.experiment.landing()?.map_or(Ok(()), |landing| payload::wipe(landing, watch))
    }

    fn send_again(&mut self) -> Result<()> {
        if self.is_busy { self.experiment.once() } else { Ok(()) }
    }
}

/// What only some studies measure.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extras {
    pub cpu_free_percent: Option<f64>,
    pub load_gbit_per_s: Option<f64>,
    /// The mean number of failed swaps in an iteration.
    pub failed_swaps: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    /// Only rank 0's estimate is valid.
    pub estimate: Estimate,
    pub latency: Option<PackedDistribution>,
    pub extras: Extras,
    pub fault: Option<String>,
}

impl Report {
    pub fn seconds_per_iteration(&self) -> f64 {
        self.estimate.seconds / self.estimate.iterations as f64
    }
}
