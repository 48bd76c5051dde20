//! A rank's threads, which run each round together. The first is the caller's own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::channel;

use railgauge_transfer::{Job, Result, Watch};

use super::{Conductor, Round, Tally, Task};
use crate::site::pin_to;
use crate::system_error;

/// Threads take tens of microseconds each to wake. Waiting for the last keeps that out of the round.
struct StartingLine {
    threads: usize,
    arrivals: AtomicUsize,
    watch: Watch,
}

impl StartingLine {
    fn wait(&self) -> Result<()> {
        let everyone = (self.arrivals.fetch_add(1, Relaxed) + 1).next_multiple_of(self.threads);
        let mut spinner = self.watch.spinner();
        while self.arrivals.load(Relaxed) < everyone {
            spinner.spin("its other threads")?;
        }
        Ok(())
    }
}

/// Collective: runs rounds until the conductor has had enough, and returns each worker's total.
pub(super) fn run_rounds<W: Send>(
    job: &mut Job,
    task: &Task,
    workers: &mut [W],
    run_round: fn(&mut W, Round, u64) -> Result<Tally>,
    mut conductor: Option<&mut Conductor>,
) -> Result<Vec<Tally>> {
    let mut totals = vec![Tally::default(); workers.len()];
    let role = task.role.as_ref().filter(|_| task.is_busy());
    let initiates = role.is_some_and(|role| role.is_first || task.case.is_both_ways());
    let cpus = role.map_or(&[][..], |role| &role.cpus);
    let starting_line = &StartingLine { threads: cpus.len(), arrivals: 0.into(), watch: job.watch().clone() };
    let mut members = workers.iter_mut().zip(&mut totals).zip(cpus).map(|((worker, total), cpus)| {
        let run = move |round: Round| {
            let fixed_count = task.case.effort.iterations.filter(|_| !round.is_warm_up);
            starting_line.wait()?;
            let tally =
                run_round(worker, round, fixed_count.map_or(u64::MAX, |count| count - total.iterations))?;
            if !round.is_warm_up {
                total.add(&tally);
            }
            Ok(tally)
        };
        (run, cpus)
    });
    let mut own = members.next();
    std::thread::scope(|scope| {
        let mut others = Vec::new();
        for (mut run, cpus) in members {
            let ((orders, rounds), (answers, tallies)) = (channel(), channel::<Result<Tally>>());
            let work = move || {
                let pinned = pin_to(cpus);
                rounds.iter().try_for_each(|round| answers.send(pinned.clone().and_then(|()| run(round))))
            };
            std::thread::Builder::new()
                .spawn_scoped(scope, work)
                .map_err(|cause| system_error("start a thread", cause))?;
            others.push((orders, tallies));
        }
        let mut follow = || {
            own.iter().try_for_each(|(_, cpus)| pin_to(cpus))?;
            while let Some(round) =
                job.broadcast(conductor.as_mut().map(|conductor| conductor.next_round()))?
            {
                others.iter().for_each(|(orders, _)| _ = orders.send(round));
                let mut tallies = Vec::from_iter(own.as_mut().map(|(run, _)| run(round)).transpose()?);
                for (_, answers) in &others {
                    tallies.push(
                        answers.recv().map_err(|_| system_error("finish a round", "a thread panicked"))??,
                    );
                }
                job.watch().note_progress();
                let tallies = job.gather(if initiates { tallies } else { Vec::new() })?;
                if let Some(conductor) = &mut conductor {
                    conductor.record(&tallies);
                }
            }
            Ok(())
        };
        // Failing the job here ends the other threads' waits, before the scope waits for those threads.
        follow().map_err(|error| job.fail(error))
    })?;
    Ok(totals)
}
