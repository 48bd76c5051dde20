//! Four ranks train a model of two layers, each a single weight, to multiply by 6. Each layer is a stage of a pipeline
//! with two replicas, which average their gradients. Run it by itself, or with four ranks under a launcher.

use std::process::ExitCode;

use railgauge_collectives::{AsyncCommunicator, Communicator, Operator, Options};
use railgauge_transfer::{Job, JobOptions, LocalRanks, Result};

const BATCH: usize = 2;

fn main() -> Result<ExitCode> {
    if Job::launched_rank().is_none() {
        return LocalRanks::start(4)?.wait();
    }
    let mut world = Communicator::from_job(Job::join(&JobOptions::default())?, &Options::default())?;
    let (stage, replica) = (world.rank() % 2, world.rank() / 2);
    let replicas = world.split(Some(stage as u32), replica as i64)?.expect("it gave a colour");
    let replicas = AsyncCommunicator::new(replicas)?;
    let other_stage = world.rank() ^ 1;

    let samples: [f32; BATCH] = [[0.5, 1.0], [1.5, -1.0]][replica];
    let mut weight = 1.0_f32;
    for _ in 0..50 {
        // Forward, the first stage sends its activations. Backward, the second sends the gradient of those.
        let mut inputs = samples;
        let mut errors = [0.0_f32; BATCH];
        if stage == 0 {
            world.send(&inputs.map(|input| weight * input), other_stage)?;
            world.receive(&mut errors, other_stage)?;
        } else {
            world.receive(&mut inputs, other_stage)?;
            errors = std::array::from_fn(|index| weight * inputs[index] - 6.0 * samples[index]);
        }
        let mut gradient = vec![inputs.iter().zip(errors).map(|(input, error)| input * error).sum::<f32>()];
        let averaging = replicas.submit(|it| it.allreduce(&mut gradient, Operator::Avg).map(|()| gradient));
        // The average is under way while the backward pass goes on.
        if stage == 1 {
            world.send(&errors.map(|error| weight * error), other_stage)?;
        }
        weight -= 0.02 * averaging.wait()?[0];
    }

    let mut weights = [0.0_f32; 4];
    world.gather(&[weight], &mut weights, 0)?;
    if world.rank() == 0 {
        assert_eq!(weights[..2], weights[2..], "the replicas have the same bits");
        println!("the two layers multiply by {:.2}", weights[0] * weights[1]);
    }
    replicas.finish()?;
    world.finish()?;
    Ok(ExitCode::SUCCESS)
}
