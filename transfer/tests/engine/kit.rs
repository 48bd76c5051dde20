//! Short cuts that the engine's tests share.

use std::time::Duration;

use railgauge_transfer::engine::*;
use railgauge_transfer::{ErrorKind, Result};

/// No test waits this long unless it has failed.
pub const LONG: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    InHost,
    Adapters,
}

pub fn options(path: Path) -> EngineOptions {
    let mut options = EngineOptions::default();
    options.secret = "a test".into();
    options.shared_memory = path == Path::InHost;
    options
}

/// Two connected engines.
pub struct Ends {
    pub sender: Engine,
    pub receiver: Engine,
    pub sender_as_peer: Peer,
    pub receiver_as_peer: Peer,
}

impl Ends {
    pub fn new(path: Path) -> Self {
        Self::with(&options(path), &options(path))
    }

    pub fn with(sender: &EngineOptions, receiver: &EngineOptions) -> Self {
        let (sender, receiver) = (Engine::new(sender).unwrap(), Engine::new(receiver).unwrap());
        let receiver_as_peer = sender.connect(receiver.listen("127.0.0.1:0").unwrap()).unwrap();
        Self { sender_as_peer: receiver.accept(LONG).unwrap(), receiver_as_peer, sender, receiver }
    }

    /// Returns as soon as the receiver has learnt of the end, so that a page which lands later would be seen missing.
    pub fn write(&self, from: &Pages, to: &Pages) -> Transfer {
        let (ticket, landing) = self.sender_as_peer.expect(to).unwrap();
        let writing = self.sender.write(&ticket, from).unwrap();
        ended(&landing).unwrap();
        writing
    }

    /// Writes `count` pages into shuffled places.
    pub fn write_and_check(&self, count: usize, page_len: usize, seed: u64) {
        let bytes = pattern(count * page_len, seed);
        let source = self.sender.register(bytes.clone(), Access::Local).unwrap();
        let cache = self.receiver.register(vec![0; bytes.len()], Access::Writable).unwrap();
        let places = shuffled(count, seed);
        let to = cache.pages(page_len, places.iter().copied()).unwrap();
        let writing = self.write(&source.pages(page_len, 0..count).unwrap(), &to);
        let landed = contents(&cache);
        for (page, place) in bytes.chunks(page_len).zip(places) {
            assert!(landed[place * page_len..][..page_len] == *page, "page {place}, seed {seed}");
        }
        ended(&writing).unwrap();
    }
}

#[track_caller]
pub fn ended(transfer: &Transfer) -> Result<()> {
    transfer.wait_timeout(LONG).expect("the transfer never ended")
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn shuffled(count: usize, seed: u64) -> Vec<usize> {
    let mut indexes = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(seed).shuffle(&mut indexes);
    indexes
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

pub fn whole(region: &Region) -> Pages {
    region.pages(region.len(), [0]).unwrap()
}

#[track_caller]
pub fn assert_fails<V>(outcome: Result<V>, kind: ErrorKind, cause: &str) {
    let error = outcome.err().expect("it did not fail");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}
