//! Traffic that loads the fabric as a whole, one rail at a time.

use std::time::Duration;

use railgauge_transfer::Result;

use super::coordinator::Flow;
use super::flags::Pattern;
use super::protocol::Action;
use super::row::ScanRow;
use super::{Scanner, rounds};
use crate::analysis::Measured;
use crate::measure::{Length, fairness};
use crate::model::{Finding, Row, Tabular};
use crate::runner::Reporter;

const DEFAULT_ROUNDS: u16 = 8;

pub fn run(pattern: Pattern, scanner: &mut Scanner, reporter: &mut Reporter) -> Result<()> {
    let rounds = u64::from(scanner.flags.sample.unwrap_or(DEFAULT_ROUNDS));
    for rail in &scanner.layout.rails {
        let alive = |scanner: &Scanner| {
            Vec::from_iter(rail.iter().copied().filter(|&it| scanner.coordinator.is_alive(it)))
        };
        let mut report = |row: Option<ScanRow>| {
            let Some(row) = row else { return Ok(()) };
            let findings = reporter.check_thresholds([Measured {
                what: format!("the slowest of {} flows in {}", row.flows, row.heading()),
                ranks: row.peers.clone(),
                blames: Vec::new(),
                gbit_per_s: row.slowest_flow_gbit_per_s,
                p50_us: row.latency_us.map(|latency| latency.p50),
            }]);
            reporter.add_checked_row(Row::new("scan", row), findings)
        };
        match pattern {
            Pattern::Bisection => (0..rounds).try_for_each(|seed| {
                let ends = both_ways(&rounds::shuffled(&alive(scanner), seed));
                report(load(pattern, scanner, &ends, None)?)
            })?,
            Pattern::Incast => {
                let doubling = (0..).map(|power| 1 << power).take_while(|&senders| senders < rail.len() - 1);
                doubling.chain([rail.len() - 1]).try_for_each(|senders| {
                    let members = alive(scanner);
                    let senders = members.iter().skip(1).take(senders);
                    let ends = Vec::from_iter(senders.map(|&sender| [sender, members[0]]));
                    report(load(pattern, scanner, &ends, None)?)
                })?;
            }
            _ if alive(scanner).len() < 4 => {
                let message = "the pattern noise needs four nodes, and is left out";
                reporter.add_finding(Finding::warning("pattern-left-out", message));
            }
            _ => {
                // The ends of the job are the likeliest to be far apart, and so to share links with the others.
                let members = alive(scanner);
                let (victim, others) =
                    ([members[0], members[members.len() - 1]], &members[1..members.len() - 1]);
                let noises = (0..rounds).map(|seed| both_ways(&rounds::shuffled(others, seed)));
                for noise in [Vec::new()].into_iter().chain(noises) {
                    report(load(pattern, scanner, &noise, Some(victim))?)?;
                }
            }
        }
    }
    Ok(())
}

fn both_ways(members: &[usize]) -> Vec<[usize; 2]> {
    let pairs = members.as_chunks().0;
    [pairs, &rounds::reversed(pairs)].concat()
}

/// Runs the flows at once. The total is over the time from rank 0's command to the last answer, so flows that take
/// turns are not counted as running together. There is no row if a flow failed.
fn load(
    pattern: Pattern,
    scanner: &mut Scanner,
    ends: &[[usize; 2]],
    victim: Option<[usize; 2]>,
) -> Result<Option<ScanRow>> {
    // This is about a hundred times as long as it takes to start all senders.
    let time = Duration::from_millis(200.max(ends.len() as u64));
    let length = scanner.flags.iters.map_or(Length::Time(time), Length::Count);
    let step = |length| {
        move |flow| {
            if flow < ends.len() { Action::Write { length, repeats: 1 } } else { Action::Read(length) }
        }
    };
    let all = Vec::from_iter(ends.iter().copied().chain(victim));
    let setup = scanner.setup(false);
    let (mut flows, seconds) =
        scanner.coordinator.load(&all, setup, &[&step(Length::Count(1)), &step(length)])?;
    if flows.len() < all.len().max(1) || flows.iter().any(|flow| flow.has_failed) {
        return Ok(None);
    }
    let victim: Option<Flow> = victim.and_then(|_| flows.pop());
    let rates = Vec::from_iter(flows.iter().map(|flow| scanner.gbit_per_s(flow.messages, flow.seconds)));
    let row = scanner.row(pattern, all[0][0], &flows, seconds);
    let fewest_messages = flows.iter().map(|flow| flow.messages).min();
    Ok(Some(ScanRow {
        ranks: row.ranks + 2 * victim.iter().len(),
        peers: victim.as_ref().map_or(Vec::new(), |victim| scanner.ranks_of(victim)),
        latency_us: victim.and_then(|victim| victim.latency),
        // It is over the same time as the total, so that it cannot exceed the mean.
        slowest_flow_gbit_per_s: fewest_messages.map(|messages| scanner.gbit_per_s(messages, seconds)),
        fairness: (rates.len() > 1).then(|| fairness(&rates)),
        ..row
    }))
}
