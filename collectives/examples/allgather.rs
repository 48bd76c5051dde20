//! Four ranks gather each other's numbers on slices, then sum a vector on the communicator's own buffers.
//! Run it by itself, or under `mpirun` or `srun`.

use std::process::ExitCode;

use railgauge_collectives::{Call, Communicator, Datatype, Operator, Options};
use railgauge_transfer::{Job, JobOptions, LocalRanks, Result};

fn main() -> Result<ExitCode> {
    if Job::launched_rank().is_none() {
        return LocalRanks::start(4)?.wait();
    }
    let mut job = Job::join(&JobOptions::default())?;
    let mut communicator = Communicator::new(&mut job, &Options::default())?;
    let (rank, ranks) = (communicator.rank(), communicator.layout().ranks());

    let mut squares = vec![0; ranks];
    let gathered = communicator.run(&Call::allgather(4), &[(rank * rank) as i32][..], &mut squares[..])?;

    let gradient = vec![rank as f32; 1 << 18];
    let bytes = size_of_val(&gradient[..]);
    let (mut input, mut output) = (communicator.buffer(bytes)?, communicator.buffer(bytes)?);
    input.write(0, &gradient)?;
    let mut pending =
        communicator.start(&Call::allreduce(bytes, Datatype::F32, Operator::Sum), &input, &mut output)?;
    while !pending.poll()? {
        // Other work goes here.
    }
    let summed = pending.wait()?;

    let mut sum = [0.0_f32];
    output.read(0, &mut sum)?;
    if rank == 0 {
        println!("squares {squares:?} on {}, by {}", gathered.buffers, gathered.algorithm);
        println!("sum {} on {} buffers, by {}", sum[0], summed.buffers, summed.algorithm);
    }
    communicator.finish()?;
    job.finish()?;
    Ok(ExitCode::SUCCESS)
}
