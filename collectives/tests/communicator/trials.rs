//! Calls on seeded data, with the results that they have to give.

use fastrand::Rng;
use railgauge_collectives::*;

/// One call, with what a rank gives and what it should get.
pub struct Trial {
    pub call: Call,
    /// Only two ranks make a send-receive.
    pub is_made: bool,
    /// In a broadcast, this is what the output holds at first.
    pub input: Vec<u8>,
    pub expected: Vec<u8>,
}

pub fn random_bytes(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// No operand is longer than `bytes`, rounded up to whole elements, times the ranks.
pub fn trial(collective: Collective, bytes: usize, seed: usize, rank: usize, ranks: usize) -> Trial {
    let (whole, root, receiver) = (bytes.next_multiple_of(4), bytes % ranks, (bytes + 2) % ranks);
    let receiver = if receiver == root { (root + 1) % ranks } else { receiver };
    let between = |from: usize, to: usize| bytes * ((from + 2 * to + 1) % 3) / 2;
    let sizes = |size: &dyn Fn(usize) -> usize| Vec::from_iter((0..ranks).map(size));
    let operator = if bytes % 2 == 1 { Operator::Avg } else { Operator::Sum };
    let call_of = |rank| match collective {
        Collective::Allgather => Call::allgather(bytes),
        Collective::Allgatherv => Call::allgatherv(&sizes(&|from| between(from, 0))),
        Collective::Allreduce => Call::allreduce(whole, Datatype::I32, operator),
        Collective::ReduceScatter => Call::reduce_scatter(whole, Datatype::I32, operator),
        Collective::Broadcast => Call::broadcast(bytes, root),
        Collective::Alltoall => Call::alltoall(bytes),
        Collective::Reduce => Call::reduce(whole, Datatype::I32, operator, root),
        Collective::Gather => Call::gather(bytes, root),
        Collective::Alltoallv => {
            Call::alltoallv(&sizes(&|to| between(rank, to)), &sizes(&|from| between(from, rank)))
        }
        Collective::SendReceive => Call::send_receive(bytes, root, receiver),
        _ => Call::barrier(),
    };
    let input_of = |rank| {
        let len =
            if collective == Collective::Broadcast { bytes } else { call_of(rank).input_len(rank, ranks) };
        random_bytes(seed * ranks + rank, len)
    };
    let inputs: Vec<_> = (0..ranks).map(input_of).collect();
    let reduced = |start: usize| {
        let word = |at: usize| {
            let terms = inputs.iter().map(|input| i32::from_ne_bytes(input[at..at + 4].try_into().unwrap()));
            let divisor = if operator == Operator::Avg { ranks as i32 } else { 1 };
            (terms.fold(0, i32::wrapping_add) / divisor).to_ne_bytes()
        };
        (start..start + whole).step_by(4).flat_map(word).collect()
    };
    let blocks_for_rank = |len: &dyn Fn(usize, usize) -> usize| {
        let block = |from: usize| &inputs[from][(0..rank).map(|to| len(from, to)).sum()..][..len(from, rank)];
        (0..ranks).flat_map(block).copied().collect()
    };
    let expected = match collective {
        Collective::Reduce | Collective::Gather if rank != root => Vec::new(),
        Collective::SendReceive if rank != receiver => Vec::new(),
        Collective::Allreduce | Collective::Reduce => reduced(0),
        Collective::ReduceScatter => reduced(rank * whole),
        Collective::Broadcast | Collective::SendReceive => inputs[root].clone(),
        Collective::Alltoall => blocks_for_rank(&|_, _| bytes),
        Collective::Alltoallv => blocks_for_rank(&between),
        _ => inputs.concat(),
    };
    let is_made = collective != Collective::SendReceive || [root, receiver].contains(&rank);
    Trial { call: call_of(rank), is_made, input: inputs[rank].clone(), expected }
}

/// On `buffers` if there are any, else on slices.
pub fn run(communicator: &mut Communicator, trial: &Trial, buffers: Option<&mut [Buffer; 2]>) {
    let Trial { call, is_made: true, input, expected } = trial else { return };
    let (given, mut output) = match call.collective() {
        Collective::Broadcast => (&[][..], input.clone()),
        _ => (&input[..], vec![0xee; expected.len()]),
    };
    let kind = if buffers.is_some() || call.collective() == Collective::Barrier {
        Buffers::Own
    } else {
        Buffers::Slices
    };
    let outcome = match buffers {
        Some([from, to]) => {
            from.write(0, given).and(to.write(0, &output)).unwrap();
            let outcome = communicator.run(call, &*from, &mut *to);
            to.read(0, &mut output).unwrap();
            outcome
        }
        None => communicator.run(call, given, &mut output[..]),
    };
    assert_eq!(outcome.unwrap().buffers, kind);
    assert!(output == *expected, "rank {} got wrong data from {call} on {kind}", communicator.rank());
}

impl Trial {
    /// The one operand of the call in place, before the call and after it.
    pub fn in_place(&self, rank: usize, ranks: usize) -> [Vec<u8>; 2] {
        let Self { call, input, expected, .. } = self;
        let start = match call.collective() {
            Collective::Allgather | Collective::Allgatherv | Collective::Gather => {
                (0..rank).map(|earlier| call.input_len(earlier, ranks)).sum()
            }
            _ => 0,
        };
        let mut before = vec![0xee; call.output_len(ranks).max(input.len())];
        before[start..][..input.len()].copy_from_slice(input);
        let mut after = before.clone();
        after[..expected.len()].copy_from_slice(expected);
        [before, after]
    }
}

/// On the `buffer` if there is one, else on a slice.
pub fn run_in_place(communicator: &mut Communicator, trial: &Trial, buffer: Option<&mut Buffer>) {
    let Trial { call, is_made: true, .. } = trial else { return };
    let rank = communicator.rank();
    let [mut operand, expected] = trial.in_place(rank, communicator.layout().ranks());
    let outcome = match buffer {
        Some(buffer) => {
            buffer.write(0, &operand).unwrap();
            let outcome = communicator.run(call, InPlace, &mut *buffer);
            buffer.read(0, &mut operand).and(outcome)
        }
        None => communicator.run(call, InPlace, &mut operand[..]),
    };
    let kind = outcome.unwrap().buffers;
    assert!(operand == expected, "rank {rank} got wrong data from {call} in place on {kind}");
}
