//! The `placement` of the result document. docs/placement.md describes the fields.

use railgauge_placement::{Baseline, Machine, Plan, TimeModel, Traffic};
use serde::{Deserialize, Serialize};

/// The most rows of a drawn matrix.
const BINS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    #[serde(flatten)]
    pub plan: Option<PlanRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<SweepPoint>,
}

impl Placement {
    /// Whether every rank of a tile has a host and a GPU, which a file that was edited may lack.
    pub fn is_consistent(&self) -> bool {
        self.plan.iter().all(|plan| {
            let is_placed = |&rank: &u32| (rank as usize) < plan.hosts.len().min(plan.gpus.len());
            plan.tiles.iter().all(|tile| !tile.is_empty() && tile.iter().all(is_placed))
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanRecord {
    #[serde(flatten)]
    pub scores: Scores,
    pub slots: Vec<u32>,
    pub hosts: Vec<String>,
    pub gpus: Vec<u32>,
    /// Those of the innermost level.
    pub tiles: Vec<Vec<u32>>,
    pub levels: Vec<LevelRecord>,
    pub matrix: Matrices,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPoint {
    pub pattern: String,
    pub model: String,
    pub shape: String,
    #[serde(flatten)]
    pub scores: Scores,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scores {
    pub ranks: usize,
    pub machine_slots: usize,
    pub seed: u64,
    pub effort: f64,
    pub cost: f64,
    pub lower_bound: f64,
    pub baselines: Baselines,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<Figures>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Baselines {
    pub block: f64,
    pub round_robin: f64,
    pub random: f64,
}

/// One figure for the plan, and one for each baseline.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub plan: f64,
    #[serde(flatten)]
    pub baselines: Baselines,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LevelRecord {
    pub name: String,
    pub distance: f64,
    pub bytes: Figures,
    pub tiles: Vec<Vec<u32>>,
}

/// The bytes between runs of ranks: in the order of their numbers, and in the order of their places.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matrices {
    pub ranks_per_cell: usize,
    pub before: Vec<Vec<f64>>,
    pub after: Vec<Vec<f64>>,
}

impl Figures {
    pub const NAMES: [&str; 4] = ["plan", "block", "round-robin", "random"];

    fn new([plan, block, round_robin, random]: [f64; 4]) -> Self {
        Self { plan, baselines: Baselines { block, round_robin, random } }
    }

    pub fn values(self) -> [f64; 4] {
        [self.plan, self.baselines.block, self.baselines.round_robin, self.baselines.random]
    }
}

impl Scores {
    pub fn costs(&self) -> [f64; 4] {
        Figures { plan: self.cost, baselines: self.baselines }.values()
    }

    /// How much less than `other` the plan costs, in percent.
    pub fn saving_on(&self, other: f64) -> f64 {
        if other > 0.0 { 100.0 * (1.0 - self.cost / other) } else { 0.0 }
    }
}

/// A plan beside the baselines.
pub struct Outcome<'a> {
    pub traffic: &'a Traffic,
    pub machine: &'a Machine,
    pub time: Option<&'a TimeModel<'a>>,
    pub plan: &'a Plan,
    pub seed: u64,
}

impl Outcome<'_> {
    /// In the order of [`Figures::NAMES`].
    fn placements(&self) -> [Vec<u32>; 4] {
        let [block, round_robin, random] = [Baseline::Block, Baseline::RoundRobin, Baseline::Random]
            .map(|baseline| baseline.slots(self.traffic.ranks(), self.machine, self.seed));
        [self.plan.slots.clone(), block, round_robin, random]
    }

    pub fn scores(&self) -> Scores {
        let placements = self.placements();
        let each = |figure: &dyn Fn(&Vec<u32>) -> f64| Figures::new(placements.each_ref().map(figure));
        Scores {
            ranks: self.traffic.ranks(),
            machine_slots: self.machine.slots(),
            seed: self.seed,
            effort: self.plan.effort,
            cost: self.plan.cost,
            lower_bound: self.plan.lower_bound,
            baselines: each(&|slots| self.machine.cost(self.traffic, slots)).baselines,
            estimated_seconds: self.time.map(|time| each(&|slots| time.seconds(self.traffic, slots))),
        }
    }

    pub fn record(&self) -> PlanRecord {
        let (machine, slots) = (self.machine, &self.plan.slots);
        let bytes = self.placements().map(|slots| machine.bytes_by_level(self.traffic, &slots));
        let levels = Vec::from_iter(machine.levels().iter().enumerate().map(|(index, level)| LevelRecord {
            name: level.name.clone(),
            distance: level.distance,
            bytes: Figures::new(bytes.each_ref().map(|bytes| bytes[index])),
            tiles: machine.tiles(index, slots),
        }));
        let tiles = machine.tiles(levels.len() - 1, slots);
        let mut places = vec![0; slots.len()];
        tiles.iter().flatten().enumerate().for_each(|(place, &rank)| places[rank as usize] = place);
        let ranks_per_cell = slots.len().div_ceil(BINS);
        let matrix = Matrices {
            ranks_per_cell,
            before: self.binned(ranks_per_cell, |rank| rank),
            after: self.binned(ranks_per_cell, |rank| places[rank]),
        };
        PlanRecord {
            scores: self.scores(),
            slots: slots.clone(),
            hosts: slots.iter().map(|&slot| machine.locate(slot).host.into()).collect(),
            gpus: slots.iter().map(|&slot| machine.locate(slot).index).collect(),
            tiles,
            levels,
            matrix,
        }
    }

    /// Symmetric, with half of a pair's bytes on each side, so that the cells add up to all the bytes.
    fn binned(&self, ranks_per_cell: usize, place: impl Fn(usize) -> usize) -> Vec<Vec<f64>> {
        let size = self.traffic.ranks().div_ceil(ranks_per_cell);
        let mut cells = vec![vec![0.0; size]; size];
        for pair in self.traffic.pairs() {
            let [one, other] = [pair.low, pair.high].map(|rank| place(rank as usize) / ranks_per_cell);
            cells[one][other] += pair.bytes / 2.0;
            cells[other][one] += pair.bytes / 2.0;
        }
        cells
    }
}
