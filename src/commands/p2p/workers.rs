//! A rank's threads, which run each round together. The first is the caller's own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;

use railgauge_transfer::{Job, Result, Watch};

use super::{RoundScheduler, RoundStats, Task, TimedRound};
use crate::model::system_error;
use crate::topology::pin_to;

/// Threads take tens of microseconds each to wake. Waiting for the last keeps that out of the round.
struct SpinBarrier {
    threads: usize,
    arrivals: AtomicUsize,
    watch: Watch,
}

impl SpinBarrier {
    fn wait(&self) -> Result<()> {
        let everyone = (self.arrivals.fetch_add(1, Relaxed) + 1).next_multiple_of(self.threads);
        let mut spinner = self.watch.spinner();
        while self.arrivals.load(Relaxed) < everyone {
            spinner.spin("its other threads")?;
        }
        Ok(())
    }
}

/// Collective: runs rounds until the scheduler has had enough, and returns each worker's total.
pub(super) fn run_rounds<W: Send>(
    job: &mut Job,
    task: &Task,
    workers: &mut [W],
    run_round: fn(&mut W, TimedRound, u64) -> Result<RoundStats>,
    scheduler: &mut RoundScheduler,
) -> Result<Vec<RoundStats>> {
    let mut totals = vec![RoundStats::default(); workers.len()];
    let role = task.role.as_ref().filter(|_| task.is_busy());
    let initiates = role.is_some_and(|role| role.is_first || task.case.is_both_ways());
    let cpus = role.map_or(&[][..], |role| &role.cpus);
    let barrier = &SpinBarrier { threads: cpus.len(), arrivals: 0.into(), watch: job.watch().clone() };
    let mut members = workers.iter_mut().zip(&mut totals).zip(cpus).map(|((worker, total), cpus)| {
        let run = move |round: TimedRound| {
            let fixed_count = task.case.stop_rule.iterations.filter(|_| !round.is_warm_up);
            barrier.wait()?;
            let stats =
                run_round(worker, round, fixed_count.map_or(u64::MAX, |count| count - total.iterations))?;
            if !round.is_warm_up {
                total.add(&stats);
            }
            Ok(stats)
        };
        (run, cpus)
    });
    let mut own = members.next();
    std::thread::scope(|scope| {
        let mut others = Vec::new();
        for (mut run, cpus) in members {
            let (start_round, rounds) = channel();
            let (send_stats, answers) = channel::<Result<RoundStats>>();
            let work = move || {
                let pinned = pin_to(cpus);
                rounds.iter().try_for_each(|round| send_stats.send(pinned.clone().and_then(|()| run(round))))
            };
            std::thread::Builder::new()
                .spawn_scoped(scope, work)
                .map_err(|cause| system_error("start a thread", cause))?;
            others.push((start_round, answers));
        }
        let mut follow = || {
            own.iter().try_for_each(|(_, cpus)| pin_to(cpus))?;
            while let Some(round) = job.broadcast(Some(scheduler.next_round()))? {
                others.iter().for_each(|(start_round, _)| _ = start_round.send(round));
                let mut streams = Vec::from_iter(own.as_mut().map(|(run, _)| run(round)).transpose()?);
                for (_, answers) in &others {
                    let answer =
                        answers.recv().map_err(|_| system_error("finish a round", "a thread panicked"))?;
                    streams.push(answer?);
                }
                job.watch().note_progress();
                let machine = role.map_or(0, |role| role.machine);
                let of_ranks = job.gather((machine, if initiates { streams } else { Vec::new() }))?;
                if job.rank() == 0 {
                    scheduler.record(&of_ranks);
                }
            }
            Ok(())
        };
        // Failing the job here ends the other threads' waits, before the scope waits for those threads.
        follow().map_err(|error| job.fail(error))
    })?;
    Ok(totals)
}
