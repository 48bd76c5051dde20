//! Kernels that post to the adapter themselves, through the kernels of `kernels/script_rdma.cu`.
//!
//! With `POSTING_IN_HOST=1` the windows are pinned host memory and the host rings, which is all that a real GPU can do
//! with the software ConnectX.

use std::sync::LazyLock;
use std::time::Duration;

use railgauge_gpuio::{Doorbell, GpuQueuePairs, LocalAddress, PostingOptions, RemoteAddress};
use railgauge_transfer::{
    ErrorKind, Gpu, GpuStream, Memory, QueuePair, QueuePairOptions, Result, Transport, Verbs, VerbsOptions,
    Window,
};

use crate::assert_refused;

static PTX: LazyLock<String> = LazyLock::new(|| {
    let kernels = ["rdma_every_operation", "rdma_many_writes", "rdma_pass_on", "rdma_one_batch"];
    crate::script::compile("script_rdma", &kernels, &[size_of::<Exercise>()])
});

const THREADS: usize = 128;
/// The words of each thread. Those that all share come first.
const WORDS: usize = 16;
const SUM_OF_TICKETS: usize = 9;
const STATUS: usize = 10;
const WRONG_WORDS: usize = 11;
const VALUE: usize = 12;

#[repr(C)]
struct Exercise {
    queues: u64,
    words: u64,
    local: LocalAddress,
    remote: RemoteAddress,
    queue_count: u32,
    rounds: u32,
}

struct Rig {
    // The stream drops first, and so waits for a kernel.
    stream: GpuStream,
    pairs: GpuQueuePairs,
    count: usize,
    local: Window,
    remote: Window,
    _far_pairs: Vec<QueuePair<Verbs>>,
}

fn is_in_host() -> bool {
    std::env::var_os("POSTING_IN_HOST").is_some()
}

fn options() -> PostingOptions {
    let mut options = PostingOptions::default();
    options.lands_on_gpu = !is_in_host();
    options.doorbell = if is_in_host() { Doorbell::Host } else { Doorbell::Gpu };
    options.timeout = Duration::from_secs(120);
    options
}

fn connect(near: &Verbs, depth: usize) -> [QueuePair<Verbs>; 2] {
    let mut wanted = QueuePairOptions::default();
    (wanted.send_depth, wanted.inline, wanted.lands_outside_host) = (depth, 0, true);
    let [ours, theirs] = [(); 2].map(|()| near.queue_pair(&wanted).unwrap());
    let (our_address, their_address) = (ours.address(), theirs.address());
    [ours.connect(&their_address).unwrap(), theirs.connect(&our_address).unwrap()]
}

fn adapter() -> Verbs {
    Verbs::open(&VerbsOptions::default()).unwrap().with_direct_posting().unwrap()
}

impl Rig {
    fn new(count: usize, depth: usize, options: &PostingOptions) -> Result<Self> {
        let (gpu, adapter) = (Gpu::open(0)?, adapter());
        let (pairs, _far_pairs) = (0..count).map(|_| connect(&adapter, depth).into()).unzip();
        let len = (1 + THREADS) * WORDS * 8;
        Ok(Self {
            stream: gpu.stream()?,
            pairs: GpuQueuePairs::new(gpu, &adapter, pairs, options)?,
            count,
            local: adapter.window(len, if is_in_host() { Memory::Pinned(0) } else { Memory::Gpu(0) })?,
            remote: adapter.window(len, Memory::Host)?,
            _far_pairs,
        })
    }

    fn start(&mut self, kernel: &str, rounds: u32, remote: RemoteAddress) {
        let gpu = self.stream.gpu();
        let mut exercise = Exercise {
            queues: self.pairs.address(),
            words: if is_in_host() {
                gpu.address_of_pinned(&self.local).unwrap()
            } else {
                self.local.as_ptr() as u64
            },
            local: LocalAddress::of(&self.local).unwrap(),
            remote,
            queue_count: self.count as u32,
            rounds,
        };
        let kernel = gpu.kernel(&PTX, kernel).unwrap();
        // SAFETY: each kernel takes an `Exercise`, and stays within the words of so many threads.
        unsafe {
            self.stream.launch_with(kernel, 2, THREADS as u32 / 2, &mut [(&raw mut exercise).cast()]).unwrap()
        };
    }

    fn run(&mut self, kernel: &str, rounds: u32) -> Result<()> {
        self.start(kernel, rounds, address_of(&self.remote));
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        self.stream.wait()?;
        self.pairs.check()
    }
}

fn address_of(window: &Window) -> RemoteAddress {
    RemoteAddress::of(&window.remote()).unwrap()
}

/// The shared words, and then each thread's.
fn words(window: &Window) -> Vec<[u64; WORDS]> {
    let mut bytes = vec![0; window.len()];
    window.read(0, &mut bytes).unwrap();
    let of_thread = |bytes: &[u8]| std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
    bytes.chunks(WORDS * 8).map(of_thread).collect()
}

fn column(window: &Window, word: usize) -> Vec<u64> {
    words(window)[1..].iter().map(|own| own[word]).collect()
}

fn pattern(thread: usize, round: u32, word: usize) -> u64 {
    (thread as u64 + 1) << 40 | u64::from(round) << 8 | word as u64
}

#[test]
#[ignore = "needs a GPU and a ConnectX"]
fn working_with_every_operation_on_shared_queues() {
    let rounds = 4;
    // The first queue is too short for a warp's batch, and the last holds all requests at once.
    for (count, depth, doorbell) in
        [(1, 16, options().doorbell), (3, 128, Doorbell::Host), (1, 4096, options().doorbell)]
    {
        let mut options = options();
        options.doorbell = doorbell;
        let mut rig = Rig::new(count, depth, &options).unwrap();
        rig.run("rdma_every_operation", rounds).unwrap();
        assert_eq!([STATUS, WRONG_WORDS].map(|word| column(&rig.local, word)), [[0; THREADS]; 2]);
        let (remote, calls) = (words(&rig.remote), THREADS as u64 * u64::from(rounds));
        assert_eq!(remote[0][..3], [calls, calls, THREADS as u64 / 16]);
        assert_eq!(column(&rig.local, SUM_OF_TICKETS).iter().sum::<u64>(), calls * (calls - 1) / 2);
        for (thread, own) in remote[1..].iter().enumerate() {
            assert_eq!(
                [0, 1, 2, 3, VALUE].map(|word| own[word]),
                [0, 1, 2, 3, VALUE].map(|word| pattern(thread, rounds - 1, word))
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU and a ConnectX"]
fn working_past_the_wrap_of_the_adapters_counters_with_a_doorbell_for_many() {
    let rounds = 180;
    let mut rig = Rig::new(1, 256, &options()).unwrap();
    rig.run("rdma_many_writes", rounds).unwrap();
    assert!(column(&rig.remote, 2).into_iter().eq((0..THREADS).map(|thread| pattern(thread, rounds - 1, 2))));
    let (requests, doorbells) = rig.pairs.requests_and_doorbells().unwrap();
    assert!(requests == 3 * THREADS as u64 * u64::from(rounds) && requests > 1 << 16);
    assert!(doorbells * 12 < requests, "{doorbells} doorbells");
}

#[test]
#[ignore = "needs a GPU and a ConnectX"]
fn working_signals_announce_their_writes() {
    let mut rig = Rig::new(2, 128, &options()).unwrap();
    rig.start("rdma_pass_on", 1, address_of(&rig.local));
    rig.finish().unwrap();
    assert_eq!([STATUS, WRONG_WORDS].map(|word| column(&rig.local, word)), [[0; THREADS]; 2]);
    let flushes = rig.pairs.requests_and_doorbells().unwrap().0 - 2 * THREADS as u64;
    let needs_flush = !is_in_host() && !rig.stream.gpu().orders_adapter_writes(false);
    assert_eq!(flushes, if needs_flush { THREADS as u64 } else { 0 });
}

#[test]
#[ignore = "needs a GPU and a ConnectX"]
fn working_waits_end_on_every_failure() {
    let mut rig = Rig::new(2, 64, &options()).unwrap();
    let gone = address_of(&adapter().window(rig.remote.len(), Memory::Host).unwrap());
    rig.start("rdma_every_operation", 3, gone);
    assert_refused(rig.finish(), "the peer refused access to its memory");
    assert_eq!(column(&rig.local, STATUS), [2; THREADS]);

    // No thread sends the second round of signals.
    let mut brief = options();
    brief.timeout = Duration::from_millis(300);
    let mut rig = Rig::new(1, 512, &brief).unwrap();
    rig.start("rdma_pass_on", 2, address_of(&rig.local));
    assert_eq!(rig.finish().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(column(&rig.local, STATUS), [3; THREADS]);

    let mut rig = Rig::new(1, 512, &options()).unwrap();
    rig.start("rdma_pass_on", 2, address_of(&rig.local));
    rig.pairs.stop();
    assert_eq!(rig.finish().unwrap_err().kind(), ErrorKind::Interrupted);

    let mut rig = Rig::new(1, 64, &options()).unwrap();
    rig.run("rdma_one_batch", 0).and(rig.run("rdma_one_batch", 64)).unwrap();
    assert_eq!((column(&rig.remote, 0)[0], rig.pairs.requests_and_doorbells().unwrap()), (63, (64, 1)));
    assert_refused(rig.run("rdma_one_batch", 65), "more requests at once than its queue holds");
}

#[test]
#[ignore = "needs a GPU and a ConnectX"]
fn working_only_on_pairs_that_suit() {
    let (gpu, direct) = (Gpu::open(0).unwrap(), adapter());
    let plain = Verbs::open(&VerbsOptions::default()).unwrap();
    let hand_over = |adapter, [pair, _]: [_; 2]| GpuQueuePairs::new(gpu, adapter, vec![pair], &options());
    assert_refused(hand_over(&plain, connect(&plain, 8)), "no RC pair with direct posting");
    assert_refused(hand_over(&plain, connect(&direct, 8)), "another adapter");
    // Two sets of pairs share the pages of their records and registers.
    let first = hand_over(&direct, connect(&direct, 8)).unwrap();
    let _second = hand_over(&direct, connect(&direct, 8)).unwrap();
    drop(first);
}

#[test]
#[ignore = "needs a ConnectX, and a GPU whose driver does not map doorbells"]
fn without_peer_mapping_the_setting_is_named_and_the_host_can_ring() {
    let refusal = Rig::new(1, 64, &options()).err().unwrap();
    let remedy = refusal.remedy().unwrap();
    assert!(remedy.contains("PeerMappingOverride=1") && remedy.contains("a host thread"), "{refusal:?}");
    let mut options = options();
    options.doorbell = Doorbell::Host;
    Rig::new(1, 64, &options).unwrap().run("rdma_one_batch", 8).unwrap();
}
