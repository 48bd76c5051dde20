//! Calls in place, averages, and streams.

use fastrand::Rng;
use railgauge_transfer::Memory;

use super::tests::{every_algorithm, fault_after, random_call, random_layout, random_size};
use super::*;
use crate::schedule::chunk_len;
use crate::thresholds::STREAM_SLOTS;
use crate::{Datatype, Operator};

pub(super) fn compiled_algorithms() -> impl Iterator<Item = (Collective, Algorithm)> {
    every_algorithm()
        .into_iter()
        .filter(|(it, _)| !matches!(it, Collective::Alltoallv | Collective::SendReceive))
}

pub(super) fn program_in_place(call: &Call, layout: &Layout, rank: usize, is_in_place: bool) -> Program {
    let mut program = call.algorithm.unwrap().program(call, layout, rank);
    let input = call.input_in_place(rank, layout.ranks());
    if is_in_place && !input.is_empty() {
        program.make_in_place(rank, input);
    }
    program
}

#[test]
fn every_algorithm_is_right_in_place_whichever_ranks_stage_their_operand() {
    let mut random = Rng::with_seed(11);
    for (collective, algorithm) in compiled_algorithms() {
        for ranks in (1..=9).cycle().take(63) {
            let layout = random_layout(&mut random, ranks);
            let call = random_call(&mut random, collective, algorithm, ranks);
            if algorithm.fits(&call, &layout).is_err() {
                continue;
            }
            // A rank that stages its operand runs the program as it is.
            let programs = Vec::from_iter(
                (0..ranks).map(|rank| program_in_place(&call, &layout, rank, random.u8(..4) > 0)),
            );
            prove(&layout, &[call.clone(), call], &[programs.clone(), programs], Opcode::MESSAGE)
                .unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
        }
    }
}

#[test]
fn an_allreduce_in_place_saves_only_what_it_overwrites_too_early() {
    const LEN: usize = 1 << 20;
    let layout = Layout::regular(1, 4).unwrap();
    let call =
        Call::allreduce(LEN, Datatype::F32, Operator::Sum).with_algorithm(Algorithm::Split).on_slices(true);
    let mut programs = Vec::from_iter((0..4).map(|rank| program_in_place(&call, &layout, rank, true)));
    let saved = |program: &Program| match program.steps[0] {
        Step::Copy { to, len, .. } if to.place.space == Space::Input => len,
        _ => 0,
    };
    assert_eq!(Vec::from_iter(programs.iter().map(saved)), [0, 0, LEN / 4, LEN / 4]);

    programs[3].steps.remove(0);
    let fault = prove(&layout, &[call], &[programs], Opcode::MESSAGE).unwrap_err();
    assert!(fault.contains("wrong data"), "{fault}");
}

#[test]
fn an_average_has_to_be_divided_once_and_after_the_peers_have_read_the_sums() {
    let layout = Layout::regular(1, 3).unwrap();
    let call = Call::allreduce(1 << 16, Datatype::F32, Operator::Avg).with_algorithm(Algorithm::SplitRead);
    let fault = |damage: fn(&mut Vec<Step>)| fault_after(&layout, call.clone(), |_, steps| damage(steps));
    assert_eq!(fault(|_| {}), None);
    assert!(fault(|steps| _ = steps.pop()).unwrap().contains("wrong data"));
    assert!(fault(|steps| steps.extend(steps.last().cloned())).unwrap().contains("wrong data"));
    let before_the_last_signal = |steps: &mut Vec<Step>| {
        let last = steps.len() - 1;
        steps.swap(last - 1, last);
    };
    assert!(fault(before_the_last_signal).unwrap().contains("race"));
}

#[test]
fn alltoallv_is_right_with_other_sizes_on_each_rank_and_in_each_call() {
    let mut random = Rng::with_seed(12);
    for ranks in (1..=7).cycle().take(70) {
        let layout = random_layout(&mut random, ranks);
        let all_slots = STREAM_SLOTS * chunk_len(Collective::Alltoallv, &layout);
        let mut draw = |_| {
            let mut size = |_| random_size(&mut random) + all_slots * random.usize(..5).saturating_sub(2);
            let sizes = Vec::from_iter((0..ranks * ranks).map(&mut size));
            let of_rank = |rank: usize| {
                let received = Vec::from_iter((0..ranks).map(|from| sizes[from * ranks + rank]));
                Call::alltoallv(&sizes[rank * ranks..][..ranks], &received)
            };
            Vec::from_iter((0..ranks).map(of_rank))
        };
        let calls = Vec::from_iter((0..3).map(&mut draw));
        let programs = |calls: &Vec<Call>| {
            calls.iter().enumerate().map(|(rank, call)| Program::of_streams(call, &layout, rank)).collect()
        };
        prove_each(&layout, &calls, &Vec::from_iter(calls.iter().map(programs)), Opcode::MESSAGE)
            .unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
    }
}

#[test]
fn no_step_of_a_stream_can_be_left_out_and_its_signals_have_to_be_ordered() {
    let (near, far) = (Layout::regular(1, 2).unwrap(), Layout::regular(2, 1).unwrap());
    for layout in [near, far.clone().with_memory(Memory::Gpu(0)), far] {
        let bytes = (STREAM_SLOTS + 2) * chunk_len(Collective::SendReceive, &layout) + 5;
        let call = Call::send_receive(bytes, 1, 0).with_algorithm(Algorithm::Direct);
        assert_eq!(fault_after(&layout, call.clone(), |_, _| {}), None);
        let programs = Vec::from_iter((0..2).map(|rank| Program::of_streams(&call, &layout, rank)));
        for (rank, program) in programs.iter().enumerate() {
            for (index, step) in program.steps.iter().enumerate() {
                let leave_out =
                    |at: usize, steps: &mut Vec<Step>| _ = (at == rank).then(|| steps.remove(index));
                assert!(fault_after(&layout, call.clone(), leave_out).is_some(), "{step:?}");
            }
        }
        let with_plain_writes = prove(&layout, &[call], &[programs], Opcode::Write);
        assert_eq!(with_plain_writes.is_err(), layout.nodes() == 2);
    }
}
