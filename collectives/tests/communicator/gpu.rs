//! Calls in GPU memory, with a stand-in GPU for each rank: blocking, on the caller's stream, and in a graph.

use std::process::Command;
use std::ptr::null_mut;
use std::sync::Barrier;
use std::time::Duration;

use cudarc::driver::sys;
use railgauge_collectives::{Algorithm, Buffer, Call, Communicator, Datatype, Operator};
use railgauge_transfer::{Error, ErrorKind, Gpu, GpuStream, Job, Memory, Watch};

use crate::{on_ranks, on_ranks_with_timeout, untuned};

const RANKS: usize = 4;
/// One node, and two with a proxy between them.
const RANKS_PER_NODE: [usize; 2] = [4, 2];

struct Rank<'job> {
    communicator: Communicator<'job>,
    stream: GpuStream,
    buffers: [Buffer; 2],
}

fn allreduce(elements: usize) -> Call {
    Call::allreduce(4 * elements, Datatype::I32, Operator::Sum)
}

impl<'job> Rank<'job> {
    fn new(job: &'job mut Job, ranks_per_node: usize) -> Self {
        let (mut options, stream) = (untuned(), Gpu::open(job.rank()).unwrap().stream().unwrap());
        (options.memory, options.ranks_per_node) = (Memory::Gpu(job.rank()), Some(ranks_per_node));
        // The cache then holds only a few calls, so that others replace them.
        options.max_plan_bytes = 16 << 10;
        let mut communicator = Communicator::new(job, &options).unwrap();
        let buffers = [(); 2].map(|()| communicator.buffer(1 << 20).unwrap());
        Self { communicator, stream, buffers }
    }

    /// Enqueues a call from the buffer `from` to the other.
    fn enqueue(&mut self, call: &Call, from: usize) -> Result<(), Error> {
        let [input, output] = self.buffers.get_disjoint_mut([from, 1 - from]).unwrap();
        // SAFETY: all calls are on this one stream of the rank's GPU.
        unsafe { self.communicator.enqueue(call, &*input, output, self.stream.as_raw()) }.map(drop)
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.stream.wait().and_then(|()| self.communicator.check_enqueued())
    }

    fn values(&self, buffer: usize, count: usize) -> Vec<i32> {
        let mut values = vec![0; count];
        self.buffers[buffer].read(0, &mut values).map(|()| values).unwrap()
    }

    /// Returns the graph of what `work` enqueues.
    fn capture(&mut self, work: impl FnOnce(&mut Self)) -> sys::CUgraphExec {
        let (stream, mut graph, mut executable) = (self.stream.as_raw().cast(), null_mut(), null_mut());
        // SAFETY: the stream is alive, its context is this thread's, and the pointers are valid to write.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
                .result()
                .unwrap();
            work(self);
            sys::cuStreamEndCapture(stream, &mut graph).result().unwrap();
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
        }
        executable
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn enqueued_calls_run_in_order_and_mix_with_blocking_ones() {
    for ranks_per_node in RANKS_PER_NODE {
        on_ranks(RANKS, |mut job| {
            let mut rank = Rank::new(&mut job, ranks_per_node);
            for elements in [3, 50_000] {
                rank.buffers[0].write(0, &vec![1; elements]).unwrap();
                // Each call takes the result of the one before, and there are more than a link has slots.
                (0..12).for_each(|turn| rank.enqueue(&allreduce(elements), turn % 2).unwrap());
                let (own, mut all) = ([rank.communicator.rank() as i32], [0; RANKS]);
                rank.communicator.run(&Call::allgather(4), &own[..], &mut all[..]).unwrap();
                assert_eq!(all, [0, 1, 2, 3]);
                rank.wait().unwrap();
                assert!(rank.values(0, elements) == vec![4_i32.pow(12); elements]);
            }
            rank.communicator.finish().unwrap();
            job.finish().unwrap();
        });
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn a_graph_repeats_its_calls_on_new_data_and_outlasts_the_cache() {
    for ranks_per_node in RANKS_PER_NODE {
        on_ranks(RANKS, |mut job| {
            let mut rank = Rank::new(&mut job, ranks_per_node);
            let calls = [allreduce(9000), allreduce(5)];
            let both = |rank: &mut Rank| (0..2).for_each(|from| rank.enqueue(&calls[from], from).unwrap());
            both(&mut rank);
            rank.wait().unwrap();
            let graph = rank.capture(|rank| {
                both(rank);
                let refusal = rank.enqueue(&allreduce(6), 0).unwrap_err();
                assert!(refusal.remedy().unwrap().contains("before the capture"), "{refusal}");
            });
            for value in 1..=3 {
                let other_sizes = if value == 3 { 10..40 } else { 0..0 };
                other_sizes.for_each(|bytes| rank.enqueue(&Call::broadcast(bytes, 0), 0).unwrap());
                rank.wait().unwrap();
                rank.buffers[0].write(0, &vec![value; 9000]).unwrap();
                // SAFETY: the graph and the stream are alive, and so are the communicator and its buffers.
                unsafe { sys::cuGraphLaunch(graph, rank.stream.as_raw().cast()) }.result().unwrap();
                rank.wait().unwrap();
                assert!(rank.values(1, 9000) == vec![4 * value; 9000]);
                assert_eq!(rank.values(0, 6), [16, 16, 16, 16, 16, 1].map(|factor| factor * value));
            }
            rank.communicator.finish().unwrap();
            job.finish().unwrap();
        });
    }
}

/// The errors of two ranks that have compiled both `calls`, after `then`. No rank leaves before both have theirs.
fn errors_after(
    ranks_per_node: usize,
    seconds: u64,
    then: impl Fn(&mut Rank, &[Call; 2]) -> Error + Sync,
) -> Vec<Error> {
    let calls = [allreduce(4), allreduce(5)].map(|call| call.with_algorithm(Algorithm::Direct));
    let both_have_failed = Barrier::new(2);
    on_ranks_with_timeout(2, Duration::from_secs(seconds), |mut job| {
        let mut rank = Rank::new(&mut job, ranks_per_node);
        calls.iter().for_each(|call| rank.enqueue(call, 0).unwrap());
        rank.wait().unwrap();
        let error = then(&mut rank, &calls);
        both_have_failed.wait();
        error
    })
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn ranks_in_different_calls_are_told_so() {
    for ranks_per_node in [2, 1] {
        let errors = errors_after(ranks_per_node, 60, |rank, calls| {
            rank.enqueue(&calls[rank.communicator.rank()], 0).and_then(|()| rank.wait()).unwrap_err()
        });
        assert!(
            errors.iter().all(|error| error.to_string().contains("which is in another call")),
            "{errors:?}"
        );
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn a_rank_that_makes_no_call_is_named_and_later_calls_do_nothing() {
    for ranks_per_node in [2, 1] {
        let errors = errors_after(ranks_per_node, 3, |rank, calls| {
            if rank.communicator.rank() == 1 {
                return Error::new(ErrorKind::Unavailable, "it stayed away");
            }
            // Each of these would wait for the timeout again, and the test would take ten minutes.
            (0..200).for_each(|_| rank.enqueue(&calls[0], 0).unwrap());
            rank.wait().unwrap_err()
        });
        assert_eq!(errors[0].kind(), ErrorKind::Timeout);
        assert!(errors[0].to_string().contains("waited 3s for rank 1 in a collective"), "{errors:?}");
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn a_failed_job_ends_a_kernel_that_waits() {
    for ranks_per_node in [2, 1] {
        let is_enqueued = Barrier::new(2);
        let errors = errors_after(ranks_per_node, 600, |rank, calls| {
            if rank.communicator.rank() == 1 {
                is_enqueued.wait();
                return rank.communicator.job().fail(Error::new(ErrorKind::System, "gave up"));
            }
            rank.enqueue(&calls[0], 0).unwrap();
            is_enqueued.wait();
            rank.wait().unwrap_err()
        });
        assert!(errors[0].to_string().contains("gave up"), "{errors:?}");
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn only_buffers_on_a_gpu_can_be_enqueued() {
    for (memory, cause) in [(Memory::Host, "is in host memory"), (Memory::Gpu(0), "a slice cannot")] {
        let (mut job, mut options) = (Job::alone(&Watch::default()).unwrap(), untuned());
        options.memory = memory;
        let (mut communicator, mut output) = (Communicator::new(&mut job, &options).unwrap(), [0]);
        // SAFETY: null is the default stream.
        let refusal = unsafe { communicator.enqueue(&allreduce(1), &[7][..], &mut output[..], null_mut()) };
        assert!(refusal.unwrap_err().to_string().contains(cause));
        communicator.run(&allreduce(1), &[7][..], &mut output[..]).unwrap();
        assert_eq!(output, [7]);
    }
}

#[test]
fn on_stand_in_gpus() {
    let yardsticks = concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks");
    let output = Command::new(format!("{yardsticks}/refmlx5/run"))
        .arg(format!("{yardsticks}/refgpu"))
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--test-threads=1", "gpu::", "gpu_trainer::"])
        .env("REFGPU_COUNT", RANKS.to_string())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("ok. 9 passed"), "{log}");
}
