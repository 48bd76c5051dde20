//! Traffic that loads the fabric as a whole, one rail at a time.

use std::time::Duration;

use railgauge_transfer::Result;

use super::heat::{Flow, Starter};
use super::probe::{Length, Order};
use super::rounds;
use crate::report::Reporter;
use crate::results::{Finding, Row, Severity};
use crate::scan::flags::Pattern;
use crate::scan::row::ScanRow;
use crate::stats::fairness;

const DEFAULT_ROUNDS: u16 = 8;

pub fn run(pattern: Pattern, starter: &mut Starter, reporter: &mut Reporter) -> Result<()> {
    let rounds = u64::from(starter.flags.sample.unwrap_or(DEFAULT_ROUNDS));
    for rail in &starter.roster.rails {
        let alive =
            |starter: &Starter| Vec::from_iter(rail.iter().copied().filter(|&it| starter.is_alive(it)));
        let mut report = |row: Option<ScanRow>| {
            row.map_or(Ok(()), |row| reporter.add_row(Row::Scan(row.into()), Vec::new()))
        };
        match pattern {
            Pattern::Bisection => (0..rounds).try_for_each(|seed| {
                let ends = both_ways(&rounds::shuffled(&alive(starter), seed));
                report(load(pattern, starter, &ends, None)?)
            })?,
            Pattern::Incast => {
                let doubling = (0..).map(|power| 1 << power).take_while(|&senders| senders < rail.len() - 1);
                doubling.chain([rail.len() - 1]).try_for_each(|senders| {
                    let members = alive(starter);
                    let ends = Vec::from_iter(
                        members.iter().skip(1).take(senders).map(|&sender| [sender, members[0]]),
                    );
                    report(load(pattern, starter, &ends, None)?)
                })?;
            }
            _ if alive(starter).len() < 4 => {
                reporter.add_finding(Finding::new(
                    Severity::Warning,
                    "the pattern noise needs four nodes, and is left out",
                ));
            }
            _ => {
                // The ends of the job are the likeliest to be far apart, and so to share links with the others.
                let members = alive(starter);
                let (victim, others) =
                    ([members[0], members[members.len() - 1]], &members[1..members.len() - 1]);
                let noises = (0..rounds).map(|seed| both_ways(&rounds::shuffled(others, seed)));
                [Vec::new()]
                    .into_iter()
                    .chain(noises)
                    .try_for_each(|noise| report(load(pattern, starter, &noise, Some(victim))?))?;
            }
        }
    }
    Ok(())
}

fn both_ways(members: &[usize]) -> Vec<[usize; 2]> {
    let pairs = members.as_chunks().0;
    [pairs, &rounds::reversed(pairs)].concat()
}

/// The total is over the time from rank 0's order to the last answer, so flows that take turns are not counted
/// as running together. There is no row if a flow failed.
fn load(
    pattern: Pattern,
    starter: &mut Starter,
    ends: &[[usize; 2]],
    victim: Option<[usize; 2]>,
) -> Result<Option<ScanRow>> {
    // A hundred times what giving every rank its order takes.
    let time = Duration::from_millis(200.max(starter.roster.records.len() as u64));
    let length = starter.flags.iters.map_or(Length::Time(time), Length::Count);
    let step = |length| {
        move |flow| if flow < ends.len() { Order::Write { length, laps: 1 } } else { Order::Read(length) }
    };
    let all = Vec::from_iter(ends.iter().copied().chain(victim));
    let (mut flows, seconds) = starter.run(&all, &[&step(Length::Count(1)), &step(length)])?;
    if flows.len() < all.len().max(1) || flows.iter().any(|flow| flow.has_failed) {
        return Ok(None);
    }
    let victim: Option<Flow> = victim.and_then(|_| flows.pop());
    let rates = Vec::from_iter(flows.iter().map(|flow| starter.gbit_per_s(flow.messages, flow.seconds)));
    let row = starter.row(pattern, all[0][0], &flows, seconds);
    Ok(Some(ScanRow {
        ranks: row.ranks + 2 * victim.iter().len(),
        peers: victim.as_ref().map_or(Vec::new(), |victim| starter.ranks_of(victim)),
        latency_us: victim.and_then(|victim| victim.latency),
        slowest_flow_gbit_per_s: rates.iter().copied().reduce(f64::min),
        fairness: (rates.len() > 1).then(|| fairness(&rates)),
        ..row
    }))
}
