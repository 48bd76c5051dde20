//! Ranks, as threads, that meet at a rendezvous on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use railgauge_transfer::{Error, ErrorKind, Job, JobOptions};

/// Each test has a loopback address of its own, so that none takes a port that another has just found free.
fn options(host: u8, ranks: usize, timeout: Duration) -> JobOptions {
    // With all ranks in one process, the tests together need more than the usual 1,024 descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut options = JobOptions::default();
    options.rendezvous =
        Some(TcpListener::bind(format!("127.0.7.{host}:0")).unwrap().local_addr().unwrap().to_string());
    (options.ranks, options.timeout) = (ranks, timeout);
    options
}

const PATIENT: Duration = Duration::from_secs(30);

/// What each rank returned, in no order.
fn on_all_ranks<R: Send>(options: &JobOptions, work: impl Fn(Job) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let ranks: Vec<_> =
            (0..options.ranks).map(|_| scope.spawn(|| work(Job::join(options).unwrap()))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn connect_once_open(options: &JobOptions) -> TcpStream {
    let attempt = |_| {
        TcpStream::connect(options.rendezvous.as_ref().unwrap())
            .inspect_err(|_| thread::sleep(Duration::from_millis(10)))
            .ok()
    };
    (0..3000).find_map(attempt).unwrap()
}

#[test]
fn many_ranks_pass_values_over_two_connections_each() {
    let options = options(1, 100, PATIENT);
    let mut ranks = on_all_ranks(&options, |mut job| {
        let rank = job.rank();
        let gathered = job.gather(rank * rank).unwrap();
        assert_eq!(gathered, (0..100).filter(|_| rank == 0).map(|rank| rank * rank).collect::<Vec<_>>());
        assert_eq!(job.scatter(gathered).unwrap(), rank * rank);
        assert_eq!(job.broadcast(Some(vec![rank as u8 + 1; 100_000])).unwrap(), vec![1; 100_000]);
        assert_eq!(job.swap(99 - rank, format!("from {rank}")).unwrap(), format!("from {}", 99 - rank));
        let to_lower = job.exchange((0..rank).map(|peer| (peer, rank * 100 + peer)).collect()).unwrap();
        assert_eq!(to_lower, Vec::from_iter((rank + 1..100).map(|sender| (sender, sender * 100 + rank))));
        if rank == 0 {
            let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
            let is_accepted =
                |line: &&str| line.contains(": 0107007F:") && line.split_whitespace().nth(3) == Some("01");
            let accepted: std::collections::HashSet<_> =
                sockets.lines().filter(is_accepted).map(|line| line.split_whitespace().nth(2)).collect();
            assert!((1..=2 * 99).contains(&accepted.len()), "{}", accepted.len());
        }
        job.finish().unwrap();
        rank
    });
    ranks.sort_unstable();
    assert_eq!(ranks, Vec::from_iter(0..100));
}

/// The bytes that have passed through the TCP connections which this loopback address has accepted.
fn bytes_through(address: &str) -> usize {
    let sockets = Command::new("ss").args(["-Htin", "src", address]).output().unwrap().stdout;
    let count = |word: &str| {
        word.strip_prefix("bytes_sent:").or(word.strip_prefix("bytes_received:"))?.parse::<usize>().ok()
    };
    String::from_utf8(sockets).unwrap().split_whitespace().filter_map(count).sum()
}

#[test]
fn large_exchanges_and_broadcasts_go_round_rank_0() {
    // Sizes on both sides of a power of two, and more bytes for one hop than a socket's buffers hold.
    for (host, ranks, len) in [(11, 33, 20_000), (12, 16, 70_000), (13, 3, 7 << 20)] {
        let options = options(host, ranks, PATIENT);
        let value = |sender: usize, receiver: usize| format!("{sender} {receiver} ") + &"x".repeat(len);
        on_all_ranks(&options, |mut job| {
            let rank = job.rank();
            // Rank 1 has so little that rank 0 relays it. The others send rank 0 two values, which keep their order.
            let peers = (0..ranks).filter(|_| rank != 1);
            let values = peers.map(|peer| (peer, value(rank, peer))).chain([(0, "last".into())]);
            let mut expected = Vec::new();
            for sender in 0..ranks {
                expected.extend((sender != 1).then(|| (sender, value(sender, rank))));
                expected.extend((rank == 0).then(|| (sender, "last".into())));
            }
            assert!(job.exchange(values.collect()).unwrap() == expected);
            let large = "y".repeat((17 << 20) / (ranks - 1));
            assert!(job.broadcast((rank == 0).then(|| large.clone())).unwrap() == large);
            if rank == 0 {
                let relayed = bytes_through(options.rendezvous.as_ref().unwrap());
                assert!((1..100_000).contains(&relayed), "{relayed}");
            }
            job.finish().unwrap();
        });
    }
}

#[test]
fn a_rank_that_is_lost_after_the_ranks_have_connected_is_named() {
    let errors = on_all_ranks(&options(14, 5, PATIENT), |mut job| {
        let values = || vec![(4, "x".repeat(2 << 20))];
        let first = job.exchange(values());
        (job.rank() != 3).then(|| first.and_then(|_| job.exchange(values())).unwrap_err())
    });
    let errors = Vec::from_iter(errors.into_iter().flatten().map(|error| (error.kind(), error.rank())));
    assert_eq!(errors, [(ErrorKind::RankLost, Some(3)); 4]);
}

#[test]
fn strays_and_other_jobs_do_not_get_in_or_in_the_way() {
    let options = options(2, 2, PATIENT);
    let meet = || Job::join(&options).and_then(Job::finish);
    thread::scope(|scope| {
        let host = scope.spawn(meet);
        let _silent: Vec<_> = (0..300).map(|_| connect_once_open(&options)).collect();
        drop(connect_once_open(&options));
        let mut half_a_request = connect_once_open(&options);
        half_a_request.write_all(b"GET / HTTP/1.1\r\n").unwrap();

        let mut flood = connect_once_open(&options);
        flood.set_read_timeout(Some(PATIENT)).unwrap();
        let is_cut_off = (0..1024).any(|_| flood.write_all(&[0xff; 1 << 16]).is_err());
        assert!(is_cut_off, "rank 0 took 64 MiB from an unauthenticated client");
        let _ = flood.read_to_end(&mut Vec::new());

        let mut other = options.clone();
        other.name = "another job".into();
        let refusal = Job::join(&other).err().unwrap();
        assert!(refusal.to_string().contains("belong to another job"), "{refusal}");

        meet().unwrap();
        host.join().unwrap().unwrap();
    });
}

#[test]
fn a_guest_sends_nothing_to_another_program() {
    let options = options(3, 2, PATIENT);
    let listener = TcpListener::bind(options.rendezvous.as_ref().unwrap()).unwrap();
    let client = thread::spawn(move || Job::join(&options).err().unwrap());
    let (mut stream, mut heard) = (listener.accept().unwrap().0, Vec::new());
    stream.write_all(b"SSH-2.0-x \r\n").unwrap();
    stream.read_to_end(&mut heard).unwrap();
    assert_eq!(heard, []);
    assert!(client.join().unwrap().to_string().contains("another program"));
}

#[test]
fn a_rank_that_never_comes_is_missed_by_all() {
    let options = options(4, 3, Duration::from_secs(1));
    thread::scope(|scope| {
        for rank in [(); 2].map(|()| scope.spawn(|| Job::join(&options).err().unwrap())) {
            let error = rank.join().unwrap();
            assert!(error.to_string().contains("1 of 3 did not arrive"), "{error}");
        }
    });
}

#[test]
fn every_rank_learns_who_failed_ended_or_hung() {
    let outcomes = |host, timeout, misbehave: fn(Job)| {
        let errors = on_all_ranks(&options(host, 4, timeout), |mut job| match job.rank() {
            2 => {
                misbehave(job);
                None
            }
            _ => job.barrier().err(),
        });
        errors.into_iter().flatten().map(|error| (error.kind(), error.rank())).collect::<Vec<_>>()
    };
    let fail = |job: Job| _ = job.fail(Error::new(ErrorKind::OutOfResources, "ran out"));
    assert_eq!(outcomes(5, PATIENT, fail), [(ErrorKind::OutOfResources, Some(2)); 3]);
    assert_eq!(outcomes(6, PATIENT, drop), [(ErrorKind::RankLost, Some(2)); 3]);
    let hang = |job: Job| {
        while job.watch().check().is_ok() {
            thread::sleep(Duration::from_millis(10))
        }
    };
    assert_eq!(outcomes(7, Duration::from_secs(2), hang), [(ErrorKind::RankLost, Some(2)); 3]);
}

#[test]
fn a_rank_at_work_may_take_longer_than_the_timeout() {
    let finished = on_all_ranks(&options(8, 3, Duration::from_secs(1)), |job| {
        for _ in (0..250).filter(|_| job.rank() == 2) {
            job.watch().note_progress();
            thread::sleep(Duration::from_millis(10));
        }
        job.finish().map_err(|error| error.to_string())
    });
    assert_eq!(finished, [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn an_idle_rank_waits_while_rank_0_talks_to_another() {
    let heard = on_all_ranks(&options(9, 3, Duration::from_secs(1)), |mut job| {
        for round in 0..250 {
            match job.rank() {
                0 => {
                    job.send_to(1, &round).unwrap();
                    assert_eq!(job.receive_from::<u32>(1).unwrap().unwrap(), round + 1);
                    thread::sleep(Duration::from_millis(10));
                }
                1 => {
                    let number: u32 = job.receive_from(0).unwrap().unwrap();
                    job.send_to(0, &(number + 1)).unwrap();
                }
                _ => {}
            }
        }
        if job.rank() == 0 {
            job.send_to(2, &"at last").unwrap();
        }
        let heard = (job.rank() == 2).then(|| job.receive_from::<String>(0).unwrap().unwrap());
        job.finish().unwrap();
        heard
    });
    assert_eq!(Vec::from_iter(heard.into_iter().flatten()), ["at last"]);
}

#[test]
fn a_lost_rank_is_the_inner_error_of_a_receive() {
    let lost = on_all_ranks(&options(10, 3, PATIENT), |mut job| {
        job.outlive_losses();
        job.barrier().unwrap();
        if job.rank() == 2 {
            return None;
        }
        let lost = (job.rank() == 0).then(|| job.receive_from::<u32>(2).unwrap().unwrap_err());
        job.finish().unwrap();
        lost.map(|error| (error.kind(), error.rank()))
    });
    assert_eq!(Vec::from_iter(lost.into_iter().flatten()), [(ErrorKind::RankLost, Some(2))]);
}

#[test]
fn a_split_orders_its_ranks_by_key_and_each_part_finishes_by_itself() {
    let mut parts = on_all_ranks(&options(21, 5, PATIENT), |mut job| {
        let rank = job.rank();
        let part = job.split((rank != 2).then_some(rank as u32 % 2), -(rank as i64)).unwrap();
        job.finish().unwrap();
        let members = part.map(|mut part| {
            let gathered = part.gather(rank).unwrap();
            let members = part.broadcast(Some(gathered)).unwrap();
            assert_eq!((members[part.rank()], members.len()), (rank, part.size()));
            part.finish().map(|()| members).unwrap()
        });
        (rank, members)
    });
    parts.sort();
    let (even, odd) = (Some(vec![4, 0]), Some(vec![3, 1]));
    assert_eq!(parts, [(0, even.clone()), (1, odd.clone()), (2, None), (3, odd), (4, even)]);
}
