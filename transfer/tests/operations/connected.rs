//! What every transport does alike.

use std::time::Duration;

use QueuePairType::Rc;
use railgauge_transfer::*;

use crate::{assert_refused, contents, filled, link, options, pairs, pattern, run};

/// On both sides of a word, of what travels inline, and of a packet.
const SIZES: [usize; 9] = [1, 7, 8, 32, 33, 220, 221, 4097, 100_000];

pub fn writes_and_reads_move_exactly_their_bytes(transport: &impl Transport) {
    let (mut near, _far) = pairs(transport, Rc);
    for (len, offset) in SIZES.into_iter().flat_map(|len| [(len, 8), (len, 3)]) {
        let (bytes, window) = (pattern(len), transport.window(offset + len + 1, Memory::Host).unwrap());
        let framed = [&vec![0; offset], &bytes, &[0][..]].concat();
        run(&mut near, filled(transport, &bytes), Request::write(0..len, window.remote().at(offset)));
        assert_eq!(contents(&window), framed);

        let landing = transport.buffer(framed.len(), Memory::Host).unwrap();
        let landing =
            run(&mut near, landing, Request::read(offset..offset + len, window.remote().at(offset)));
        assert_eq!(landing.into_buffer().unwrap().as_slice().unwrap(), framed);
    }
}

pub fn sends_and_immediates_arrive_in_order(transport: &impl Transport) {
    sends_and_immediates(transport, Rc);
}

pub fn sends_and_immediates(transport: &impl Transport, kind: QueuePairType) {
    let (mut near, mut far) = pairs(transport, kind);
    let (header, longest) =
        (kind.header_len(), if kind == QueuePairType::Ud { transport.limits().datagram } else { usize::MAX });
    for len in SIZES.map(|len| len.min(longest)) {
        let source = filled(transport, &pattern(len)).share();
        let requests =
            [Request::send(0..len), Request::send(0..len).with_immediate(0x0102_0304), Request::send(0..0)];
        requests
            .iter()
            .for_each(|_| far.receive(transport.buffer(header + len + 9, Memory::Host).unwrap()).unwrap());
        near.post(near.batch(source.clone(), requests).unwrap()).unwrap();
        for (len, immediate) in [(len, None), (len, Some(0x0102_0304)), (0, None)] {
            let received = far.wait_receive().unwrap();
            assert_eq!(
                (received.len, received.immediate, received.payload.clone()),
                (len, immediate, header..header + len)
            );
            assert_eq!(received.memory.unwrap().to_vec(received.payload).unwrap(), pattern(len));
        }
        near.wait().unwrap();

        if kind != QueuePairType::Ud {
            let window = transport.window(len, Memory::Host).unwrap();
            far.receive_each(window.clone(), std::iter::once(0..0)).unwrap();
            run(&mut near, source, Request::write(0..len, window.remote()).with_immediate(7));
            let received = far.wait_receive().unwrap();
            assert_eq!((received.len, received.immediate, received.payload), (len, Some(7), 0..0));
            assert_eq!(contents(&window), pattern(len));
        }
    }
}

pub fn a_send_waits_for_its_receive(transport: &impl Transport) {
    let (mut near, mut far) = pairs(transport, Rc);
    let window = transport.window(5, Memory::Host).unwrap();
    near.send(filled(transport, b"first")).unwrap();
    near.post(near.batch(filled(transport, b"later"), [Request::write(0..5, window.remote())]).unwrap())
        .unwrap();
    assert!(near.poll().unwrap().is_none());
    assert_eq!(contents(&window), [0; 5], "the write overtook the send");

    far.receive(transport.buffer(5, Memory::Host).unwrap()).unwrap();
    assert_eq!(near.wait().unwrap().memory().to_vec(0..5).unwrap(), b"first");
    assert_eq!(near.wait().unwrap().memory().to_vec(0..5).unwrap(), b"later");
    assert_eq!(far.wait_receive().unwrap().memory.unwrap().to_vec(0..5).unwrap(), b"first");
    assert_eq!(contents(&window), b"later");
}

pub fn atomics_return_the_old_value(transport: &impl Transport) {
    let (mut near, _far) = pairs(transport, Rc);
    let window = transport.window(16, Memory::Host).unwrap();
    window.write(8, &(1u64 << 40).to_ne_bytes()).unwrap();
    let at = window.remote().at(8);
    for (request, old, new) in [
        (Request::fetch_add(0, at, 5), 1 << 40, (1 << 40) + 5),
        (Request::compare_swap(0, at, 4, 9), (1 << 40) + 5, (1 << 40) + 5),
        (Request::compare_swap(0, at, (1 << 40) + 5, 9), (1 << 40) + 5, 9),
    ] {
        let fetched = run(&mut near, transport.buffer(8, Memory::Host).unwrap(), request);
        assert_eq!(fetched.to_vec(0..8).unwrap(), u64::to_ne_bytes(old));
        assert_eq!(contents(&window), [0, new].map(u64::to_ne_bytes).concat());
    }
}

pub fn chains_share_a_source_and_one_completion(transport: &impl Transport) {
    let (mut near, _far) = pairs(transport, Rc);
    let (window, source) =
        (transport.window(128, Memory::Host).unwrap(), filled(transport, &pattern(128)).share());
    let half =
        |start: usize| (start..start + 64).map(|at| Request::write(at..at + 1, window.remote().at(at)));
    let mut batches =
        [near.batch(source.clone(), half(0)).unwrap(), near.batch(source.clone(), half(64)).unwrap()];
    // More requests than the queue holds, so the unsignalled ones have to give their places back.
    for _ in 0..3 {
        window.write(0, &[0; 128]).unwrap();
        let [first, second] = batches;
        near.post_unsignalled(first).unwrap();
        assert!(near.poll().unwrap().is_none());
        near.post(second).unwrap();
        assert_eq!(near.room(), 0);
        batches = [near.wait().unwrap(), near.wait().unwrap()];
        batches.reverse();
        assert_eq!((near.room(), contents(&window)), (128, pattern(128)));
    }
    let source = source.unshare().expect_err("the batches still hold it");
    drop(batches);
    assert_eq!(source.unshare().unwrap().len(), 128);
}

pub fn mistakes_are_refused_before_anything_is_posted(transport: &impl Transport) {
    let (mut near, mut far) = pairs(transport, Rc);
    let (window, buffer) = (transport.window(16, Memory::Host).unwrap(), || filled(transport, &pattern(16)));
    let (remote, write) = (window.remote(), Request::write(0..16, window.remote()));
    assert_refused(transport.buffer(0, Memory::Host), "0 bytes");
    assert_refused(transport.buffer(usize::MAX, Memory::Host), "could not allocate");
    assert_refused(window.write(usize::MAX, b"ab"), "could not reach bytes");
    assert_refused(near.batch(buffer(), [Request::send(0..17)]), "bytes 0..17 of 16");
    assert_refused(near.batch(buffer(), [Request::write(0..16, remote.at(1))]), "past the end of the remote");
    assert_refused(
        near.batch(buffer(), [Request::write(0..1, remote.at(usize::MAX))]),
        "past the end of the remote",
    );
    assert_refused(near.batch(buffer(), [Request::fetch_add(0, remote.at(4), 1)]), "multiple of 8");
    assert_refused(near.batch(buffer(), [Request::read(0..8, remote).with_immediate(1)]), "immediate");
    assert_refused(near.batch(buffer().share(), [Request::read(0..8, remote)]), "shared buffer");
    assert_refused(near.batch(buffer(), []), "1 to 128 requests");
    assert_refused(near.batch(buffer(), std::iter::repeat(write.clone())), "1 to 128 requests");
    assert_refused(far.receive(buffer().share()), "shared buffer");
    assert_refused(far.receive_each(buffer(), std::iter::repeat(0..1)), "room for 128");
    assert_refused(near.post(far.batch(buffer(), [write.clone()]).unwrap()), "another queue pair");
    assert_refused(near.wait(), "none is in flight");

    near.post(near.batch(buffer(), vec![write.clone(); 128]).unwrap()).unwrap();
    assert_refused(near.post(near.batch(buffer(), [write]).unwrap()), "room for 0");
    near.wait().unwrap();
    assert_eq!(contents(&window), pattern(16));
}

pub fn a_message_too_long_for_its_receive_fails_the_pair(transport: &impl Transport) {
    let (mut near, mut far) = pairs(transport, Rc);
    far.receive(transport.buffer(100, Memory::Host).unwrap()).unwrap();
    let error = near.send(filled(transport, &pattern(101))).and_then(|()| near.wait().map(drop)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transfer, "{error}");
    assert_refused(near.send(filled(transport, b"a")), &error.to_string());
    assert_refused(near.poll(), &error.to_string());
}

pub fn batches_that_completed_come_back_before_the_error(transport: &impl Transport) {
    let (mut near, mut far) = pairs(transport, Rc);
    let batches = [100, 100, 101].map(|len| {
        far.receive(transport.buffer(100, Memory::Host).unwrap()).unwrap();
        near.batch(filled(transport, &pattern(len)), [Request::send(0..len)]).unwrap()
    });
    // Shared memory fails during the post, and an adapter after it.
    let posted = batches.map(|batch| near.post(batch).is_ok());
    assert_eq!(posted[..2], [true, true]);
    // Once the receiver has seen the failure, one poll of the sender is likely to meet all three completions.
    assert_eq!([(); 3].map(|()| far.wait_receive().is_ok()), [true, true, false]);
    for _ in 0..2 {
        assert_eq!(near.wait().unwrap().memory().to_vec(0..100).unwrap(), pattern(100));
    }
    let error = near.wait().expect_err("the third is too long");
    assert_eq!((error.kind(), near.room()), (ErrorKind::Transfer, 0), "{error}");
    assert_refused(near.send(filled(transport, b"a")), &error.to_string());
}

pub fn a_wait_ends_at_its_timeout(transport: &impl Transport) {
    let mut options = QueuePairOptions::default();
    options.watch = Watch::new(Duration::from_millis(20));
    let (mut near, far) =
        link(transport.queue_pair(&options).unwrap(), transport.queue_pair(&options).unwrap());
    assert_eq!(near.wait_receive().unwrap_err().kind(), ErrorKind::Timeout);
    assert_refused(near.wait_receive(), "for a message: the peer has sent none");
    near.send(filled(transport, b"unwanted")).unwrap();
    assert_refused(near.wait(), "the peer has posted no receive");
    if near.mtu().is_none() {
        drop(far);
        assert_refused(near.wait(), "the peer has ended");
    }
    options.watch.raise(Error::new(ErrorKind::Interrupted, "stop"));
    assert_eq!(near.wait_receive().unwrap_err().kind(), ErrorKind::Interrupted);
}

pub fn pairs_draw_on_a_shared_receive_queue(transport: &impl Transport, kind: QueuePairType, each: u32) {
    let (senders, slot, count) = (3, kind.header_len() + 100, 3 * each as usize);
    let mut shared = transport.shared_receive_queue(count).unwrap();
    let window = transport.window(count * slot, Memory::Host).unwrap();
    shared.receive_each(window.clone(), (0..count).map(|index| index * slot..(index + 1) * slot)).unwrap();
    let (mut receivers, mut next, watch) = (Vec::new(), [0; 3], Watch::default());
    std::thread::scope(|scope| {
        for sender in 0..senders {
            let far = shared.queue_pair(&options(kind)).unwrap();
            let number = far.address().number();
            let (mut near, far) = link(transport.queue_pair(&options(kind)).unwrap(), far);
            receivers.push((number, far));
            let source = filled(transport, &[sender; 100]).share();
            scope.spawn(move || {
                (0..each).for_each(|serial| {
                    _ = run(&mut near, source.clone(), Request::send(0..100).with_immediate(serial))
                })
            });
        }
        let (mut spinner, mut arrived) = (watch.spinner(), 0);
        while arrived < count {
            let Some(received) = shared.poll_receive().unwrap() else {
                spinner.spin("a message").unwrap();
                continue;
            };
            arrived += 1;
            let sender = receivers.iter().position(|(number, _)| *number == received.queue_pair).unwrap();
            assert_eq!(received.immediate, Some(next[sender]));
            assert_eq!(
                LocalMemory::from(window.clone()).to_vec(received.payload).unwrap(),
                [sender as u8; 100]
            );
            assert_eq!(received.memory.is_some(), arrived == count);
            next[sender] += 1;
        }
    });
    assert_refused(receivers[0].1.poll_receive(), "uses a shared queue");
}

pub fn a_write_gathers_its_pieces(transport: &impl Transport) {
    let mut options = QueuePairOptions::default();
    options.pieces = 4;
    let (mut near, far) = link(
        transport.queue_pair(&options).unwrap(),
        transport.queue_pair(&QueuePairOptions::default()).unwrap(),
    );
    let (source, window) =
        (filled(transport, b"0123456789").share(), transport.window(8, Memory::Host).unwrap());
    let gather = Request::write(7..10, window.remote()).gather([4..4, 0..1, 2..4]);
    near.post(
        near.batch(source.clone(), [gather.clone(), Request::write(5..7, window.remote().at(6))]).unwrap(),
    )
    .unwrap();
    near.wait().unwrap();
    assert_eq!(contents(&window), b"78902356");

    assert_refused(near.batch(source.clone(), [gather.clone().gather([0..1, 1..2])]), "more ranges than");
    assert_refused(
        near.batch(source.clone(), [gather.with_immediate(1)]),
        "only a write without an immediate",
    );
    assert_refused(
        near.batch(source.clone(), [Request::write(0..1, window.remote()).gather([0..1, 9..11])]),
        "could not reach bytes",
    );
    assert_refused(
        near.batch(source, [Request::write(0..5, window.remote()).gather([0..2, 0..2])]),
        "past the end",
    );
    assert_refused(far.batch(window, [Request::send(0..1).gather([1..2, 2..3])]), "only a write");
}

pub fn a_pair_may_be_its_own_peer(transport: &impl Transport) {
    let pair = transport.queue_pair(&QueuePairOptions::default()).unwrap();
    let (own, shared) = (pair.address(), Shm::new().window(5000, Memory::Host).unwrap());
    let attached = transport.attach(&shared).unwrap();
    run(
        &mut pair.connect(&own).unwrap(),
        filled(transport, &pattern(5000)),
        Request::write(0..5000, attached.remote()),
    );
    assert_eq!(contents(&shared), pattern(5000));
}

pub fn the_callers_own_memory_takes_part(transport: &impl Transport) {
    let (mut own, window) = (vec![0u8; 300], transport.window(300, Memory::Host).unwrap());
    window.write(0, &pattern(300)).unwrap();
    {
        // SAFETY: `own` is left alone until the window and the pairs are gone.
        let registered = unsafe { transport.register(own.as_mut_ptr(), own.len(), Memory::Host) }.unwrap();
        let (mut near, _far) = pairs(transport, QueuePairType::Rc);
        run(&mut near, registered, Request::read(0..300, window.remote()));
    }
    assert_eq!(own, pattern(300));
}
