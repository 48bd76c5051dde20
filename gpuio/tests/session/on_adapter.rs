//! Kernels on remote memory: a window that another opening of the adapter has registered.

use std::time::Duration;

use railgauge_gpuio::{RemoteOptions, Session, Status, Store};
use railgauge_transfer::{
    ErrorKind, Gpu, GpuDirect, Memory, QueuePair, QueuePairOptions, Transport, Verbs, VerbsOptions, Window,
};

use crate::script::{Call, Random, Script, mixed};
use crate::{assert_refused, options, session};

const LINE: usize = 512;

pub struct Peer {
    window: Window,
    _pairs: Vec<QueuePair<Verbs>>,
}

/// With `WITHOUT_PROXY=1`, the service kernel posts to the adapter itself.
pub fn connect(reference: &[u8], staged: bool) -> (Store, Peer) {
    let mut adapter = VerbsOptions::default();
    // The stand-in's device pointers are the CPU's too, so the adapter would always take them as peer memory.
    adapter.gpu_direct = std::env::var_os("CPU_GPU_NO_DMABUF").map(|_| GpuDirect::DmaBuf);
    let [near, far] = [(); 2].map(|()| Verbs::open(&adapter).unwrap());
    let (window, mut pairs) = (far.window(reference.len(), Memory::Host).unwrap(), Vec::new());
    window.write(0, reference).unwrap();
    let mut options = RemoteOptions::default();
    (options.overwrite, options.staged, options.proxies, options.depth) = (true, staged, 2, 3);
    options.queues = 3;
    let meet = |address| {
        let pair = far.queue_pair(&QueuePairOptions::default())?;
        let own = pair.address();
        pairs.push(pair.connect(&address)?);
        Ok(own)
    };
    let store = match std::env::var_os("WITHOUT_PROXY") {
        Some(_) => Store::remote_without_proxy(Gpu::open(0).unwrap(), &near, window.remote(), &options, meet),
        None => Store::remote(&near, window.remote(), &options, meet),
    };
    (store.unwrap(), Peer { window, _pairs: pairs })
}

fn mix(staged: bool) {
    let (steps, len) = mixed(3, 48, 9, LINE);
    let mut reference = Random(5).bytes(len);
    let ((mut store, peer), mut script) = (connect(&reference, staged), Script::new("clock", &steps));
    script.run(&mut session(&mut store, &options(LINE, [6, 2, 3, 2]))).unwrap();
    script.replay(&mut reference);
    let mut kept = vec![0; len];
    peer.window.read(0, &mut kept).unwrap();
    assert!(kept == reference && script.errors().iter().all(Option::is_none) && store.is_staged() == staged);
}

#[test]
#[ignore = "needs a GPU and an adapter"]
fn working_straight_into_the_cache() {
    mix(false);
}

#[test]
#[ignore = "needs a GPU and an adapter"]
fn working_through_staging() {
    mix(true);
}

#[test]
#[ignore = "needs a GPU and an adapter"]
fn working_until_the_window_is_gone() {
    let (mut store, peer) = connect(&[0; 8 * LINE], false);
    let steps =
        vec![(Call::Read, 0, 4), (Call::Write, LINE, LINE), (Call::Flush, 0, 0), (Call::Read, LINE, 4)];
    let mut script = Script::new("clock", &[steps]);
    let mut session = session(&mut store, &options(LINE, [2, 2, 1, 2]));
    drop(peer.window);
    assert_refused(script.run(&mut session), "a write failed: ");
    assert_eq!(
        script.errors(),
        [Some(Status::ReadFailed), None, Some(Status::WriteFailed), Some(Status::WriteFailed)]
    );
    assert_refused(session.serve(|_| Ok(())), "a write failed: ");
}

#[test]
#[ignore = "needs a GPU that the adapter cannot reach"]
fn without_gpudirect_nothing_is_staged_unasked() {
    let (mut store, _peer) = connect(&[0; LINE], false);
    assert_refused(Session::new(Gpu::open(0).unwrap(), &mut store, &options(LINE, [1; 4])), "dma-buf");
    mix(true);
}

#[test]
#[ignore = "needs a GPU and a link that takes seconds for a line"]
fn on_a_stalled_link_the_kernel_ends_at_the_timeout() {
    let (mut store, _peer) = connect(&[0; 64 * LINE], true);
    let calls = [Call::Read, Call::ReadLater, Call::ReadPolling, Call::Write];
    let mut script =
        Script::new("clock", &Vec::from_iter((0..32).map(|nth| vec![(calls[nth % 4], nth * 1024, 4)])));
    let mut brief = options(8 * LINE, [2, 2, 1, 2]);
    brief.timeout = Duration::from_secs(1);
    assert_eq!(script.run(&mut session(&mut store, &brief)).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(script.errors(), [Some(Status::TimedOut); 32]);
    assert_refused(store.flush(), "still in flight");
}
