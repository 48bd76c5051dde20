//! The kernel with eight ranks in one grid. Those tests that are ignored need a GPU, or the stand-in for one.

use std::process::{Command, Output};

use railgauge_transfer::Gpu;

use super::OneGrid;
use crate::reduce::{awkward_bytes, divide, kernel};
use crate::{Algorithm, Call, Collective, Datatype, Operator};

const RANKS: usize = 8;

/// What `rank` should get. A reduction adds in the order of the ranks.
fn expected(call: &Call, inputs: &[Vec<u8>], rank: usize) -> Vec<u8> {
    let block = rank * call.bytes..(rank + 1) * call.bytes;
    let reduced = || {
        let (datatype, operator) = call.reduction.unwrap();
        let mut result = inputs[0].clone();
        let (to, len) = (result.as_mut_ptr(), result.len());
        // SAFETY: all inputs have that length.
        inputs[1..]
            .iter()
            .for_each(|input| unsafe { kernel(datatype, operator)(input.as_ptr(), to, to, len) });
        if call.is_average() {
            // SAFETY: the result has that length.
            unsafe { divide(datatype, to, len, inputs.len() as u32) };
        }
        result
    };
    match call.collective {
        _ if !call.has_output(rank) => Vec::new(),
        Collective::Allgather | Collective::Allgatherv | Collective::Gather => inputs.concat(),
        Collective::Allreduce | Collective::Reduce => reduced(),
        Collective::ReduceScatter => reduced()[block].to_vec(),
        Collective::Broadcast => inputs[call.root].clone(),
        Collective::Alltoall => inputs.iter().flat_map(|input| &input[block.clone()]).copied().collect(),
        Collective::Barrier => Vec::new(),
        Collective::Alltoallv | Collective::SendReceive => unreachable!("no kernel runs a stream"),
    }
}

/// Runs the calls in one launch, twice, with new data each time.
fn assert_right(ranks: usize, calls: &[Call]) {
    let (gpu, mut random) = (Gpu::open(0).unwrap(), fastrand::Rng::with_seed(7));
    let (mut grid, mut stream) = (OneGrid::new(gpu, ranks, calls, true).unwrap(), gpu.stream().unwrap());
    for _ in 0..2 {
        let mut all_inputs = Vec::new();
        for (number, call) in calls.iter().enumerate() {
            let is_broadcast = call.collective == Collective::Broadcast;
            let len = |rank| if is_broadcast { call.bytes } else { call.input_len(rank, ranks) };
            let inputs = Vec::from_iter((0..ranks).map(|rank| awkward_bytes(&mut random, len(rank))));
            (0..ranks).for_each(|rank| grid.give(number, rank, &inputs[rank]).unwrap());
            all_inputs.push(inputs);
        }
        grid.run(&mut stream, 1).unwrap();
        for (number, (call, inputs)) in calls.iter().zip(&all_inputs).enumerate() {
            for rank in 0..ranks {
                let mut output = vec![0; call.result_len(rank, ranks)];
                grid.get(number, rank, &mut output).unwrap();
                assert!(output == expected(call, inputs, rank), "{call} on rank {rank}");
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in` runs it"]
fn any_gpu_runs_every_algorithm_in_one_grid() {
    let mut calls = Vec::new();
    for &collective in Collective::ALL {
        for &algorithm in collective.algorithms() {
            for bytes in [12, 4100] {
                let call = match collective {
                    Collective::Allgather => Call::allgather(bytes + 1),
                    Collective::Allgatherv => {
                        Call::allgatherv(&Vec::from_iter((0..RANKS).map(|rank| rank % 3 * bytes)))
                    }
                    // Sums of integers are the same in any order.
                    Collective::Allreduce => Call::allreduce(RANKS * bytes, Datatype::I32, Operator::Sum),
                    Collective::ReduceScatter => Call::reduce_scatter(bytes, Datatype::I32, Operator::Sum),
                    Collective::Broadcast => Call::broadcast(bytes, 3),
                    Collective::Alltoall => Call::alltoall(bytes),
                    Collective::Barrier => Call::barrier(),
                    Collective::Reduce => Call::reduce(RANKS * bytes, Datatype::I32, Operator::Avg, 5),
                    Collective::Gather => Call::gather(bytes + 1, 6),
                    Collective::Alltoallv | Collective::SendReceive => continue,
                };
                calls.push(call.with_algorithm(algorithm));
            }
        }
    }
    // The operands of all would not fit the stand-in's memory at once.
    calls.chunks(calls.len().div_ceil(2)).for_each(|half| assert_right(RANKS, half));
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in` runs it"]
fn any_gpu_reduces_to_the_bits_of_the_host_in_one_shot_and_in_two() {
    let mut calls = Vec::new();
    for &datatype in Datatype::ALL {
        for &operator in Operator::ALL {
            let allreduce = |elements: usize| Call::allreduce(elements * datatype.size(), datatype, operator);
            calls.push(allreduce(131).with_algorithm(Algorithm::Direct));
            calls.push(allreduce(20_011).with_algorithm(Algorithm::Split));
        }
    }
    assert_right(RANKS, &calls);
    // A division by three has to round, unlike one by eight.
    calls.retain(Call::is_average);
    assert_right(3, &calls);
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in` runs it"]
fn any_gpu_keeps_each_protocol_in_order() {
    // The root runs further ahead than a link has slots.
    let mut calls = vec![Call::broadcast(300, 1).with_algorithm(Algorithm::Binomial); 20];
    let allreduce =
        |bytes, algorithm| Call::allreduce(bytes, Datatype::F32, Operator::Sum).with_algorithm(algorithm);
    for _ in 0..2 {
        calls.extend([allreduce(1024, Algorithm::Direct), allreduce(9000, Algorithm::Direct)]);
        calls.extend([allreduce(1024, Algorithm::Split), allreduce(40_000, Algorithm::Split)]);
        calls.push(Call::allgather(5001).with_algorithm(Algorithm::DirectRead));
    }
    assert_right(3, &calls);
}

fn on_the_stand_in_with(variables: &[(&str, &str)], filter: &str) -> Output {
    let mut refgpu = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refgpu"));
    refgpu.env("REFGPU_SMS", "16").envs(variables.iter().copied()).arg(std::env::current_exe().unwrap());
    refgpu
        .args(["--ignored", "--test-threads=1", &format!("executor::gpu::tests::{filter}")])
        .output()
        .unwrap()
}

#[test]
fn on_the_stand_in() {
    let output = on_the_stand_in_with(&[], "any_gpu");
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 3 passed"), "{output:?}");
}

#[test]
fn thread_sanitizer_finds_no_race_unless_a_fence_is_taken_out() {
    let sanitized =
        |edit| on_the_stand_in_with(&[("REFGPU_SANITIZE", "1"), ("REFGPU_EDIT", edit)], "any_gpu_keeps");
    let output = sanitized("");
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    for edit in
        ["s/store_release(&slot/store_relaxed(\\&slot/", "s/store_release(assigned/store_relaxed(assigned/"]
    {
        assert_eq!(sanitized(edit).status.code(), Some(66), "{edit}");
    }
}
