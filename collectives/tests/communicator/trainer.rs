//! Typed calls, averages, sub-groups, and the caller's own memory.

use half::{bf16, f16};
use railgauge_collectives::*;
use railgauge_transfer::{ErrorKind, Memory, Shm, Transport, Window};

use crate::trials::{run, run_in_place, trial};
use crate::{in_nodes_of_two, in_shared_memory, on_communicators, on_ranks, untuned};

#[test]
fn typed_calls_take_their_size_and_datatype_from_the_slice() {
    on_communicators(3, untuned, |communicator| {
        let rank = communicator.rank() as i64;
        let mut values = [rank, -rank];
        communicator.reduce(&mut values, Operator::Max, 1).unwrap();
        assert_eq!(values, if rank == 1 { [2, 0] } else { [rank, -rank] });
        communicator.broadcast(&mut values, 1).unwrap();
        assert_eq!(values, [2, 0]);

        let (mut block, mut blocks) = ([0], [0; 3]);
        communicator.reduce_scatter(&[rank, 10 * rank, 100 * rank], &mut block, Operator::Sum).unwrap();
        communicator.allgather(&block, &mut blocks).unwrap();
        assert_eq!(blocks, [3, 30, 300]);
        communicator.alltoall(&[rank, 10 + rank, 20 + rank], &mut blocks).unwrap();
        assert_eq!(blocks, [0, 1, 2].map(|from| 10 * rank + from));
        let gathered = &mut blocks[..if rank == 2 { 3 } else { 0 }];
        communicator.gather(&[7 * rank], gathered, 2).unwrap();
        assert!(rank != 2 || gathered == [0, 7, 14]);
    });
}

#[test]
fn an_average_rounds_integers_towards_zero_and_floats_to_nearest() {
    fn average<T: Element>(communicator: &mut Communicator, of_each_rank: [T; 3]) -> Vec<T> {
        // The length leaves a rest beyond the blocks that are divided at once.
        let mut values = vec![of_each_rank[communicator.rank()]; 37];
        communicator.allreduce(&mut values, Operator::Avg).map(|()| values).unwrap()
    }
    on_communicators(3, untuned, |it| {
        assert_eq!(average(it, [1, 3, 4]), [2; 37]);
        assert_eq!(average(it, [-1_i64, -3, -4 << 40]), [(-4 - (4 << 40)) / 3; 37]);
        assert_eq!(average(it, [1.0_f32, 2.0, 4.0]), [7.0 / 3.0; 37]);
        assert_eq!(average(it, [1.0_f64, 2.0, 4.0]), [7.0 / 3.0; 37]);
        assert_eq!(average(it, [1.0, 2.0, 4.0].map(f16::from_f32)), [f16::from_f32(7.0 / 3.0); 37]);
        assert_eq!(average(it, [1.0, 2.0, 4.0].map(bf16::from_f32)), [bf16::from_f32(7.0 / 3.0); 37]);
        assert!(average(it, [1.0, -f32::NAN, 4.0]).iter().all(|mean| mean.to_bits() == 0x7fc0_0000));
    });
}

/// Runs every collective once, short and long.
fn every_collective(communicator: &mut Communicator, mut buffers: Option<&mut [Buffer; 2]>) {
    let (rank, ranks) = (communicator.rank(), communicator.layout().ranks());
    for &collective in Collective::ALL.iter().filter(|&&it| ranks > 1 || it != Collective::SendReceive) {
        for bytes in [7, 30_000] {
            run(communicator, &trial(collective, bytes, 0, rank, ranks), buffers.as_deref_mut());
            if collective != Collective::Alltoallv {
                let buffer = buffers.as_mut().map(|buffers| &mut buffers[0]);
                run_in_place(communicator, &trial(collective, bytes, 1, rank, ranks), buffer);
            }
        }
    }
}

/// Splits six ranks in nodes of two, and then one of the groups again.
fn groups(options: impl Fn() -> Options + Sync) {
    let groups = on_communicators(6, options, |world| {
        let (colour, key) =
            [(Some(7), 5), (None, 0), (Some(7), -1), (Some(7), 5), (Some(2), 0), (Some(7), 0)][world.rank()];
        let group = world.split(colour, key).unwrap();
        world.barrier().unwrap();
        let mut group = group?;
        let mut members = vec![0; group.layout().ranks()];
        group.allgather(&[world.rank() as i32], &mut members).unwrap();
        every_collective(&mut group, None);
        let mut half = group.split(Some(group.rank() as u32 % 2), 0).unwrap().unwrap();
        let mut sum = [world.rank() as i32];
        half.allreduce(&mut sum, Operator::Sum).unwrap();
        let found = (members, group.layout().nodes(), sum[0]);
        group.finish().and_then(|()| half.finish()).unwrap();
        Some(found)
    });
    let of_four = |sum| Some((vec![2, 5, 0, 3], 3, sum));
    assert_eq!(groups, [of_four(2), None, of_four(2), of_four(8), Some((vec![4], 1, 4)), of_four(8)]);
}

#[test]
fn groups_are_ordered_by_key_and_then_by_rank_in_shared_memory() {
    groups(|| in_shared_memory(2));
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn groups_are_ordered_by_key_and_then_by_rank_between_nodes() {
    groups(in_nodes_of_two);
}

#[test]
fn a_lost_rank_fails_its_own_group_and_no_other() {
    let results = on_ranks(4, |job| {
        let mut world = Communicator::from_job(job, &untuned()).unwrap();
        let mut group = world.split(Some(world.rank() as u32 / 2), 0).unwrap().unwrap();
        let is_lost = world.rank() == 3;
        world.finish().unwrap();
        (!is_lost).then(|| group.barrier().and_then(|()| group.finish()).map_err(|it| (it.kind(), it.rank())))
    });
    assert_eq!(results, [Some(Ok(())), Some(Ok(())), Some(Err((ErrorKind::RankLost, Some(1)))), None]);
}

/// `windows` makes each rank's two windows.
fn on_registered_windows(
    options: impl Fn() -> Options + Sync,
    window: impl Fn(usize, usize) -> Window + Sync,
) {
    on_communicators(4, options, |communicator| {
        let windows = [(); 2].map(|()| window(communicator.rank(), 4 * 30_000));
        let mut buffers = windows.each_ref().map(|window| communicator.register(window).unwrap());
        assert_eq!(buffers[0].window().as_ptr(), windows[0].as_ptr());
        every_collective(communicator, Some(&mut buffers));
    });
}

#[test]
fn the_callers_windows_serve_as_buffers_whether_or_not_peers_can_map_them() {
    on_registered_windows(untuned, |rank, len| match rank % 2 {
        0 => Shm::new().window(len, Memory::Host).unwrap(),
        // SAFETY: the memory is never freed, and nothing else refers to it.
        _ => unsafe { Shm::new().register(vec![0_u8; len].leak().as_mut_ptr(), len, Memory::Host) }.unwrap(),
    });
}

#[test]
#[ignore = "needs two adapters; `on_the_software_connectx` runs it"]
fn the_callers_windows_on_an_adapter_serve_as_buffers() {
    on_registered_windows(in_nodes_of_two, |_, len| {
        in_nodes_of_two().adapters[1].window(len, Memory::Host).unwrap()
    });
}

#[test]
fn a_wrong_call_of_a_trainer_is_refused_and_the_next_one_runs() {
    on_communicators(3, untuned, |it| {
        let (rank, window) = (it.rank(), Shm::new().window(64, Memory::Host).unwrap());
        let [one, mut same] = [(); 2].map(|()| it.register(&window).unwrap());
        let (others, empty) =
            (Call::send_receive(0, (rank + 1) % 3, (rank + 2) % 3), Call::alltoallv(&[0; 3], &[0; 3]));
        // SAFETY: it has no bytes.
        let on_gpu = unsafe { Output::from_raw(std::ptr::null_mut(), 0, Memory::Gpu(0)) };
        let refusals = [
            (it.allreduce(&mut [0_u8], Operator::Sum), "u8, which has no datatype"),
            (it.alltoall(&[0; 4], &mut [0; 4]), "input has 16 bytes, and needs 12"),
            (it.gather(&[0], &mut [0; 2], rank), "output has 8 bytes, and needs 12"),
            (it.reduce(&mut [0], Operator::Sum, 3), "the last rank is 2"),
            (it.send(&[0], rank), "cannot send to itself"),
            (it.receive(&mut [0], 3), "the last rank is 2"),
            (it.alltoallv(&[0; 2], &[1; 2], &mut [0; 3], &[1; 3]), "2 sizes for 3 ranks"),
            (it.alltoallv(&[0; 2], &[1; 3], &mut [0; 3], &[1; 3]), "input has 8 bytes, and needs 12"),
            (it.alltoallv(&[0; 6], &[2; 3], &mut [0; 3], &[1; 3]), "sends 8 bytes to itself, and receives 4"),
            (it.alltoallv(&[0], &[usize::MAX; 3], &mut [0], &[1; 3]), "over 64 TiB"),
            (it.run(&empty, InPlace, ()).map(drop), "in place"),
            (it.run(&others, (), ()).map(drop), "this is rank"),
            (it.run(&Call::allgather(4), InPlace, &mut [0][..]).map(drop), "has 4 bytes, and needs 12"),
            (it.run(&Call::allgather(4), &one, &mut same).map(drop), "its input and its output overlap"),
            (it.run(&Call::allgather(0), InPlace, on_gpu).map(drop), "is in Gpu(0) memory"),
        ];
        for (result, cause) in refusals {
            let error = result.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
        }
        it.barrier().unwrap();
    });
}

#[test]
fn ranks_that_differ_in_running_in_place_are_told_so() {
    let errors = on_ranks(2, |job| {
        let mut communicator = Communicator::from_job(job, &untuned()).unwrap();
        let input = if communicator.rank() == 0 { Input::from(InPlace) } else { Input::from(&[1][..]) };
        communicator.run(&Call::allreduce(4, Datatype::I32, Operator::Sum), input, &mut [1][..]).unwrap_err()
    });
    assert!(
        errors[1].to_string().contains("from its own output to a slice, and rank 1 called"),
        "{errors:?}"
    );
}
