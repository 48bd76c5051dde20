use cudarc::driver::sys;

use super::*;

#[test]
#[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
fn shared_memory_moves_every_pairing() {
    every_pairing_moves_exactly_its_bytes(&Shm::new(), &[Memory::Host, Memory::Pinned(0), GPU]);
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
fn gpu_memory_starts_as_zeros_and_is_no_slice() {
    let (window, mut buffer) = (Shm::new().window(70_000, GPU).unwrap(), Shm::new().buffer(8, GPU).unwrap());
    assert!(contents(&window).iter().all(|&byte| byte == 0));
    assert!(window.cells().is_none() && buffer.as_slice().is_none() && buffer.as_mut_slice().is_none());
    assert_refused(window.write(69_999, &[1, 2]), "could not reach bytes");
    assert_refused(Shm::new().window(1 << 50, GPU), "out of memory");
    assert_refused(Shm::new().window(8, Memory::Gpu(99)), "has no GPU 99");
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
fn a_flag_does_not_overtake_the_copy_before_it() {
    let transport = Shm::new();
    let (mut near, _far) = pairs(&transport, QueuePairType::Rc);
    let (payload, flag) =
        (transport.window(1 << 20, GPU).unwrap(), transport.window(1, Memory::Host).unwrap());
    let requests = [Request::write(0..1 << 20, payload.remote()), Request::write(0..1, flag.remote())];
    near.post(near.batch(filled(&transport, &pattern(1 << 20)), requests).unwrap()).unwrap();
    assert!(contents(&flag) != [0] && contents(&payload) == pattern(1 << 20));
    assert_refused(near.batch(flag, [Request::fetch_add(0, payload.remote(), 1)]), "could not reach bytes");
    assert_refused(
        near.batch(filled(&transport, &[0; 8]), [Request::fetch_add(0, payload.remote(), 1)]),
        "without an adapter",
    );
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
fn a_stream_keeps_its_windows_and_passes_its_marks_in_order() {
    let mut stream = Gpu::open(0).unwrap().stream().unwrap();
    let [host, device, back] =
        [Memory::Pinned(0), GPU, Memory::Pinned(0)].map(|kind| Shm::new().window(9000, kind).unwrap());
    host.write(0, &pattern(9000)).unwrap();
    stream.copy(&host, 0..9000, &device, 0).and_then(|()| stream.mark()).unwrap();
    stream.copy(&device, 0..9000, &back, 0).and_then(|()| stream.mark()).unwrap();
    assert_refused(stream.copy(&device, 0..9000, &back, 1), "could not reach bytes");
    drop((host, device));
    for _ in 0..2 {
        while !stream.poll().unwrap() {}
    }
    assert!(contents(&back) == pattern(9000) && !stream.poll().unwrap());
}

/// Memory that the library did not allocate.
pub fn callers_memory(len: usize, is_managed: bool) -> *mut u8 {
    Gpu::open(0).unwrap().free_bytes().unwrap();
    let mut start = 0;
    // SAFETY: the call above left a context current, and `start` is valid to write.
    let status = unsafe {
        if is_managed {
            sys::cuMemAllocManaged(&mut start, len, 1)
        } else {
            sys::cuMemAlloc_v2(&mut start, len)
        }
    };
    status.result().unwrap();
    start as *mut u8
}

#[test]
#[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
fn only_true_device_memory_is_registered_as_a_gpus() {
    let (transport, mut host) = (Shm::new(), [0u8; 64]);
    // SAFETY: the device memory is never freed, and the host's is refused.
    let register = |start, len| unsafe { transport.register(start, len, GPU) };
    assert_refused(register(host.as_mut_ptr(), 64), "not device memory");
    assert_refused(register(callers_memory(4096, true), 64), "managed memory");

    let start = callers_memory(1 << 16, false);
    let (whole, part) = (register(start, 1 << 16).unwrap(), register(start.wrapping_add(1001), 50).unwrap());
    run(
        &mut pairs(&transport, QueuePairType::Rc).0,
        filled(&transport, &pattern(50)),
        Request::write(0..50, part.remote()),
    );
    assert_eq!(contents(&whole)[1001..1051], pattern(50));
}
