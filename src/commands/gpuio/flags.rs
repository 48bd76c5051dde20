//! The command line of `gpuio`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{ctc, embed, graph, random};
use crate::options::values::{Counts, Sizes};
use crate::options::{SamplingFlags, values};

#[derive(Debug, Args)]
pub struct Flags {
    #[command(subcommand)]
    pub workload: Workload,
}

#[derive(Debug, Subcommand)]
pub enum Workload {
    /// Sweep the ratio of compute to communication, beside the ideal overlap
    Ctc(With<ctc::Flags>),
    /// Random reads and writes of 4 KiB, against threads and queue depth
    Random(With<random::Flags>),
    /// Embedding look-ups and dense layers as in DLRM, against cache and batch size
    Embed(With<embed::Flags>),
    /// Breadth-first search of a graph whose edges are in the store
    Bfs(With<graph::Flags>),
    /// The product of a sparse matrix in the store and a vector
    Spmv(With<graph::Flags>),
}

#[derive(Debug, Args)]
#[group(skip)]
pub struct With<Own: Args> {
    #[command(flatten)]
    pub own: Own,
    #[command(flatten)]
    pub common: Common,
}

impl Workload {
    pub fn common(&self) -> &Common {
        match self {
            Self::Ctc(With { common, .. })
            | Self::Random(With { common, .. })
            | Self::Embed(With { common, .. })
            | Self::Bfs(With { common, .. })
            | Self::Spmv(With { common, .. }) => common,
        }
    }
}

#[derive(Debug, Args)]
pub struct Common {
    #[command(flatten)]
    pub sampling: SamplingFlags,
    #[command(flatten)]
    pub store: StoreFlags,
    #[command(flatten)]
    pub cache: CacheFlags,
}

impl Common {
    /// The size of a stripe, for a kind of store whose own is `default`.
    pub fn stripe(&self, default: u64) -> u64 {
        self.store.stripe.map_or(default.max(self.cache.line as u64), |stripe| stripe as u64)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// Files or block devices to stripe over. For a folder or a name that does not exist, a temporary file is made
    /// [default: the current folder]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    pub file: Vec<PathBuf>,
    /// NVMe drives that are bound to vfio-pci, to stripe over. The GPU drives their queues itself (experimental)
    // Clap does not require a flag that conflicts with one that is given, so this also allows --overwrite and --staged.
    #[arg(long, value_name = "PCI_ADDRESS,...", value_delimiter = ',', conflicts_with_all = ["file", "remote", "proxies", "proxy_depth"])]
    pub nvme: Vec<String>,
    /// Write to files, devices and drives that exist, which destroys what they hold. Otherwise they are only read
    #[arg(long, requires = "file")]
    pub overwrite: bool,
    /// Keep the data in the memory of rank 1, in place of files
    #[arg(long, conflicts_with_all = ["file", "stripe"])]
    pub remote: bool,
    /// Take the data of --remote or --nvme through host memory, for where GPUDirect does not work
    #[arg(long, requires = "remote")]
    pub staged: bool,
    /// The bytes that go to one file or drive before the next has its turn [default: 64K, or a line if that is more]
    #[arg(long, value_name = "BYTES", value_parser = values::size)]
    pub stripe: Option<usize>,
    /// Host threads that carry the requests. Each keeps a core busy
    #[arg(long, value_name = "N", default_value = "1", value_parser = count::<256>)]
    pub proxies: usize,
    /// The requests that each of them has in flight
    #[arg(long, value_name = "N", default_value = "256", value_parser = count::<32768>)]
    pub proxy_depth: usize,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cache and queues")]
pub struct CacheFlags {
    /// Sizes of the cache [default: 64M; for embed 64M..512M; for a graph a quarter of its edges]
    #[arg(long, value_name = "SIZES")]
    pub cache: Option<Sizes>,
    /// The size of a cache line, and of each request
    #[arg(long, value_name = "BYTES", default_value = "4K", value_parser = values::size)]
    pub line: usize,
    /// The associativity: how many cache lines a block can be in
    #[arg(long, value_name = "N", default_value = "16", value_parser = count::<32>)]
    pub ways: usize,
    /// The eviction policy
    #[arg(long, value_enum, ignore_case = true, default_value = "clock")]
    pub policy: Policy,
    /// Pairs of queues, each with a warp of the service kernel
    #[arg(long, value_name = "N", default_value = "32", value_parser = count::<256>)]
    pub queues: usize,
    /// The commands that each queue has in flight [default: 64; for random 1,8,64]
    #[arg(long, value_name = "COUNTS", value_parser = Counts::fixed)]
    pub depth: Option<Counts>,
}

#[derive(Debug, Args)]
pub struct SizeFlag {
    /// How much of the store to use [default: 1G, or all of a smaller one]
    #[arg(long, value_name = "BYTES", value_parser = data_size)]
    pub size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    Clock,
    Lru,
}

pub fn count<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().replace('_', "").parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| format!("`{text}` is not a count from 1 to {MOST}"))
}

pub fn number<const MOST: u32>(text: &str) -> Result<f64, String> {
    values::number_within(text, 0.0, MOST.into())
}

/// A drive is larger than any message, so this takes what `values::size` calls too large.
fn data_size(text: &str) -> Result<u64, String> {
    const MOST: u64 = 16 << 40;
    let bytes = values::size(text).map(|bytes| bytes as u64).or_else(|cause| {
        let large = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
        large.filter(|_| cause.contains("too large")).ok_or(cause.replace("64G", "16T"))
    })?;
    (4096..=MOST).contains(&bytes).then_some(bytes).ok_or_else(|| format!("`{text}` is not from 4K to 16T"))
}
