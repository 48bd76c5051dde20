//! The transfer engine: within a host, on the software ConnectX, on its timed wire, and on Soft-RoCE.

mod faults;
mod kit;
mod peer_process;
mod scenarios;
mod wire;
#[path = "../operations/yardsticks.rs"]
#[expect(dead_code, reason = "the guest runs only some of these tests")]
mod yardsticks;

use self::kit::Path;

macro_rules! on_every_path {
    ($($module:ident::$scenario:ident),*) => {
        mod in_a_host {
            $(#[test] fn $scenario() { crate::$module::$scenario(crate::Path::InHost) })*
        }
        mod any_adapter {
            $(#[test] #[ignore = "needs an adapter; `on_refmlx5` and `on_soft_roce` run it"]
            fn $scenario() { crate::$module::$scenario(crate::Path::Adapters) })*
        }
    };
}

on_every_path!(
    scenarios::scattered_pages_of_several_regions_land_exactly,
    scenarios::read_only_memory_is_a_source_and_never_a_target,
    scenarios::mistakes_are_refused_and_leave_the_ticket_valid,
    scenarios::a_ticket_works_once_and_not_after_its_cancellation,
    scenarios::many_threads_share_the_engines,
    scenarios::a_future_needs_no_runtime,
    scenarios::a_task_that_is_woken_may_drop_other_transfers,
    scenarios::memory_outlives_its_handles_while_in_flight,
    scenarios::a_peer_that_leaves_fails_only_its_own_transfers,
    scenarios::an_idle_engine_does_not_wake,
    faults::nothing_lands_after_a_cancellation,
    faults::a_killed_peer_is_reported_and_its_pages_are_free,
    faults::a_stopped_peer_cannot_write_after_a_cancellation,
    faults::a_silent_peer_is_lost_after_the_timeout
);

fn run_ignored(yardstick: &mut std::process::Command, filters: &[&str]) {
    yardstick.arg(std::env::current_exe().unwrap()).args(["--ignored", "--test-threads=1"]).args(filters);
    yardsticks::assert_tests_pass(yardstick);
}

#[test]
fn on_refmlx5() {
    for doorbell in ["trap", "poll"] {
        let mut refmlx5 = yardsticks::yardstick("refmlx5/run");
        run_ignored(refmlx5.env("REFMLX5_DOORBELL", doorbell), &["any_adapter::", "two_adapters::"]);
    }
}

#[test]
fn on_refgpu() {
    let refmlx5 = yardsticks::yardstick("refmlx5/run");
    run_ignored(yardsticks::yardstick("refgpu").arg(refmlx5.get_program()), &["with_gpus::pages"]);
    let mut apart = yardsticks::yardstick("refgpu");
    run_ignored(
        apart.env("REFGPU_NO_PEERS", "1").arg(refmlx5.get_program()),
        &["with_gpus::without_peer_access"],
    );
}

#[test]
fn on_soft_roce() {
    let program = std::env::current_exe().unwrap();
    let names = "any_adapter::scattered any_adapter::read_only any_adapter::a_future any_adapter::a_ticket";
    let tests = format!("'{}' --ignored --test-threads 1 {names}", program.display());
    yardsticks::assert_tests_pass(yardsticks::yardstick("softroce-vm").env("VM_SECONDS", "600").arg(tests));
}

mod two_adapters {
    use railgauge_transfer::engine::Access;
    use railgauge_transfer::{ErrorKind, Memory};

    use crate::kit::*;

    #[test]
    #[ignore = "needs refmlx5"]
    fn both_rails_carry_a_transfer() {
        let ends = Ends::new(Path::Adapters);
        ends.write_and_check(200, 32 << 10, 1);
        let bytes = Vec::from_iter(ends.receiver_as_peer.paths().iter().map(|path| path.bytes));
        assert_eq!(bytes.iter().sum::<u64>(), 200 * (32 << 10));
        assert!(bytes.len() == 2 && bytes.iter().all(|&bytes| bytes > 1 << 20), "{bytes:?}");
    }

    #[test]
    #[ignore = "needs refmlx5"]
    fn a_transfer_whose_memory_is_at_fault_fails_alone() {
        use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};
        let ends = Ends::new(Path::Adapters);
        let len = 1 << 20;
        // SAFETY: the mapping is new, and is never freed. Only the software adapter sees its rights change.
        let broken = unsafe {
            let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
            let start = mmap_anonymous(None, len.try_into().unwrap(), rights, MapFlags::MAP_PRIVATE).unwrap();
            let region =
                ends.sender.register_raw(start.as_ptr().cast(), len, Memory::Host, Access::Local, ());
            mprotect(start, len, ProtFlags::PROT_NONE).unwrap();
            region.unwrap()
        };
        let sound = ends.sender.register(pattern(8 * len, 3), Access::Local).unwrap();
        let cache = ends.receiver.register(vec![0; 9 * len], Access::Writable).unwrap();
        let (first, first_landing) = ends.sender_as_peer.expect(&cache.pages(len, [8]).unwrap()).unwrap();
        let (second, second_landing) = ends.sender_as_peer.expect(&cache.pages(len, 0..8).unwrap()).unwrap();
        let failing = ends.sender.write(&first, &broken.pages(len, [0]).unwrap()).unwrap();
        let working = ends.sender.write(&second, &sound.pages(len, 0..8).unwrap()).unwrap();
        assert_fails(failing.wait(), ErrorKind::Transfer, "could not reach registered memory");
        assert_fails(first_landing.wait(), ErrorKind::Transfer, "at the peer");
        working.wait().and(second_landing.wait()).unwrap();
        assert!(contents(&cache)[..8 * len] == pattern(8 * len, 3));
    }
}

mod with_gpus {
    use railgauge_transfer::Memory;
    use railgauge_transfer::engine::Access;

    use crate::kit::*;
    use crate::peer_process::{FILL, LEN, PeerProcess};

    #[test]
    #[ignore = "needs refmlx5, and refgpu with REFGPU_NO_PEERS=1"]
    fn without_peer_access_the_adapters_carry_the_pages() {
        let process = PeerProcess::start(Path::InHost, LONG);
        for _ in 0..2 {
            let cache = process.engine.allocate(LEN, Memory::Gpu(1), Access::Writable).unwrap();
            ended(&process.have_written(&cache)).unwrap();
            assert!(contents(&cache) == vec![FILL; LEN]);
        }
    }

    #[test]
    #[ignore = "needs refgpu and refmlx5"]
    fn pages_move_between_the_host_and_gpus_on_each_path() {
        let kinds = [Memory::Host, Memory::Gpu(0), Memory::Gpu(1)];
        for path in [Path::InHost, Path::Adapters] {
            let ends = Ends::new(path);
            for (seed, (from, to)) in kinds.iter().flat_map(|&from| kinds.map(|to| (from, to))).enumerate() {
                let source = ends.sender.allocate(4096, from, Access::Local).unwrap();
                let cache = ends.receiver.allocate(4096, to, Access::Writable).unwrap();
                let bytes = pattern(4096, seed as u64);
                source.write(0, &bytes).unwrap();
                let to = cache.pages(2048, [1, 0]).unwrap();
                ends.write(&whole(&source), &to).wait().unwrap();
                assert!(contents(&cache) == [&bytes[2048..], &bytes[..2048]].concat(), "{from:?} to {to:?}");
            }
            let on_rails: u64 = ends.receiver_as_peer.paths().iter().map(|path| path.bytes).sum();
            assert_eq!(on_rails, if path == Path::InHost { 0 } else { 9 * 4096 });
        }
    }
}
