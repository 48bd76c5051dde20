//! `gpu`: what the GPUs of this host can do by themselves, and with each of its adapters. Under a launcher,
//! each node is measured on its own.

mod copy;
mod matrix;
mod node;
mod reduce;
mod row;

use std::collections::HashSet;

use clap::{Args, ValueEnum};
use railgauge_collectives::{Datatype, Operator};
use railgauge_transfer::{Gpu, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::node::{GpuNode, NodeReport};
use self::row::GpuRow;
use crate::model::{Finding, Mem, json, reworded};
use crate::options::values::{Choices, Sizes};
use crate::options::{SamplingFlags, TransportChoice};
use crate::runner::{AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, RunContext};
use crate::topology::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Study {
    /// Bandwidth and latency of copies between the host and each GPU, within it, and to each other GPU
    Copy,
    /// The kernels with which collectives reduce, against the bandwidth of each GPU's memory
    Reduce,
    /// GPUDirect bandwidth of every GPU with every adapter, by loopback writes
    Matrix,
}

#[derive(Debug, Args)]
pub struct Flags {
    #[arg(value_enum, ignore_case = true)]
    study: Study,
    /// Sizes such as 8,4K,64K..4M [default: 8,4K,64K,1M,16M,256M for copy, 1M,256M for reduce, 4M for matrix]
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// For reduce: i32, i64, f32, f64, f16 or bf16 [default: all]
    #[arg(long, aliases = ["type", "dtype"], value_name = "LIST", value_parser = |text: &str| crate::options::values::names(text, Datatype::ALL))]
    datatype: Option<Choices<Datatype>>,
    /// For reduce: sum, min or max [default: all]
    #[arg(long, value_name = "LIST", value_parser = crate::options::values::operators)]
    reduce: Option<Choices<Operator>>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "gpu";
    const ABOUT: &str =
        "Measure each node's GPUs: their copies, their reductions, and each with each adapter";
    const EXAMPLES: &str = "railgauge gpu copy --sizes 256M
        srun -N8 railgauge gpu matrix --min-gbit 300";
    type Row = GpuRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let Given { common, is_in_suite, .. } = given;
        let refusal = match self.study {
            Study::Copy | Study::Matrix if self.datatype.is_some() || self.reduce.is_some() => {
                "--datatype and --reduce are for `gpu reduce`"
            }
            Study::Matrix if common.adapter.transport == TransportChoice::Shm => {
                "the matrix is of adapters, so it takes no --transport shm"
            }
            Study::Copy | Study::Reduce if common.adapter.configures_adapter() && !is_in_suite => {
                "only `gpu matrix` uses an adapter, and takes its settings"
            }
            _ => return Ok(Box::new(self)),
        };
        Err(refusal.into())
    }

    fn adjust_help(command: clap::Command) -> clap::Command {
        command
            .mut_arg("gpu", |gpu| gpu.help("GPUs, by their number among the visible ones [default: all]"))
            .mut_arg("device", |device| device.help("For matrix, the devices [default: the compute rails]"))
            .mut_arg("transport", |transport| transport.hide(true))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    /// Only the first rank of each node measures.
    is_first: bool,
    has_several_nodes: bool,
    has_thresholds: bool,
}

/// What a rank has seen, and measured.
#[derive(Serialize, Deserialize)]
pub struct Report {
    visible_gpus: Vec<[u8; 16]>,
    /// A [`NodeReport`] in JSON, since the job's own encoding cannot carry a row's optional fields.
    node: Option<String>,
}

impl Benchmark for Flags {
    type Case = ();
    type Task = Task;
    type Report = Report;

    fn needs(&self) -> Needs {
        Needs::of_one_node(&[Mem::Gpu])
    }

    fn plan(&mut self, _: &mut Planner) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn tasks(&mut self, (): &(), Leader { topology, reporter }: &mut Leader) -> Vec<Task> {
        let has_thresholds = reporter.thresholds.is_any_set();
        let machines = topology.machines();
        let has_several_nodes = machines.iter().any(|&machine| machine > 0);
        let mut seen = HashSet::new();
        let task = |machine| Task { is_first: seen.insert(machine), has_several_nodes, has_thresholds };
        machines.iter().map(task).collect()
    }

    fn run(&mut self, task: Task, RunContext { job, common, leader, .. }: &mut RunContext) -> Result<Report> {
        let opened = task.is_first.then(|| GpuNode::open(self, &common.adapter, job, task.has_several_nodes));
        let records = job.gather(opened.iter().flatten().next().map(|node| json(&node.record())))?;
        if let Some(leader) = leader {
            leader.reporter.describe(records.iter().flatten().map(|record| from_json(record)).collect())?;
        }
        let reporter = leader.as_mut().map(|leader| &mut *leader.reporter);
        let node = opened.map(|opened| match opened {
            Ok(node) => node.measure(reporter, task.has_thresholds),
            Err(error) => NodeReport { failure: Some(error), ..NodeReport::default() },
        });
        let visible_gpus = Gpu::list().unwrap_or_default().iter().map(|gpu| gpu.uuid).collect();
        Ok(Report { visible_gpus, node: node.as_ref().map(json) })
    }

    fn add_rows(&mut self, (): &(), reports: Vec<Report>, leader: &mut Leader) -> Result<()> {
        let Leader { topology, reporter } = leader;
        reporter.add_findings(unmeasured_gpus(&reports, &topology.machines()));
        for (report, host) in reports.iter().zip(&topology.hosts) {
            let Some(NodeReport { rows, findings, failure }) = report.node.as_deref().map(from_json) else {
                continue;
            };
            rows.into_iter().try_for_each(|row| row.add_to(reporter, &host.host))?;
            reporter.add_findings(findings);
            if let Some(error) = failure {
                reporter.add_failure(&reworded(&error, error.kind(), format!("{} {error}", host.host)));
            }
        }
        Ok(())
    }
}

fn unmeasured_gpus(reports: &[Report], machines: &[usize]) -> Option<Finding> {
    let count = |counts: fn(&Report) -> bool| {
        let ranks = reports.iter().zip(machines).filter(|(report, _)| counts(report));
        let gpus =
            ranks.flat_map(|(report, machine)| report.visible_gpus.iter().map(move |gpu| (machine, gpu)));
        HashSet::<_>::from_iter(gpus).len()
    };
    let hidden = count(|_| true) - count(|report| report.node.is_some());
    let message =
        format!("only each node's first rank measures, and {hidden} of the job's GPUs are hidden from those");
    let remedy = "one rank on each node, with --gpus-per-node";
    (hidden > 0).then(|| Finding::warning("gpus-hidden", message).remedy(remedy))
}

fn from_json<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).expect("a rank of this version wrote it")
}
