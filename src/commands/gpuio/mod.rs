//! `gpuio`: workloads whose kernels do their own I/O, each run synchronously and asynchronously.

mod bench;
mod ctc;
mod data;
mod device;
mod embed;
mod flags;
mod graph;
mod local;
mod nvme;
mod random;
mod remote;
mod row;

use railgauge_gpuio::{SessionOptions, Store};
use railgauge_transfer::{Gpu, Job, Result};

use self::bench::Bench;
pub use self::flags::Flags;
use self::flags::{Common, Workload};
use self::graph::Graph;
use self::row::{Backing, GpuioRow};
use crate::model::{Finding, Mem, invalid};
use crate::options::{CommonFlags, Posts, TransportChoice};
use crate::runner::{
    AnyBenchmark, Benchmark, BenchmarkFlags, Given, Planner, Reporter, RunContext, with_heartbeat,
};
use crate::topology::{AdapterUse, Needs};

impl BenchmarkFlags for Flags {
    const NAME: &str = "gpuio";
    const ABOUT: &str = "Measure I/O that GPU kernels issue themselves, synchronously and asynchronously";
    const EXAMPLES: &str = "railgauge gpuio random --file /mnt/nvme
        railgauge gpuio random --nvme 0000:5e:00.0
        srun -N2 railgauge gpuio ctc --remote
        srun -N2 railgauge gpuio embed --remote --post gpu";
    const POSTS: Posts = Posts::One;
    type Row = GpuioRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let CommonFlags { job, adapter, .. } = given.common;
        let asks_for_adapter = adapter.configures_adapter() || adapter.transport != TransportChoice::Auto;
        let asks_for_ranks =
            !job.is_alone() && Job::launched_rank() != Some(0) || job.ranks_per_node.is_some();
        let refusal = match job.local_ranks() {
            _ if given.is_in_suite => None,
            _ if adapter.posts_from_gpu() && self.workload.common().store.proxies > 1 => {
                Some("with --post gpu there are no proxies".into())
            }
            Some(count @ 3..) if self.is_remote() => Some(remote::two_ranks(count)),
            Some(1) if self.is_remote() && job.rendezvous.is_none() => Some(remote::two_ranks(1)),
            _ if self.is_remote() => None,
            _ if Job::launched_rank() > Some(0) || adapter.gpu.len() > 1 => Some(
                "gpuio on files is one process on one GPU: start one task, or add --remote for two".into(),
            ),
            _ if asks_for_ranks || asks_for_adapter => {
                Some("files take no ranks and no adapter: add --remote, or drop those flags".into())
            }
            _ => None,
        };
        refusal.map_or(Ok(Box::new(self)), Err)
    }
}

impl Flags {
    fn is_remote(&self) -> bool {
        self.workload.common().store.remote
    }
}

/// All rows are one case, since they share the store and its data.
impl Benchmark for Flags {
    type Case = ();
    type Task = ();
    type Report = ();

    fn needs(&self) -> Needs {
        if self.is_remote() {
            Needs::new(AdapterUse::OneRail, &[Mem::Gpu])
        } else {
            Needs::of_one_node(&[Mem::Gpu])
        }
    }

    fn plan(&mut self, Planner { topology, reporter, .. }: &mut Planner) -> Result<Vec<()>> {
        if self.is_remote() {
            if topology.ranks() != 2 {
                return Err(invalid(remote::two_ranks(topology.ranks())));
            }
            let mut records = topology.records(&topology.place_each(|rank| rank == 0));
            // Rank 1 runs no kernel, so its GPU does not matter.
            records[1].gpu = None;
            reporter.describe(records)?;
        }
        Ok(vec![()])
    }

    fn run(&mut self, (): (), RunContext { job, common, local, leader, .. }: &mut RunContext) -> Result<()> {
        let Some(leader) = leader else {
            return if self.is_remote() { remote::lend_memory(job, local) } else { Ok(()) };
        };
        // Each of the workloads' own waits has a timeout.
        with_heartbeat(&job.watch().clone(), || {
            let plan = Plan::new(&self.workload, common)?;
            if self.is_remote() {
                remote::run(job, &plan, local, leader)
            } else {
                local::run(&plan, common, leader)
            }
        })
    }

    /// Only rank 0's settings count.
    fn shared_settings(&self) -> String {
        Self::NAME.into()
    }
}

/// A workload with its input read and its settings checked, which takes no GPU.
struct Plan<'a> {
    workload: &'a Workload,
    graph: Option<Graph>,
    /// Each combination of cache and depth.
    caches: Vec<SessionOptions>,
    /// The size of the data, in whole cache lines.
    bytes: u64,
    /// Whether a smaller store is an error.
    is_size_fixed: bool,
    writes: bool,
}

impl<'a> Plan<'a> {
    fn new(workload: &'a Workload, CommonFlags { job, adapter, .. }: &CommonFlags) -> Result<Self> {
        const DEFAULT_SIZE: u64 = 1 << 30;
        let Common { cache, .. } = workload.common();
        let (size, graph) = match workload {
            Workload::Ctc(with) => (with.own.size.size, None),
            Workload::Random(with) => (with.own.size.size, None),
            Workload::Embed(with) => (with.own.size.size, None),
            Workload::Bfs(with) => {
                (None, Some(Graph::load(&with.own, graph::Computation::Search, &adapter.sysfs)?))
            }
            Workload::Spmv(with) => {
                (None, Some(Graph::load(&with.own, graph::Computation::Product, &adapter.sysfs)?))
            }
        };
        let size = graph.as_ref().map(Graph::bytes).or(size);
        let capacities = match (&cache.cache, workload) {
            (Some(sizes), _) => sizes.0.clone(),
            (None, Workload::Embed(_)) => vec![64 << 20, 128 << 20, 256 << 20, 512 << 20],
            (None, _) => {
                vec![graph.as_ref().map_or(64 << 20, |graph| (graph.bytes() as usize / 4).max(cache.line))]
            }
        };
        let depths = match (&cache.depth, workload) {
            (Some(depths), _) => depths.values(0),
            (None, Workload::Random(_)) => vec![1, 8, 64],
            (None, _) => vec![64],
        };
        let settle = |(&capacity, &depth)| {
            let mut options = SessionOptions::default();
            (options.capacity, options.line, options.ways) = (capacity, cache.line, cache.ways);
            (options.queues, options.depth, options.timeout) = (cache.queues, depth, job.timeout);
            options.idle_timeout = job.timeout;
            options.settled()
        };
        let shapes = capacities.iter().flat_map(|capacity| depths.iter().map(move |depth| (capacity, depth)));
        Ok(Self {
            workload,
            caches: shapes.map(settle).collect::<Result<_>>()?,
            bytes: size.unwrap_or(DEFAULT_SIZE).max(1).next_multiple_of(cache.line.max(4096) as u64),
            is_size_fixed: size.is_some(),
            writes: graph.is_some()
                || matches!(workload, Workload::Random(with) if with.own.insists_on_writing()),
            graph,
        })
    }

    /// The caches with the queues that the store allows. Those that have become the same are measured once.
    fn caches_within_limits(&self, store: &Store, reporter: &mut Reporter) -> Result<Vec<SessionOptions>> {
        let shape = |cache: &SessionOptions| (cache.capacity, cache.queues, cache.depth);
        let mut caches = Vec::new();
        let mut lowered = None;
        for wanted in &self.caches {
            let cache = store.settle(wanted)?;
            if shape(&cache) != shape(wanted) {
                lowered = Some(format!(
                    "{} queues of depth {} are used, since the store cannot have {} of depth {}",
                    cache.queues, cache.depth, wanted.queues, wanted.depth
                ));
                if caches.iter().any(|earlier| shape(earlier) == shape(&cache)) {
                    continue;
                }
            }
            caches.push(cache);
        }
        if let Some(message) = lowered {
            reporter.add_finding(Finding::info("queues-lowered", message));
        }
        Ok(caches)
    }

    fn measure(&self, gpu: Gpu, store: Store, backing: Backing, reporter: &mut Reporter) -> Result<()> {
        let watch = &reporter.watch().clone();
        let common = self.workload.common();
        let bytes = self.bytes.min(store.len() - store.len() % common.cache.line.max(4096) as u64);
        if bytes < self.bytes && self.is_size_fixed || bytes == 0 {
            return Err(invalid(format!("could not use {} bytes of a store of {}", self.bytes, store.len())));
        }
        let caches = &self.caches_within_limits(&store, reporter)?;
        let device = device::Device::new(gpu, common.cache.policy, watch)?;
        let mut bench = Bench {
            device,
            store,
            bytes,
            watch,
            backing,
            common,
            reporter,
            service_registers: 0,
            is_wrong: false,
        };
        match (self.workload, &self.graph) {
            (Workload::Ctc(with), _) => ctc::run(&mut bench, &with.own, caches),
            (Workload::Random(with), _) => random::run(&mut bench, &with.own, caches),
            (Workload::Embed(with), _) => embed::run(&mut bench, &with.own, caches),
            (_, graph) => graph::run(&mut bench, graph.as_ref().expect("the others have a graph"), caches),
        }
    }
}
