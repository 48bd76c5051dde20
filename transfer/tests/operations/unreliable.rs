//! UC and UD queue pairs, which only adapters have.

use QueuePairType::{Rc, Uc, Ud};
use railgauge_transfer::*;

use crate::{adapter, assert_refused, connected, filled, link, options, pairs};

#[test]
#[ignore = "needs an adapter; `on_refmlx5` and `on_soft_roce` run it"]
fn unreliable_pairs_send_and_refuse_what_they_lack() {
    let adapter = adapter();
    let window = adapter.window(8192, Memory::Host).unwrap();
    for kind in [Uc, Ud] {
        connected::sends_and_immediates(&adapter, kind);
        assert_refused(
            pairs(&adapter, kind).0.batch(window.clone(), [Request::read(0..8, window.remote())]),
            "need an RC",
        );
    }
    let (datagrams, _) = pairs(&adapter, Ud);
    assert_refused(datagrams.batch(window.clone(), [Request::write(0..8, window.remote())]), "can only send");
    assert_refused(
        datagrams.batch(window, [Request::send(0..4097)]),
        &format!("the most on {} is 4 KiB", adapter.port()),
    );
}

#[test]
#[ignore = "needs an adapter; `on_refmlx5` and `on_soft_roce` run it"]
fn one_datagram_pair_reaches_several_peers() {
    let adapter = adapter();
    let [hub, first, second] = [(); 3].map(|()| adapter.queue_pair(&options(Ud)).unwrap());
    let second_address = second.address();
    let mut second = second.connect(&hub.address()).unwrap();
    let (mut hub, mut first) = link(hub, first);
    let destination = hub.destination(&second_address).unwrap();
    for pair in [&mut first, &mut second] {
        pair.receive(adapter.buffer(Ud.header_len() + 1, Memory::Host).unwrap()).unwrap();
    }
    let requests = [Request::send(0..1), Request::send(1..2).to(destination)];
    hub.post(hub.batch(filled(&adapter, b"12"), requests).unwrap()).unwrap();
    for (pair, expected) in [(&mut first, b"1"), (&mut second, b"2")] {
        let received = pair.wait_receive().unwrap();
        assert_eq!(received.memory.unwrap().to_vec(received.payload).unwrap(), expected);
    }
}

#[test]
#[ignore = "needs an adapter; `on_refmlx5` and `on_soft_roce` run it"]
fn every_type_draws_on_a_shared_receive_queue() {
    for kind in [Rc, Uc, Ud] {
        connected::pairs_draw_on_a_shared_receive_queue(&adapter(), kind, 10);
    }
}
