//! A round of a latency row: blocks of round trips, with one reading of the clock for each.
//!
//! The clock is read between an answer and the next post, so a sample can come out too long but never too
//! short. All else is done while a message is under way, or between blocks.

use railgauge_transfer::{Result, Transport, Watch};

use super::control::{Block, Note};
use super::end::End;
use super::player::{BY_COMPLETION, BY_LAST_BYTE, BY_RECEIVE, Player, Wait};
use super::{Round, Stream, Tally, Task, Worker};
use crate::plan::{Case, Op};
use crate::stats::{Clock, Distribution, PackedDistribution, host_time};

/// Its readings fit the first-level cache.
const LONGEST_BLOCK: u64 = 2048;
const BLOCKS_PER_ROUND: f64 = 16.0;
/// The share of a round, at either end, in which other streams may not be running.
const RAGGED_EDGE: f64 = 0.1;

pub(super) struct LatencyWorker<T: Transport> {
    outbound: Option<Player<T>>,
    inbound: Option<Player<T>>,
    case: Case,
    depth: usize,
    /// Where the ends answer each other, the first of the pair says how long each block is.
    sets_pace: bool,
    seconds_per_trip: f64,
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
    pub(super) fn new(stream: Stream<End<T>>, task: &Task, watch: &Watch) -> Self {
        let (clock, longest) =
            (Clock::get(), (LONGEST_BLOCK as usize).max(2 * task.case.qps * task.shape.slots));
        Self {
            outbound: stream.outbound.map(Player::new),
            inbound: stream.inbound.map(Player::new),
            case: task.case,
            depth: task.shape.depth,
            sets_pace: !task.case.echoes() || task.role.as_ref().is_some_and(|role| role.is_first),
            seconds_per_trip: f64::INFINITY,
            watch: watch.clone(),
            awaited: task.awaited(),
            clock,
            picoseconds_per_tick: clock.picoseconds_per_tick(),
            readings: Vec::with_capacity(longest + 3 * task.shape.depth),
            samples: Vec::with_capacity(longest),
            distribution: Distribution::new(),
        }
    }

    /// The next block, as both ends agree on it, until the round is over.
    fn next_block(&mut self, round: Round, tally: &Tally, most: u64) -> Result<Option<Block>> {
        let Some(pacer) = self.outbound.as_mut().filter(|_| self.sets_pace) else {
            let follower = self.inbound.as_mut().expect("the second of a pair is a target");
            return Ok(match follower.end.control.wait(&self.watch, &self.awaited)? {
                Note::Block(block) => Some(block),
                _ => None,
            });
        };
        let gone = if round.duration.is_zero() {
            1.0
        } else {
            (host_time() - tally.start).div_duration_f64(round.duration)
        };
        let left = most - tally.iterations;
        let wants_samples = |until| left > 0 && (gone < until || tally.iterations == 0);
        // Streams that run together keep up their load for the whole round, and time only its middle, when
        // all of them are sure to be running.
        let (is_timed, fills_in) = match self.case.streams() {
            1 => (wants_samples(1.0), false),
            _ => (gone >= RAGGED_EDGE && wants_samples(1.0 - RAGGED_EDGE), gone < 1.0),
        };
        let in_time = (round.duration.as_secs_f64() / BLOCKS_PER_ROUND / self.seconds_per_trip) as u64;
        let fewest = 2 * if round.is_warm_up { pacer.lanes() } else { self.depth } as u64;
        let trips = in_time.min(LONGEST_BLOCK).max(fewest).min(if is_timed { left } else { u64::MAX });
        let block = (is_timed || fills_in).then_some(Block { trips, is_timed });
        if self.case.echoes() {
            pacer.end.control.send(block.map_or(Note::Over, Note::Block))?;
        }
        Ok(block)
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

    /// Turns the readings of the `trips` after the lead-in into samples, and returns their sum in picoseconds.
    fn take_samples(&mut self, lead_in: usize, trips: usize) -> f64 {
        let (starts, scale) = (&self.readings[lead_in..], self.picoseconds_per_tick / self.legs() as f64);
        let ticks = starts
            .iter()
            .zip(&starts[self.depth..])
            .take(trips)
            .map(|(start, end)| end.saturating_sub(*start));
        self.samples.clear();
        self.samples.extend(ticks.clone().map(|ticks| (ticks as f64 * scale) as u64 + 1));
        ticks.sum::<u64>() as f64 * self.picoseconds_per_tick
    }

    fn legs(&self) -> u64 {
        if self.case.echoes() { 2 } else { 1 }
    }
}

impl<T: Transport> Worker<T> for LatencyWorker<T> {
    fn run(&mut self, round: Round, most: u64) -> Result<Tally> {
        let most = self.case.most_in_a_round(round.is_warm_up, most);
        // Untimed trips bring the two ends into step, and keep the pipeline full around every timed one.
        let (lead_in, lead_out) = (self.depth + 1, self.depth - 1);
        let (mut tally, mut all_trips) = (Tally { start: host_time(), ..Tally::default() }, 0);
        while let Some(Block { trips, is_timed }) = self.next_block(round, &tally, most)? {
            let played = lead_in + trips as usize + lead_out;
            match self.case.op {
                Op::Write if !self.case.has_immediate() => self.play::<BY_LAST_BYTE>(played),
                Op::Write | Op::WriteImm | Op::Send => self.play::<BY_RECEIVE>(played),
                Op::Read | Op::Fadd | Op::Cswap => self.play::<BY_COMPLETION>(played),
            }?;
            if self.outbound.is_none() {
                continue;
            }
            all_trips += played as u64;
            // By Little's law, since `depth` trips were under way throughout.
            let seconds = self.take_samples(lead_in, trips as usize) / 1e12 / self.depth as f64;
            self.seconds_per_trip = seconds / trips as f64;
            if is_timed {
                if !round.is_warm_up {
                    self.distribution.record(&self.samples);
                }
                let sum_of_medians =
                    *self.samples.select_nth_unstable(trips as usize / 2).1 as f64 * trips as f64;
                tally.add(&Tally {
                    iterations: trips,
                    messages: self.legs() * trips,
                    seconds,
                    sum_of_medians,
                    ..Tally::default()
                });
            }
        }
        // One stream's pauses are another's gain, so the rates of several have to include them.
        if self.case.streams() > 1 {
            (tally.messages, tally.seconds) =
                (self.legs() * all_trips, (host_time() - tally.start).as_secs_f64());
        }
        Ok(tally)
    }

    fn ends(&mut self) -> Stream<&mut End<T>> {
        let [outbound, inbound] = [&mut self.outbound, &mut self.inbound]
            .map(|player| player.as_mut().map(|player| &mut player.end));
        Stream { outbound, inbound }
    }

    fn latency(&self) -> Option<PackedDistribution> {
        self.outbound.is_some().then(|| self.distribution.pack())
    }
}
