//! What `Debug` and `source` tell a caller.

use std::error::Error as _;
use std::io;

use railgauge_collectives::{Communicator, Tuning};
use railgauge_transfer::{Job, Watch};

#[test]
fn a_communicator_and_its_buffers_show_their_state() {
    let mut job = Job::alone(&Watch::default()).unwrap();
    let mut communicator = Communicator::new(&mut job, &crate::untuned()).unwrap();
    let buffer = communicator.buffer(64).unwrap();
    assert_eq!(format!("{buffer:?}"), "Buffer { number: 1, len: 64, memory: Host, .. }");
    assert!(format!("{communicator:?}").starts_with("Communicator { rank: 0, ranks: 1,"), "{communicator:?}");
}

#[test]
fn a_missing_tuning_file_keeps_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let error = Tuning::load(&folder.path().join("missing.toml")).unwrap_err();
    assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
}
