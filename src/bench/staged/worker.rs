//! A round of a staged row, in which one thread drives the outlet and the inlet that it has.

use railgauge_transfer::{Result, Transport, Watch};

use super::inlet::Inlet;
use super::outlet::Outlet;
use crate::bench::{Round, StreamReport, Tally, Task};
use crate::plan::{Case, Test};
use crate::stats::{Distribution, host_time};

pub(super) struct StagedWorker<T: Transport> {
    pub outlet: Option<Outlet<T>>,
    pub inlet: Option<Inlet<T>>,
    case: Case,
    initiates: bool,
    watch: Watch,
    awaited: String,
    samples: Vec<u64>,
    distribution: Distribution,
}

impl<T: Transport> StagedWorker<T> {
    pub(super) fn new(
        outlet: Option<Outlet<T>>,
        inlet: Option<Inlet<T>>,
        task: &Task,
        watch: &Watch,
    ) -> Self {
        Self {
            outlet,
            inlet,
            case: task.case,
            initiates: task.case.is_both_ways() || task.role.as_ref().is_some_and(|role| role.is_first),
            watch: watch.clone(),
            awaited: task.awaited(),
            samples: Vec::with_capacity(1 << 16),
            distribution: Distribution::new(),
        }
    }

    /// Moves both ends on, with `attend` after each step, until that returns true.
    fn drive(
        &mut self,
        mut attend: impl FnMut(Option<&mut Outlet<T>>, Option<&Inlet<T>>) -> bool,
    ) -> Result<()> {
        let mut spinner = self.watch.spinner();
        while !attend(self.outlet.as_mut(), self.inlet.as_ref()) {
            let sent = self.outlet.as_mut().map_or(Ok(false), Outlet::step)?;
            if self.inlet.as_mut().map_or(Ok(false), Inlet::step)? || sent {
                spinner.reset();
                self.watch.note_progress();
            } else {
                spinner.spin(&self.awaited)?;
            }
        }
        Ok(())
    }

    pub(super) fn run(&mut self, round: Round, most: u64) -> Result<Tally> {
        let tally = match (self.initiates, self.case.test) {
            (true, Test::Lat) => self.ping(round, self.case.most_in_a_round(round.is_warm_up, most))?,
            (true, Test::Bw) => self.stream(round, most)?,
            (false, Test::Lat) => self.echo().map(|()| Tally::default())?,
            (false, Test::Bw) => Tally::default(),
        };
        self.drive(|outlet, _| outlet.is_none_or(|outlet| outlet.is_done()))?;
        self.outlet.as_mut().map_or(Ok(()), Outlet::close)?;
        self.drive(|_, inlet| inlet.is_none_or(|inlet| inlet.is_closed && inlet.is_done()))?;
        self.inlet.iter_mut().for_each(|inlet| inlet.is_closed = false);
        Ok(tally)
    }

    fn stream(&mut self, round: Round, most: u64) -> Result<Tally> {
        let (start, mut messages) = (host_time(), 0);
        self.drive(|outlet, _| {
            let outlet = outlet.expect("an initiator has an outlet");
            if outlet.is_hungry()
                && messages < most
                && (messages == 0 || host_time() - start < round.duration)
            {
                outlet.add_message();
                messages += 1;
            }
            outlet.is_done()
        })?;
        Ok(Tally {
            iterations: messages,
            messages,
            seconds: (host_time() - start).as_secs_f64(),
            start,
            ..Tally::default()
        })
    }

    fn ping(&mut self, round: Round, most: u64) -> Result<Tally> {
        self.samples.clear();
        // An untimed trip brings the two ends into step.
        self.round_trip()?;
        let start = host_time();
        let mut now = start;
        while (self.samples.len() as u64) < most && (self.samples.is_empty() || now - start < round.duration)
        {
            self.round_trip()?;
            let before = std::mem::replace(&mut now, host_time());
            self.samples.push((now - before).as_nanos() as u64 * 1000 / 2);
        }
        if !round.is_warm_up {
            self.distribution.record(&self.samples);
        }
        let trips = self.samples.len();
        let median = if trips == 0 { 0 } else { *self.samples.select_nth_unstable(trips / 2).1 };
        Ok(Tally {
            iterations: trips as u64,
            messages: 2 * trips as u64,
            seconds: (now - start).as_secs_f64(),
            start,
            sum_of_medians: median as f64 * trips as f64,
            lost: 0,
        })
    }

    fn round_trip(&mut self) -> Result<()> {
        let before = self.inlet.as_ref().map(Inlet::messages);
        self.outlet.iter_mut().for_each(Outlet::add_message);
        self.drive(|_, inlet| inlet.map(Inlet::messages) != before)
    }

    fn echo(&mut self) -> Result<()> {
        let mut answered = self.inlet.as_ref().map_or(0, Inlet::messages);
        self.drive(|outlet, inlet| {
            let (outlet, inlet) = outlet.zip(inlet).expect("a latency row has both at each end");
            if inlet.messages() > answered {
                outlet.add_message();
                answered += 1;
            }
            inlet.is_closed
        })
    }

    pub(super) fn report(&self, total: Tally, fault: Option<String>) -> StreamReport {
        let pair =
            self.outlet.as_ref().map(|outlet| &outlet.pair).or(self.inlet.as_ref().map(|inlet| &inlet.pair));
        StreamReport {
            total: self.initiates.then_some(total),
            latency: (self.initiates && self.case.test == Test::Lat).then(|| self.distribution.pack()),
            mtu: pair.and_then(|pair| pair.mtu()),
            inline_limit: 0,
            fallbacks: Default::default(),
            fault,
        }
    }
}
