//! Calls that progress threads run.

use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use railgauge_collectives::*;
use railgauge_transfer::{Error, ErrorKind, Job, Result, Watch};

use crate::trials::{random_bytes, trial};
use crate::{in_nodes_of_two, on_ranks, untuned};

pub fn open(job: Job, options: &Options) -> AsyncCommunicator {
    AsyncCommunicator::new(Communicator::from_job(job, options).unwrap()).unwrap()
}

fn sum(elements: usize) -> Call {
    Call::allreduce(4 * elements, Datatype::I32, Operator::Sum)
}

/// Every rank starts its long sends before any receive, in a ring both ways, and all collectives among them.
fn many_in_flight(options: impl Fn() -> Options + Sync) {
    on_ranks(4, |job| {
        let communicator = open(job, &options());
        let (rank, len) = (communicator.rank(), 700_001);
        let neighbours = [(rank + 1) % 4, (rank + 3) % 4, (rank + 1) % 4];
        let message = |from: usize, turn: usize| random_bytes(3 * from + turn, len);
        let send = |turn: usize| {
            communicator.start(&Call::send_receive(len, rank, neighbours[turn]), message(rank, turn))
        };
        let sends = [0, 1, 2].map(send);
        let mut calls = Vec::new();
        for &collective in Collective::ALL.iter().filter(|&&it| it != Collective::Broadcast) {
            let trial = trial(collective, 20_003, 0, rank, 4);
            if collective != Collective::SendReceive {
                let handle = communicator.start(&trial.call, (trial.input, vec![0; trial.expected.len()]));
                calls.push((handle, trial.expected));
            }
        }
        // The collectives end although no send can.
        for (handle, expected) in calls.into_iter().rev() {
            assert!(handle.wait().unwrap().1 == expected);
        }
        let senders = neighbours.map(|to| (2 * rank + 4 - to) % 4);
        let receives =
            senders.map(|from| communicator.start(&Call::send_receive(len, from, rank), vec![0_u8; len]));
        for (turn, receive) in receives.into_iter().enumerate().rev() {
            assert!(receive.wait().unwrap() == message(senders[turn], turn));
        }
        communicator.finish().unwrap();
        assert!(sends.iter().all(CallHandle::is_finished));
    });
}

#[test]
fn many_calls_are_in_flight_in_shared_memory() {
    many_in_flight(untuned);
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn many_calls_are_in_flight_between_nodes() {
    many_in_flight(in_nodes_of_two);
}

#[test]
fn a_call_ends_while_its_caller_is_away_and_a_send_while_a_collective_waits() {
    let has_ended = Barrier::new(2);
    on_ranks(2, |job| {
        let communicator = open(job, &untuned());
        let call = Call::send_receive(4 << 20, 0, 1);
        if communicator.rank() == 0 {
            std::mem::forget(communicator.start(&sum(100_000), vec![1; 100_000]));
            drop(communicator.start(&call, vec![5; 1 << 20]));
        } else {
            assert!(communicator.start(&call, vec![0; 1 << 20]).wait().unwrap() == vec![5; 1 << 20]);
            assert!(communicator.start(&sum(100_000), vec![2; 100_000]).wait().unwrap() == vec![3; 100_000]);
        }
        has_ended.wait();
        communicator.finish().unwrap();
    });
}

struct Notifier(mpsc::Sender<()>);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn a_handle_can_be_polled_timed_out_and_awaited() {
    let has_polled = Barrier::new(2);
    on_ranks(2, |job| {
        let communicator = open(job, &untuned());
        if communicator.rank() == 1 {
            has_polled.wait();
            communicator.start(&sum(1), vec![2]).wait().unwrap();
            return communicator.finish().unwrap();
        }
        let mut handle = communicator.start(&sum(1), vec![1]);
        let (sender, woken) = mpsc::channel();
        let waker = Waker::from(Arc::new(Notifier(sender)));
        assert!(!handle.wait_timeout(Duration::from_millis(5)) && !handle.is_finished());
        assert!(Pin::new(&mut handle).poll(&mut Context::from_waker(&waker)).is_pending());
        has_polled.wait();
        woken.recv().unwrap();
        assert!(handle.wait_timeout(Duration::ZERO) && handle.is_finished());
        let result = Pin::new(&mut handle).poll(&mut Context::from_waker(&waker));
        assert!(matches!(result, Poll::Ready(Ok(values)) if values == [3]));
        communicator.finish().unwrap();
    });
}

#[test]
fn groups_have_their_own_threads_so_ranks_may_start_their_calls_in_either_order() {
    fn is_shareable<T: Send + Sync + 'static>(_: &T) {}
    on_ranks(4, |job| {
        let world = open(job, &untuned());
        let rank = world.rank();
        let mut groups =
            [rank / 2, rank % 2].map(|it| world.split(Some(it as u32), 0).wait().unwrap().unwrap());
        let mut expected = [[1, 1, 5, 5][rank], [2, 4, 2, 4][rank]];
        if rank.is_multiple_of(3) {
            groups.reverse();
            expected.reverse();
        }
        let handles = groups.each_ref().map(|group| group.start(&sum(1), vec![rank as i32]));
        is_shareable(&handles);
        is_shareable(&world);
        assert_eq!(handles.map(|handle| handle.wait().unwrap()[0]), expected);
        if rank.is_multiple_of(3) {
            groups.reverse();
        }
        groups.into_iter().chain([world]).try_for_each(AsyncCommunicator::finish).unwrap();
    });
}

/// Memory that says when it is dropped.
struct Tracked(Vec<i32>, Arc<AtomicBool>);

impl Operands for Tracked {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        self.0.operands()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.1.store(true, SeqCst);
    }
}

/// The errors of the calls that two ranks have in flight when the third is lost, and of their `finish`.
fn errors_after_a_loss(options: impl Fn() -> Options + Sync) -> Vec<Error> {
    let are_in_flight = Barrier::new(3);
    let errors = on_ranks(3, |job| {
        let communicator = open(job, &options());
        let rank = communicator.rank();
        communicator.start(&sum(9000), vec![0; 9000]).wait().unwrap();
        // Rank 0 has its link to the lost rank, and rank 1 has not.
        if rank != 1 {
            communicator.start(&Call::send_receive(36_000, 0, 2), vec![0; 9000]).wait().unwrap();
        }
        if rank == 2 {
            are_in_flight.wait();
            return Vec::new();
        }
        let is_dropped = Arc::new(AtomicBool::new(false));
        let calls =
            [sum(9000), sum(9000), Call::send_receive(36_000, 2, rank), Call::send_receive(36_000, rank, 2)];
        let handles = calls.map(|call| communicator.start(&call, Tracked(vec![0; 9000], is_dropped.clone())));
        assert!(!is_dropped.load(SeqCst));
        are_in_flight.wait();
        let mut errors = Vec::from(handles.map(|handle| handle.wait().err().unwrap()));
        assert_eq!(Arc::strong_count(&is_dropped), 1, "a failed call drops its memory");
        errors.push(communicator.finish().unwrap_err());
        errors
    });
    errors.concat()
}

#[test]
fn a_lost_rank_fails_every_call_in_flight_in_shared_memory() {
    let errors =
        Vec::from_iter(errors_after_a_loss(untuned).iter().map(|error| (error.kind(), error.rank())));
    assert_eq!(errors, [(ErrorKind::RankLost, Some(2)); 10]);
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn a_lost_rank_fails_every_call_in_flight_between_nodes() {
    // On a busy machine, a write may fail long before the loss is known.
    let errors = errors_after_a_loss(in_nodes_of_two);
    assert!(
        errors.len() == 10 && errors.iter().all(|error| error.kind() != ErrorKind::Timeout),
        "{errors:?}"
    );
}

#[test]
fn dropping_the_communicator_ends_its_calls_and_tells_the_other_ranks() {
    let errors = on_ranks(2, |job| {
        let communicator = open(job, &untuned());
        let rank = communicator.rank();
        let receive = communicator.start(&Call::send_receive(4, 1 - rank, rank), vec![0]);
        if rank == 0 {
            drop(communicator);
            assert!(receive.is_finished());
        }
        receive.wait().unwrap_err()
    });
    assert!(errors.iter().all(|it| it.to_string().contains("with calls in flight")), "{errors:?}");
}

#[test]
fn a_refused_call_has_no_effect_and_a_panic_fails_the_job() {
    let communicator = open(Job::alone(&Watch::default()).unwrap(), &untuned());
    for call in [sum(2), Call::send_receive(4, 0, 1)] {
        assert_eq!(communicator.start(&call, vec![1]).wait().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(communicator.start(&sum(1), vec![1]).wait().unwrap(), [1]);
    let panicking = communicator.submit(|_| -> Result<()> { panic!("the caller's code is wrong") });
    let later = communicator.start(&Call::barrier(), ());
    for result in [panicking.wait(), later.wait(), communicator.finish()] {
        assert!(result.unwrap_err().to_string().contains("to a panic"));
    }
}

/// Whether the thread is asleep, and how often it has gone to sleep. A yield does not count.
fn sleep_of(status_file: &Path) -> (bool, u64) {
    std::thread::sleep(Duration::from_millis(20));
    let status = std::fs::read_to_string(status_file).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap();
    (status.contains("(sleeping)"), count.trim().parse().unwrap())
}

#[test]
fn a_progress_thread_sleeps_when_idle_and_naps_while_a_peer_is_late() {
    let has_looked = Barrier::new(2);
    on_ranks(2, |job| {
        let communicator = open(job, &untuned());
        let status_file = |it: &mut Communicator| {
            it.barrier().map(|()| std::fs::canonicalize("/proc/thread-self/status").unwrap())
        };
        let file = communicator.submit(status_file).wait().unwrap();
        assert!((0..500).map(|_| sleep_of(&file)).any(|before| before.0 && before == sleep_of(&file)));
        if communicator.rank() == 1 {
            has_looked.wait();
        }
        let (before, barrier) = (sleep_of(&file).1, communicator.start(&Call::barrier(), ()));
        if communicator.rank() == 0 {
            let has_napped = (0..1000).any(|_| sleep_of(&file).1 > before + 20);
            has_looked.wait();
            assert!(has_napped);
        }
        barrier.wait().and_then(|()| communicator.finish()).unwrap();
    });
}
