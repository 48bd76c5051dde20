//! The quality of plans.

use fastrand::Rng;
use railgauge_placement::{
    Baseline, GpuLinks, Machine, Mapper, Metric, Plan, Topology, Traffic, TrafficBuilder,
};

use crate::machines::LINKS;
use crate::tiling::Stencil;
use crate::{assert_refused, generate, read, shape};

/// A plan that has passed the checks which hold for every plan.
#[track_caller]
fn place(traffic: &Traffic, machine: &Machine, mapper: Mapper) -> Plan {
    let plan = mapper.place(traffic, machine).unwrap();
    let mut slots = plan.slots.clone();
    slots.sort_unstable();
    slots.dedup();
    assert!(
        slots.len() == traffic.ranks() && (slots[slots.len() - 1] as usize) < machine.slots(),
        "{plan:?}"
    );
    assert!(plan.cost == machine.cost(traffic, &plan.slots) && plan.lower_bound <= plan.cost);
    for baseline in [Baseline::Block, Baseline::RoundRobin, Baseline::Random] {
        assert!(plan.cost <= machine.cost(traffic, &baseline.slots(traffic.ranks(), machine, 0)));
    }
    let bytes: f64 = machine.bytes_by_level(traffic, &plan.slots).iter().sum();
    assert!((bytes - traffic.bytes()).abs() <= 1e-9 * bytes);
    plan
}

fn random_traffic(ranks: usize, rng: &mut Rng) -> Traffic {
    let mut traffic = TrafficBuilder::new(ranks);
    traffic.include_ranks(ranks).unwrap();
    let scale = [1.0, 1e-9, 1e20][rng.usize(..3)];
    for _ in 0..rng.usize(..=4 * ranks) {
        traffic.send(rng.usize(..ranks), rng.usize(..ranks), scale * rng.f64().powi(3), 1.0).unwrap();
    }
    traffic.build().unwrap()
}

fn measured(endpoints: usize, mut latency: impl FnMut(usize, usize) -> f64) -> Topology {
    let pairs = (0..endpoints).flat_map(|one| (0..one).map(move |other| (one, other)));
    let rows =
        String::from_iter(pairs.map(|(one, other)| format!("{one},{other},{}\n", latency(one, other))));
    Topology::read_measured(rows.as_bytes(), Metric::Latency).unwrap()
}

/// Even, uneven, measured or with GPU links, with up to `size` of everything.
fn random_machine(size: usize, rng: &mut Rng) -> Machine {
    let mut count = || rng.usize(1..=size);
    let topology = match count() + count() + count() {
        kind if kind % 4 == 0 => Topology::shape(&format!("{}x{}x{}", count(), count(), count())),
        kind if kind % 4 == 1 => {
            let rack = |id| {
                let nodes = format!("'r{id}n[1-{}]'", count());
                format!(
                    "[[switch]]\nname='r{id}'\nnodes={nodes}\n[[node]]\nnames={nodes}\nslots={}\n",
                    count()
                )
            };
            Topology::read(String::from_iter((0..size).map(rack)).as_bytes())
        }
        kind if kind % 4 == 2 => {
            let (endpoints, slots) = (count() + count(), count());
            measured(endpoints, |_, _| 1.0 + 9.0 * rng.f64()).slots_per_node(slots)
        }
        _ => Topology::shape(&format!("{}x4", count()))
            .map(|it| it.gpu_links(GpuLinks::read(LINKS.as_bytes()).unwrap())),
    };
    topology.unwrap().build().unwrap()
}

fn least_cost(traffic: &Traffic, machine: &Machine, slots: &mut Vec<u32>) -> f64 {
    if slots.len() == traffic.ranks() {
        return machine.cost(traffic, slots);
    }
    let mut least = f64::INFINITY;
    for slot in 0..machine.slots() as u32 {
        if !slots.contains(&slot) {
            slots.push(slot);
            least = least.min(least_cost(traffic, machine, slots));
            slots.pop();
        }
    }
    least
}

#[test]
fn small_jobs_get_the_optimum_at_any_effort() {
    let mut rng = Rng::with_seed(1);
    for case in 0..200 {
        let machine = random_machine(3, &mut rng);
        let orders = |ranks: usize| (0..ranks).map(|taken| machine.slots() - taken).product::<usize>();
        let ranks = (1..=machine.slots()).take_while(|&ranks| orders(ranks) < 400_000).last().unwrap();
        let traffic = random_traffic(ranks, &mut rng);
        let plan = place(&traffic, &machine, Mapper::new().effort(0.0));
        assert!(plan.cost <= least_cost(&traffic, &machine, &mut Vec::new()) * (1.0 + 1e-9), "case {case}");
        assert_eq!(plan.lower_bound, plan.cost, "case {case}");
    }
}

#[test]
fn any_job_on_any_machine_gets_a_valid_plan_above_the_bound() {
    let mut rng = Rng::with_seed(2);
    for case in 0..300 {
        let machine = random_machine(7, &mut rng);
        if machine.slots() > 16 {
            let ranks = if rng.bool() { machine.slots() } else { rng.usize(17..=machine.slots()) };
            let traffic = random_traffic(ranks, &mut rng);
            place(&traffic, &machine, Mapper::new().effort([0.0, 0.02][case % 2]));
        }
    }
}

#[test]
fn shuffled_stencils_come_within_5_percent_of_the_best_boxes() {
    let by = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(usize::to_string)).join("x");
    for (extents, weights, wraps, levels, known) in [
        (&[16, 16, 16][..], &[10, 10, 10][..], true, [32, 16, 8], Some(2_979_840.0)),
        (&[16, 8, 8], &[30, 4, 100], true, [16, 8, 8], Some(1_164_800.0)),
        (&[12, 12, 12], &[1, 1, 1], true, [27, 8, 8], None),
        (&[30, 32], &[5, 4], false, [20, 12, 4], None),
    ] {
        let pattern = format!("stencil:{},bytes={},wrap={wraps},shuffle=9", by(extents), by(weights));
        let weights = &Vec::from_iter(weights.iter().map(|&weight| weight as f64));
        let tiling = Stencil { extents, weights, wraps }.best_tiling(&levels, &[100.0, 10.0, 1.0]).unwrap();
        assert!(known.is_none_or(|known| known == tiling));
        let plan = place(&generate(&pattern, 4096), &shape(&by(&levels)), Mapper::new());
        assert!(plan.cost <= 1.05 * tiling, "{pattern}: {} against {tiling}", plan.cost);
        assert!((0.3..0.9).contains(&(plan.lower_bound / tiling)), "{pattern}: {}", plan.lower_bound);
    }
}

#[test]
fn spare_room_keeps_heavy_groups_whole() {
    // Ten rings of 6 would fit under one switch, but only by splitting some between its 8 nodes.
    let traffic = generate("training:dp=10,tp=6,tp_bytes=6000,dp_bytes=1,shuffle=1", 128);
    let machine = shape("2x8x8");
    let tiles = machine.tiles(2, &place(&traffic, &machine, Mapper::new()).slots);
    assert_eq!(Vec::from_iter(tiles.iter().map(Vec::len)), [6; 10]);
}

#[test]
fn a_small_job_packs_into_a_corner_of_a_large_machine() {
    let machine = shape("100x32x8");
    let plan = place(&generate("stencil:8x8,bytes=1,shuffle=1", 64), &machine, Mapper::new());
    assert_eq!(
        machine.bytes_by_level(&generate("stencil:8x8,bytes=1,shuffle=1", 64), &plan.slots),
        [0.0, 48.0, 80.0]
    );
}

#[test]
fn a_measured_matrix_yields_its_hidden_racks_and_avoids_its_bad_host() {
    let mut rng = Rng::with_seed(3);
    let latency = |one: usize, other: usize| match () {
        _ if one == 5 || other == 5 => 50.0,
        _ if one % 4 == other % 4 => 1.0 + 0.02 * rng.f64(),
        _ => 3.0 + 0.02 * rng.f64(),
    };
    let machine = measured(34, latency).slots_per_node(4).unwrap().build().unwrap();
    let traffic = generate("stencil:128,bytes=1,shuffle=1", 128);
    let plan = place(&traffic, &machine, Mapper::new());
    assert!(plan.slots.iter().all(|&slot| machine.locate(slot).host != "5"));
    assert_eq!(machine.bytes_by_level(&traffic, &plan.slots), [0.0, 4.0, 28.0, 96.0]);
}

#[test]
fn swaps_follow_distances_that_no_tree_has() {
    let around = |one: usize, other: usize| (one - other).min(24 - (one - other)) as f64;
    let machine = measured(24, around).build().unwrap();
    assert_eq!(
        place(&generate("stencil:24,bytes=1,shuffle=1", 24), &machine, Mapper::new().effort(0.5)).cost,
        24.0
    );

    let links = GpuLinks::read(LINKS.as_bytes()).unwrap();
    let machine = Topology::shape("8x4").unwrap().gpu_links(links).build().unwrap();
    let chains = generate("stencil:8x4,bytes=0x100,wrap=no,shuffle=1", 32);
    assert_eq!(place(&chains, &machine, Mapper::new()).cost.round(), 8.0 * (16.0 + 50.0 + 32.0));
}

#[test]
fn too_many_ranks_are_refused() {
    assert_refused(
        Mapper::new().place(&read("0,4,1").unwrap(), &shape("2x2")),
        "5 ranks, and the machine only 4",
    );
}
