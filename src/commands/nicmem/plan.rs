//! The rows of each study, and the bytes that each takes across the PCIe of rank 0's adapter.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::model::Mem::{Host, Nic};
use crate::model::{Mem, StopRule, human_size, spelled};
use crate::options::SamplingFlags;
use crate::options::values::Sizes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Study {
    /// Between host and NIC: the CPU's copy against a loopback RDMA write
    Copy,
    /// One message to every other rank: loaded into the NIC once, or fetched from the host each time
    Fanout,
    /// Blocks with gaps between them: packed on the host, packed in the NIC, or gathered
    Strided,
    /// Forwarding from the NIC or through the host, on an idle and on a loaded memory bus
    Relay,
    /// A counter and a lock that all other ranks contend for
    Atomics,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Study")]
pub struct Flags {
    #[arg(value_enum, ignore_case = true)]
    pub study: Study,
    /// Message sizes such as 8,4K..64K [default: 8,64,512,4K,32K,64K]
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// For strided, the sizes of a block. The gap after each is as long [default: 64]
    #[arg(long, value_name = "LIST")]
    block: Option<Sizes>,
    /// For relay, the threads that load the memory bus [default: one on each spare CPU of rank 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub load_threads: Option<u16>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    Cpu,
    Rdma,
    Write,
    Pack,
    Gather,
    IdleBus,
    LoadedBus,
    Counter,
    Lock,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    pub study: Study,
    pub variant: Variant,
    /// The memory that the data leaves, and the memory that it reaches.
    pub mem: [Mem; 2],
    pub bytes: usize,
    pub block: Option<usize>,
    pub stop_rule: StopRule,
    pub verify: bool,
}

impl Flags {
    pub fn check(&self) -> Result<(), &'static str> {
        match self.study {
            Study::Atomics if self.sizes.as_ref().is_some_and(|sizes| sizes.0 != [8]) => {
                Err("atomics work on 8 bytes: leave the sizes out")
            }
            study if study != Study::Strided && self.block.is_some() => {
                Err("--block is for the study strided")
            }
            study if study != Study::Relay && self.load_threads.is_some() => {
                Err("--load-threads is for the study relay")
            }
            _ if self.comparisons().nth(MAX_COMPARISONS).is_some() => {
                Err("these settings make more than 10000 comparisons")
            }
            _ => Ok(()),
        }
    }

    /// The groups of cases that are compared with each other. The first of each uses host memory alone.
    pub fn comparisons(&self) -> impl Iterator<Item = Vec<Case>> {
        let against_host = |variant, mem| vec![(variant, [Host, Host]), (variant, mem)];
        let both_ways = |variant| [against_host(variant, [Host, Nic]), vec![(variant, [Nic, Host])]].concat();
        let groups = match self.study {
            Study::Copy => vec![both_ways(Variant::Cpu), both_ways(Variant::Rdma)],
            Study::Fanout => vec![against_host(Variant::Write, [Nic, Host])],
            Study::Strided => vec![
                [against_host(Variant::Pack, [Nic, Host]), vec![(Variant::Gather, [Host, Host])]].concat(),
            ],
            Study::Relay => [Variant::IdleBus, Variant::LoadedBus]
                .map(|variant| against_host(variant, [Host, Nic]))
                .into(),
            Study::Atomics => {
                [Variant::Counter, Variant::Lock].map(|variant| against_host(variant, [Host, Nic])).into()
            }
        };
        let sizes = match (&self.sizes, self.study) {
            (_, Study::Atomics) => vec![8],
            (Some(sizes), _) => sizes.0.clone(),
            (None, _) => vec![8, 64, 512, 4 << 10, 32 << 10, 64 << 10],
        };
        let blocks: Vec<_> = match (&self.block, self.study) {
            (Some(blocks), _) => blocks.0.iter().copied().map(Some).collect(),
            (None, study) => vec![(study == Study::Strided).then_some(64)],
        };
        let (study, stop_rule, verify) = (self.study, self.sampling.stop_rule(), self.sampling.verifies());
        let shapes = blocks
            .into_iter()
            .flat_map(move |block| sizes.clone().into_iter().map(move |bytes| (block, bytes)));
        shapes.flat_map(move |(block, bytes)| {
            let case = move |(variant, mem)| Case { study, variant, mem, bytes, block, stop_rule, verify };
            groups.clone().into_iter().map(move |group| group.into_iter().map(case).collect())
        })
    }
}

const MAX_COMPARISONS: usize = 10_000;

impl Case {
    /// Whether the core of `rank` has work to do.
    pub fn keeps_busy(&self, rank: usize) -> bool {
        self.is_timed_by(rank) || self.study == Study::Relay && rank == 0
    }

    pub fn is_timed_by(&self, rank: usize) -> bool {
        match self.study {
            Study::Copy | Study::Fanout | Study::Strided => rank == 0,
            Study::Relay => rank == 1,
            Study::Atomics => rank > 0,
        }
    }

    /// How many of a job's `ranks` take part, from rank 0 on.
    pub fn ranks(&self, ranks: usize) -> usize {
        match self.study {
            Study::Copy => 1,
            Study::Strided | Study::Relay => 2,
            Study::Fanout | Study::Atomics => ranks,
        }
    }

    /// The payload that crosses PCIe in one iteration, in either direction. Requests and completions are not counted.
    pub fn pcie_bytes(&self, ranks: usize, failed_swaps: f64) -> f64 {
        let has_nic = self.mem.contains(&Nic);
        let crossings = match (self.study, self.variant) {
            (Study::Relay | Study::Atomics, _) if has_nic => 0.0,
            _ if has_nic => 1.0,
            (_, Variant::Cpu) => 0.0,
            (Study::Fanout, _) => (ranks - 1) as f64,
            (Study::Strided, _) => 1.0,
            // An atomic reads the word, and writes it unless it is a swap that fails.
            (_, Variant::Lock) => 4.0 + failed_swaps,
            (Study::Copy | Study::Relay | Study::Atomics, _) => 2.0,
        };
        crossings * self.bytes as f64
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "nicmem {} of {}", spelled(self.study), human_size(self.bytes))
    }
}
