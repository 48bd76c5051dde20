//! A trainer's calls on its own GPU memory, with a stand-in GPU for each rank.

use railgauge_collectives::*;
use railgauge_transfer::{Gpu, Job, Memory, Shm, Transport, Window};

use crate::background::open;
use crate::messages::route_tokens;
use crate::trials::{random_bytes, run, run_in_place, trial};
use crate::{on_ranks, untuned};

const RANKS: usize = 4;

/// Two nodes, so that calls take both CUDA IPC and the adapters.
fn on_own_gpu(job: &Job) -> Options {
    let mut options = untuned();
    (options.memory, options.ranks_per_node) = (Memory::Gpu(job.rank()), Some(2));
    options
}

/// Device memory that the communicator knows only by its address.
struct Tensor {
    window: Window,
    len: usize,
}

impl Tensor {
    fn new(gpu: usize, bytes: &[u8]) -> Self {
        let window = Shm::new().unshared().window(bytes.len().max(1), Memory::Gpu(gpu)).unwrap();
        window.write(0, bytes).map(|()| Self { window, len: bytes.len() }).unwrap()
    }

    fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.window.read(0, &mut bytes).map(|()| bytes).unwrap()
    }
}

impl Operands for Tensor {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        // SAFETY: the tensor owns the bytes, and is borrowed for as long as the operand.
        (InPlace.into(), unsafe { Output::from_raw(self.window.as_ptr(), self.len, self.window.memory()) })
    }
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn every_call_runs_in_the_background_on_device_pointers() {
    on_ranks(RANKS, |job| {
        let options = on_own_gpu(&job);
        let communicator = open(job, &options);
        let rank = communicator.rank();
        let mut calls = Vec::new();
        for &collective in Collective::ALL.iter().filter(|&&it| it != Collective::Alltoallv) {
            for trial in [7, 20_001].map(|bytes| trial(collective, bytes, 0, rank, RANKS)) {
                let [before, after] = trial.in_place(rank, RANKS);
                calls.extend(
                    trial
                        .is_made
                        .then(|| (communicator.start(&trial.call, Tensor::new(rank, &before)), after)),
                );
            }
        }
        // These are longer than all slots of a stream.
        let (len, before, next) = (9_000_001, (rank + RANKS - 1) % RANKS, (rank + 1) % RANKS);
        for (from, to) in [(rank, next), (before, rank)] {
            let tensor = Tensor::new(rank, &random_bytes(rank, len));
            calls.push((
                communicator.start(&Call::send_receive(len, from, to), tensor),
                random_bytes(from, len),
            ));
        }
        for (index, (handle, expected)) in calls.into_iter().enumerate() {
            assert!(handle.wait().unwrap().to_vec() == expected, "call {index} on rank {rank}");
        }
        communicator.finish().unwrap();
    });
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn registered_windows_serve_as_buffers_also_in_a_group() {
    on_ranks(RANKS, |job| {
        let options = on_own_gpu(&job);
        let mut world = Communicator::from_job(job, &options).unwrap();
        let mut group = world.split(Some(0), -(world.rank() as i64)).unwrap().unwrap();
        // No peer can map the windows of the odd ranks.
        let shm = if world.rank().is_multiple_of(2) { Shm::new() } else { Shm::new().unshared() };
        let mut buffers =
            [(); 2].map(|()| group.register(&shm.window(100_000, options.memory).unwrap()).unwrap());
        let refusal = group.register(&shm.window(8, Memory::Host).unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("could not register Host memory"), "{refusal}");
        for &collective in Collective::ALL {
            let [first, second] = [0, 1].map(|seed| trial(collective, 20_001, seed, group.rank(), RANKS));
            run(&mut group, &first, Some(&mut buffers));
            if collective != Collective::Alltoallv {
                run_in_place(&mut group, &second, Some(&mut buffers[0]));
            }
        }
        (0..3).for_each(|seed| route_tokens(&mut group, seed, 20_000));
        group.finish().and_then(|()| world.finish()).unwrap();
    });
}

#[test]
#[ignore = "needs GPUs; `on_stand_in_gpus` runs it"]
fn an_average_in_place_can_be_enqueued_and_a_message_cannot() {
    on_ranks(RANKS, |job| {
        let (options, rank) = (on_own_gpu(&job), job.rank());
        let mut communicator = Communicator::from_job(job, &options).unwrap();
        let mut stream = Gpu::open(rank).unwrap().stream().unwrap();
        let mut buffer = communicator.buffer(40_000).unwrap();
        for elements in [3, 10_000] {
            let mut values = vec![rank as f32; elements];
            buffer.write(0, &values).unwrap();
            // SAFETY: all calls are on this one stream of the rank's GPU.
            let mut enqueue =
                |call| unsafe { communicator.enqueue(&call, InPlace, &mut buffer, stream.as_raw()) };
            enqueue(Call::allreduce(4 * elements, Datatype::F32, Operator::Avg)).unwrap();
            let refusal = enqueue(Call::send_receive(4, rank, rank ^ 1)).unwrap_err();
            assert!(refusal.to_string().contains("the host drives its copies"), "{refusal}");
            stream.wait().and_then(|()| communicator.check_enqueued()).unwrap();
            buffer.read(0, &mut values).unwrap();
            assert!(values == vec![1.5; elements]);
        }
        communicator.finish().unwrap();
    });
}
