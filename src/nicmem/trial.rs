//! Timing and checking one row of any study.

use railgauge_transfer::{Job, Result, Window};
use serde::{Deserialize, Serialize};

use super::Task;
use crate::payload;
use crate::stats::{Distribution, Pace, PackedDistribution, Stopwatch};

/// One rank's part in an experiment.
pub(super) trait Trial: Sized {
    /// One iteration, on a rank that the case keeps busy.
    fn once(&mut self) -> Result<()>;

    /// Where the message ends up on this rank, if it does.
    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(None)
    }

    /// Empties whatever the message passes through on its way.
    fn wipe_stages(&mut self, _job: &Job) -> Result<()> {
        Ok(())
    }

    fn extras(&mut self) -> Extras {
        Extras::default()
    }

    /// Collective: what is wrong on this rank. Every message is the same, so a path that had stopped would not
    /// show unless it is emptied and run once more.
    fn check(&mut self, job: &mut Job, task: &Task) -> Result<Option<String>> {
        let inspect = |trial: &mut Self, job: &mut Job| {
            job.barrier()?;
            let Some(landing) = trial.landing()? else { return Ok(None) };
            let mismatch = task.payload().compare(landing, 0, 0, job.watch())?;
            payload::wipe(landing, job.watch()).map(|()| mismatch.map(|mismatch| mismatch.to_string()))
        };
        let timed = inspect(self, job)?;
        self.wipe_stages(job)?;
        job.barrier()?;
        if task.case.keeps_busy(job.rank()) {
            self.once()?;
        }
        Ok(timed.or(inspect(self, job)?))
    }
}

/// What only some studies measure.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extras {
    pub cpu_free_percent: Option<f64>,
    pub load_gbit_per_s: Option<f64>,
    /// For each iteration.
    pub failed_swaps: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub latency: Option<PackedDistribution>,
    pub extras: Extras,
    pub fault: Option<String>,
}

pub struct Outcome {
    pub(super) pace: Pace,
    /// By rank.
    pub(super) reports: Vec<Report>,
}

impl Outcome {
    pub(super) fn seconds_per_iteration(&self) -> f64 {
        self.pace.seconds / self.pace.iterations as f64
    }
}

/// Collective.
pub(super) fn run(job: &mut Job, task: &Task, mut trial: impl Trial) -> Result<Outcome> {
    let (is_busy, is_timed) = (task.case.keeps_busy(job.rank()), task.case.is_timed_by(job.rank()));
    let (mut pace, mut stopwatch, mut distribution) =
        (Pace::new(task.case.effort), Stopwatch::new(), Distribution::new());
    job.barrier()?;
    while let Some(lap) = job.broadcast(Some(pace.next_lap()))? {
        let mut seconds = 0.0;
        if is_busy {
            // The ranks hear of a lap at different times. This brings them into step.
            trial.once()?;
            seconds = stopwatch.time_each(lap.count, || trial.once())?;
        }
        if is_timed && !lap.is_warm_up {
            distribution.record(stopwatch.picoseconds());
        }
        job.watch().note_progress();
        if let Some(longest) = job.gather(if is_timed { seconds } else { 0.0 })?.into_iter().reduce(f64::max)
        {
            pace.record(lap, longest);
        }
    }
    let extras = trial.extras();
    let fault = if task.case.verify { trial.check(job, task)? } else { None };
    let reports = job.gather(Report { latency: is_timed.then(|| distribution.pack()), extras, fault })?;
    // No rank's memory may go before all are done with it.
    job.barrier()?;
    Ok(Outcome { pace, reports })
}
