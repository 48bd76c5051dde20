//! Rank 0's side of a heat: flows that are set up, timed and checked together, whoever fails or is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use railgauge_transfer::{Error, ErrorKind, Job, Result};

use super::probe::{Answer, Order, Probe};
use super::roster::Roster;
use crate::counters::Counters;
use crate::payload::Payload;
use crate::plan::Op;
use crate::results::{Finding, Latency, Link, Severity, TransportName};
use crate::scan::flags::{Flags, Pattern};
use crate::scan::row::{ScanRow, Test};

/// Each failure costs the adapter's timeout, so an endpoint with so many in a row, in one direction, is not tried again.
const MOST_FAILURES: usize = 3;

/// What one sender saw.
#[derive(Clone, Default)]
pub struct Flow {
    /// The sending endpoint, and the receiving one.
    pub ends: [usize; 2],
    pub latency: Option<Latency>,
    pub messages: u64,
    pub seconds: f64,
    pub has_failed: bool,
    pub verified: Option<bool>,
}

pub struct Starter<'a> {
    job: &'a mut Job,
    probe: Probe,
    pub roster: &'a Roster,
    pub flags: &'a Flags,
    lost: BTreeMap<usize, Error>,
    /// For each endpoint, its failures since its last success, as a sender and as a receiver.
    streaks: Vec<[usize; 2]>,
    /// The first of each, and how many there were.
    failures: Option<(Finding, usize)>,
    corruptions: Option<(Finding, usize)>,
}

type Answers = BTreeMap<usize, Result<Answer>>;

impl<'a> Starter<'a> {
    pub fn new(job: &'a mut Job, probe: Probe, roster: &'a Roster, flags: &'a Flags) -> Self {
        let streaks = vec![[0; 2]; roster.endpoints.len()];
        Self { job, probe, roster, flags, lost: BTreeMap::new(), streaks, failures: None, corruptions: None }
    }

    pub fn is_alive(&self, endpoint: usize) -> bool {
        !self.lost.contains_key(&self.roster.endpoints[endpoint].rank)
    }

    /// Runs flows on one rail, of which no two have one sender. `steps` give each sender its order, by the flow's
    /// number. Returns the flows whose ranks are alive, and the seconds that the last step took.
    pub fn run(
        &mut self,
        ends: &[[usize; 2]],
        steps: &[&dyn Fn(usize) -> Order],
    ) -> Result<(Vec<Flow>, f64)> {
        let is_hopeless = |ends: [usize; 2]| (0..2).any(|way| self.streaks[ends[way]][way] >= MOST_FAILURES);
        let mut flows = Vec::from_iter(ends.iter().map(|&ends| Flow {
            ends,
            has_failed: is_hopeless(ends),
            ..Flow::default()
        }));
        let were_tried = Vec::from_iter(flows.iter().map(|flow| !flow.has_failed));
        self.connect(&mut flows)?;
        let mut seconds = 0.0;
        for step in steps {
            let orders = flows.iter().enumerate().filter(|(_, flow)| !flow.has_failed);
            let orders = orders.map(|(index, flow)| (flow.ends[0], step(index))).collect();
            let start = Instant::now();
            let answers = self.ask(orders)?;
            seconds = start.elapsed().as_secs_f64();
            for flow in flows.iter_mut().filter(|flow| !flow.has_failed) {
                match self.answer(flow, 0, &answers) {
                    Some(&Answer::Latency(latency)) => flow.latency = Some(latency),
                    Some(&Answer::Lap { messages, seconds }) => {
                        (flow.messages, flow.seconds) = (messages, seconds)
                    }
                    _ => {}
                }
            }
        }
        self.check(&mut flows)?;
        for (flow, _) in flows.iter().zip(were_tried).filter(|(_, was_tried)| *was_tried) {
            for way in [0, 1] {
                let streak = &mut self.streaks[flow.ends[way]][way];
                *streak = if flow.has_failed { *streak + 1 } else { 0 };
            }
        }
        flows.retain(|flow| flow.ends.iter().all(|&end| self.is_alive(end)));
        Ok((flows, seconds))
    }

    fn connect(&mut self, flows: &mut [Flow]) -> Result<()> {
        // For each endpoint, the flow and the end of each of its queue pairs. The one that it sends on comes first.
        let mut plugs = BTreeMap::<_, Vec<_>>::new();
        for way in [0, 1] {
            let open = flows.iter().enumerate().filter(|(_, flow)| !flow.has_failed);
            open.for_each(|(index, flow)| plugs.entry(flow.ends[way]).or_default().push((index, way)));
        }
        let payload = (Payload::random_seed(), self.flags.sizes);
        let open = |(&endpoint, plugs): (&usize, &Vec<_>)| {
            (endpoint, Order::Open { adapter: self.roster.adapters[endpoint], payload, pairs: plugs.len() })
        };
        let answers = self.ask(plugs.iter().map(open).collect())?;
        let mut cards = BTreeMap::new();
        for (position, &(index, way)) in plugs.values().flat_map(|plugs| plugs.iter().enumerate()) {
            if let Some(Answer::Cards(own)) = self.answer(&mut flows[index], way, &answers) {
                cards.insert((index, 1 - way), own[position].clone());
            }
        }
        plugs.retain(|endpoint, _| matches!(answers.get(endpoint), Some(Ok(_))));
        let orders = plugs.iter().map(|(&endpoint, plugs)| {
            (endpoint, Order::Connect(plugs.iter().map(|plug| cards.remove(plug)).collect()))
        });
        let answers = self.ask(orders.collect())?;
        plugs.values().flatten().for_each(|&(index, way)| _ = self.answer(&mut flows[index], way, &answers));
        Ok(())
    }

    fn check(&mut self, flows: &mut [Flow]) -> Result<()> {
        let has_arrived = |flow: &Flow| !flow.has_failed && flow.messages > 0 && !self.flags.no_verify;
        let mut flows = Vec::from_iter(flows.iter_mut().filter(|flow| has_arrived(flow)));
        let answers = self.ask(flows.iter().map(|flow| (flow.ends[1], Order::Check)).collect())?;
        for flow in &mut flows {
            let answer = self.answer(flow, 1, &answers);
            flow.verified = answer.map(|answer| matches!(answer, Answer::Done));
            if let Some(Answer::Wrong(fault)) = answer {
                let finding = self.about(flow, Severity::Error, &format!("arrived wrong: {fault}"));
                let remedy = "check those hosts' adapters, PCIe errors (`dmesg`) and memory";
                self.corruptions.get_or_insert((finding.remedy(remedy), 0)).1 += 1;
            }
        }
        Ok(())
    }

    /// That of one end of the flow. Without one, the flow has failed.
    fn answer<'b>(&mut self, flow: &mut Flow, way: usize, answers: &'b Answers) -> Option<&'b Answer> {
        match answers.get(&flow.ends[way]) {
            Some(Ok(answer)) => return Some(answer),
            Some(Err(cause)) if !flow.has_failed && flow.ends.iter().all(|&end| self.is_alive(end)) => {
                let finding = self.about(flow, Severity::Warning, &format!("failed: {cause}"));
                self.failures
                    .get_or_insert((Finding { remedy: cause.remedy().map(String::from), ..finding }, 0))
                    .1 += 1;
            }
            _ => {}
        }
        flow.has_failed = true;
        None
    }

    fn about(&self, flow: &Flow, severity: Severity, what: &str) -> Finding {
        let [from, to] = flow.ends.map(|end| &self.roster.endpoints[end]);
        Finding::new(severity, format!("a transfer from {from} to {to} {what}"))
            .on([from.rank.min(to.rank), from.rank.max(to.rank)])
    }

    /// By endpoint. One whose rank is lost gives no answer.
    fn ask(&mut self, orders: BTreeMap<usize, Order>) -> Result<Answers> {
        let rank_of = |endpoint: usize| self.roster.endpoints[endpoint].rank;
        let (mut by_rank, asked) =
            (vec![Some(Order::Rest); self.job.size()], Vec::from_iter(orders.keys().copied()));
        orders.into_iter().for_each(|(endpoint, order)| by_rank[rank_of(endpoint)] = Some(order));
        let own = self.job.scatter(by_rank)?.expect("rank 0 gets its own order back");
        let mut answers = Vec::new();
        for (rank, answer) in self.job.gather_each(self.probe.obey(own))?.into_iter().enumerate() {
            answers.push(answer.map_err(|loss| self.lost.insert(rank, loss)).ok());
        }
        self.job.watch().check()?;
        Ok(asked
            .into_iter()
            .filter_map(|endpoint| Some((endpoint, answers[rank_of(endpoint)].take()?)))
            .collect())
    }

    /// Those of each endpoint that has an adapter and is alive.
    pub fn counters(&mut self) -> Result<BTreeMap<usize, Counters>> {
        let (mut all, roster) = (BTreeMap::new(), self.roster);
        for rail in &roster.rails {
            let orders = rail.iter().filter_map(|&it| Some((it, Order::Count(roster.adapters[it]?))));
            for (endpoint, answer) in self.ask(orders.collect())? {
                if let Ok(Answer::Counters(counters)) = answer {
                    all.insert(endpoint, counters);
                }
            }
        }
        Ok(all)
    }

    pub fn dismiss(&mut self) -> Result<()> {
        self.job.scatter(vec![None::<Order>; self.job.size()]).map(drop)
    }

    /// What went wrong other than speed, and the hosts to avoid for it.
    pub fn troubles(&self) -> (Vec<Finding>, BTreeSet<String>) {
        let loss = |(&rank, loss): (&usize, &Error)| {
            let sequel =
                if loss.kind() == ErrorKind::RankLost { "; the scan went on without it" } else { "" };
            Finding { message: format!("{loss}{sequel}"), ..Finding::from(loss).on([rank]) }
        };
        let counted = |(first, count): &(Finding, usize)| match count {
            1 => first.clone(),
            _ => {
                Finding { message: format!("{}; so did {} more", first.message, count - 1), ..first.clone() }
            }
        };
        let findings =
            self.lost.iter().map(loss).chain(self.corruptions.iter().chain(&self.failures).map(counted));
        (findings.collect(), self.lost.keys().map(|&rank| self.roster.records[rank].host.clone()).collect())
    }

    /// For `flows` that together took `seconds`.
    pub fn row(&self, pattern: Pattern, device_of: usize, flows: &[Flow], seconds: f64) -> ScanRow {
        let messages = flows.iter().map(|flow| flow.messages).sum();
        let (link, ends) = (self.roster.link, BTreeSet::from_iter(flows.iter().flat_map(|flow| flow.ends)));
        ScanRow {
            test: Test::Scan,
            pattern,
            op: Op::Write,
            transport: if link == Link::SharedMemory { TransportName::Shm } else { TransportName::Verbs },
            bytes: self.flags.sizes,
            ranks: ends.len(),
            peers: Vec::new(),
            path: self.roster.path,
            link,
            device: self.roster.endpoints[device_of].device.clone(),
            flows: flows.len(),
            iterations: messages,
            verified: flows.iter().filter_map(|flow| flow.verified).min(),
            gbit_per_s: self.gbit_per_s(messages, seconds),
            latency_us: None,
            slowest_flow_gbit_per_s: None,
            fairness: None,
        }
    }

    pub fn gbit_per_s(&self, messages: u64, seconds: f64) -> f64 {
        if messages == 0 { 0.0 } else { messages as f64 * self.flags.sizes as f64 * 8e-9 / seconds }
    }

    pub fn ranks_of(&self, flow: &Flow) -> Vec<usize> {
        flow.ends.map(|end| self.roster.endpoints[end].rank).into()
    }
}
