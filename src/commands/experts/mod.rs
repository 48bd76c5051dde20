//! `experts`: the traffic of expert parallelism. Each rank dispatches its tokens to the ranks of their experts, which
//! send the results back to be combined.

mod from_cpu;
mod from_gpu;
mod routing;
mod row;
mod run;

use clap::{Args, ValueEnum};
use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use self::routing::Routing;
use self::row::ExpertsRow;
use self::run::{Report, Task};
use crate::model::{Doorbell, Mem, Pinning, Post, Row, StopRule, spelled, unavailable};
use crate::options::values::{self, Choices, Counts};
use crate::options::{Posts, SamplingFlags};
use crate::runner::{
    AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, RunContext, with_heartbeat,
};
use crate::topology::{AdapterUse, Allocation, Needs};

const MAX_TOKENS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Dispatch,
    Combine,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Benchmark (a LIST is swept)")]
pub struct Flags {
    /// dispatch, combine or all
    #[arg(long, value_name = "LIST", default_value = "all")]
    op: Choices<Phase>,
    /// The tokens of each rank
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed, default_value = "128")]
    tokens: Counts,
    /// The values of a token. They are dispatched in 8 bits with their scales, and combined in 16
    #[arg(long, value_name = "N", default_value = "7168", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    hidden: u32,
    /// The experts of all ranks together
    #[arg(long, value_name = "N", default_value = "256", value_parser = clap::value_parser!(u16).range(2..))]
    experts: u16,
    /// The experts that each token goes to
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u8).range(1..=32))]
    top_k: u8,
    /// The exponent of Zipf's law for the experts' popularity. With 0 all are equally likely
    #[arg(long, value_name = "S", default_value = "0.5", value_parser = |text: &str| values::number_within(text, 0.0, 4.0))]
    skew: f64,
    /// host or gpu [default: host; gpu with --post gpu]
    #[arg(long, value_name = "KIND", value_parser = values::host_or_gpu)]
    mem: Option<Mem>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "experts";
    const ABOUT: &str = "Measure the dispatch and combine of expert parallelism, with uneven counts";
    const EXAMPLES: &str = "srun -N8 --ntasks-per-node=8 railgauge experts --post direct,gpu
        srun -N16 railgauge experts --tokens 1..4096 --skew 1";
    const POSTS: Posts = Posts::Swept;
    type Row = ExpertsRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let (adapter, tokens) = (&given.common.adapter, self.tokens.values(1));
        if u16::from(self.top_k) > self.experts {
            return Err(format!("a token cannot go to {} of {} experts", self.top_k, self.experts));
        } else if tokens.iter().any(|&tokens| tokens > MAX_TOKENS) {
            return Err(format!("the most tokens is {MAX_TOKENS}"));
        } else if adapter.rdma_cm {
            return Err("experts takes no --rdma-cm".into());
        }
        let mem = self.mem.unwrap_or(if adapter.posts_from_gpu() { Mem::Gpu } else { Mem::Host });
        let mut cases = Vec::new();
        for &phase in &self.op.0 {
            for post in adapter.posts() {
                cases.extend(tokens.iter().map(|&tokens| Case {
                    phase,
                    routing: Routing {
                        tokens,
                        experts: self.experts.into(),
                        top_k: self.top_k.into(),
                        skew: self.skew,
                    },
                    hidden: self.hidden as usize,
                    mem,
                    post,
                    doorbell: adapter.doorbell(),
                    stop_rule: self.sampling.stop_rule(),
                    verify: self.sampling.verifies(),
                }));
            }
        }
        Ok(Box::new(Experts(cases)))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    phase: Phase,
    routing: Routing,
    hidden: usize,
    mem: Mem,
    post: Post,
    doorbell: Doorbell,
    stop_rule: StopRule,
    verify: bool,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} tokens", spelled(self.phase), self.routing.tokens)?;
        if self.post == Post::Verbs { Ok(()) } else { write!(f, " with post {}", self.post) }
    }
}

impl Case {
    /// The size of one message. A dispatched token has a header, and a scale of 32 bits for each 128 values.
    fn bytes(&self) -> usize {
        const HEADER: usize = 16;
        match self.phase {
            Phase::Dispatch => HEADER + self.hidden + 4 * self.hidden.div_ceil(128),
            Phase::Combine => 2 * self.hidden,
        }
    }

    fn stride(&self) -> usize {
        self.bytes().next_multiple_of(16)
    }
}

/// It has at least one case, and all have the same kind of memory.
#[derive(Debug)]
struct Experts(Vec<Case>);

impl Benchmark for Experts {
    type Case = Case;
    type Task = Task;
    type Report = Report;

    fn needs(&self) -> Needs {
        let needs = Needs::new(AdapterUse::AllRails, &[self.0[0].mem]);
        Needs { gpu: needs.gpu || self.0.iter().any(|case| case.post == Post::Gpu), ..needs }
    }

    fn plan(&mut self, Planner { topology, reporter, skipped, .. }: &mut Planner) -> Result<Vec<Case>> {
        let ranks = topology.ranks();
        reporter.describe(topology.records(&topology.place_each(|_| true)))?;
        let fit = |case: &Case| {
            topology.check_posting(case.post, 0..ranks)?;
            let Routing { tokens, top_k, .. } = case.routing;
            let arrivals = case.routing.arrivals(ranks);
            if arrivals.iter().all(|&count| count == 0) {
                return Err(unavailable("no token leaves its rank"));
            }
            topology.check_memory(arrivals.into_iter().enumerate().map(|(rank, arrivals)| {
                let bytes = case.stride() as u128 * (arrivals + tokens * top_k) as u128;
                Allocation { rank, mem: case.mem, bytes, count: 1 }
            }))
        };
        let mut cases = self.0.clone();
        with_heartbeat(reporter.watch(), || {
            cases.retain(|case| fit(case).map_err(|reason| skipped.add(case, reason)).is_ok())
        });
        reporter.progress.expect_rows(cases.len());
        Ok(cases)
    }

    fn tasks(&mut self, &case: &Case, Leader { topology, reporter }: &mut Leader) -> Vec<Task> {
        reporter.progress.start_row(case);
        let (ranks, is_by_gpu) = (0..topology.ranks(), case.post == Post::Gpu);
        let uses = if is_by_gpu { Mem::Gpu } else { case.mem };
        reporter.add_findings(topology.gpu_warnings(ranks.clone().map(|rank| (rank, uses))));
        let assignment = topology.place_each(|_| true);
        if !is_by_gpu {
            reporter.add_findings(topology.cpu_warnings(&assignment, Pinning::Cores));
        }
        let task = |rank: usize| {
            // A thread that rings doorbells needs a CPU beside the rank's own.
            let allowed = topology.hosts[rank].cpus.iter().map(|cpu| cpu.id);
            let cpus = if is_by_gpu { allowed.collect() } else { assignment.cpus[&rank].clone() };
            Task { case, cpus, gpu: topology.gpu(rank).map(|gpu| gpu.ordinal) }
        };
        ranks.map(task).collect()
    }

    fn run(&mut self, task: Task, context: &mut RunContext) -> Result<Report> {
        run::measure(context.job, context.local.verbs.as_ref(), &task)
    }

    fn add_rows(&mut self, case: &Case, reports: Vec<Report>, leader: &mut Leader) -> Result<()> {
        let (row, findings) = ExpertsRow::new(leader.topology, case, &reports);
        leader.reporter.add_row(Row::new(Flags::NAME, row), findings)
    }
}
