//! What `Debug` and `source` tell a caller.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use nix::errno::Errno;
use railgauge_transfer::{Error, Job, Memory, QueuePairOptions, Request, Shm, Transport, Watch};

#[test]
fn queues_and_batches_show_their_state() {
    let transport = Shm::new();
    let unconnected = transport.queue_pair(&QueuePairOptions::default()).unwrap();
    let address = unconnected.address();
    assert_eq!(
        format!("{unconnected:?}"),
        format!("Unconnected {{ number: {}, kind: Rc, .. }}", address.number())
    );

    let mut pair = unconnected.connect(&address).unwrap();
    let batch = pair.batch(transport.buffer(8, Memory::Host).unwrap(), [Request::send(0..8)]).unwrap();
    assert!(format!("{batch:?}").starts_with("Batch { requests: 1,"), "{batch:?}");
    pair.post(batch).unwrap();
    assert!(format!("{pair:?}").contains("batches_in_flight: 1, room: 127"), "{pair:?}");

    let shared = transport.shared_receive_queue(4).unwrap();
    assert_eq!(format!("{shared:?}"), "SharedReceiveQueue { depth: 4, posted: 0, .. }");
}

#[test]
fn a_job_shows_its_rank_and_not_its_key() {
    let text = format!("{:?}", Job::alone(&Watch::default()).unwrap());
    assert!(text.starts_with("Job { rank: 0, size: 1,") && !text.contains("key:"), "{text}");
}

#[test]
fn a_failed_allocation_keeps_its_errno() {
    let error = Shm::new().buffer(1 << 60, Memory::Host).unwrap_err();
    assert_eq!(error.source().unwrap().downcast_ref(), Some(&Errno::ENOMEM), "{error}");
}

#[test]
fn an_error_may_cross_threads_and_panics() {
    fn assert_traits<T: Clone + Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    assert_traits::<Error>();
}
