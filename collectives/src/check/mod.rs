//! Proves calls right by running the steps of all ranks on symbolic data.
//!
//! A rank's steps are fixed, and it waits for one ring at a time, so which receive gets which message does not depend
//! on timing. One run therefore shows whether any run deadlocks. Vector clocks then show that every two accesses to a
//! byte, of which one writes, are ordered by messages alone: so whichever rank or adapter lags, and by however many
//! calls, each read sees the same value.
//!
//! The checker assumes no order between RDMA writes. Only a message that is [ordered](Opcode::is_ordered) tells its
//! receiver that the earlier writes of its link have landed. Between GPUs a message with payload orders nothing.

mod caller;
#[cfg(test)]
mod gpu_tests;
mod memory;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod trainer_tests;
mod value;

use std::collections::{BTreeMap, VecDeque};

use railgauge_transfer::{Error, ErrorKind, Result};

use self::memory::{Clock, Moment, ShadowMemory};
use self::value::Data;
use crate::schedule::{Address, Link, Opcode, Place, Program, Space, Span, Step, is_fenced};
use crate::thresholds::{CREDIT_EVERY, MAX_EAGER_LEN, SLOTS};
use crate::{Algorithm, Call, Collective, Layout, invalid};

/// The slots that a sender can count on, even when the receiver holds back as much credit as it may.
const GUARANTEED_SLOTS: usize = SLOTS - (CREDIT_EVERY - 1);

/// Proves that `calls`, made back to back on the same buffers, put each byte where it belongs, give all ranks
/// the same bits, never deadlock and never overwrite a byte that is being read, whichever rank lags.
///
/// It runs the very steps that a [`Communicator`](crate::Communicator) compiles. It is meant for up to about
/// a hundred ranks; the size of a message costs nothing.
///
/// # Errors
/// A call names no algorithm, or one that does not fit. A fault in a schedule is [`ErrorKind::Transfer`].
pub fn check(layout: &Layout, calls: &[Call]) -> Result<()> {
    let programs = |call: &Call| {
        let algorithm: Algorithm = call
            .algorithm
            .ok_or_else(|| invalid(format!("could not check {call}: it names no algorithm")))?;
        algorithm.fits(call, layout)?;
        let program = |rank| algorithm.program(&call.as_made_by(rank, layout.ranks()), layout, rank);
        Ok((0..layout.ranks()).map(program).collect())
    };
    let programs = calls.iter().map(programs).collect::<Result<Vec<_>>>()?;
    // Alltoallv and messages each have links and slots of their own, so neither can disturb any other kind of call.
    for kind in [None, Some(Collective::Alltoallv), Some(Collective::SendReceive)] {
        let is_of_kind = |(call, _): &(Call, _)| call.is_streamed().then_some(call.collective) == kind;
        let (calls, programs): (Vec<_>, Vec<_>) =
            calls.iter().cloned().zip(programs.iter().cloned()).filter(is_of_kind).unzip();
        prove(layout, &calls, &programs, Opcode::MESSAGE)
            .map_err(|fault| Error::new(ErrorKind::Transfer, fault))?;
    }
    Ok(())
}

type Proof<T = ()> = Result<T, String>;

/// Runs the proof. `programs` has a program for each call and rank. `signal` is the opcode of messages between nodes.
fn prove(layout: &Layout, calls: &[Call], programs: &[Vec<Program>], signal: Opcode) -> Proof {
    let of_each_rank =
        |call: &Call| (0..layout.ranks()).map(|rank| call.as_made_by(rank, layout.ranks())).collect();
    prove_each(layout, &Vec::from_iter(calls.iter().map(of_each_rank)), programs, signal)
}

/// As [`prove`], where each rank makes its own version of each call.
fn prove_each(layout: &Layout, calls: &[Vec<Call>], programs: &[Vec<Program>], signal: Opcode) -> Proof {
    let ranks = layout.ranks();
    let mut world = World {
        layout,
        calls,
        programs,
        signal,
        progress: vec![(0, 0); ranks],
        clocks: vec![Clock::default(); ranks],
        shadows: (0..ranks * Space::COUNT).map(|_| ShadowMemory::default()).collect(),
        link_states: BTreeMap::new(),
        entries: BTreeMap::new(),
        results: BTreeMap::new(),
    };
    while (0..ranks).try_fold(false, |has_moved, rank| Proof::Ok(world.advance(rank)? | has_moved))? {}
    if let Some(rank) = (0..ranks).find(|&rank| world.progress[rank].0 < calls.len()) {
        let (call, turn) = world.progress[rank];
        let step = &programs[call][rank].steps[turn - 1];
        return Err(format!("deadlock: rank {rank} waits in {} at {step:?}", calls[call][rank]));
    }
    match world.link_states.iter().find(|(_, link_state)| !link_state.ring.is_empty()) {
        Some(((rank, link), _)) => Err(format!("rank {} never takes a message of rank {rank}", link.peer)),
        None => Ok(()),
    }
}

/// One direction of a link.
struct LinkState {
    ring: VecDeque<SentMessage>,
    /// An adapter is modelled as two threads. `reader` reads the sources, and a flush waits for it. `writer` writes
    /// the destinations, and is known to be done only by a peer that takes a later, ordered message.
    reader: usize,
    writer: usize,
    writes: u32,
}

struct SentMessage {
    call: usize,
    data: Data,
    clock: Clock,
}

struct World<'a> {
    layout: &'a Layout,
    calls: &'a [Vec<Call>],
    programs: &'a [Vec<Program>],
    signal: Opcode,
    /// Each rank's current call, and its turn in that call. Turn 0 enters the call, one turn runs each step, and the
    /// last leaves.
    progress: Vec<(usize, usize)>,
    clocks: Vec<Clock>,
    shadows: Vec<ShadowMemory>,
    link_states: BTreeMap<(usize, Link), LinkState>,
    /// When each rank entered each call.
    entries: BTreeMap<(usize, usize), Moment>,
    /// For each allreduce, the output of the first rank to finish.
    results: BTreeMap<usize, Data>,
}

impl World<'_> {
    /// Runs `rank` until it has to wait, and says whether it moved.
    fn advance(&mut self, rank: usize) -> Proof<bool> {
        let start = self.progress[rank];
        while let (call, turn) = self.progress[rank]
            && call < self.calls.len()
        {
            let steps = &self.programs[call][rank].steps;
            self.clocks[rank].tick(rank);
            let has_passed = match turn.checked_sub(1).map(|index| steps.get(index)) {
                None => self.enter(rank, call).map(|()| true),
                Some(Some(step)) => {
                    self.step(rank, call, step).map_err(|fault| format!("{fault}, at {step:?}"))
                }
                Some(None) => self.leave(rank, call).map(|()| true),
            };
            if !has_passed.map_err(|fault| format!("rank {rank} in {}: {fault}", self.calls[call][rank]))? {
                break;
            }
            self.progress[rank] = if turn > steps.len() { (call + 1, 0) } else { (call, turn + 1) };
        }
        Ok(self.progress[rank] != start)
    }

    /// Runs one step. Returns false if the rank has to wait.
    fn step(&mut self, rank: usize, call: usize, step: &Step) -> Proof<bool> {
        let own = |place| Address { rank, place };
        let (element_len, port_0) = (self.calls[call][rank].element_len(), |peer| Link { peer, port: 0 });
        match *step {
            Step::Post { link, ref from } => return self.post(rank, call, link, from),
            Step::Take { link, ref to, with } => return self.take(rank, call, link, to, with),
            Step::Acquire { .. } => {}
            Step::Copy { from, to, len } => {
                [from, to]
                    .iter()
                    .try_for_each(|&end| self.check_access(rank, call, port_0(end.rank), end, len))?;
                let data = self.read(rank, from, len, None)?;
                self.write(rank, to, data, None)?;
            }
            Step::Reduce { from, with, to, len } => {
                let ends = [from, own(with), own(to)];
                ends.iter().try_for_each(|&end| self.check_access(rank, call, port_0(end.rank), end, len))?;
                let data = self
                    .read(rank, from, len, None)?
                    .reduce(self.read(rank, own(with), len, None)?, element_len)?;
                self.write(rank, own(to), data, None)?;
            }
            Step::Divide { place, len, divisor } => {
                self.check_access(rank, call, port_0(rank), own(place), len)?;
                let averages = self.read(rank, own(place), len, None)?.divide(divisor);
                self.write(rank, own(place), averages, None)?;
            }
            Step::Write { link, from, to, len } => {
                let to = Address { rank: link.peer, place: to };
                [own(from), to].iter().try_for_each(|&end| self.check_access(rank, call, link, end, len))?;
                let link_state = self.link_state(rank, link);
                link_state.writes += 1;
                let [reading, writing] = [link_state.reader, link_state.writer]
                    .map(|thread| Moment { thread, time: link_state.writes });
                let data = self.read(rank, own(from), len, Some(reading))?;
                self.write(rank, to, data, Some(writing))?;
            }
            Step::Flush { link } => {
                let link_state = self.link_state(rank, link);
                let read = Moment { thread: link_state.reader, time: link_state.writes };
                self.clocks[rank].learn(read);
            }
        }
        Ok(true)
    }

    fn post(&mut self, rank: usize, call: usize, link: Link, from: &[Span]) -> Proof<bool> {
        // A GPU gives its credits only at the end of a phase, which takes at most one message from a link.
        let slots = GUARANTEED_SLOTS - usize::from(!self.layout.is_on_host());
        if self.link_state(rank, link).ring.len() == slots {
            return Ok(false);
        }
        let mut data = Data::default();
        for &Span { place, len } in from {
            self.check_access(rank, call, link, Address { rank, place }, len)?;
            data.append(self.read(rank, Address { rank, place }, len, None)?);
        }
        if data.len() > MAX_EAGER_LEN {
            return Err("the message does not fit a slot".into());
        }
        let is_ordered = self.layout.are_near(rank, link.peer) || self.signal.is_ordered();
        if !is_ordered && data.len() > 0 {
            return Err("race: the peer may see the message before all of its bytes have landed".into());
        }
        let mut clock =
            if is_fenced(self.layout, from) { self.clocks[rank].clone() } else { Clock::default() };
        let link_state = self.link_state(rank, link);
        if is_ordered {
            for thread in [link_state.reader, link_state.writer] {
                clock.learn(Moment { thread, time: link_state.writes });
            }
        }
        link_state.ring.push_back(SentMessage { call, data, clock });
        Ok(true)
    }

    fn take(
        &mut self,
        rank: usize,
        call: usize,
        link: Link,
        to: &[Span],
        with: Option<Place>,
    ) -> Proof<bool> {
        let Some(mut message) = self.link_state(link.peer, Link { peer: rank, ..link }).ring.pop_front()
        else {
            return Ok(false);
        };
        if message.call != call || message.data.len() != to.iter().map(|span| span.len).sum::<usize>() {
            return Err(format!("it takes {} bytes that were meant for another step", message.data.len()));
        }
        self.clocks[rank].join(&message.clock);
        for &Span { place, len } in to {
            self.check_access(rank, call, link, Address { rank, place }, len)?;
            let mut data = message.data.take_front(len);
            if let Some(with) = with {
                let operand = self.read(rank, Address { rank, place: with }, len, None)?;
                data = data.reduce(operand, self.calls[call][rank].element_len())?;
            }
            self.write(rank, Address { rank, place }, data, None)?;
        }
        Ok(true)
    }

    /// Checks that the bytes are in bounds, and that a peer has exported them if they are its own.
    fn check_access(&self, rank: usize, number: usize, link: Link, address: Address, len: usize) -> Proof {
        let Address { rank: owner, place } = address;
        let program = &self.programs[number][owner];
        let end = match place.space {
            Space::Input | Space::Output => self.operand_len(owner, number, place.space),
            space => program.extent[space as usize],
        };
        if place.offset + len > end {
            Err(format!("it reaches past the {end} bytes of {:?} on rank {owner}", place.space))
        } else if owner != rank && !program.exports.contains(&(Link { peer: rank, ..link }, place.space)) {
            Err(format!("rank {owner} has not exported {:?} to it", place.space))
        } else {
            Ok(())
        }
    }

    fn link_state(&mut self, rank: usize, link: Link) -> &mut LinkState {
        let reader = self.layout.ranks() + 2 * self.link_states.len();
        self.link_states.entry((rank, link)).or_insert(LinkState {
            ring: VecDeque::new(),
            reader,
            writer: reader + 1,
            writes: 0,
        })
    }

    /// Records a read: by `rank` now, or by its adapter at the moment `later`.
    fn read(&mut self, rank: usize, from: Address, len: usize, later: Option<Moment>) -> Proof<Data> {
        let (clock, shadow) = (&self.clocks[rank], from.rank * Space::COUNT + from.place.space as usize);
        self.shadows[shadow].read(from.place.offset, len, later.unwrap_or(clock.now(rank)), clock)
    }

    fn write(&mut self, rank: usize, to: Address, data: Data, later: Option<Moment>) -> Proof {
        let (call, turn) = self.progress[rank];
        // The input space of an in-place call is the rank's own copy.
        let is_callers = self.programs[call][rank].input_in_output.is_none();
        if to.place.space == Space::Input && is_callers && turn > 0 && !self.is_leaving(rank) {
            return Err("it writes to an input".into());
        }
        let (clock, shadow) = (&self.clocks[rank], to.rank * Space::COUNT + to.place.space as usize);
        self.shadows[shadow].write(to.place.offset, data, later.unwrap_or(clock.now(rank)), clock)
    }

    fn is_leaving(&self, rank: usize) -> bool {
        let (call, turn) = self.progress[rank];
        turn > self.programs[call][rank].steps.len()
    }
}
