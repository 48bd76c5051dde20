//! A round of a latency row: blocks of round trips, with one reading of the clock for each.
//!
//! The clock is read between an answer and the next post, so a sample can come out too long but never too
//! short. All else is done while a message is under way, or between blocks.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use railgauge_transfer::{Batch, Result, Transport, Watch};

use super::control::Note;
use super::end::End;
use super::payload::FLAGS;
use super::{Round, Stream, Tally, Task, Worker};
use crate::plan::{Case, Op};
use crate::stats::{Clock, Distribution, PackedDistribution, host_time};

/// Its readings fit the first-level cache.
const LONGEST_BLOCK: u64 = 2048;
const BLOCKS_PER_ROUND: f64 = 4.0;
/// A fixed count is spread over at least so many rounds, to have an uncertainty.
const ROUNDS_OF_A_FIXED_COUNT: u64 = 10;
const CACHE_LINE: usize = 64;

// How an end learns that a message, or its answer, is there. Constants, to get a loop compiled for each.
const BY_LAST_BYTE: u8 = 0;
const BY_RECEIVE: u8 = 1;
const BY_COMPLETION: u8 = 2;

/// One place in the cycle of an end's queue pairs and their slots.
struct Lane {
    queue: usize,
    slot: usize,
    last_byte: u8,
}

struct Player<T: Transport> {
    end: End<T>,
    lanes: Vec<Lane>,
    next_post: usize,
    next_arrival: usize,
    cycles: usize,
    /// A receive queue that is one receive short.
    owed: Option<usize>,
    /// On shared memory nothing would cross between the cores' caches unless the payload were read.
    reads_payload: bool,
}

impl<T: Transport> Player<T> {
    fn new(end: End<T>) -> Self {
        let (case, slots) = (&end.stock.case, end.stock.shape.slots);
        let lane = |index| Lane {
            queue: index % case.qps,
            slot: end.stock.slot(index % case.qps, index / case.qps),
            last_byte: 0,
        };
        let reads_payload =
            end.queues[0].pair.mtu().is_none() && (case.bytes > CACHE_LINE || case.op.uses_receives());
        Self {
            lanes: (0..case.qps * slots).map(lane).collect(),
            end,
            next_post: 0,
            next_arrival: 0,
            cycles: 0,
            owed: None,
            reads_payload,
        }
    }

    /// Readies the next post.
    #[inline(always)]
    fn prepare(&mut self) -> Result<(usize, Batch<T>)> {
        let index = self.lanes[self.next_post].queue;
        self.next_post = if self.next_post + 1 == self.lanes.len() { 0 } else { self.next_post + 1 };
        self.end.posted += 1;
        let queue = &mut self.end.queues[index];
        let batch = match queue.idle.pop_front() {
            Some(batch) => batch,
            None => queue.pair.poll()?.map_or_else(|| queue.pair.wait(), Ok)?,
        };
        Ok((index, batch))
    }

    /// Waits for the next message or answer, then calls `then` and posts `next` with nothing in between.
    #[inline(always)]
    fn turn<const BY: u8>(
        &mut self,
        next: Option<(usize, Batch<T>)>,
        watch: &Watch,
        awaited: &str,
        then: impl FnOnce(),
    ) -> Result<()> {
        let Self { end, lanes, owed, reads_payload, .. } = self;
        let (lane, bytes, mut spinner) =
            (&mut lanes[self.next_arrival], end.stock.case.bytes, watch.spinner());
        if BY == BY_LAST_BYTE {
            let payload = &end.stock.window().cells().expect("host memory")[lane.slot..lane.slot + bytes];
            let (flag, before) = (&payload[bytes - 1], lane.last_byte);
            let next = next.map(|(queue, batch)| (&mut end.queues[queue].pair, batch));
            let mut seen;
            while {
                seen = flag.load(Acquire);
                seen == before
            } {
                spinner.spin(awaited)?;
            }
            if *reads_payload {
                read_lines(payload);
            }
            then();
            if let Some((pair, batch)) = next {
                pair.post(batch)?;
            }
            lane.last_byte = seen;
            end.misdescribed += u64::from(seen != FLAGS[self.cycles % 2]);
        } else {
            if BY == BY_RECEIVE {
                let queue = lane.queue.min(end.receive_queues() - 1);
                if let Some(queue) = owed.replace(queue) {
                    end.post_receives(queue, 1)?;
                }
                let received = loop {
                    match end.poll_receive(queue)? {
                        Some(received) => break received,
                        None => spinner.spin(awaited)?,
                    }
                };
                if *reads_payload {
                    let payload = if received.payload.is_empty() {
                        lane.slot..lane.slot + bytes
                    } else {
                        received.payload
                    };
                    read_lines(&end.stock.window().cells().expect("host memory")[payload]);
                }
            } else {
                let queue = &mut end.queues[lane.queue];
                loop {
                    match queue.pair.poll()? {
                        Some(batch) => break queue.idle.push_back(batch),
                        None => spinner.spin(awaited)?,
                    }
                }
            }
            then();
            if let Some((queue, batch)) = next {
                end.queues[queue].pair.post(batch)?;
            }
        }
        self.next_arrival += 1;
        if self.next_arrival == self.lanes.len() {
            (self.next_arrival, self.cycles) = (0, self.cycles + 1);
        }
        watch.note_progress();
        Ok(())
    }

    /// A wait for a byte or a receive ends in a timeout if this end's own request failed. This names the cause.
    fn own_failure(&mut self) -> Result<()> {
        for queue in &mut self.end.queues {
            while queue.pair.poll()?.is_some() {}
        }
        Ok(())
    }
}

#[inline(never)]
fn read_lines(payload: &[AtomicU8]) {
    payload.iter().step_by(CACHE_LINE).for_each(|byte| _ = std::hint::black_box(byte.load(Relaxed)));
}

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
            None => 2 * pacer.lanes.len() as u64,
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
        if let Some(player) = outbound {
            for reading in starts {
                let (queue, batch) = player.prepare()?;
                *reading = clock.ticks();
                player.end.queues[queue].pair.post(batch)?;
            }
        }
        for (trip, reading) in ends.iter_mut().enumerate() {
            if let Some(player) = &mut inbound {
                let answer = player.prepare()?;
                player.turn::<BY>(Some(answer), watch, awaited, || ())?;
            }
            if let Some(player) = outbound {
                let next = if trip + *depth < trips { Some(player.prepare()?) } else { None };
                let mut now = 0;
                player.turn::<BY>(next, watch, awaited, || now = clock.ticks())?;
                *reading = now;
            }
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
            let played = match self.case.op {
                Op::Write => self.play::<BY_LAST_BYTE>(trips),
                Op::WriteImm | Op::Send => self.play::<BY_RECEIVE>(trips),
                Op::Read | Op::Fadd | Op::Cswap => self.play::<BY_COMPLETION>(trips),
            };
            if played.is_err() {
                self.outbound.iter_mut().chain(&mut self.inbound).try_for_each(Player::own_failure)?;
            }
            played?;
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
