//! Rank 0's side of the protocol. It sets up, times and checks flows together, and goes on when ranks fail or are lost.
//! It talks only to the ranks that have work. benches/control includes this file.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use railgauge_transfer::{Error, Job, Result, Watch};

use super::protocol::{Action, Answer, Answers, Control, Item, Setup, Streamed, Work};
use crate::measure::Length;
use crate::model::Latency;

/// Each failure costs the adapter's timeout, so an endpoint with so many in a row is not tried again.
const MAX_FAILURES: usize = 3;

/// The rank that drives an endpoint, and which of that rank's adapters it is.
#[derive(Clone, Copy)]
pub struct Driver {
    pub rank: usize,
    pub adapter: usize,
}

/// What one sender saw.
#[derive(Clone, Default)]
pub struct Flow {
    /// The sending endpoint, and the receiving one.
    pub ends: [usize; 2],
    pub latency: Option<Latency>,
    pub messages: u64,
    pub seconds: f64,
    pub uncertainty_percent: Option<f64>,
    pub has_failed: bool,
    pub verified: Option<bool>,
    connection: usize,
    /// The number of each end's queue pair.
    queue_pairs: [usize; 2],
}

/// How each pair is measured.
pub struct PairTest {
    pub setup: Setup,
    pub reads: Length,
    pub writes: Length,
    pub repeats: usize,
    /// Whether it is measured from its first end, and from its second.
    pub ways: [bool; 2],
}

/// The first of several failures of one kind, and their number.
pub struct FirstFailure<Cause> {
    pub ends: [usize; 2],
    pub cause: Cause,
    pub count: usize,
}

pub struct Coordinator<'a> {
    job: &'a mut Job,
    /// Does rank 0's own share of the work.
    own: Box<dyn FnMut(Work) -> Answers + 'a>,
    /// The driver of each endpoint.
    drivers: &'a [Driver],
    /// For each of the present connections, whether it has failed.
    is_broken: Vec<bool>,
    /// For each endpoint, its failures since its last success.
    streaks: Vec<usize>,
    has_succeeded: Vec<bool>,
    pub lost: BTreeMap<usize, Error>,
    pub failures: Option<FirstFailure<Error>>,
    pub corruptions: Option<FirstFailure<String>>,
}

impl<'a> Coordinator<'a> {
    pub fn new(job: &'a mut Job, drivers: &'a [Driver], own: impl FnMut(Work) -> Answers + 'a) -> Self {
        Self {
            job,
            own: Box::new(own),
            drivers,
            is_broken: Vec::new(),
            streaks: vec![0; drivers.len()],
            has_succeeded: vec![false; drivers.len()],
            lost: BTreeMap::new(),
            failures: None,
            corruptions: None,
        }
    }

    pub fn watch(&self) -> &Watch {
        self.job.watch()
    }

    pub fn is_alive(&self, endpoint: usize) -> bool {
        !self.lost.contains_key(&self.drivers[endpoint].rank)
    }

    /// Gives the endpoints that kept failing another try.
    pub fn forget_failures(&mut self) {
        self.streaks.fill(0);
    }

    /// Measures the pairs of one round after another, and returns the flows whose ranks are alive. No endpoint is
    /// twice in a round.
    pub fn pairs(&mut self, rounds: &[Vec<[usize; 2]>], test: &PairTest) -> Result<Vec<Flow>> {
        let outward = self.connect(&rounds.concat(), test.setup)?;
        let reversed = |flow: &Flow| {
            let [ends, queue_pairs] = [flow.ends, flow.queue_pairs].map(|[one, other]| [other, one]);
            Flow { ends, queue_pairs, ..flow.clone() }
        };
        let inward = outward.iter().map(reversed).collect();
        let ways = [outward, inward].into_iter().zip(test.ways).filter(|(_, is_wanted)| *is_wanted);
        let mut ways = Vec::from_iter(ways.map(|(flows, _)| flows));
        // Small reads do not disturb each other, so one command covers those of all rounds.
        for flows in &mut ways {
            self.step(flows, |_| Action::Read(test.reads))?;
        }
        let mut first = 0;
        for round in rounds {
            for flows in &mut ways {
                let write = Action::Write { length: test.writes, repeats: test.repeats };
                self.step(&mut flows[first..first + round.len()], |_| write)?;
            }
            first += round.len();
        }
        self.conclude(ways.concat(), test.setup)
    }

    /// Runs flows at once, of which no two have one sending rank. Each of the `steps` gives each flow its action, by
    /// the flow's number. Returns the flows whose ranks are alive, and the seconds that the last step took.
    pub fn load(
        &mut self,
        ends: &[[usize; 2]],
        setup: Setup,
        steps: &[&dyn Fn(usize) -> Action],
    ) -> Result<(Vec<Flow>, f64)> {
        let (mut flows, mut seconds) = (self.connect(ends, setup)?, 0.0);
        for step in steps {
            let start = Instant::now();
            self.step(&mut flows, step)?;
            seconds = start.elapsed().as_secs_f64();
        }
        Ok((self.conclude(flows, setup)?, seconds))
    }

    /// Streams from each connection's first end to its second, all at once. Returns when they began, and what the two
    /// ends of each saw, unless it could not be set up or an end was lost.
    pub fn stream(
        &mut self,
        ends: &[[usize; 2]],
        setup: Setup,
        time: Duration,
    ) -> Result<(Instant, Vec<Option<[Streamed; 2]>>)> {
        self.forget_failures();
        let flows = self.connect(ends, setup)?;
        let (asked, began) = (self.whole_ends(&flows), Instant::now());
        let mut seen = vec![[None, None]; flows.len()];
        for (&(flow, end), answer) in
            asked.iter().zip(self.ask_ends(&asked, |_| Action::Stream(time), |_, _| None)?)
        {
            if let Some(Answer::Streamed(streamed)) = answer {
                seen[flow.connection][end] = Some(*streamed);
            }
        }
        Ok((began, seen.into_iter().map(|[sender, receiver]| Some([sender?, receiver?])).collect()))
    }

    /// Both ends of each flow whose connection has not failed.
    fn whole_ends<'f>(&self, flows: &'f [Flow]) -> Vec<(&'f Flow, usize)> {
        let whole = flows.iter().filter(|flow| !self.is_broken[flow.connection]);
        whole.flat_map(|flow| [(flow, 0), (flow, 1)]).collect()
    }

    /// Returns a flow from each connection's first end to its second.
    fn connect(&mut self, ends: &[[usize; 2]], setup: Setup) -> Result<Vec<Flow>> {
        let is_given_up = |end: &usize| self.streaks[*end] >= MAX_FAILURES || !self.is_alive(*end);
        self.is_broken = ends.iter().map(|ends| ends.iter().any(is_given_up)).collect();
        let (mut flows, mut opened) = (Vec::new(), vec![0; self.drivers.len()]);
        for (connection, &ends) in ends.iter().enumerate() {
            // An endpoint that is its own peer has both queue pairs.
            let queue_pairs = [opened[ends[0]], opened[ends[1]] + usize::from(ends[0] == ends[1])];
            flows.push(Flow { ends, connection, queue_pairs, ..Flow::default() });
            ends.iter().filter(|_| !self.is_broken[connection]).for_each(|&end| opened[end] += 1);
        }
        let (asked, mut infos) = (self.whole_ends(&flows), vec![[None, None]; flows.len()]);
        let answers = self.ask_ends(&asked, |_| Action::Open(setup), |_, _| None)?;
        for ((flow, end), answer) in asked.into_iter().zip(answers) {
            if let Some(Answer::Opened(info)) = answer {
                infos[flow.connection][end] = Some(info);
            }
        }
        let peer_info = |flow: &Flow, end: usize| infos[flow.connection][1 - end].take();
        self.ask_ends(&self.whole_ends(&flows), |_| Action::Connect, peer_info)?;
        Ok(flows)
    }

    /// Has the sender of each flow take its action.
    fn step(&mut self, flows: &mut [Flow], action: impl Fn(usize) -> Action) -> Result<()> {
        let whole =
            Vec::from_iter((0..flows.len()).filter(|&index| !self.is_broken[flows[index].connection]));
        let senders = Vec::from_iter(whole.iter().map(|&index| (&flows[index], 0)));
        let answers = self.ask_ends(&senders, |asked| action(whole[asked]), |_, _| None)?;
        for (index, answer) in whole.into_iter().zip(answers) {
            let flow = &mut flows[index];
            match answer {
                Some(Answer::Latency(latency)) => flow.latency = Some(latency),
                Some(Answer::Written { messages, seconds, uncertainty_percent }) => {
                    flow.messages = messages;
                    flow.seconds = seconds;
                    flow.uncertainty_percent = uncertainty_percent;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Checks the payloads, and notes which flows have failed.
    fn conclude(&mut self, mut flows: Vec<Flow>, setup: Setup) -> Result<Vec<Flow>> {
        flows.iter_mut().for_each(|flow| flow.has_failed = self.is_broken[flow.connection]);
        let has_arrived = |flow: &Flow| setup.verifies && !flow.has_failed && flow.messages > 0;
        let arrived = Vec::from_iter((0..flows.len()).filter(|&index| has_arrived(&flows[index])));
        let receivers = Vec::from_iter(arrived.iter().map(|&index| (&flows[index], 1)));
        let answers = self.ask_ends(&receivers, |_| Action::Check, |_, _| None)?;
        for (index, answer) in arrived.into_iter().zip(answers) {
            let flow = &mut flows[index];
            flow.verified = answer.as_ref().map(|answer| matches!(answer, Answer::Done));
            flow.has_failed = answer.is_none();
            if let Some(Answer::Wrong(cause)) = answer {
                self.corruptions.get_or_insert(FirstFailure { ends: flow.ends, cause, count: 0 }).count += 1;
            }
        }
        flows.retain(|flow| flow.ends.iter().all(|&end| self.is_alive(end)));
        self.count_failures(&flows);
        Ok(flows)
    }

    /// A failure counts against an endpoint only if its peer is known to work. Otherwise a healthy endpoint that met
    /// the ports of one dead switch in turn would be given up.
    fn count_failures(&mut self, flows: &[Flow]) {
        let mut last_counted = BTreeMap::new();
        for flow in flows.iter().filter(|flow| flow.has_failed) {
            last_counted.insert(flow.connection, flow.ends);
        }
        let succeeded = flows.iter().filter(|flow| !flow.has_failed).flat_map(|flow| flow.ends);
        succeeded.clone().for_each(|end| self.has_succeeded[end] = true);
        for [one, other] in last_counted.into_values() {
            for (end, peer) in [(one, other), (other, one)] {
                self.streaks[end] += usize::from(self.has_succeeded[peer] && self.streaks[peer] == 0);
            }
        }
        succeeded.for_each(|end| self.streaks[end] = 0);
    }

    /// Asks one end of each flow. Where it gives no answer, the flow's connection is broken.
    fn ask_ends(
        &mut self,
        ends: &[(&Flow, usize)],
        action: impl Fn(usize) -> Action,
        mut peer: impl FnMut(&Flow, usize) -> Option<Box<super::protocol::ConnectionInfo>>,
    ) -> Result<Vec<Option<Answer>>> {
        let drivers = self.drivers;
        let item = |&(flow, end): &(&Flow, usize)| {
            let Driver { rank, adapter } = drivers[flow.ends[end]];
            (
                rank,
                Item {
                    adapter,
                    queue_pair: flow.queue_pairs[end],
                    is_sender: end == 0,
                    peer: peer(flow, end),
                },
            )
        };
        let answers = self.ask(ends.iter().map(item), action)?;
        let record = |(answer, (flow, _)): (Option<Result<Answer>>, &(&Flow, usize))| {
            let cause = match answer {
                Some(Ok(answer)) => return Some(answer),
                Some(Err(cause)) => Some(cause),
                None => None,
            };
            let was_whole = !std::mem::replace(&mut self.is_broken[flow.connection], true);
            let are_both_alive = flow.ends.iter().all(|&end| self.is_alive(end));
            if let Some(cause) = cause.filter(|_| was_whole && are_both_alive) {
                self.failures.get_or_insert(FirstFailure { ends: flow.ends, cause, count: 0 }).count += 1;
            }
            None
        };
        Ok(answers.into_iter().zip(ends).map(record).collect())
    }

    /// Sends each rank its `items` in one message, with the action of the first. A lost rank's have no answer.
    fn ask(
        &mut self,
        items: impl ExactSizeIterator<Item = (usize, Item)>,
        action: impl Fn(usize) -> Action,
    ) -> Result<Vec<Option<Result<Answer>>>> {
        let mut answers = Vec::from_iter((0..items.len()).map(|_| None));
        let (mut works, mut places) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, (rank, item)) in items.enumerate() {
            let work = works.entry(rank).or_insert_with(|| Work { action: action(index), items: Vec::new() });
            work.items.push(item);
            places.entry(rank).or_default().push(index);
        }
        let mut own = works.remove(&0);
        works.into_iter().try_for_each(|(rank, work)| self.job.send_to(rank, &Control::Work(work)))?;
        for (rank, places) in places {
            let answered = match own.take() {
                Some(work) => Ok((self.own)(work)),
                None => self.job.receive_from::<Answers>(rank)?,
            };
            match answered {
                Ok(own) => {
                    places.into_iter().zip(own).for_each(|(index, answer)| answers[index] = Some(answer))
                }
                Err(loss) => _ = self.lost.insert(rank, loss),
            }
        }
        self.job.watch().check().map(|()| answers)
    }

    /// Has every endpoint take the action. Those whose rank is lost have no answer.
    pub fn ask_all(&mut self, action: Action) -> Result<Vec<Option<Result<Answer>>>> {
        let item = |&Driver { rank, adapter }: &Driver| {
            (rank, Item { adapter, queue_pair: 0, is_sender: false, peer: None })
        };
        self.ask(self.drivers.iter().map(item), |_| action)
    }

    /// Does nothing where the job is too small to have that rank, as in a health check.
    pub fn send_backup(&mut self, rank: usize, delta: String) -> Result<()> {
        if rank < self.job.size() { self.job.send_to(rank, &Control::Backup(delta)) } else { Ok(()) }
    }

    /// Ends the other ranks' part, and learns of those that were lost while they had no work.
    pub fn dismiss(&mut self) -> Result<()> {
        let others = 1..self.job.size();
        others.clone().try_for_each(|rank| self.job.send_to(rank, &Control::End))?;
        for rank in others {
            if let Err(loss) = self.job.receive_from::<()>(rank)? {
                self.lost.insert(rank, loss);
            }
        }
        Ok(())
    }
}
