//! Checks what the timed messages left behind, once the last round is over.

use railgauge_transfer::{Job, Request, Result, Transport, Watch};

use super::Stream;
use super::end::{End, Side};
use super::payload::{Mismatch, Payload, SHIFT};
use crate::plan::{Case, Op, Test};

/// Collective: for each stream, what arrived wrong at this rank.
pub(super) fn check<T: Transport>(
    job: &mut Job,
    peer: usize,
    case: &Case,
    streams: &mut [Stream<T>],
) -> Result<Vec<Option<String>>> {
    if case.verify && case.op == Op::Cswap {
        streams.iter_mut().filter_map(|stream| stream.outbound.as_mut()).try_for_each(swap_for_real)?;
    }
    // Also keeps each end's queues and memory until the other end is done with them.
    let posted: Vec<_> =
        streams.iter().map(|stream| stream.outbound.as_ref().map_or(0, |end| end.posted)).collect();
    let posted_by_peer = job.swap(peer, posted)?;
    let check_stream = |(stream, posted_by_peer): (&Stream<T>, u64)| {
        let ends = [&stream.outbound, &stream.inbound].into_iter().flatten().filter(|_| case.verify);
        ends.filter_map(|end| check_end(end, posted_by_peer, job.watch()).transpose()).next().transpose()
    };
    streams.iter().zip(posted_by_peer).map(check_stream).collect()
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
        _ if case.echoes() || is_target != (case.op == Op::Read) => check_slots(end, watch),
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
    for slot in end.stock.slots() {
        let mismatches = shifts
            .iter()
            .map(|&shift| payload.compare(window, slot, shift, watch))
            .collect::<Result<Option<Vec<_>>>>()?;
        // Of the payloads that the slot may hold, the one that it follows furthest is the one that was sent.
        if let Some(Mismatch { offset, found, expected }) =
            mismatches.into_iter().flatten().max_by_key(|mismatch| mismatch.offset)
        {
            return Ok(Some(format!("byte {offset} is {found:#04x}, and {expected:#04x} was sent")));
        }
    }
    Ok(None)
}
