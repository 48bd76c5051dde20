//! How often calls are compiled.

use railgauge_collectives::*;

use crate::trials::{run, trial};
use crate::{in_nodes_of_two, on_communicators, untuned};

/// A count in the communicator's `Debug` text.
pub fn count(communicator: &Communicator, name: &str) -> usize {
    let text = format!("{communicator:?}");
    let (_, rest) = text.split_once(&format!(" {name}: ")).unwrap();
    rest.split(',').next().unwrap().parse().unwrap()
}

/// Makes a step of allreduces of so many `sizes`, and returns how many it compiled.
fn step(communicator: &mut Communicator, sizes: impl Iterator<Item = usize>) -> usize {
    let (before, ranks) = (count(communicator, "compilations"), communicator.layout().ranks());
    for elements in sizes {
        let mut values = vec![1; elements];
        communicator.allreduce(&mut values, Operator::Sum).unwrap();
        assert_eq!(values, vec![ranks as i32; elements]);
    }
    count(communicator, "compilations") - before
}

#[test]
fn each_size_is_compiled_once_however_many_a_step_has_and_in_any_order() {
    let counts = on_communicators(2, untuned, |it| {
        [step(it, 1..=140), step(it, 1..=140), step(it, 1..=1500), step(it, (1..=1500).rev())]
    });
    assert_eq!(counts, [[140, 0, 1360, 0]; 2]);
}

#[test]
fn a_step_that_outgrows_the_cache_by_a_tenth_still_finds_most_of_its_calls() {
    let options = || {
        let mut options = untuned();
        options.max_plan_bytes = 200 << 10;
        options
    };
    on_communicators(2, options, |communicator| {
        step(communicator, 1..=300);
        let room = count(communicator, "plans");
        assert!((50..200).contains(&room), "{room}");
        let sizes = room + room / 10;
        let compiled = Vec::from_iter((0..12).map(|_| step(communicator, 1..=sizes)));
        assert!(compiled[11] < sizes / 3, "{compiled:?} of {sizes}");
        assert!(count(communicator, "plans") <= room + 1);
    });
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn a_call_runs_again_after_larger_ones_and_after_one_rank_had_it_forgotten() {
    let compilations = crate::on_ranks(3, |job| {
        let mut options = in_nodes_of_two();
        options.max_plan_bytes = if job.rank() == 2 { 20 << 10 } else { usize::MAX };
        let mut communicator = Communicator::from_job(job, &options).unwrap();
        let more_than_are_kept = (0..60).map(|step| 5000 + 4 * step);
        for (seed, bytes) in
            [9000, 90_000, 9000].into_iter().chain(more_than_are_kept).chain([9000]).enumerate()
        {
            let mut trial = trial(Collective::Allreduce, bytes, seed, communicator.rank(), 3);
            trial.call = trial.call.with_algorithm(Algorithm::Direct);
            run(&mut communicator, &trial, None);
        }
        let compilations = count(&communicator, "compilations");
        communicator.finish().map(|()| compilations).unwrap()
    });
    assert_eq!(compilations, [63; 3]);
}
