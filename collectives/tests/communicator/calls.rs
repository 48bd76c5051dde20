//! Calls that succeed.

use std::alloc::{GlobalAlloc, System};
use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use railgauge_collectives::*;

use crate::trials::{run, run_in_place, trial};
use crate::{in_shared_memory, on_ranks, on_two_adapters, untuned};

fn every_algorithm(ranks: usize, options: impl Fn() -> Options + Sync, sizes: &[usize]) {
    on_ranks(ranks, |mut job| {
        let mut options = options();
        // In turn, so that the ends of many connections have different rails of their own.
        options.own_rail = job.rank() % options.adapters.len().max(1);
        let mut communicator = Communicator::new(&mut job, &options).unwrap();
        let (rank, layout) = (communicator.rank(), communicator.layout().clone());
        let room = sizes.iter().max().unwrap().next_multiple_of(4) * ranks;
        let mut buffers = [(); 2].map(|()| communicator.buffer(room).unwrap());
        for (&collective, &bytes) in
            Collective::ALL.iter().flat_map(|it| sizes.iter().map(move |bytes| (it, bytes)))
        {
            // Each run has other data than the one before, so that none can pass on what that left behind.
            let mut trials = [0, 1, 2, 3].map(|seed| trial(collective, bytes, seed, rank, ranks));
            let call = trials[0].call.clone();
            for &algorithm in Algorithm::ALL.iter().filter(|it| it.fits(&call, &layout).is_ok()) {
                trials.iter_mut().for_each(|trial| trial.call = trial.call.clone().with_algorithm(algorithm));
                run(&mut communicator, &trials[0], Some(&mut buffers));
                run(&mut communicator, &trials[1], None);
                if collective != Collective::Alltoallv {
                    run_in_place(&mut communicator, &trials[2], Some(&mut buffers[0]));
                    run_in_place(&mut communicator, &trials[3], None);
                }
            }
        }
        communicator.finish().unwrap();
        job.finish().unwrap();
    });
}

/// Rank after rank falls behind, while the others run as far ahead as they can.
fn with_a_lagging_rank(options: impl Fn() -> Options + Sync) {
    on_ranks(5, |mut job| {
        let mut communicator = Communicator::new(&mut job, &options()).unwrap();
        let (rank, mut random) = (communicator.rank(), Rng::with_seed(5));
        let mut buffers = [(); 2].map(|()| communicator.buffer(5 * 9000).unwrap());
        let draw = |_| {
            let collective = Collective::ALL[random.usize(..Collective::ALL.len())];
            let algorithms = collective.algorithms();
            (
                collective,
                algorithms[random.usize(..algorithms.len())],
                [3, 300, 9000][random.usize(..3)],
                random.bool(),
            )
        };
        let mut kinds: Vec<_> = (0..40).map(draw).collect();
        kinds.extend([(Collective::Broadcast, Algorithm::Binomial, 8, true); 30]);
        for (seed, &(collective, algorithm, bytes, is_own)) in
            kinds.iter().cycle().take(6 * kinds.len()).enumerate()
        {
            if seed % 9 == 0 && seed / kinds.len() == rank + 1 {
                std::thread::sleep(Duration::from_millis(3));
            }
            let mut trial = trial(collective, bytes, seed, rank, 5);
            trial.call = trial.call.with_algorithm(algorithm);
            run(&mut communicator, &trial, is_own.then_some(&mut buffers));
        }
        communicator.finish().unwrap();
        job.finish().unwrap();
    });
}

#[test]
fn every_algorithm_is_right_in_shared_memory() {
    every_algorithm(1, untuned, &[0, 5, 9000]);
    every_algorithm(2, untuned, &[0, 1, 56, 57, 448, 449, 4096, 4097, 300_001]);
    every_algorithm(7, || in_shared_memory(3), &[3, 20_001]);
}

#[test]
fn copies_past_the_cache_are_right() {
    on_ranks(2, |mut job| {
        let mut communicator = Communicator::new(&mut job, &untuned()).unwrap();
        let mut buffers = [(); 2].map(|()| communicator.buffer(20 << 20).unwrap());
        for collective in [Collective::Allgather, Collective::Allreduce] {
            let trial = trial(collective, (9 << 20) + 1, 0, communicator.rank(), 2);
            run(&mut communicator, &trial, Some(&mut buffers));
            run(&mut communicator, &trial, None);
        }
        communicator.finish().and_then(|()| job.finish()).unwrap();
    });
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn every_algorithm_is_right_between_nodes() {
    every_algorithm(7, || on_two_adapters(Paths::Mixed, 3), &[3, 1000, 40_001]);
    every_algorithm(3, || on_two_adapters(Paths::Adapters, 2), &[0, 4096, 300_001]);
}

#[test]
fn calls_stay_right_when_a_rank_lags_in_shared_memory() {
    with_a_lagging_rank(|| in_shared_memory(2));
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn calls_stay_right_when_a_rank_lags_between_nodes() {
    with_a_lagging_rank(|| on_two_adapters(Paths::Mixed, 2));
    with_a_lagging_rank(|| with_dc_beyond(0));
}

fn with_dc_beyond(max_connections: usize) -> Options {
    let mut options = on_two_adapters(Paths::Adapters, 2);
    options.max_connections = max_connections;
    options
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn a_call_with_too_many_connections_makes_its_new_ones_over_dc() {
    every_algorithm(5, || with_dc_beyond(2), &[3, 40_001]);
    on_ranks(6, |mut job| {
        let mut communicator = Communicator::new(&mut job, &with_dc_beyond(2)).unwrap();
        for (algorithm, counts) in [(Algorithm::Ring, "2, over_dc: 0"), (Algorithm::Direct, "5, over_dc: 3")]
        {
            let mut trial = trial(Collective::Allgather, 100, 1, communicator.rank(), 6);
            trial.call = trial.call.with_algorithm(algorithm);
            run(&mut communicator, &trial, None);
            assert!(format!("{communicator:?}").contains(counts), "{communicator:?}");
        }
        communicator.finish().and_then(|()| job.finish()).unwrap();
    });
}

#[test]
fn all_ranks_get_the_same_bits_from_sums_that_round() {
    let sums = on_ranks(6, |mut job| {
        let mut communicator = Communicator::new(&mut job, &in_shared_memory(4)).unwrap();
        let mut random = Rng::with_seed(communicator.rank() as u64);
        let input = Vec::from_iter((0..3001).map(|_| half::bf16::from_f32(random.f32() * 100.0 - 50.0)));
        let sum = |&algorithm: &Algorithm| {
            let call =
                Call::allreduce(2 * input.len(), Datatype::Bf16, Operator::Sum).with_algorithm(algorithm);
            let mut output = input.clone();
            communicator.run(&call, &input[..], &mut output[..]).unwrap();
            Vec::from_iter(output.into_iter().map(half::bf16::to_bits))
        };
        let sums: Vec<_> = Collective::Allreduce.algorithms().iter().map(sum).collect();
        communicator.finish().and_then(|()| job.finish()).unwrap();
        sums
    });
    assert!(sums.iter().all(|own| *own == sums[0]));
    assert!(sums[0].iter().any(|sum| *sum != sums[0][0]), "the order should matter to these sums");
}

#[test]
fn a_call_connects_only_to_the_peers_that_it_uses() {
    let connections = on_ranks(8, |mut job| {
        let mut communicator = Communicator::new(&mut job, &untuned()).unwrap();
        let counts = [Algorithm::Ring, Algorithm::Bruck, Algorithm::Direct].map(|algorithm| {
            communicator
                .run(&Call::allgather(1).with_algorithm(algorithm), &[0_u8][..], &mut [0_u8; 8][..])
                .unwrap();
            communicator.connections()
        });
        communicator.finish().and_then(|()| job.finish()).unwrap();
        counts
    });
    assert_eq!(connections, [[2, 5, 7]; 8]);
}

#[test]
fn rank_0s_tuning_chooses_for_all() {
    let choices = on_ranks(2, |mut job| {
        let (mut options, mut tuning) = (untuned(), Tuning::default());
        let algorithm = [Algorithm::Ring, Algorithm::Bruck][job.rank()];
        tuning
            .record(&Layout::regular(1, 2).unwrap(), &Call::allgather(1), Buffers::Slices, algorithm)
            .unwrap();
        options.tuning = Some(tuning);
        let mut communicator = Communicator::new(&mut job, &options).unwrap();
        let calls =
            [Call::allgather(2), Call::allgather(2).with_algorithm(Algorithm::Leader), Call::allgather(999)];
        let choices = calls.map(|call| {
            let (input, mut output) = (vec![0_u8; call.input_len(0, 2)], vec![0_u8; call.output_len(2)]);
            communicator.run(&call, &input[..], &mut output[..]).map(|it| (it.algorithm, it.chooser)).unwrap()
        });
        communicator.finish().and_then(|()| job.finish()).unwrap();
        choices
    });
    let expected = [
        (Algorithm::Ring, Chooser::Tuning),
        (Algorithm::Leader, Chooser::Caller),
        (Algorithm::Direct, Chooser::Model),
    ];
    assert_eq!(choices, [expected; 2]);
}

#[test]
fn a_started_call_returns_before_its_peer_has_begun() {
    let gate = std::sync::Barrier::new(2);
    on_ranks(2, |mut job| {
        let mut communicator = Communicator::new(&mut job, &untuned()).unwrap();
        let (rank, call, mut output) = (communicator.rank(), Call::allgather(4), [0; 2]);
        communicator.run(&call, &[0][..], &mut output[..]).unwrap();
        let input = [rank as i32 + 1];
        if rank == 1 {
            gate.wait();
        }
        let mut pending = communicator.start(&call, &input[..], &mut output[..]).unwrap();
        if rank == 0 {
            assert!(!pending.poll().unwrap());
            gate.wait();
        }
        drop(pending);
        assert_eq!(output, [1, 2]);
        communicator.finish().and_then(|()| job.finish()).unwrap();
    });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: std::alloc::Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn a_compiled_call_allocates_nothing() {
    let allocations = on_ranks(3, |mut job| {
        let mut communicator = Communicator::new(&mut job, &on_two_adapters(Paths::Mixed, 2)).unwrap();
        let [input, mut output] = [(); 2].map(|()| communicator.buffer(300_000).unwrap());
        let calls = [
            Call::allgather(8),
            Call::allgather(100_000),
            Call::allreduce(8000, Datatype::F16, Operator::Max),
        ];
        let counts = [1, 30].map(|repeats| {
            for call in calls.iter().cycle().take(repeats * calls.len()) {
                communicator.barrier().and_then(|()| communicator.run(call, &input, &mut output)).unwrap();
            }
            ALLOCATIONS.get()
        });
        communicator.finish().and_then(|()| job.finish()).unwrap();
        counts[1] - counts[0]
    });
    assert_eq!(allocations, [0; 3]);
}
