//! The calls that compile nothing: send, receive and alltoallv.

use std::sync::Barrier;
use std::time::Duration;

use fastrand::Rng;
use railgauge_collectives::*;
use railgauge_transfer::{Error, ErrorKind, Result};

use crate::cache::count;
use crate::trials::random_bytes;
use crate::{in_nodes_of_two, on_communicators, on_ranks_with_timeout, untuned};

/// The edges of the eager limit, of a chunk, and of all slots.
const SIZES: [usize; 9] = [0, 1, 449, 4096, 4097, 128 << 10, (128 << 10) + 1, (512 << 10) + 7, 1_500_001];

/// Ranks 1 to 3 pass messages while rank 0, through which they connect, makes no call.
fn pipeline(options: impl Fn() -> Options + Sync) {
    let is_over = Barrier::new(4);
    let connections = on_communicators(4, options, |communicator| {
        let rank = communicator.rank();
        // There are more short messages in a row than a ring has slots.
        let sizes = SIZES.into_iter().chain(1..30).enumerate().filter(|_| rank > 0);
        for (seed, len) in sizes {
            let expected = random_bytes(seed, len);
            let mut message = if rank == 1 { expected.clone() } else { vec![0; len] };
            if rank > 1 {
                communicator.receive(&mut message, rank - 1).unwrap();
            }
            if rank < 3 {
                communicator.send(&message, rank + 1).unwrap();
            }
            assert!(message == expected, "rank {rank} got wrong data in {len} bytes");
        }
        is_over.wait();
        assert_eq!(count(communicator, "compilations"), 0);
        communicator.connections()
    });
    assert_eq!(connections, [0, 1, 2, 1]);
}

#[test]
fn messages_involve_only_their_two_ranks_in_shared_memory() {
    pipeline(untuned);
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn messages_involve_only_their_two_ranks_between_nodes() {
    pipeline(in_nodes_of_two);
}

/// Each rank learns by an alltoall how many tokens it will get, as experts do, and then gets them.
pub fn route_tokens(communicator: &mut Communicator, seed: usize, longest: usize) {
    let (rank, ranks) = (communicator.rank(), communicator.layout().ranks());
    let tokens = |from: usize, to: usize| {
        let mut random = Rng::with_seed(((seed * ranks + from) * ranks + to) as u64);
        let most = [0, 50, 3000, longest][random.usize(..4)];
        Vec::from_iter((0..random.usize(..=most)).map(|_| random.i32(..)))
    };
    let blocks = Vec::from_iter((0..ranks).map(|to| tokens(rank, to)));
    let mut counts = vec![0; ranks];
    communicator.alltoall(&Vec::from_iter(blocks.iter().map(|it| it.len() as i64)), &mut counts).unwrap();
    let sent = Vec::from_iter(blocks.iter().map(Vec::len));
    let received = Vec::from_iter(counts.into_iter().map(|count| count as usize));
    let mut output = vec![0; received.iter().sum()];
    communicator.alltoallv(&blocks.concat(), &sent, &mut output, &received).unwrap();
    assert!(
        output == Vec::from_iter((0..ranks).flat_map(|from| tokens(from, rank))),
        "rank {rank}, seed {seed}"
    );
}

fn experts(options: impl Fn() -> Options + Sync) {
    on_communicators(5, options, |communicator| {
        (0..12).for_each(|seed| route_tokens(communicator, seed, 200_000));
        assert_eq!(count(communicator, "compilations"), 1, "only the alltoall of the counts is compiled");
    });
}

#[test]
fn alltoallv_takes_new_sizes_in_each_call_in_shared_memory() {
    experts(untuned);
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn alltoallv_takes_new_sizes_in_each_call_between_nodes() {
    experts(in_nodes_of_two);
}

/// The first error of each of two ranks, which go on with a barrier. No rank leaves before both have theirs.
fn errors_of(seconds: u64, work: impl Fn(&mut Communicator) -> Result<()> + Sync) -> Vec<Error> {
    let both_have_failed = Barrier::new(2);
    on_ranks_with_timeout(2, Duration::from_secs(seconds), |job| {
        let mut communicator = Communicator::from_job(job, &untuned()).unwrap();
        let error = work(&mut communicator).and_then(|()| communicator.barrier()).unwrap_err();
        both_have_failed.wait();
        error
    })
}

#[test]
fn ranks_that_disagree_about_a_length_are_told_both() {
    for [sent, expected] in [[8, 4], [0, 4], [4, 0], [8, 900_000], [900_000, 8], [900_000, 900_001]] {
        let by_message = errors_of(60, |it| match it.rank() {
            0 => it.send(&vec![1_u8; sent], 1),
            _ => it.receive(&mut vec![0_u8; expected], 0),
        });
        let by_alltoallv = errors_of(60, |it| match it.rank() {
            0 => it.alltoallv(&vec![1_u8; sent], &[0, sent], &mut [], &[0, 0]),
            _ => it.alltoallv(&[], &[0, 0], &mut vec![0_u8; expected], &[expected, 0]),
        });
        let cause = format!("expected {expected} bytes from rank 0, which sent {sent}");
        for error in by_message.into_iter().chain(by_alltoallv) {
            assert!(error.rank() == Some(1) && error.to_string().ends_with(&cause), "{error}");
        }
    }
}

#[test]
fn two_ranks_that_both_wait_for_a_send_are_told_so() {
    for error in errors_of(2, |it| it.send(&[1_u8; 9000], 1 - it.rank())) {
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.to_string().contains("to receive 9000 bytes"), "{error}");
    }
}

#[test]
fn an_alltoallv_against_another_call_is_named() {
    let errors = errors_of(60, |it| match it.rank() {
        0 => it.alltoallv::<u8>(&[], &[0, 0], &mut [], &[0, 0]),
        _ => Ok(()),
    });
    assert!(errors[1].to_string().contains("called alltoallv, and rank 1 called barrier"), "{errors:?}");
}

#[test]
fn a_forgotten_receive_never_touches_its_slice_and_fails_the_next_call() {
    let is_forgotten = Barrier::new(2);
    let errors = errors_of(60, |communicator| {
        let (call, mut message) = (Call::send_receive(4, 0, 1), [7]);
        communicator.run(&call, InPlace, &mut message[..])?;
        if communicator.rank() == 0 {
            is_forgotten.wait();
            communicator.send(&[8], 1)?;
            is_forgotten.wait();
            return Ok(());
        }
        std::mem::forget(communicator.start(&call, (), &mut message[..])?);
        is_forgotten.wait();
        is_forgotten.wait();
        let next = communicator.receive(&mut [0], 0);
        assert_eq!(message, [7]);
        next
    });
    assert!(errors.iter().all(|error| error.to_string().contains("left a call unfinished")), "{errors:?}");
}
