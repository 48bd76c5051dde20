//! One of our queue pairs against one of the `ibverbs` crate's.

#[path = "../../tests/operations/yardsticks.rs"]
mod yardsticks;

use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use ibverbs::{QueuePairEndpoint, ibv_qp_type, ibv_wc};
use railgauge_transfer::{Address, Memory, QueuePairOptions, Transport, Verbs, VerbsOptions};

#[test]
fn on_soft_roce() {
    yardsticks::run_ignored_on_soft_roce();
}

#[test]
#[ignore = "needs Soft-RoCE; `on_soft_roce` runs it"]
fn messages_pass_both_ways() {
    let adapter = Verbs::open(&VerbsOptions::default()).unwrap();
    let ours = adapter.queue_pair(&QueuePairOptions::default()).unwrap();
    let address = ours.address();

    let context = ibverbs::devices().unwrap().get(0).unwrap().open().unwrap();
    let (completions, domain) = (context.create_cq(4, 0).unwrap(), context.alloc_pd().unwrap());
    let mut builder = domain.create_qp(&completions, &completions, ibv_qp_type::IBV_QPT_RC);
    let theirs = builder.set_gid_index(1).set_path_mtu(3).set_rq_psn(address.first_psn()).build().unwrap();
    let endpoint = theirs.endpoint();
    let gid = address.gid().map(|gid| ibverbs_sys::ibv_gid { raw: gid.octets() }.into());
    let mut theirs =
        theirs.handshake(QueuePairEndpoint { num: address.number(), lid: address.lid(), gid }).unwrap();
    let gid = endpoint
        .gid
        .map(|gid| Ipv6Addr::from(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id())));
    let mut ours = ours.connect(&Address::foreign(endpoint.num, 0, endpoint.lid, gid, 1024)).unwrap();
    let await_theirs = || {
        let (start, mut completion) = (Instant::now(), [ibv_wc::default()]);
        while completions.poll(&mut completion).unwrap().is_empty() {
            assert!(start.elapsed() < Duration::from_secs(30), "no completion");
        }
        assert_eq!(completion[0].error(), None);
    };

    // Several packets long, so that both ends have to agree on the MTU and the sequence numbers.
    let message: Vec<u8> = (0..5000u32).map(|index| (index % 251) as u8).collect();
    let mut region = domain.allocate::<u8>(message.len()).unwrap();
    let mut buffer = adapter.buffer(message.len(), Memory::Host).unwrap();
    buffer.write(0, &message).unwrap();
    // SAFETY: the region is left alone until the completion.
    unsafe { theirs.post_receive(&mut region, .., 1) }.unwrap();
    ours.send(buffer).unwrap();
    await_theirs();
    assert_eq!(region[..], message);

    region.reverse();
    let buffer = ours.wait().unwrap().into_memory();
    ours.receive(buffer).unwrap();
    // SAFETY: as above.
    unsafe { theirs.post_send(&mut region, .., 2) }.unwrap();
    let received = ours.wait_receive().unwrap();
    await_theirs();
    assert_eq!(received.memory.unwrap().to_vec(received.payload).unwrap(), region[..]);
}
