//! The settings of one benchmark. They are the flags of `lat` and `bw`, and the keys of a suite.

use clap::Args;
use railgauge_transfer::engine::Pages;
use serde_json::Value;

use super::paged::{self, PagedBenchmark, PagedRow};
use super::{Case, PairBenchmark};
use crate::model::{Direction, Doorbell, Mem, Op, PathSettings, Pinning, Post, QpType, ReadRow, Row, Test};
use crate::options::values::{Choices, Counts, Sizes};
use crate::options::{Posts, SamplingFlags, chosen, values};
use crate::runner::{AnyBenchmark, BenchmarkFlags, Given};

const MAX_ROWS: usize = 10_000;
const MAX_QUEUE_PAIRS: usize = 1024;
pub(super) const MAX_THREADS: usize = 1024;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Benchmark (a LIST is swept)")]
pub struct Sweep {
    /// write, write-imm, read, send, fadd, cswap or all [default: write; send for ud]
    #[arg(long, value_name = "LIST")]
    pub(super) op: Option<Choices<Op>>,
    /// Message sizes such as 8,4K,64K..4M: K, M and G are powers of two, and a range doubles
    /// [default: 8..64K for lat, 8..8M for bw, 8 for atomics]
    #[arg(long, value_name = "LIST")]
    pub(super) sizes: Option<Sizes>,
    /// one-way or both-ways [default: one-way]
    #[arg(long, value_name = "LIST")]
    pub(super) direction: Option<Choices<Direction>>,
    /// rc, uc, ud, all (those three) or dc [default: rc]
    #[arg(long, value_name = "LIST", value_parser = qp_types)]
    pub(super) qp_type: Option<Choices<QpType>>,
    /// Messages in flight: on each queue pair for bw, in each thread for lat
    /// [default: 1 for lat; for bw 16 MiB's worth, from 4 to 256, or to 1024 for a GPU]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed)]
    pub(super) depth: Option<Counts>,
    /// Queue pairs in each thread. A GPU's threads share them [default: 1]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed)]
    pub(super) qps: Option<Counts>,
    /// Threads in each rank, such as 1..max. With --post gpu they are the kernel's [default: 1; for a GPU's bw, 32 for
    /// each queue pair]
    #[arg(long, value_name = "LIST")]
    pub(super) threads: Option<Counts>,
    /// Pairs of ranks that run at once, such as 1..max [default: max]
    #[arg(long, value_name = "LIST")]
    pub(super) pairs: Option<Counts>,
    /// cores (one thread to a core), siblings (fill each core's hyperthreads first) or none [default: cores]
    #[arg(long, value_name = "LIST")]
    pub(super) pin: Option<Choices<Pinning>>,
    /// host, huge, gpu, nic, or gpu-staged (through pinned host memory): the initiator's buffers, then the
    /// target's [default: host; gpu with --post gpu]
    #[arg(long, value_name = "KIND[,KIND]", value_parser = values::memory_kinds)]
    mem: Option<[Mem; 2]>,
    /// Receive through a shared receive queue, for send and write-imm
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(super) srq: Option<bool>,
    /// Send messages up to this size inside their requests [default: 220 for lat, 64 for bw]
    #[arg(long, value_name = "LIST", value_parser = values::inline_sizes)]
    pub(super) inline: Option<Sizes>,
    /// For bw, the most requests in one post [default: by size, up to 64]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed)]
    pub(super) chain: Option<Counts>,
    /// For bw, the most requests for one completion [default: by size, up to 64, and at least the chain]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) cq_mod: Option<u16>,
    /// Fail if a bw row of 64K or more gets under this share of what its links and PCIe allow
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub(super) min_share: Option<f64>,
    #[command(flatten)]
    pub(super) sampling: SamplingFlags,
    /// The lists of the adapter's flags.
    #[arg(skip)]
    pub(super) adapter: AdapterLists,
}

#[derive(Clone, Debug)]
pub(super) struct AdapterLists {
    pub paths: Vec<PathSettings>,
    pub posts: Vec<Post>,
    pub doorbell: Doorbell,
}

impl Default for AdapterLists {
    fn default() -> Self {
        Self { paths: Vec::new(), posts: Vec::new(), doorbell: Doorbell::Gpu }
    }
}

/// `all` leaves DC out, since only ConnectX has it.
fn qp_types(text: &str) -> Result<Choices<QpType>, String> {
    text.to_lowercase().replace("all", "rc,uc,ud").parse()
}

#[derive(Args)]
pub struct LatFlags {
    #[command(flatten)]
    sweep: Sweep,
}

impl BenchmarkFlags for LatFlags {
    const NAME: &str = "lat";
    const ABOUT: &str = "Measure latency between pairs of ranks";
    const EXAMPLES: &str = "railgauge lat --op all --sizes 8
        srun -N2 railgauge lat --device all --max-latency 4";
    const SWEEPS_PATHS: bool = true;
    const POSTS: Posts = Posts::Swept;
    type Row = super::PairRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        self.sweep.into_benchmark(Test::Lat, given)
    }
}

#[derive(Args)]
pub struct BwFlags {
    #[command(flatten)]
    sweep: Sweep,
    /// Move this many scattered pages in each transfer, over all rails at once, as a KV cache is moved. --sizes is
    /// then the size of a page [default: 32K]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed, help_heading = "Benchmark (a LIST is swept)")]
    #[arg(conflicts_with_all = ["direction", "qp_type", "depth", "qps", "threads", "pairs", "pin", "srq", "inline", "chain", "cq_mod"])]
    pages: Option<Counts>,
}

impl BenchmarkFlags for BwFlags {
    const NAME: &str = "bw";
    const ABOUT: &str = "Measure bandwidth and message rate between pairs of ranks";
    const EXAMPLES: &str = "srun -N2 railgauge bw --op write,read --sizes 8..8M
        srun -N2 railgauge bw --device all --sizes 1M --min-share 90
        srun -N2 -c16 railgauge bw --sizes 8 --threads 1..max
        srun -N2 railgauge bw --post direct,gpu --sizes 8,64K --threads 1..1024 --qps 1,8
        srun -N2 railgauge bw --pages 2000 --sizes 32K";
    const SWEEPS_PATHS: bool = true;
    const POSTS: Posts = Posts::Swept;
    type Row = super::PairRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        match &self.pages {
            Some(pages) => self.sweep.into_paged_benchmark(pages, given),
            None => self.sweep.into_benchmark(Test::Bw, given),
        }
    }

    fn read_row(saved: &Value) -> ReadRow {
        let read = if saved.get("pages").is_some() { Row::read::<PagedRow> } else { Row::read::<Self::Row> };
        read(Self::NAME, saved)
    }
}

impl Sweep {
    pub fn mem(&self) -> [Mem; 2] {
        self.mem.unwrap_or([if self.posts_from_gpu() { Mem::Gpu } else { Mem::Host }; 2])
    }

    pub fn posts_from_gpu(&self) -> bool {
        self.adapter.posts.contains(&Post::Gpu)
    }

    pub fn has_min_share(&self) -> bool {
        self.min_share.is_some()
    }

    /// Whether several rows differ only in how they are sent, so that one of them is the best.
    pub fn has_best(&self) -> bool {
        let chains = self.chain.iter().flat_map(|chains| chains.values(1));
        !self.adapter.paths.is_empty()
            || self.inline.iter().flat_map(|sizes| &sizes.0).count() > 1
            || chains.count() > 1
    }

    fn into_benchmark(mut self, test: Test, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let flags = &given.common.adapter;
        self.adapter =
            AdapterLists { paths: flags.swept_paths(), posts: flags.posts(), doorbell: flags.doorbell() };
        self.check(test)?;
        if self.posts_from_gpu() {
            self.check_gpu_posting(test, given)?;
        }
        self.check_thresholds(test, given)?;
        Ok(Box::new(PairBenchmark { test, sweep: self, ceilings: Default::default(), held: Vec::new() }))
    }

    fn into_paged_benchmark(self, pages: &Counts, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        self.check_thresholds(Test::Bw, given)?;
        let adapter = &given.common.adapter;
        let (ops, mem, pages) = (chosen(&self.op, Op::Write), self.mem(), pages.values(1));
        let sizes = self.sizes.map_or(vec![32 << 10], |sizes| sizes.0);
        if !ops.iter().all(|op| [Op::Write, Op::Read].contains(op)) {
            return Err("pages are moved by write or read".into());
        } else if mem.iter().any(|mem| [Mem::Nic, Mem::GpuStaged].contains(mem)) {
            return Err("pages lie in host, huge or gpu memory".into());
        } else if adapter.rdma_cm || adapter.post() != Some(Post::Verbs) || adapter.refuse_sweeps().is_err() {
            return Err(
                "with --pages, leave out --rdma-cm and --post, and give one --mtu, --sl and --tclass".into(),
            );
        } else if pages.iter().any(|&pages| pages > Pages::MAX) {
            return Err(format!("the most pages is {}", Pages::MAX));
        } else if ops.len() * pages.len() * sizes.len() > MAX_ROWS {
            return Err(format!("these settings make more than {MAX_ROWS} rows"));
        }
        let (stop_rule, verify, min_share) =
            (self.sampling.stop_rule(), self.sampling.verifies(), self.min_share);
        let mut cases = Vec::new();
        for op in ops {
            for &pages in &pages {
                let case = |&bytes| paged::Case {
                    op,
                    pages,
                    bytes,
                    mem,
                    stop_rule,
                    verify,
                    min_share,
                    is_reversed: false,
                };
                cases.extend(sizes.iter().map(case));
            }
        }
        Ok(Box::new(PagedBenchmark(cases)))
    }

    /// Refuses a threshold that the rows would never be compared with, since they would seem to pass it.
    fn check_thresholds(&self, test: Test, given: &Given) -> Result<(), String> {
        let Given { thresholds, is_in_suite, .. } = given;
        match test {
            Test::Lat if thresholds.min_gbit.is_some() || self.has_min_share() && !is_in_suite => {
                Err("min-gbit and min-share are for bw: lat takes max-latency".into())
            }
            Test::Bw if thresholds.max_latency.is_some() => {
                Err("max-latency is for lat: bw takes min-gbit and min-share".into())
            }
            _ => Ok(()),
        }
    }

    /// In a suite, `--post gpu` may be meant for other benchmarks, so the rows that it does not suit are only skipped.
    fn check_gpu_posting(&self, test: Test, given: &Given) -> Result<(), String> {
        let is_alone = self.adapter.posts.len() == 1 && !given.is_in_suite;
        let has_cpu_settings = self.pin.is_some() || self.inline.is_some() || self.cq_mod.is_some();
        if given.common.adapter.rdma_cm || is_alone && has_cpu_settings {
            return Err("with --post gpu, leave out --rdma-cm, --pin, --inline and --cq-mod".into());
        }
        let cases = self.cases(test, 1, |_, _| 1).filter(Case::is_posted_by_gpu);
        match cases.map(|case| case.obstacle_to_a_kernel()).min().flatten() {
            Some(obstacle) if !given.is_in_suite => Err(obstacle.into()),
            _ => Ok(()),
        }
    }

    /// Refuses settings that make no sense on any hardware.
    fn check(&self, test: Test) -> Result<(), String> {
        if self.services().is_empty() {
            let refusal =
                "no operation suits the queue-pair type: uc has write, write-imm and send, and ud has send";
            return Err(refusal.into());
        }
        let only_atomics = self.services().iter().all(|(op, _)| op.is_atomic());
        if only_atomics && self.sizes.as_ref().is_some_and(|sizes| !sizes.0.contains(&8)) {
            return Err("atomics work on 8 bytes: leave the sizes out".into());
        }
        if test == Test::Lat && self.chain.as_ref().is_some_and(|chains| chains.values(1).len() > 1) {
            return Err("lat posts each message by itself, so it has no chains to sweep".into());
        }
        if self.srq == Some(true) && !self.services().iter().any(|(op, _)| op.uses_receives()) {
            return Err("a shared receive queue serves send and write-imm only".into());
        }
        for (name, counts, most) in
            [("queue pairs", &self.qps, MAX_QUEUE_PAIRS), ("threads", &self.threads, MAX_THREADS)]
        {
            if counts.iter().flat_map(|counts| counts.values(1)).any(|count| count > most) {
                return Err(format!("the most {name} is {most}"));
            }
        }
        let is_plain_write = |case: Case| {
            (case.op, case.qp_type, case.qps) == (Op::Write, QpType::Rc, 1)
                && case.depth.or(case.chain).or(case.cq_mod).or(case.inline).is_none()
                && !(test == Test::Lat && case.is_both_ways())
        };
        if self.mem().contains(&Mem::GpuStaged)
            && !self.cases(test, 1, |_, _| 1).take(MAX_ROWS).all(is_plain_write)
        {
            return Err("gpu-staged is a pipeline of writes on one RC queue pair, and its latency is one-way: leave out op, qp-type, qps, depth, chain, cq-mod and inline".into());
        }
        match self.cases(test, 1, |_, _| 1).nth(MAX_ROWS) {
            Some(_) => Err(format!("these settings make more than {MAX_ROWS} rows")),
            None => Ok(()),
        }
    }
}
