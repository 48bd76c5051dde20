//! The protocols between GPUs, and the phases in which their kernels run the steps.

use fastrand::Rng;
use railgauge_transfer::Memory;

use super::tests::{random_call, random_layout};
use super::trainer_tests::{compiled_algorithms, program_in_place};
use super::*;
use crate::schedule::{Location, Phase, Task, TaskKind, phases};
use crate::{Datatype, Operator};

/// The steps that one task stands for.
fn steps_of(task: &Task, rank: usize) -> Vec<Step> {
    let (link, len) = (|peer| Link { peer, port: 0 }, task.len);
    let spans = |address: &Address| vec![Span { place: address.place, len }];
    let to = match (task.to, &task.from[..]) {
        (Some(Location::Message(peer)), []) => {
            return vec![Step::Post { link: link(peer), from: Vec::new() }];
        }
        (Some(Location::Message(peer)), [Location::Memory(from)]) => {
            return vec![Step::Post { link: link(peer), from: spans(from) }];
        }
        (None, &[Location::Message(peer)]) => {
            return vec![Step::Take { link: link(peer), to: Vec::new(), with: None }];
        }
        (Some(Location::Memory(to)), []) => {
            return vec![Step::Divide { place: to.place, len, divisor: task.divisor.unwrap() }];
        }
        (Some(Location::Memory(to)), _) => to,
        _ => panic!("the kernel cannot run {task:?}"),
    };
    let fetch = |operand, with| match (operand, with) {
        (Location::Message(peer), with) => Step::Take { link: link(peer), to: spans(&to), with },
        (Location::Memory(from), Some(with)) => Step::Reduce { from, with, to: to.place, len },
        (Location::Memory(from), None) => Step::Copy { from, to, len },
    };
    // The kernel reads all operands before it writes, so the second may be the target.
    let (first, others) = match task.from[..] {
        [first, Location::Memory(with), ..] if with.rank == rank => (fetch(first, Some(with.place)), 2),
        _ => (fetch(task.from[0], None), 1),
    };
    [first]
        .into_iter()
        .chain(task.from[others..].iter().map(|&operand| fetch(operand, Some(to.place))))
        .collect()
}

/// The program as the kernel has it, with the copies and reductions of each phase in a random order.
fn through_phases(program: Program, layout: &Layout, rank: usize, random: &mut Rng) -> Program {
    let mut steps = Vec::new();
    for phase in phases(&program.steps, layout, rank) {
        match phase {
            Phase::Proxy { steps: segment, .. } => steps.extend(segment),
            Phase::Tasks(mut tasks) => {
                if tasks[0].kind() == TaskKind::Move {
                    random.shuffle(&mut tasks);
                }
                steps.extend(tasks.iter().flat_map(|task| steps_of(task, rank)));
            }
        }
    }
    Program { steps, ..program }
}

#[test]
fn any_calls_are_right_in_the_phases_of_a_kernel() {
    let mut random = Rng::with_seed(5);
    let all = Vec::from_iter(compiled_algorithms().filter(|(_, it)| *it != Algorithm::NicForward));
    for (turn, ranks) in (2..=11).cycle().take(12 * all.len()).enumerate() {
        let layout = random_layout(&mut random, ranks).with_memory(Memory::Gpu(0));
        let [call, other] = [turn % all.len(), random.usize(..all.len())]
            .map(|index| random_call(&mut random, all[index].0, all[index].1, ranks));
        let calls = [call.clone(), call, other];
        let programs = calls.each_ref().map(|call| {
            let is_in_place = random.u8(..3) == 0;
            let program = |rank| {
                through_phases(program_in_place(call, &layout, rank, is_in_place), &layout, rank, &mut random)
            };
            Vec::from_iter((0..ranks).map(program))
        });
        prove(&layout, &calls, &programs, Opcode::MESSAGE)
            .unwrap_or_else(|fault| panic!("{fault}\non {layout:?}"));
    }
}

fn kinds(call: &Call, algorithm: Algorithm, rank: usize) -> Vec<(TaskKind, usize)> {
    let layout = Layout::regular(1, 8).unwrap().with_memory(Memory::Gpu(0));
    let kind = |phase| match phase {
        Phase::Tasks(tasks) => (tasks[0].kind(), tasks.len()),
        Phase::Proxy { .. } => panic!("one node needs no proxy"),
    };
    phases(&algorithm.program(call, &layout, rank).steps, &layout, rank).into_iter().map(kind).collect()
}

#[test]
fn one_shot_is_two_phases_with_no_signal_and_two_shot_reduces_in_one_task() {
    use TaskKind::*;
    let allreduce = |bytes| Call::allreduce(bytes, Datatype::F32, Operator::Sum);
    for rank in 0..8 {
        assert_eq!(kinds(&allreduce(1 << 10), Algorithm::Direct, rank), [(Send, 7), (Receive, 1)]);
        let two_shot = kinds(&allreduce(1 << 20), Algorithm::Split, rank);
        assert_eq!(Vec::from_iter(two_shot.into_iter().filter(|it| it.0 == Move)), [(Move, 1), (Move, 7)]);
    }
}

#[test]
fn payload_between_gpus_is_rejected_as_a_signal() {
    let call = Call::allgather(2 * MAX_EAGER_LEN).with_algorithm(Algorithm::DirectRead);
    let fault = |layout: &Layout| {
        let program = |rank| {
            let mut program = Algorithm::DirectRead.program(&call, layout, rank);
            program.extent[Space::Scratch as usize] = 8;
            let link = Link { peer: 1 - rank, port: 0 };
            let [from, to] =
                [Space::Input, Space::Scratch].map(|space| vec![Span { place: space.at(0), len: 8 }]);
            // The last two steps are the post and the take of "done".
            let done = program.steps.len() - 2..;
            program.steps.splice(done, [Step::Post { link, from }, Step::Take { link, to, with: None }]);
            program
        };
        prove(layout, std::slice::from_ref(&call), &[vec![program(0), program(1)]], Opcode::MESSAGE).err()
    };
    let on_host = Layout::regular(1, 2).unwrap();
    assert_eq!(fault(&on_host), None);
    assert!(fault(&on_host.with_memory(Memory::Gpu(0))).unwrap().contains("race"));
}

#[test]
fn a_kernel_goes_on_while_the_proxy_only_sends() {
    let layout = Layout::regular(2, 2).unwrap().with_memory(Memory::Gpu(0));
    let call = Call::allreduce(64 << 20, Datatype::F32, Operator::Sum);
    let all = phases(&Algorithm::LeadersPipelined.program(&call, &layout, 0).steps, &layout, 0);
    let segments = Vec::from_iter(all.iter().filter_map(|phase| match phase {
        Phase::Proxy { steps, is_awaited } => Some((steps, *is_awaited)),
        Phase::Tasks(_) => None,
    }));
    assert!(segments.last().unwrap().1 && segments.iter().any(|(_, is_awaited)| !is_awaited));
    for (steps, _) in segments.iter().filter(|(_, is_awaited)| !is_awaited) {
        assert!(steps.iter().all(|step| matches!(step, Step::Post { .. } | Step::Write { .. })), "{steps:?}");
    }
}
