//! A round of a latency row: blocks of round trips, with one reading of the clock for each.
//!
//! The clock is read between an answer and the next post, so a sample can come out too long but never too
//! short. All else is done while a message is under way, or between blocks.

use railgauge_transfer::{Result, Transport, Watch};

use super::control::Note;
use super::player::{BY_COMPLETION, BY_LAST_BYTE, BY_RECEIVE, Player, Wait};
use super::{Round, Stream, Tally, Task, Worker};
use crate::plan::{Case, Op};
use crate::stats::{Clock, Distribution, PackedDistribution, host_time};

/// Its readings fit the first-level cache.
const LONGEST_BLOCK: u64 = 2048;
const BLOCKS_PER_ROUND: f64 = 4.0;
/// A fixed count is spread over at least so many rounds, to have an uncertainty.
const ROUNDS_OF_A_FIXED_COUNT: u64 = 10;

pub(super) struct LatencyWorker<T: Transport> {
    outbound: Option<Player<T>>,
    inbound: Option<Player<T>>,
    case: Case,
    depth: usize,
    /// The first of a pair says how long each block is.
    sets_pace: bool,
    seconds_per_trip: Option<f64>,
    watch: Watch,
    awaited: String,
    clock: &'static Clock,
    picoseconds_per_tick: f64,
    /// Reading `n` comes before post `n`, and reading `n + depth` after its answer.
    readings: Vec<u64>,
    samples: Vec<u64>,
    distribution: Distribution,
}

impl<T: Transport> LatencyWorker<T> {
    pub(super) fn new(stream: Stream<T>, task: &Task, watch: &Watch) -> Self {
        let clock = Clock::get();
        Self {
            outbound: stream.outbound.map(Player::new),
            inbound: stream.inbound.map(Player::new),
            case: task.case,
            depth: task.shape.depth,
            sets_pace: task.role.as_ref().is_some_and(|role| role.is_first),
            seconds_per_trip: None,
            watch: watch.clone(),
            awaited: task.awaited(),
            clock,
            picoseconds_per_tick: clock.picoseconds_per_tick(),
            readings: Vec::new(),
            samples: Vec::new(),
            distribution: Distribution::new(),
        }
    }

    /// The round trips of the next block, as both ends agree on them; 0 once the round is over.
    fn next_block(&mut self, round: Round, tally: &Tally, most: u64) -> Result<u64> {
        let Some(pacer) = self.outbound.as_mut().filter(|_| self.sets_pace) else {
            let note = self
                .inbound
                .as_mut()
                .expect("the second of a pair is a target")
                .end
                .control
                .wait(&self.watch, &self.awaited)?;
            return Ok(if let Note::Block(trips) = note { trips } else { 0 });
        };
        let trips = match self.seconds_per_trip {
            None => 2 * pacer.lanes() as u64,
            Some(_) if tally.iterations > 0 && host_time() - tally.start >= round.duration => 0,
            Some(pace) => {
                let in_time = (round.duration.as_secs_f64() / BLOCKS_PER_ROUND / pace) as u64;
                in_time.min(LONGEST_BLOCK).max(2 * self.depth as u64).min(most - tally.iterations)
            }
        };
        if self.case.target_is_busy() {
            pacer.end.control.send(Note::Block(trips))?;
        }
        Ok(trips)
    }

    /// Untimed trips at the start of a block, which bring the two ends into step and fill the pipeline.
    fn lead_in(&self) -> usize {
        self.depth + 1
    }

    #[inline(never)]
    fn play<const BY: u8>(&mut self, trips: usize) -> Result<()> {
        let Self { outbound, inbound, depth, watch, awaited, clock, readings, .. } = self;
        readings.resize(trips + *depth, 0);
        let (starts, ends) = readings.split_at_mut(*depth);
        let mut inbound = inbound.as_mut().filter(|_| BY != BY_COMPLETION);
        let wait = || Wait { spinner: watch.spinner(), awaited };
        if let Some(player) = outbound {
            for reading in starts {
                let first = player.prepare()?;
                *reading = clock.ticks();
                player.post(first)?;
            }
        }
        for (trip, reading) in ends.iter_mut().enumerate() {
            if let Some(player) = &mut inbound {
                let answer = player.prepare()?;
                player.turn::<BY>(Some(answer), wait(), || ())?;
            }
            if let Some(player) = outbound {
                let next = if trip + *depth < trips { Some(player.prepare()?) } else { None };
                let mut now = 0;
                player.turn::<BY>(next, wait(), || now = clock.ticks())?;
                *reading = now;
            }
            watch.note_progress();
        }
        Ok(())
    }

    fn digest(&mut self, round: Round, tally: &mut Tally) {
        let (timed, legs) = (&self.readings[self.lead_in()..], if self.case.echoes() { 2 } else { 1 });
        let scale = self.picoseconds_per_tick / legs as f64;
        self.samples.clear();
        let trips = timed.iter().zip(&timed[self.depth..]);
        self.samples
            .extend(trips.map(|(start, end)| (end.saturating_sub(*start) as f64 * scale).ceil() as u64));
        if !round.is_warm_up {
            self.samples.iter().for_each(|&sample| self.distribution.record(sample));
        }
        let count = self.samples.len();
        let seconds = timed[timed.len() - 1].saturating_sub(timed[self.depth - 1]) as f64
            * self.picoseconds_per_tick
            / 1e12;
        self.seconds_per_trip = Some(seconds / count as f64);
        let sum_of_medians = *self.samples.select_nth_unstable(count / 2).1 as f64 * count as f64;
        tally.add(&Tally {
            iterations: count as u64,
            messages: legs * count as u64,
            seconds,
            sum_of_medians,
            ..Tally::default()
        });
    }
}

impl<T: Transport> Worker<T> for LatencyWorker<T> {
    fn run(&mut self, round: Round, most: u64) -> Result<Tally> {
        let share = self
            .case
            .effort
            .iterations
            .filter(|_| !round.is_warm_up)
            .map(|count| count.div_ceil(ROUNDS_OF_A_FIXED_COUNT));
        let (mut tally, most) =
            (Tally { start: host_time(), ..Tally::default() }, most.min(share.unwrap_or(most)));
        while let trips @ 1.. = self.next_block(round, &tally, most)? {
            let trips = self.lead_in() + trips as usize;
            match self.case.op {
                Op::Write => self.play::<BY_LAST_BYTE>(trips),
                Op::WriteImm | Op::Send => self.play::<BY_RECEIVE>(trips),
                Op::Read | Op::Fadd | Op::Cswap => self.play::<BY_COMPLETION>(trips),
            }?;
            if self.outbound.is_some() {
                self.digest(round, &mut tally);
            }
        }
        Ok(tally)
    }

    fn finish(self: Box<Self>) -> (Stream<T>, Option<PackedDistribution>) {
        let distribution = self.outbound.is_some().then(|| self.distribution.pack());
        (
            Stream {
                outbound: self.outbound.map(|player| player.end),
                inbound: self.inbound.map(|player| player.end),
            },
            distribution,
        )
    }
}
