//! GPU and NIC memory. The module `any_gpu` needs a GPU alone, so scripts/gpu-check runs it on a real one too.

mod any_gpu;
#[path = "../operations/kit.rs"]
mod kit;
mod two_processes;
mod with_adapter;
#[path = "../operations/yardsticks.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod yardsticks;

use railgauge_transfer::*;

use self::kit::*;

const GPU: Memory = Memory::Gpu(0);

fn landing_pairs<T: Transport>(transport: &T) -> (QueuePair<T>, QueuePair<T>) {
    let mut options = QueuePairOptions::default();
    options.lands_outside_host = true;
    link(transport.queue_pair(&options).unwrap(), transport.queue_pair(&options).unwrap())
}

/// Every operation that carries bytes, at offsets and lengths that are off any grid.
fn every_pairing_moves_exactly_its_bytes(transport: &impl Transport, kinds: &[Memory]) {
    for (&near_kind, &far_kind) in kinds.iter().flat_map(|near| kinds.iter().map(move |far| (near, far))) {
        let (mut near, mut far) = landing_pairs(transport);
        for len in [1, 7, 33, 4099] {
            let expected = [&[0; 3][..], &pattern(len), &[0; 2]].concat();
            let window = |kind| transport.window(len + 5, kind).unwrap();
            let mut source = transport.buffer(len + 1, near_kind).unwrap();
            source.write(1, &pattern(len)).unwrap();
            let (source, landings) = (source.share(), [(); 3].map(|()| window(far_kind)));

            run(&mut near, source.clone(), Request::write(1..len + 1, landings[0].remote().at(3)));
            far.receive_each(landings[1].clone(), [3..len + 3, 0..0]).unwrap();
            run(&mut near, source.clone(), Request::send(1..len + 1));
            run(&mut near, source, Request::write(1..len + 1, landings[2].remote().at(3)).with_immediate(9));
            assert_eq!([(); 2].map(|()| far.wait_receive().unwrap().immediate), [None, Some(9)]);
            let fetched = window(near_kind);
            run(&mut near, fetched.clone(), Request::read(3..len + 3, landings[0].remote().at(3)));

            for (operation, landing) in
                ["write", "send", "write-imm", "read"].iter().zip(landings.iter().chain([&fetched]))
            {
                assert!(
                    contents(landing) == expected,
                    "{operation} of {len} from {near_kind:?} to {far_kind:?}"
                );
            }
        }
    }
}

/// Runs the ignored `tests` on the stand-in GPU, and on the `adapter` of the yardsticks.
fn run_on_stand_ins(adapter: &str, settings: &[(&str, &str)], tests: &str) {
    let mut command = yardsticks::yardstick(adapter);
    command.envs(settings.iter().copied()).arg(yardsticks::yardstick("refgpu").get_program());
    command.arg(std::env::current_exe().unwrap()).args(["--ignored", "--test-threads=1", tests]);
    yardsticks::assert_tests_pass(&mut command);
}

#[test]
fn on_the_stand_in_gpu() {
    run_on_stand_ins("refmlx5/run", &[], "any_gpu");
    run_on_stand_ins("refmlx5/run", &[], "the_owner_frees");
}

#[test]
fn by_dma_buf() {
    for doorbell in ["trap", "poll"] {
        run_on_stand_ins("refmlx5/run", &[("REFMLX5_DOORBELL", doorbell)], "with_adapter");
    }
}

/// Only refwire has peer memory and Data Direct.
#[test]
fn by_peermem() {
    let settings = [("REFWIRE_SCATTER", "1"), ("REFGPU_DMABUF", "no"), ("REFGPU_PEERMEM", "1")];
    run_on_stand_ins("refwire", &settings, "with_adapter");
}

#[test]
fn by_data_direct() {
    run_on_stand_ins("refwire", &[("REFWIRE_SCATTER", "1"), ("REFWIRE_DATA_DIRECT", "1")], "with_adapter");
}
