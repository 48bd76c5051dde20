//! What only a whole verbs stack has. `on_soft_roce` runs these in its guest.

use QueuePairType::Rc;
use railgauge_transfer::*;

use crate::{adapter, assert_refused, connected, contents, filled, link, options, pairs, pattern, run};

fn open(set: impl FnOnce(&mut VerbsOptions)) -> Result<Verbs> {
    let mut options = VerbsOptions::default();
    set(&mut options);
    Verbs::open(&options)
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_port_is_described_and_overrides_are_applied_or_refused() {
    let port = adapter().port().clone();
    assert_eq!(
        (port.to_string(), port.link, port.mtu, port.gbit_per_s),
        ("rxe0:1".into(), Link::SoftRoce, 4096, Some(2.5))
    );
    assert_eq!((port.has_usable_gid, port.subnet_prefix, port.subnet_manager_lid), (true, None, None));

    let tuned = open(|options| {
        (options.mtu, options.gid_index, options.partition_key) = (Some(512), Some(1), Some(0x7fff));
        (options.service_level, options.traffic_class) = (3, 106);
    });
    let (tuned, plain) = (tuned.unwrap(), adapter());
    let (mut near, far) =
        link(tuned.queue_pair(&options(Rc)).unwrap(), plain.queue_pair(&options(Rc)).unwrap());
    let window = plain.window(5000, Memory::Host).unwrap();
    let write = Request::write(0..5000, window.remote());
    assert_refused(near.batch(window.clone(), [write.clone()]), "another transport");
    run(&mut near, filled(&tuned.with_relaxed_ordering(), &pattern(5000)), write);
    assert_eq!((near.mtu(), far.mtu(), contents(&window)), (Some(512), Some(512), pattern(5000)));

    assert_refused(open(|options| options.device = Some("mlx5_0".into())), "has no RDMA port mlx5_0");
    assert_refused(open(|options| options.port = Some(2)), "has no RDMA port *:2");
    assert_refused(open(|options| options.gid_index = Some(9)), "no GID at index 9");
    assert_refused(open(|options| options.mtu = Some(1500)), "MTU of 1500");
    assert_refused(open(|options| options.partition_key = Some(0x8001)), "no partition key 0x8001");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_inline_limit_steps_down_to_what_the_adapter_grants() {
    let (adapter, mut greedy) = (adapter(), options(Rc));
    greedy.inline = 4000;
    let (mut near, _far) = link(adapter.queue_pair(&greedy).unwrap(), adapter.queue_pair(&greedy).unwrap());
    let len = near.inline_limit();
    assert!((220..4000).contains(&len), "{len}");
    let window = adapter.window(len, Memory::Host).unwrap();
    run(&mut near, filled(&adapter, &pattern(len)), Request::write(0..len, window.remote()));
    assert_eq!(contents(&window), pattern(len));
}

#[test]
#[ignore = "needs Soft-RoCE, and changes the kernel's huge pages"]
fn huge_pages_are_used_or_refused_and_never_replaced() {
    fn check(transport: &impl Transport) {
        let reserve = |pages: &str| std::fs::write("/proc/sys/vm/nr_hugepages", pages).unwrap();
        reserve("0");
        assert_refused(transport.buffer(1, Memory::Huge), "2 MiB of huge pages");
        reserve("1");
        let (mut near, _far) = pairs(transport, Rc);
        let window = transport.window(5000, Memory::Huge).unwrap();
        run(&mut near, filled(transport, &pattern(5000)), Request::write(0..5000, window.remote()));
        assert_eq!(contents(&window), pattern(5000));
        assert_refused(transport.buffer(1, Memory::Huge), "huge pages");
    }
    assert_eq!(adapter().port().link, Link::SoftRoce, "this is not the guest");
    check(&Shm::new());
    check(&adapter());
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn with_rdma_cm_a_port_reaches_itself() {
    let adapter = open(|options| options.rdma_cm = true).unwrap();
    connected::a_pair_may_be_its_own_peer(&adapter);
    connected::sends_and_immediates_arrive_in_order(&adapter);
}
