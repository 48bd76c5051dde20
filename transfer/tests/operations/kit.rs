//! Short cuts that the tests of transfers share.

use railgauge_transfer::*;

pub fn adapter() -> Verbs {
    Verbs::open(&VerbsOptions::default()).unwrap()
}

pub fn link<T: Transport>(near: Unconnected<T>, far: Unconnected<T>) -> (QueuePair<T>, QueuePair<T>) {
    let (near_address, far_address) = (near.address(), far.address());
    (near.connect(&far_address).unwrap(), far.connect(&near_address).unwrap())
}

pub fn options(kind: QueuePairType) -> QueuePairOptions {
    let mut options = QueuePairOptions::default();
    options.kind = kind;
    options
}

pub fn pairs<T: Transport>(transport: &T, kind: QueuePairType) -> (QueuePair<T>, QueuePair<T>) {
    link(transport.queue_pair(&options(kind)).unwrap(), transport.queue_pair(&options(kind)).unwrap())
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (1 + (index + len) % 251) as u8).collect()
}

pub fn filled(transport: &impl Transport, bytes: &[u8]) -> Buffer {
    let mut buffer = transport.buffer(bytes.len(), Memory::Host).unwrap();
    buffer.as_mut_slice().unwrap().copy_from_slice(bytes);
    buffer
}

pub fn contents(window: &Window) -> Vec<u8> {
    LocalMemory::from(window.clone()).to_vec(0..window.len()).unwrap()
}

pub fn run<T: Transport>(
    pair: &mut QueuePair<T>,
    memory: impl Into<LocalMemory>,
    request: Request,
) -> LocalMemory {
    pair.post(pair.batch(memory, [request]).unwrap()).unwrap();
    pair.wait().unwrap().into_memory()
}

#[track_caller]
pub fn assert_refused<V>(outcome: Result<V>, cause: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.to_string().contains(cause), "{error}");
}
