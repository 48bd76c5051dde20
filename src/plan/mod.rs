//! What one row measures.

mod shape;

use std::time::Duration;

use clap::ValueEnum;
use railgauge_transfer::{Memory, QueuePairType};
use serde::{Deserialize, Serialize};

pub use self::shape::{Abilities, STAGING_SLOTS, Shape};

/// An enum whose values are spelled alike in flags, suites and results.
macro_rules! setting {
    ($name:ident { $($(#[$attribute:meta])* $variant:ident),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$attribute])* $variant),* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.to_possible_value().expect("no value is hidden").get_name())
            }
        }
    };
}

setting!(Test { Lat, Bw });
setting!(Op { Write, WriteImm, Read, Send, Fadd, Cswap });
setting!(QpType { Rc, Uc, Ud });
setting!(Direction {
    OneWay,
    #[value(aliases = ["both", "bidirectional"])]
    BothWays
});
setting!(Pinning { Cores, Siblings, None });
setting!(Mem { Host, Huge, Gpu, GpuStaged, Nic });

impl Op {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Fadd | Self::Cswap)
    }

    /// Whether the data comes back to the initiator.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn uses_receives(self) -> bool {
        matches!(self, Self::Send | Self::WriteImm)
    }
}

impl QpType {
    pub fn has(self, op: Op) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc => !op.fetches(),
            Self::Ud => op == Op::Send,
        }
    }
}

impl From<QpType> for QueuePairType {
    fn from(qp_type: QpType) -> Self {
        match qp_type {
            QpType::Rc => Self::Rc,
            QpType::Uc => Self::Uc,
            QpType::Ud => Self::Ud,
        }
    }
}

impl Mem {
    pub fn is_in_host(self) -> bool {
        matches!(self, Self::Host | Self::Huge)
    }

    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Gpu | Self::GpuStaged)
    }

    /// `gpu` is the ordinal of the rank's own.
    pub fn memory(self, gpu: Option<usize>) -> Memory {
        match self {
            Self::Host => Memory::Host,
            Self::Huge => Memory::Huge,
            Self::Gpu | Self::GpuStaged => Memory::Gpu(gpu.expect("a row runs only where its memory is")),
            Self::Nic => Memory::Nic,
        }
    }
}

/// When a row ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    pub iterations: Option<u64>,
    pub precision_percent: f64,
    pub budget: Duration,
}

/// One row's settings, as the user asked for them. Its [`Shape`] settles those that were left open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub test: Test,
    pub op: Op,
    pub qp_type: QpType,
    pub direction: Direction,
    pub pinning: Pinning,
    pub pairs: usize,
    pub threads: usize,
    pub qps: usize,
    pub depth: Option<usize>,
    pub bytes: usize,
    /// The initiator's, then the target's.
    pub mem: [Mem; 2],
    pub srq: bool,
    pub inline: Option<usize>,
    pub chain: Option<usize>,
    pub effort: Effort,
    pub verify: bool,
    /// The least share of the ceiling that passes, in percent.
    pub min_share: Option<f64>,
    pub thresholds: crate::thresholds::Thresholds,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} of {}", self.test, self.op, crate::results::human_size(self.bytes))?;
        if self.mem != [Mem::Host; 2] {
            write!(f, " with mem {},{}", self.mem[0], self.mem[1])?;
        }
        if self.qp_type != QpType::Rc { write!(f, " over {}", self.qp_type) } else { Ok(()) }
    }
}

impl Case {
    /// Whether the target answers each message with one of its own.
    pub fn echoes(&self) -> bool {
        self.test == Test::Lat && !self.op.fetches()
    }

    pub fn is_both_ways(&self) -> bool {
        self.direction == Direction::BothWays
    }

    pub fn is_staged(&self) -> bool {
        self.mem.contains(&Mem::GpuStaged)
    }

    /// A write's arrival is seen from its last byte only in host memory. Elsewhere it takes an immediate.
    pub fn has_immediate(&self) -> bool {
        let cannot_be_polled = self.test == Test::Lat && !self.mem.iter().all(|mem| mem.is_in_host());
        self.op == Op::WriteImm || self.op == Op::Write && (cannot_be_polled || self.is_staged())
    }

    pub fn uses_receives(&self) -> bool {
        self.op.uses_receives() || self.has_immediate()
    }

    /// A fixed count of round trips is spread over several rounds, to have an uncertainty.
    pub fn most_in_a_round(&self, is_warm_up: bool, left: u64) -> u64 {
        const ROUNDS: u64 = 10;
        self.effort.iterations.filter(|_| !is_warm_up).map_or(left, |count| left.min(count.div_ceil(ROUNDS)))
    }

    /// Whether the target's cores have work to do.
    pub fn target_is_busy(&self) -> bool {
        self.echoes() || self.uses_receives() || self.is_both_ways()
    }

    /// How many threads initiate at once, on all ranks together.
    pub fn streams(&self) -> usize {
        self.pairs * self.threads * if self.is_both_ways() { 2 } else { 1 }
    }
}
