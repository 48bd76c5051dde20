use super::*;

#[test]
#[ignore = "needs an adapter and a GPU; `by_dma_buf` and its siblings run it"]
fn the_adapter_moves_every_pairing() {
    every_pairing_moves_exactly_its_bytes(&adapter(), &[Memory::Host, Memory::Pinned(0), GPU, Memory::Nic]);
}

#[test]
#[ignore = "needs an adapter and a GPU; `by_dma_buf` and its siblings run it"]
fn the_callers_gpu_memory_is_registered_at_any_offset() {
    let (transport, start) = (adapter(), any_gpu::callers_memory(1 << 16, false));
    // SAFETY: the memory is never freed.
    let window = unsafe { transport.register(start.wrapping_add(1001), 9000, GPU) }.unwrap();
    let (mut near, _far) = pairs(&transport, QueuePairType::Rc);
    run(&mut near, filled(&transport, &pattern(9000)), Request::write(0..9000, window.remote()));
    assert_eq!(contents(&window), pattern(9000));
    let expected = if std::env::var_os("REFGPU_PEERMEM").is_some() {
        GpuDirect::Peermem
    } else if std::env::var_os("REFWIRE_DATA_DIRECT").is_some() {
        GpuDirect::DataDirect
    } else {
        GpuDirect::DmaBuf
    };
    assert_eq!(window.gpu_direct(), Some(expected));
}

#[test]
#[ignore = "needs an adapter and a GPU; `by_dma_buf` and its siblings run it"]
fn a_plain_pair_lands_nothing_outside_the_host() {
    let transport = adapter();
    let (mut near, _far) = pairs(&transport, QueuePairType::Rc);
    for window in [GPU, Memory::Nic].map(|kind| transport.window(8, kind).unwrap()) {
        assert_refused(near.receive(window.clone()), "lands_outside_host");
        assert_refused(
            near.batch(window.clone(), [Request::read(0..8, window.remote())]),
            "lands_outside_host",
        );
    }
    let mut shared = Shm::new().shared_receive_queue(4).unwrap();
    shared.receive_each(Shm::new().window(8, GPU).unwrap(), std::iter::once(0..8)).unwrap();
    assert_refused(shared.queue_pair(&QueuePairOptions::default()), "lands_outside_host");
}

#[test]
#[ignore = "needs an adapter and a GPU; `by_dma_buf` and its siblings run it"]
fn nic_memory_is_copied_off_the_grid_without_touching_its_neighbours() {
    let (window, mut model) = (adapter().window(13, Memory::Nic).unwrap(), vec![0; 13]);
    for (start, end) in (0..=13).flat_map(|start| (start..=13).map(move |end| (start, end))) {
        model[start..end].copy_from_slice(&pattern(start + end)[..end - start]);
        window.write(start, &model[start..end]).unwrap();
        assert_eq!(LocalMemory::from(window.clone()).to_vec(start..end).unwrap(), model[start..end]);
        assert_eq!(contents(&window), model);
    }
}

#[test]
#[ignore = "needs an adapter and a GPU; `by_dma_buf` and its siblings run it"]
fn nic_memory_that_does_not_fit_is_refused_with_what_is_free() {
    let transport = adapter();
    assert_eq!([transport.limits().nic_memory, transport.free_nic_memory()], [128 << 10; 2]);
    let taken = transport.window(100 << 10, Memory::Nic).unwrap();
    for len in [29 << 10, 1 << 20, usize::MAX] {
        assert_refused(transport.window(len, Memory::Nic), "28 KiB of its 128 KiB is free");
    }
    assert_refused(adapter().attach(&taken), "another transport than its own");
    assert_refused(Shm::new().attach(&taken), "no NIC memory");
    drop(taken);
    assert_eq!(transport.window(128 << 10, Memory::Nic).unwrap().len(), 128 << 10);
}
