//! Cancellations, and peers that are killed or stopped, each at seeded moments.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use railgauge_transfer::ErrorKind::{Cancelled, PeerLost};
use railgauge_transfer::engine::*;

use crate::kit::*;
use crate::peer_process::{FILL, LEN, PAGE, PeerProcess};

/// Sleeps for up to 8 ms, and as often for under 0.25 ms as for more.
fn pause(random: &mut fastrand::Rng) {
    std::thread::sleep(Duration::from_micros(8 << random.u32(..11)));
}

fn is_all(region: &Region, byte: u8) -> bool {
    contents(region) == vec![byte; region.len()]
}

pub fn nothing_lands_after_a_cancellation(path: Path) {
    let ends = Ends::new(path);
    let source = ends.sender.register(vec![0; LEN], Access::Readable).unwrap();
    let cache = ends.receiver.register(vec![0; LEN], Access::Writable).unwrap();
    let scattered = cache.pages(PAGE, shuffled(LEN / PAGE, 1)).unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    for turn in 0..24 {
        source.write(0, &vec![FILL; LEN]).unwrap();
        let (at_source, at_target) = if turn % 4 < 2 {
            let (ticket, landing) = ends.sender_as_peer.expect(&scattered).unwrap();
            (ends.sender.write(&ticket, &whole(&source)).unwrap(), landing)
        } else {
            let (ticket, offer) = ends.receiver_as_peer.offer(&whole(&source)).unwrap();
            (offer, ends.receiver.read(&ticket, &scattered).unwrap())
        };
        pause(&mut random);
        // Each end uses its pages again at once. The source's new bytes must not pass for the transfer's.
        let outcome = if turn % 2 == 0 {
            at_target.cancel()
        } else {
            let _ = at_source.cancel();
            source.write(0, &vec![1; LEN]).unwrap();
            ended(&at_target)
        };
        match outcome {
            Ok(()) => assert!(is_all(&cache, FILL), "turn {turn}"),
            failure => assert_fails(failure, Cancelled, "cancelled"),
        }
        cache.write(0, &vec![0; LEN]).unwrap();
        let _ = ended(&at_source);
        ends.write_and_check(40, PAGE, turn);
        assert!(is_all(&cache, 0), "turn {turn}");
    }
}

pub fn a_killed_peer_is_reported_and_its_pages_are_free(path: Path) {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..6 {
        let process = PeerProcess::start(path, LONG);
        let cache = process.engine.register(vec![0; LEN], Access::Writable).unwrap();
        let (_, unused) = process.peer.expect(&Pages::default()).unwrap();
        let landing = process.have_written(&cache);
        pause(&mut random);
        process.signal(SIGKILL);
        assert_fails(ended(&unused), PeerLost, "it ended, or its connection broke");
        match ended(&landing) {
            Ok(()) => assert!(is_all(&cache, FILL)),
            failure => assert_fails(failure, PeerLost, "it ended"),
        }
        assert_fails(process.peer.check(), PeerLost, "it ended");
        assert_eq!(cache.into_inner::<Vec<u8>>().unwrap().len(), LEN);
    }
}

/// Stops the peer. The software adapters of all processes share a lock, so it is stopped before it has the ticket
/// unless it uses none of them.
fn stop_in_a_transfer(
    process: &PeerProcess,
    path: Path,
    cache: &Region,
    random: &mut fastrand::Rng,
) -> Transfer {
    if path == Path::Adapters {
        std::thread::sleep(Duration::from_millis(50));
        process.signal(SIGSTOP);
        return process.have_written(cache);
    }
    let landing = process.have_written(cache);
    pause(random);
    process.signal(SIGSTOP);
    landing
}

pub fn a_stopped_peer_cannot_write_after_a_cancellation(path: Path) {
    let process = PeerProcess::start(path, LONG);
    let [cache, other] = [(); 2].map(|()| process.engine.register(vec![0; LEN], Access::Writable).unwrap());
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..5 {
        other.write(0, &vec![0; LEN]).unwrap();
        let landing = stop_in_a_transfer(&process, path, &cache, &mut random);
        let bystander = process.have_written(&other);
        match landing.cancel() {
            Ok(()) => assert!(is_all(&cache, FILL)),
            failure => assert_fails(failure, Cancelled, "cancelled"),
        }
        cache.write(0, &vec![0; LEN]).unwrap();
        process.signal(SIGCONT);
        ended(&bystander).unwrap();
        assert!(is_all(&other, FILL) && is_all(&cache, 0));
    }
}

pub fn a_silent_peer_is_lost_after_the_timeout(path: Path) {
    let process = PeerProcess::start(path, Duration::from_secs(2));
    let cache = process.engine.register(vec![0; LEN], Access::Writable).unwrap();
    std::thread::sleep(Duration::from_millis(2500));
    process.peer.check().expect("an idle peer is alive");
    process.signal(SIGSTOP);
    assert_fails(ended(&process.have_written(&cache)), PeerLost, "has not answered for");
    process.signal(SIGCONT);
    std::thread::sleep(Duration::from_millis(200));
    assert!(is_all(&cache, 0));
}
