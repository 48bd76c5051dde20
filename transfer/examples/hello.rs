//! Moves a buffer from one process to another: over the adapter if there is one, else through shared memory.
//! Run it by itself, or as two ranks under `mpirun` or `srun`.

use std::process::ExitCode;

use railgauge_transfer::*;

fn main() -> Result<ExitCode> {
    if Job::launched_rank().is_none() {
        return LocalRanks::start(2)?.wait();
    }
    match Verbs::open(&VerbsOptions::default()) {
        Err(error) if error.kind() == ErrorKind::NoAdapter => greet(&Shm::new()),
        adapter => greet(&adapter?),
    }
}

fn greet(transport: &impl Transport) -> Result<ExitCode> {
    let mut job = Job::join(&JobOptions::default())?;
    let pair = transport.queue_pair(&QueuePairOptions::default())?;
    let peer = job.swap(job.rank() ^ 1, pair.address())?;
    let mut pair = pair.connect(&peer)?;
    job.barrier()?;

    let mut buffer = transport.buffer(5, Memory::Host)?;
    if job.rank() == 0 {
        buffer.write(0, b"hello")?;
        pair.send(buffer)?;
        pair.wait()?;
    } else {
        pair.receive(buffer)?;
        let Received { memory, payload, .. } = pair.wait_receive()?;
        let bytes = memory.expect("the only receive gives its buffer back").to_vec(payload)?;
        println!("rank 1 received {}", bytes.escape_ascii());
    }
    job.finish().map(|()| ExitCode::SUCCESS)
}
