use super::*;
use crate::{Datatype, Operator};

/// Only the wire costs anything: 1 µs, and 1 µs for each 1,000 bytes.
fn bare_wire() -> Machine {
    let free = Machine { overhead_us: 0.0, gap_us: 0.0, line_us: 0.0, ..Machine::default() };
    Machine { latency_us: 1.0, adapter_gbit_per_s: 8.0, core_gbit_per_s: 1e12, node_gbit_per_s: 1e12, ..free }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() < share, "{found} is not {expected}");
}

#[test]
fn prices_follow_the_textbook_formulas() {
    let flat = Layout::regular(1024, 1).unwrap();
    let price = |bytes, algorithm| bare_wire().price(&flat, &Call::allgather(bytes), algorithm).unwrap();
    assert_near(price(1000, Algorithm::Ring), 1023.0 * 2.0, 0.01);
    assert_near(price(1, Algorithm::Bruck), 10.0 + 1.023, 0.02);
    assert_near(price(1, Algorithm::MultiportBruck), 5.0 + 1.023, 0.05);
    assert_near(price(1_000_000, Algorithm::RecursiveDoubling), 1023.0 * 1000.0, 0.01);
}

#[test]
fn a_ring_pays_the_wires_latency_once_for_each_node() {
    let (layout, slow) = (Layout::regular(64, 8).unwrap(), Machine { latency_us: 100.0, ..bare_wire() });
    assert_near(slow.price(&layout, &Call::allgather(8), Algorithm::Ring).unwrap(), 64.0 * 100.0, 0.01);
    // One share goes round twice, and most ranks have none.
    let sum = Call::allreduce(8, Datatype::F32, Operator::Sum);
    assert_near(slow.price(&layout, &sum, Algorithm::Ring).unwrap(), 2.0 * 64.0 * 100.0, 0.01);
}

#[test]
fn a_nodes_ranks_share_its_adapters_and_its_memory() {
    let (layout, call) = (Layout::regular(16, 8).unwrap(), Call::allgather(1_000_000));
    let price =
        |machine: Machine, layout: &Layout, algorithm| machine.price(layout, &call, algorithm).unwrap();
    // Direct writes send each block to each rank elsewhere, and the lanes send it once to each node.
    assert_near(price(bare_wire(), &layout, Algorithm::Direct), 8.0 * 120.0 * 1000.0, 0.02);
    assert_near(price(bare_wire(), &layout, Algorithm::AllLeaders), 120.0 * 1000.0, 0.01);
    let four_rails = layout.clone().with_adapters(4);
    assert_near(price(bare_wire(), &four_rails, Algorithm::Leader), 120.0 * 1000.0, 0.01);
    assert_near(price(bare_wire(), &four_rails, Algorithm::AllLeaders), 30.0 * 1000.0, 0.01);
    assert_near(price(bare_wire(), &four_rails, Algorithm::Striped), 30.0 * 1000.0, 0.03);
    let slow_memory = Machine { node_gbit_per_s: 8.0, ..bare_wire() };
    assert_near(price(slow_memory, &Layout::regular(1, 8).unwrap(), Algorithm::Direct), 64.0 * 1000.0, 0.01);
}

#[test]
fn samples_stand_for_all_ranks_and_rounds() {
    let (machine, layout) = (Machine::default(), Layout::regular(12, 12).unwrap());
    for bytes in [64, 1 << 16] {
        let sum = |make: fn(_, _, _) -> Call| make(bytes, Datatype::F32, Operator::Sum);
        let others =
            [Call::allgather(bytes), Call::broadcast(bytes, 17), Call::alltoall(bytes), Call::barrier()];
        for call in others.into_iter().chain([sum(Call::allreduce), sum(Call::reduce_scatter)]) {
            for &algorithm in call.collective.algorithms() {
                let whole = machine.price_on((0..12).collect(), &layout, &call, algorithm, Detail::Exact);
                let sampled = machine.price(&layout, &call, algorithm).unwrap();
                assert!((sampled / whole - 1.0).abs() < 0.3, "{call} by {algorithm}: {sampled} for {whole}");
            }
        }
    }
}

#[test]
fn the_choice_changes_with_size_and_layout() {
    let choose = |nodes, width, call| {
        Machine::default().choose(&Layout::regular(nodes, width).unwrap(), &call).unwrap()
    };
    let allreduce = |bytes| Call::allreduce(bytes, Datatype::F32, Operator::Sum);
    assert_eq!(choose(1, 1, Call::allgather(0)), Algorithm::Direct);
    assert_eq!(choose(1, 2, Call::allgather(8)), Algorithm::Direct);
    assert_eq!(choose(1, 2, Call::allgather(1 << 20)), Algorithm::Direct);
    assert_eq!(choose(1, 2, allreduce(8)), Algorithm::Direct);
    assert_eq!(choose(1, 2, allreduce(1 << 20)), Algorithm::Split);
    assert_eq!(choose(256, 8, Call::allgather(1024)), Algorithm::AllLeaders);
    assert_eq!(choose(256, 1, allreduce(8)), Algorithm::RecursiveDoubling);
    assert_eq!(choose(4096, 8, allreduce(8)), Algorithm::Leader);
    assert_eq!(choose(256, 1, Call::broadcast(8, 0)), Algorithm::Binomial);
    assert_eq!(choose(256, 1, Call::alltoall(8)), Algorithm::Bruck);
}

#[test]
fn slices_are_bounced_between_two_ranks_and_staged_once_for_many() {
    let machine = Machine { cached_factor: 0.2, push_factor: 0.5, pull_factor: 0.4, ..Machine::default() };
    let choice = |ranks, call: Call| {
        machine.choose_for(&Layout::regular(1, ranks).unwrap(), &call.on_slices(true), [true; 2]).unwrap()
    };
    assert_eq!(choice(2, Call::allgather(256 << 10)), Algorithm::Direct);
    assert_eq!(choice(2, Call::broadcast(256 << 10, 1)), Algorithm::Binomial);
    assert_eq!(choice(16, Call::allgather(256 << 10)), Algorithm::DirectRead);
}

#[test]
fn a_pipeline_hides_one_latency_and_the_work_within_a_node() {
    let layout = Layout::regular(4, 4).unwrap();
    let machine = Machine { latency_us: 10.0, ..bare_wire() };
    let price = |machine: Machine, bytes, algorithm| {
        machine.price(&layout, &Call::allreduce(bytes, Datatype::F32, Operator::Sum), algorithm).unwrap()
    };
    // Three quarters of the vector pass a port twice, at a byte a nanosecond.
    assert_near(price(machine, 64_000, Algorithm::LeadersSplit), 96.0 + 20.0, 0.01);
    assert_near(price(machine, 64_000, Algorithm::LeadersPipelined), 96.0 + 10.0, 0.01);
    let slow_cores = Machine { core_gbit_per_s: 16.0, ..machine };
    assert!(price(slow_cores, 16_000_000, Algorithm::LeadersSplit) > 1.5 * 24_000.0);
    assert_near(price(slow_cores, 16_000_000, Algorithm::LeadersPipelined), 24_000.0, 0.05);
}

#[test]
fn on_gpus_a_large_allreduce_overlaps_nvlink_with_all_the_rails() {
    let layout =
        Layout::regular(16, 8).unwrap().with_adapters(8).with_memory(railgauge_transfer::Memory::Gpu(0));
    let (machine, call) =
        (Machine::preset("ndr").unwrap(), Call::allreduce(1 << 30, Datatype::F32, Operator::Sum));
    let bus_gbyte_per_s = |algorithm| {
        f64::from(1 << 30) * 2.0 * 127.0 / 128.0 / machine.price(&layout, &call, algorithm).unwrap() / 1e3
    };
    assert_eq!(machine.choose(&layout, &call).unwrap(), Algorithm::LeadersPipelined);
    // A flat algorithm passes all of a GPU's data through its one adapter.
    assert!(bus_gbyte_per_s(Algorithm::Ring) < 50.0);
    // NVLink alone allows 420 GB/s, and the rails alone 413.
    let pipelined = bus_gbyte_per_s(Algorithm::LeadersPipelined);
    assert!((340.0..413.0).contains(&pipelined), "{pipelined}");
}

#[test]
fn on_the_gpus_of_a_node_a_small_allreduce_takes_one_shot_and_a_large_one_two() {
    let layout = Layout::regular(1, 8).unwrap().with_memory(railgauge_transfer::Memory::Gpu(0));
    let machine = Machine::preset("ndr").unwrap();
    let allreduce = |bytes| Call::allreduce(bytes, Datatype::F32, Operator::Sum);
    for bytes in [8, 1 << 10] {
        assert_eq!(machine.choose(&layout, &allreduce(bytes)).unwrap(), Algorithm::Direct);
        // The launch and the wait take 6.5 µs, two phases 1.2, and the messages' way 1.
        let price = machine.price(&layout, &allreduce(bytes), Algorithm::Direct).unwrap();
        assert!((8.7..10.0).contains(&price), "{price}");
    }
    let large = machine.choose(&layout, &allreduce(64 << 20)).unwrap();
    assert!([Algorithm::Split, Algorithm::SplitRead].contains(&large), "{large}");
}

#[test]
fn copies_slow_down_as_a_call_outgrows_the_caches() {
    let machine = Machine { cached_factor: 0.2, ..Machine::default() };
    let factors = [0, 1 << 20, 4 << 20, 16 << 20, 1 << 30].map(|bytes| machine.copy_factor(bytes));
    for (factor, expected) in factors.into_iter().zip([0.2, 0.2, 0.6, 1.0, 1.0]) {
        assert_near(factor, expected, 1e-9);
    }
    let with_large_cache = Machine { halfway_share: 0.0, ..machine };
    assert_near(with_large_cache.copy_factor(4 << 20), 0.2, 1e-9);
    assert_near(with_large_cache.copy_factor(8 << 20), 0.6, 1e-9);
}

#[test]
fn where_a_push_is_dear_large_blocks_are_pulled() {
    let (layout, machine) =
        (Layout::regular(1, 2).unwrap(), Machine { push_factor: 2.0, ..Machine::default() });
    let choices = [8, 64 << 10].map(|bytes| machine.choose(&layout, &Call::allgather(bytes)).unwrap());
    assert_eq!(choices, [Algorithm::Direct, Algorithm::DirectRead]);
}

#[test]
fn the_rings_of_thousands_of_connections_count_in_the_choice() {
    let (machine, layout) = (Machine::default(), Layout::regular(1024, 8).unwrap().with_adapters(8));
    let rings = |call: &Call, algorithm: Algorithm| algorithm.demand(call, &layout, 0).unwrap().ring_bytes;
    let (small, large) = (Call::alltoall(2048), Call::alltoall(1 << 20));
    assert_eq!(rings(&small, Algorithm::Direct), (8184 * 80 + 7 * 40) << 10);
    let price = |algorithm| machine.price(&layout, &small, algorithm).unwrap();
    assert!(price(Algorithm::Direct) < price(Algorithm::Bruck));
    assert!(rings(&small, machine.choose(&layout, &small).unwrap()) <= MAX_RING_BYTES);
    // The scratch memory of the others would take far more than the rings.
    assert!(rings(&large, machine.choose(&layout, &large).unwrap()) > MAX_RING_BYTES);

    for call in [small, large, Call::allgather(1 << 16), Call::broadcast(1 << 20, 0), Call::barrier()] {
        for &algorithm in call.collective.algorithms() {
            let estimate = algorithm.footprint(&call, &layout).ring_bytes;
            let is_over = [estimate, rings(&call, algorithm)].map(|bytes| bytes > MAX_RING_BYTES);
            assert_eq!(is_over[0], is_over[1], "{call} by {algorithm}: {estimate}");
        }
    }
}

#[test]
fn reduce_and_gather_take_a_tree_or_leaders_when_short_and_spread_a_long_reduction() {
    let (machine, layout) = (Machine::preset("ndr").unwrap(), Layout::regular(1024, 8).unwrap());
    let reduce = |bytes| Call::reduce(bytes, Datatype::F32, Operator::Sum, 16);
    for call in [reduce(8), Call::gather(8, 16)] {
        assert!([Algorithm::Binomial, Algorithm::Leader].contains(&machine.choose(&layout, &call).unwrap()));
    }
    assert_eq!(
        machine.choose(&Layout::regular(32, 1).unwrap(), &reduce(64 << 20)).unwrap(),
        Algorithm::Split
    );
}

#[test]
fn streams_cost_the_time_of_their_bytes_on_the_wire() {
    let (machine, layout) = (Machine::preset("ddr").unwrap(), Layout::regular(4, 1).unwrap());
    let price = |call: Call| machine.price(&layout, &call, Algorithm::Direct).unwrap();
    let wire_us = microseconds((64 << 20) as f64, machine.adapter_gbit_per_s);
    let message_us = price(Call::send_receive(64 << 20, 1, 2));
    assert!(wire_us <= message_us && message_us < 2.0 * wire_us, "{message_us} for {wire_us}");
    assert!(price(Call::send_receive(8, 1, 2)) < 3.0 * machine.latency_us + 1.0);
    // All three others send to rank 2, whose adapter then sets the time.
    assert!(price(Call::alltoallv(&[0, 0, 64 << 20, 0], &[0; 4])) >= 3.0 * wire_us);
}
