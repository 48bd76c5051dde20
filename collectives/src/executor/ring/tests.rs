use railgauge_transfer::{Memory, Shm, Transport};

use super::*;

fn link() -> [RingPair; 2] {
    let window = Shm::new().window(2 * RING_LEN, Memory::Host).unwrap();
    let ring = |index| Ring::new(&window, index).unwrap();
    [RingPair::new(ring(0), ring(1), true), RingPair::new(ring(1), ring(0), true)]
}

#[test]
fn messages_of_every_size_stay_in_order_past_the_wrap_of_their_numbers() {
    let (mut ends, mut random) = (link(), fastrand::Rng::with_seed(4));
    let mut under_way = [(); 2].map(|()| std::collections::VecDeque::new());
    let pattern = Vec::from_iter((0..2 * MAX_EAGER_LEN).map(|_| random.u8(..)));
    while ends.iter().any(|end| end.taken < 70_000) {
        let (me, longest) =
            (random.usize(..2), [LINE_PAYLOAD, MAX_FLAGGED_LEN + 2, MAX_EAGER_LEN][random.usize(..3)]);
        if random.bool() && ends[me].free_slot().is_some() {
            let bytes = &pattern[random.usize(..MAX_EAGER_LEN)..][..random.usize(..=longest)];
            // SAFETY: a slot is free, and just the message is written.
            unsafe {
                match random.bool() {
                    true => ends[me].post(bytes.len(), 7, bytes.as_ptr()),
                    false => {
                        ends[me].post_gathered(bytes.len(), 7, |to| to.copy_from(bytes.as_ptr(), bytes.len()))
                    }
                }
            };
            under_way[1 - me].push_back(bytes);
        } else if let Some(bytes) = under_way[me].pop_front() {
            assert!(ends[me].has_arrived(bytes.len(), 7, 1));
            // SAFETY: it has arrived, and just the message is read.
            unsafe {
                ends[me].take_with(bytes.len(), |at| {
                    assert_eq!(std::slice::from_raw_parts(at, bytes.len()), bytes)
                })
            };
        } else {
            assert!(!ends[me].has_arrived(0, 7, 1) && !ends[me].holds_other_call(8));
        }
        // The room that the checker counts on.
        assert!(ends[me].free_slot().is_some() || under_way[1 - me].len() > SLOTS - CREDIT_EVERY);
    }
}

#[test]
fn a_message_of_another_call_is_not_taken() {
    let [mut sender, receiver] = link();
    // SAFETY: the ring is empty, and nothing is written.
    unsafe { sender.post(0, 7, [].as_ptr()) };
    assert!(!receiver.has_arrived(0, 8, 1) && receiver.holds_other_call(8) && !receiver.holds_other_call(7));
}
