//! Checks what the timed messages left behind, once the last round is over.

use std::time::Duration;

use railgauge_transfer::{Job, Request, Result, Transport, Watch};

use super::end::{End, Side};
use super::{Round, Stream, Task, Workers};
use crate::payload::{self, Payload, SHIFT};
use crate::plan::{Case, Op, QpType, Test};

/// Collective: for each stream, what arrived wrong at this rank.
pub(super) fn check<T: Transport>(
    job: &mut Job,
    task: &Task,
    workers: &mut Workers<T>,
) -> Result<Vec<Option<String>>> {
    let case = &task.case;
    if case.verify && case.op == Op::Cswap {
        workers.iter_mut().filter_map(|worker| worker.ends().outbound).try_for_each(swap_for_real)?;
    }
    let timed = inspect(job, task, workers)?;
    // The slots would look the same had the data stopped moving after the warm-up, unless answers or counters
    // show that it did not. So they are wiped and filled once more, where nothing can be lost.
    if !case.verify || case.echoes() || case.op.is_atomic() || case.qp_type != QpType::Rc {
        return Ok(timed);
    }
    for Stream { outbound, inbound } in workers.iter_mut().map(|worker| worker.ends()) {
        let mut landings =
            [outbound, inbound].into_iter().flatten().filter(|end| has_payload(case, end.stock.side));
        landings.try_for_each(|end| payload::wipe(end.stock.window(), job.watch()))?;
    }
    job.barrier()?;
    for worker in workers.iter_mut().filter(|_| task.is_busy()) {
        worker.run(Round { duration: Duration::ZERO, is_warm_up: true }, u64::MAX)?;
    }
    Ok(timed.into_iter().zip(inspect(job, task, workers)?).map(|(timed, again)| timed.or(again)).collect())
}

fn inspect<T: Transport>(
    job: &mut Job,
    task: &Task,
    workers: &mut Workers<T>,
) -> Result<Vec<Option<String>>> {
    // Also keeps each end's queues and memory until the other end is done with them.
    let posted: Vec<_> =
        workers.iter_mut().map(|worker| worker.ends().outbound.map_or(0, |end| end.posted)).collect();
    let posted_by_peer = job.swap(task.peer(job), posted)?;
    let check_stream = |(Stream { outbound, inbound }, posted_by_peer): (Stream<&mut End<T>>, u64)| {
        let ends = [outbound, inbound].into_iter().flatten().filter(|_| task.case.verify);
        ends.filter_map(|end| check_end(end, posted_by_peer, job.watch()).transpose()).next().transpose()
    };
    workers.iter_mut().map(|worker| worker.ends()).zip(posted_by_peer).map(check_stream).collect()
}

/// Whether payloads land at this side.
fn has_payload(case: &Case, side: Side) -> bool {
    case.echoes() || (side == Side::Initiator) == (case.op == Op::Read)
}

/// The timed swaps leave each counter as it was. This one shows that a swap can change it.
fn swap_for_real<T: Transport>(end: &mut End<T>) -> Result<()> {
    let (slot, counters) = (end.stock.slot(0, 0), end.peer_window.expect("the target has counters"));
    let pair = &mut end.queues[0].pair;
    let swap = Request::compare_swap(slot, counters.at(slot), end.peer_seed, end.peer_seed.wrapping_add(1));
    pair.post(pair.batch(end.stock.window().clone(), [swap])?)?;
    pair.wait().map(drop)
}

fn check_end<T: Transport>(end: &End<T>, posted_by_peer: u64, watch: &Watch) -> Result<Option<String>> {
    let (case, is_target) = (&end.stock.case, end.stock.side == Side::Target);
    if end.misdescribed > 0 {
        return Ok(Some(format!(
            "{} messages had the wrong length, immediate or last byte",
            end.misdescribed
        )));
    }
    match case.op {
        Op::Fadd | Op::Cswap if is_target => {
            let expected = if case.op == Op::Fadd { posted_by_peer } else { 1 };
            let risen = words(end)?
                .iter()
                .fold(0u64, |sum, word| sum.wrapping_add(word.wrapping_sub(end.stock.seed)));
            Ok((risen != expected)
                .then(|| format!("the counters rose by {risen}, and should have by {expected}")))
        }
        Op::Fadd | Op::Cswap => {
            let values = if case.op == Op::Fadd { end.posted } else { 1 };
            let wrong = words(end)?.into_iter().find(|word| word.wrapping_sub(end.peer_seed) >= values);
            Ok(wrong.map(|word| format!("an atomic returned {word:#x}, which its counter never held")))
        }
        _ if has_payload(case, end.stock.side) => check_slots(end, watch),
        _ => Ok(None),
    }
}

fn words<T: Transport>(end: &End<T>) -> Result<Vec<u64>> {
    let word = |offset| {
        let mut bytes = [0; 8];
        end.stock.window().read(offset, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    };
    end.stock.slots().map(word).collect()
}

fn check_slots<T: Transport>(end: &End<T>, watch: &Watch) -> Result<Option<String>> {
    let (case, window) = (&end.stock.case, end.stock.window());
    let payload = Payload { seed: end.peer_seed, len: case.bytes };
    let shifts = if case.test == Test::Lat && case.op != Op::Read { &[0, SHIFT][..] } else { &[0] };
    let (mut has_arrivals, mut never_filled) = (false, None);
    for slot in end.stock.slots() {
        let compare = |&shift| payload.compare(window, slot, shift, watch);
        let mismatches = shifts.iter().map(compare).collect::<Result<Option<Vec<_>>>>()?;
        // Of the payloads that the slot may hold, the one that it follows furthest is the one that was sent.
        let Some(mismatch) = mismatches.into_iter().flatten().max_by_key(|mismatch| mismatch.offset) else {
            has_arrivals = true;
            continue;
        };
        if case.qp_type == QpType::Rc
            || !payload::is_blank(window, slot + mismatch.offset..slot + case.bytes, watch)?
        {
            return Ok(Some(mismatch.to_string()));
        }
        // An unreliable message, or its last packets, may have been lost each time.
        never_filled = Some(mismatch.to_string());
    }
    Ok(never_filled.filter(|_| !has_arrivals))
}
