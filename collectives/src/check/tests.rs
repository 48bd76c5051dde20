use fastrand::Rng;
use railgauge_transfer::Memory;

use super::*;
use crate::schedule::Detail;
use crate::thresholds::{PACK_BELOW, PIPELINE_SLICE, STRIPE_FROM};
use crate::{Datatype, Operator, Paths};

pub(super) fn random_layout(random: &mut Rng, ranks: usize) -> Layout {
    let width = random.usize(1..=ranks.min(6));
    let layout = match random.u8(..4) {
        0 => Layout::new((0..ranks).map(|_| random.usize(..width))),
        1 => Layout::new((0..ranks).map(|rank| rank % width)),
        _ => Layout::new((0..ranks).map(|rank| rank / width)),
    };
    let paths =
        [Paths::Mixed, Paths::Mixed, Paths::Mixed, Paths::SharedMemory, Paths::Adapters][random.usize(..5)];
    let memory = if random.u8(..5) == 0 { Memory::Gpu(0) } else { Memory::Host };
    let layout = layout.unwrap().with_paths(paths).with_adapters(random.usize(1..=3)).with_memory(memory);
    layout.with_own_rails((0..ranks).map(|_| random.usize(..3)).collect())
}

pub(super) fn random_size(random: &mut Rng) -> usize {
    let edges =
        [0, 1, 64, 1000, MAX_EAGER_LEN / 2, MAX_EAGER_LEN, PACK_BELOW, STRIPE_FROM, 3 * PIPELINE_SLICE];
    (edges[random.usize(..edges.len())] + random.usize(..3)).saturating_sub(1)
}

pub(super) fn random_call(
    random: &mut Rng,
    collective: Collective,
    algorithm: Algorithm,
    ranks: usize,
) -> Call {
    let (bytes, datatype) = (random_size(random), Datatype::ALL[random.usize(..Datatype::ALL.len())]);
    let elements = bytes.next_multiple_of(datatype.size());
    let (operator, root) = ([Operator::Sum, Operator::Avg][random.usize(..2)], random.usize(..ranks));
    let mut uneven = || Vec::from_iter((0..ranks).map(|_| random_size(random).min(4 * bytes)));
    let call = match collective {
        Collective::Allgather => Call::allgather(bytes),
        Collective::Allgatherv => Call::allgatherv(&uneven()),
        Collective::Allreduce => Call::allreduce(elements, datatype, operator),
        Collective::ReduceScatter => Call::reduce_scatter(elements, datatype, operator),
        Collective::Broadcast => Call::broadcast(bytes, root),
        Collective::Reduce => Call::reduce(elements, datatype, operator, root),
        Collective::Gather => Call::gather(bytes, root),
        Collective::Alltoallv => Call::alltoallv(&uneven(), &uneven()),
        Collective::SendReceive if ranks == 1 => Call::barrier(),
        Collective::SendReceive => {
            Call::send_receive(3 * bytes, root, (root + random.usize(1..ranks)) % ranks)
        }
        Collective::Alltoall => Call::alltoall(bytes),
        Collective::Barrier => Call::barrier(),
    };
    let call = call.with_algorithm(algorithm).on_slices(random.bool());
    call.with_ports(random.usize(1..=5)).with_leaders(random.usize(1..=4))
}

pub(super) fn every_algorithm() -> Vec<(Collective, Algorithm)> {
    let of = |&collective: &Collective| {
        Algorithm::ALL
            .iter()
            .filter(move |&&algorithm| collective.has(algorithm))
            .map(move |&it| (collective, it))
    };
    Collective::ALL.iter().flat_map(of).collect()
}

#[test]
fn every_algorithm_is_right_on_random_layouts_twice_in_a_row() {
    let mut random = Rng::with_seed(1);
    for (collective, algorithm) in every_algorithm() {
        let mut proved = 0;
        for ranks in (1..=9).cycle().take(108).chain(10..=18).chain([27, 33]) {
            let layout = random_layout(&mut random, ranks);
            let call = random_call(&mut random, collective, algorithm, ranks);
            if algorithm == Algorithm::NicForward && algorithm.fits(&call, &layout).is_err() {
                continue;
            }
            check(&layout, &[call.clone(), call]).unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
            proved += 1;
        }
        assert!(proved >= 10, "{collective} by {algorithm} was proved on {proved} layouts");
    }
}

#[test]
fn any_calls_may_follow_each_other_with_no_barrier() {
    let (mut random, all) = (Rng::with_seed(2), every_algorithm());
    for ranks in (2..=9).cycle().take(160) {
        let layout = random_layout(&mut random, ranks);
        let draw = |_| {
            let (collective, algorithm) = all[random.usize(..all.len())];
            let call = random_call(&mut random, collective, algorithm, ranks);
            algorithm.fits(&call, &layout).is_ok().then_some(call)
        };
        let calls: Vec<_> = (0..10).filter_map(draw).collect();
        check(&layout, &calls).unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
    }
}

#[test]
fn slices_within_a_node_are_bounced_and_never_exposed() {
    let mut random = Rng::with_seed(3);
    let bounced = [Algorithm::Direct, Algorithm::Split, Algorithm::Pairwise, Algorithm::Binomial];
    for (collective, algorithm) in every_algorithm().into_iter().filter(|(_, it)| bounced.contains(it)) {
        if matches!(collective, Collective::Reduce | Collective::Gather) && algorithm != Algorithm::Direct {
            continue;
        }
        for ranks in (1..=7).cycle().take(28) {
            let layout = Layout::regular(1, ranks).unwrap();
            let call = random_call(&mut random, collective, algorithm, ranks).on_slices(true);
            check(&layout, &[call.clone(), call.clone()])
                .unwrap_or_else(|fault| panic!("{fault} on {ranks}"));
            if call.bytes > ranks * MAX_EAGER_LEN {
                let is_exposed = algorithm.program(&call, &layout, ranks - 1).is_exposed;
                assert!(!is_exposed[Space::Input as usize] && !is_exposed[Space::Output as usize], "{call}");
            }
        }
    }
}

#[test]
fn the_pipelined_allreduce_is_right_with_many_slices() {
    let mut random = Rng::with_seed(4);
    for ranks in (2..=9).cycle().take(24) {
        let (layout, bytes) = (random_layout(&mut random, ranks), 4 << random.usize(12..22));
        let call = Call::allreduce(bytes + 4 * random.usize(..99), Datatype::F32, Operator::Sum);
        let call = call.with_algorithm(Algorithm::LeadersPipelined);
        check(&layout, &[call.clone(), call]).unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
    }
}

#[test]
fn a_gpu_is_flushed_once_for_a_round_and_before_its_reductions() {
    let layout = Layout::regular(5, 1).unwrap().with_adapters(8).with_memory(Memory::Gpu(0));
    let call = Call::allreduce(1 << 20, Datatype::F32, Operator::Sum);
    let steps = Algorithm::Direct.program(&call, &layout, 0).steps;
    let flushes = Vec::from_iter((0..steps.len()).filter(|&at| matches!(steps[at], Step::Acquire { .. })));
    assert_eq!(flushes.len(), 1);
    let (before, after) = steps.split_at(flushes[0] + 1);
    assert!(!before.iter().any(|step| matches!(step, Step::Reduce { .. })));
    assert!(after[..4].iter().all(|step| matches!(step, Step::Reduce { .. })), "{after:?}");
    assert!(!after.iter().any(|step| matches!(step, Step::Take { .. })));
}

#[test]
fn a_root_may_run_further_ahead_than_a_ring_is_long() {
    let calls = vec![Call::broadcast(8, 1).with_algorithm(Algorithm::Binomial); 3 * SLOTS];
    check(&Layout::regular(2, 2).unwrap(), &calls).unwrap();
}

/// What the checker says of two calls after `damage` to each rank's steps.
pub(super) fn fault_after(
    layout: &Layout,
    call: Call,
    damage: impl Fn(usize, &mut Vec<Step>),
) -> Option<String> {
    let program = |rank| {
        let mut program = call.algorithm.unwrap().program(&call, layout, rank);
        damage(rank, &mut program.steps);
        program
    };
    let programs: Vec<_> = (0..layout.ranks()).map(program).collect();
    prove(layout, &[call.clone(), call], &[programs.clone(), programs], Opcode::MESSAGE).err()
}

#[track_caller]
fn assert_caught(expected: &str, layout: &Layout, call: Call, damage: impl Fn(usize, &mut Vec<Step>)) {
    assert_eq!(fault_after(layout, call.clone(), |_, _| {}), None);
    let fault = fault_after(layout, call, damage).expect("the damage went unnoticed");
    assert!(fault.contains(expected), "{fault}");
}

#[test]
fn each_kind_of_fault_is_caught() {
    let (near, far) = (Layout::regular(1, 2).unwrap(), Layout::regular(2, 1).unwrap());
    let allgather = |bytes, algorithm| Call::allgather(bytes).with_algorithm(algorithm);
    let large = 2 * MAX_EAGER_LEN;

    // With no "done", a rank's caller rewrites an input that its peer is still reading.
    assert_caught("race", &near, allgather(large, Algorithm::DirectRead), |_, steps| {
        steps.truncate(steps.len() - 2)
    });
    // With no "clear", a rank writes into the output of a call that its peer has not begun.
    assert_caught("race", &near, allgather(large, Algorithm::Direct), |_, steps| _ = steps.drain(..2));
    assert_caught("race", &far, allgather(large, Algorithm::Direct), |_, steps| {
        steps.retain(|step| !matches!(step, Step::Flush { .. }));
    });
    assert_caught("deadlock", &near, allgather(8, Algorithm::Direct), |_, steps| steps.reverse());
    assert_caught("deadlock", &near, Call::barrier().with_algorithm(Algorithm::Direct), |_, steps| {
        *steps = steps.iter().flat_map(|step| vec![step.clone(); SLOTS]).collect();
    });
    for (offset, expected) in [(0, "wrong data"), (9, "reaches past")] {
        assert_caught(expected, &near, allgather(8, Algorithm::Direct), |_, steps| {
            for step in steps {
                if let Step::Take { to, .. } = step {
                    to[0].place.offset = offset;
                }
            }
        });
    }

    let three = Layout::regular(1, 3).unwrap();
    let allreduce = Call::allreduce(large, Datatype::F32, Operator::Sum).with_algorithm(Algorithm::Direct);
    let reductions = |steps: &[Step]| {
        Vec::from_iter((0..steps.len()).filter(|&at| matches!(steps[at], Step::Reduce { .. })))
    };
    assert_caught("wrong data", &three, allreduce.clone(), |_, steps| {
        let last = *reductions(steps).last().unwrap();
        steps.insert(last, steps[last].clone());
    });
    assert_caught("another order", &three, allreduce, |rank, steps| {
        for at in reductions(steps).into_iter().filter(|_| rank == 0) {
            let Step::Reduce { from, .. } = &mut steps[at] else { unreachable!() };
            from.rank = 3 - from.rank;
        }
    });
    let barrier = Call::barrier().with_algorithm(Algorithm::Dissemination);
    assert_caught("before all have entered", &three, barrier, |_, steps| steps.truncate(2));
}

#[test]
fn a_plain_write_is_rejected_as_a_signal_between_nodes() {
    let fault = |layout: &Layout, bytes, signal| {
        let call = Call::allgather(bytes).with_algorithm(Algorithm::Ring);
        let programs = Vec::from_iter((0..3).map(|rank| Algorithm::Ring.program(&call, layout, rank)));
        prove(layout, &[call], &[programs], signal).err()
    };
    let (one_node, three_nodes) = (Layout::regular(1, 3).unwrap(), Layout::regular(3, 1).unwrap());
    for (bytes, expected) in
        [(8, "before all of its bytes have landed"), (2 * MAX_EAGER_LEN, "may be written")]
    {
        assert_eq!(fault(&three_nodes, bytes, Opcode::WriteWithImmediate), None);
        assert_eq!(fault(&one_node, bytes, Opcode::Write), None);
        let found = fault(&three_nodes, bytes, Opcode::Write).expect("the plain write was accepted");
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn no_step_can_be_left_out_unnoticed() {
    let layout = Layout::new([0, 0, 1, 1, 1]).unwrap();
    let large = 2 * PACK_BELOW;
    for call in [
        Call::allgather(large).with_algorithm(Algorithm::AllLeaders),
        Call::allreduce(5 * large, Datatype::I64, Operator::Max).with_algorithm(Algorithm::Ring),
        Call::alltoall(8).with_algorithm(Algorithm::Bruck),
    ] {
        for rank in 0..layout.ranks() {
            for (index, step) in
                call.algorithm.unwrap().program(&call, &layout, rank).steps.iter().enumerate()
            {
                // A flush may be implied by a later message, and an acquire does nothing on the host.
                if !matches!(step, Step::Flush { .. } | Step::Acquire { .. }) {
                    let leave_out =
                        |at: usize, steps: &mut Vec<Step>| _ = (at == rank).then(|| steps.remove(index));
                    assert!(fault_after(&layout, call.clone(), leave_out).is_some(), "{call}: {step:?}");
                }
            }
        }
    }
}

#[test]
fn schedules_use_the_connections_that_their_algorithms_promise() {
    let layout = Layout::regular(16, 4).unwrap().with_adapters(2);
    let far_links = |algorithm: Algorithm, rank| {
        let links = algorithm.program(&Call::allgather(1 << 20), &layout, rank).links;
        Vec::from_iter(
            links.into_iter().filter(|link| !layout.are_near(rank, link.peer)).map(|it| (it.peer, it.port)),
        )
    };
    assert_eq!(far_links(Algorithm::Ring, 4), [(3, 0)]);
    assert_eq!(far_links(Algorithm::Striped, 4), [(0, 0), (0, 1), (8, 0), (8, 1)]);
    assert_eq!(far_links(Algorithm::AllLeadersRing, 5), [(1, 0), (9, 0)]);
    let drivers = |algorithm| Vec::from_iter((0..4).filter(|&rank| !far_links(algorithm, rank).is_empty()));
    assert_eq!(drivers(Algorithm::Leader), [0]);
    assert_eq!(drivers(Algorithm::MultiLeader), [0, 2]);
    assert_eq!(drivers(Algorithm::AllLeaders), [0, 1, 2, 3]);
    for algorithm in [Algorithm::MultiportBruck, Algorithm::MultiportExchange] {
        assert_eq!(algorithm.rounds(&Call::allgather(8), &layout, 0, Detail::Exact).len(), 3);
        assert!((0..3).all(|port| far_links(algorithm, 0).iter().any(|link| link.1 == port)));
    }
}
