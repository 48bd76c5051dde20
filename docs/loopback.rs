//! `loopback`: the rate at which rank 0's adapter writes to itself. It is the example of docs/architecture.md.

use clap::Args;
use railgauge_transfer::{Job, Memory, Result, Transport};
use serde::{Deserialize, Serialize};

use crate::measure::{Landing, Length, Payload, WritePipeline, connect, pipeline, time_rounds, verify};
use crate::model::{Cell, Figures, Finding, Link, Row, Tabular, unavailable};
use crate::options::SamplingFlags;
use crate::options::values::Sizes;
use crate::runner::{AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, RunContext};
use crate::topology::{AdapterUse, Needs};

#[derive(Debug, Args)]
pub struct Flags {
    /// Message sizes such as 8,4K..1M
    #[arg(long, value_name = "LIST", default_value = "64K,1M")]
    sizes: Sizes,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "loopback";
    const ABOUT: &str = "Measure the rate at which an adapter writes to itself";
    const EXAMPLES: &str = "railgauge loopback --sizes 4K..1M";
    type Row = LoopbackRow;

    fn into_benchmark(self, _: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        Ok(Box::new(self))
    }
}

/// A report travels in an encoding that cannot leave fields out, so it uses neither `flatten` nor `skip_serializing_if`.
#[derive(Serialize, Deserialize)]
pub struct Report {
    figures: Figures,
    fault: Option<String>,
}

impl Benchmark for Flags {
    /// A size.
    type Case = usize;
    /// The size for rank 0, and nothing for the others.
    type Task = Option<usize>;
    type Report = Option<Report>;

    fn needs(&self) -> Needs {
        Needs::new(AdapterUse::OneRail, &[])
    }

    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<usize>> {
        if planner.local.verbs.is_none() {
            planner.skipped.add("loopback", unavailable("there is no adapter"));
            return Ok(Vec::new());
        }
        planner.reporter.progress.expect_rows(self.sizes.0.len());
        Ok(self.sizes.0.clone())
    }

    fn tasks(&mut self, &bytes: &usize, leader: &mut Leader) -> Vec<Option<usize>> {
        (0..leader.topology.ranks()).map(|rank| (rank == 0).then_some(bytes)).collect()
    }

    fn run(&mut self, task: Option<usize>, context: &mut RunContext) -> Result<Option<Report>> {
        let (Some(bytes), Some(verbs)) = (task, &context.local.verbs) else { return Ok(None) };
        let watch = context.job.watch();
        let source = verbs.window(bytes, Memory::Host)?;
        let target = verbs.window(bytes, Memory::Host)?;
        let payload = Payload::random(bytes);
        payload.fill(&source, watch)?;

        let mut options = connect::options(watch);
        options.send_depth = pipeline::depth(bytes);
        let mut pair = connect::loopback(verbs, &options)?;
        let mut writes = WritePipeline::new(&mut pair, &source, target.remote(), Length::Count(1))?;
        let estimate = time_rounds(self.sampling.stop_rule(), watch, |count| writes.write(count, watch))?;

        let mut report = Report { figures: Figures::new(&estimate, 1, bytes), fault: None };
        if self.sampling.verifies() {
            // The other ranks take no part, so the check runs in a job of this rank alone.
            let mut landing = Landing { payload, window: &target, send: || writes.write(1, watch) };
            report.fault = verify(&mut Job::alone(watch)?, &mut landing)?.remove(0);
            report.figures.verified = Some(report.fault.is_none());
        }
        Ok(Some(report))
    }

    fn add_rows(&mut self, &bytes: &usize, mut reports: Vec<Option<Report>>, leader: &mut Leader) -> Result<()> {
        let Report { figures, fault } = reports.remove(0).expect("rank 0 has measured");
        let finding = fault.map(|fault| Finding::error("wrong-data", format!("data arrived wrong: {fault}")));
        let link = leader.topology.link_among([0]);
        let row = LoopbackRow { bytes, link, devices: leader.topology.name_devices([0]), figures };
        leader.reporter.add_row(Row::new(Self::NAME, row), Vec::from_iter(finding))
    }
}

#[derive(Serialize, Deserialize)]
pub struct LoopbackRow {
    bytes: usize,
    link: Link,
    devices: Vec<String>,
    #[serde(flatten)]
    figures: Figures,
}

impl Tabular for LoopbackRow {
    fn heading(&self) -> String {
        format!("loopback writes ({}) on {}", self.link.name(), self.devices.join(", "))
    }

    fn cells(&self) -> Vec<Cell> {
        let rate = Cell::figure("Gb/s", self.figures.gbit_per_s);
        [Cell::new("bytes", 10, self.bytes)].into_iter().chain(self.figures.cells([rate])).collect()
    }
}
