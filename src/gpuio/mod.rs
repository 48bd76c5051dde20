//! `gpuio`: workloads whose kernels do their own I/O, each run synchronously and asynchronously.

mod bench;
mod ctc;
mod data;
mod device;
mod embed;
mod flags;
mod graph;
mod local;
mod random;
mod remote;
mod row;

use std::process::ExitCode;

use railgauge_gpuio::{SessionOptions, Store};
use railgauge_transfer::{Error, ErrorKind, Gpu, Job, Result, Watch};

use self::bench::Bench;
pub use self::flags::Flags;
use self::flags::{Common, Workload};
use self::graph::Graph;
use self::row::Backing;
pub use self::row::GpuioRow;
use crate::report::Reporter;
use crate::{WRONG_RESULT, signals, start_ranks, status_of};

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let common = flags.workload.common();
    if !common.store.remote {
        return local::run(&flags.workload);
    }
    match common.job.local_ranks() {
        Some(count) if count > 2 || count == 1 && common.job.rendezvous.is_none() => {
            Err(remote::two_ranks(count))
        }
        Some(count) => start_ranks(count, false),
        None => remote::run(&flags.workload),
    }
}

/// A workload with its input read and its settings checked, which takes no GPU.
struct Plan<'a> {
    workload: &'a Workload,
    graph: Option<Graph>,
    /// Each combination of cache and depth.
    caches: Vec<SessionOptions>,
    /// Whole lines.
    bytes: u64,
    /// Whether a smaller store is an error.
    is_size_fixed: bool,
    writes: bool,
}

impl<'a> Plan<'a> {
    fn new(workload: &'a Workload) -> Result<Self> {
        const DEFAULT_SIZE: u64 = 1 << 30;
        let Common { cache, job, adapter, .. } = workload.common();
        let (size, graph) = match workload {
            Workload::Ctc(with) => (with.own.size.size, None),
            Workload::Random(with) => (with.own.size.size, None),
            Workload::Embed(with) => (with.own.size.size, None),
            Workload::Bfs(with) => (None, Some(Graph::load(&with.own, graph::Task::Search, &adapter.sysfs)?)),
            Workload::Spmv(with) => {
                (None, Some(Graph::load(&with.own, graph::Task::Product, &adapter.sysfs)?))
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

    fn measure(
        &self,
        gpu: Gpu,
        store: Store,
        backing: Backing,
        reporter: &mut Reporter,
        watch: &Watch,
    ) -> Result<()> {
        signals::raise_on_interrupt(watch)?;
        let common = self.workload.common();
        let bytes = self.bytes.min(store.len() - store.len() % common.cache.line.max(4096) as u64);
        if bytes < self.bytes && self.is_size_fixed || bytes == 0 {
            return Err(invalid(format!("could not use {} bytes of a store of {}", self.bytes, store.len())));
        }
        let mut bench = Bench::new(gpu, store, bytes, backing, common, reporter, watch)?;
        match (self.workload, &self.graph) {
            (Workload::Ctc(with), _) => ctc::run(&mut bench, &with.own, &self.caches),
            (Workload::Random(with), _) => random::run(&mut bench, &with.own, &self.caches),
            (Workload::Embed(with), _) => embed::run(&mut bench, &with.own, &self.caches),
            (_, graph) => {
                graph::run(&mut bench, graph.as_ref().expect("the others have a graph"), &self.caches)
            }
        }
    }
}

/// Keeps the rows that were measured, whatever ended the run, and returns the exit status.
fn conclude(mut reporter: Reporter, failure: Option<&Error>) -> Result<ExitCode> {
    // Wrong data is the worse news, whatever went wrong after it.
    let status = match failure {
        _ if reporter.has_errors() => WRONG_RESULT.into(),
        Some(error) => status_of(error),
        None => ExitCode::SUCCESS,
    };
    failure.into_iter().for_each(|error| reporter.add_failure(error.into()));
    reporter.finish().map(|()| status)
}

fn is_one_of_many() -> bool {
    Job::launched_rank().is_some_and(|rank| rank > 0)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
