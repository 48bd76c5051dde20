//! Every operation, on shared memory, on the reference adapter and on Soft-RoCE.

mod connected;
mod kit;
mod soft_roce;
mod yardsticks;

use railgauge_transfer::*;

use self::kit::*;

macro_rules! on_every_transport {
    ($($scenario:ident),*) => {
        mod shm {
            $(#[test] fn $scenario() { crate::connected::$scenario(&railgauge_transfer::Shm::new()) })*
        }
        mod any_adapter {
            $(#[test] #[ignore = "needs an adapter; `on_refwire` and `on_soft_roce` run it"]
            fn $scenario() { crate::connected::$scenario(&crate::adapter()) })*
        }
    };
}

on_every_transport!(
    writes_and_reads_move_exactly_their_bytes,
    sends_and_immediates_arrive_in_order,
    a_send_waits_for_its_receive,
    atomics_return_the_old_value,
    chains_share_a_source_and_one_completion,
    mistakes_are_refused_before_anything_is_posted,
    a_message_too_long_for_its_receive_fails_the_pair,
    a_wait_ends_at_its_timeout,
    a_write_gathers_its_pieces,
    a_pair_may_be_its_own_peer,
    the_callers_own_memory_takes_part
);

#[test]
fn shm_shares_a_receive_queue_among_threads() {
    connected::pairs_draw_on_a_shared_receive_queue(&Shm::new(), QueuePairType::Rc, 2000);
}

#[test]
fn shm_reaches_past_4_gib() {
    let (transport, far_in) = (Shm::new(), (5 << 30) + 3);
    let (mut near, _far) = pairs(&transport, QueuePairType::Rc);
    let window = transport.window(6 << 30, Memory::Host).unwrap();
    run(&mut near, filled(&transport, b"far"), Request::write(0..3, window.remote().at(far_in)));
    assert_eq!(LocalMemory::from(window).to_vec(far_in..far_in + 3).unwrap(), b"far");
}

#[test]
fn shm_refuses_a_window_that_is_gone_and_a_second_peer() {
    let transport = Shm::new();
    let far = transport.queue_pair(&QueuePairOptions::default()).unwrap();
    let connect = || transport.queue_pair(&QueuePairOptions::default()).unwrap().connect(&far.address());
    let near = connect().unwrap();
    assert_refused(connect(), "another queue pair is connected");

    let stale = transport.window(8, Memory::Host).unwrap().remote();
    // This buffer takes over the window's descriptor, and must not be reachable through its key.
    let source = filled(&transport, b"12345678");
    assert_refused(near.batch(source, [Request::write(0..8, stale)]), "could not open the shared memory");
}

#[test]
fn shm_maps_a_window_and_keeps_its_bytes() {
    let window = Shm::new().window(3, Memory::Host).unwrap();
    let mapped = Shm::new().map(&window.remote()).unwrap();
    assert_refused(Shm::new().map(&window.remote().at(1)), "a part of a window");
    window.write(0, b"abc").unwrap();
    drop(window);
    assert_eq!(contents(&mapped), b"abc");
}

#[test]
fn on_refwire() {
    let mut refwire = yardsticks::yardstick("refwire");
    yardsticks::assert_tests_pass(refwire.arg(std::env::current_exe().unwrap()).args([
        "--ignored",
        "--test-threads=1",
        "any_adapter",
    ]));
}

#[test]
fn on_soft_roce() {
    yardsticks::run_ignored_on_soft_roce();
}
