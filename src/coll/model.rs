//! `coll --model`: the same schedules, priced on a cluster that need not exist. It has no ranks.

use std::process::ExitCode;

use clap::Args;
use railgauge_collectives::{Algorithm, Buffers, Chooser, Layout, Machine, Paths};
use railgauge_transfer::{Error, ErrorKind, Job, Result, Watch};

use super::calibration;
use super::heat::{Case, Entry};
use super::row::{ModelRow, Setting};
use super::settings::Benchmark;
use crate::cli::OutputFlags;
use crate::director::Skipped;
use crate::plan::Mem;
use crate::report::Reporter;
use crate::results::{Link, Row};

/// The flags that only a run on real ranks heeds.
const OF_A_RUN: [&str; 19] = [
    "np",
    "rendezvous",
    "ranks",
    "ranks_per_node",
    "device",
    "gpu",
    "gpu_direct",
    "gid_index",
    "mtu",
    "sl",
    "tclass",
    "pkey",
    "iters",
    "precision",
    "budget",
    "no_verify",
    "tuning",
    "traffic",
    "timeout",
];

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Model")]
pub struct Flags {
    /// Measure nothing, and price the schedules for so many nodes of so many ranks, such as 8192x8
    #[arg(long, value_name = "NODESxRANKS", value_parser = shape, conflicts_with_all = OF_A_RUN)]
    model: Option<(usize, usize)>,
    /// Where the parameters come from: a preset (ddr, edr, hdr, ndr), or the JSON results of `run`, `lat` or
    /// `bw`. It may be repeated, and later ones replace what they can [default: hdr]
    #[arg(long, value_name = "PRESET|FILE", requires = "model")]
    machine: Vec<String>,
    /// The adapters of each node [default: 1]
    #[arg(long, value_name = "N", requires = "model", value_parser = clap::value_parser!(u16).range(1..=64))]
    adapters: Option<u16>,
}

fn shape(text: &str) -> Result<(usize, usize), String> {
    let counts = text.split_once(['x', 'X', '×', '*']).unwrap_or((text, "1"));
    match (counts.0.trim().parse::<usize>(), counts.1.trim().parse()) {
        (Ok(nodes), Ok(width)) if (2..=Job::MAX_RANKS).contains(&nodes.saturating_mul(width)) => {
            Ok((nodes, width))
        }
        (Ok(_), Ok(_)) => Err(format!("the model takes 2 to {} ranks", Job::MAX_RANKS)),
        _ => Err("write the nodes and the ranks of each as in 8192x8".into()),
    }
}

pub struct Study {
    benchmark: Benchmark,
    layout: Layout,
    sources: Vec<String>,
    output: OutputFlags,
}

impl Flags {
    pub fn is_wanted(&self) -> bool {
        self.model.is_some()
    }

    /// It [is wanted](Self::is_wanted).
    pub fn study(self, benchmark: Benchmark, paths: Paths, output: OutputFlags) -> Result<Study, String> {
        if benchmark.mem() != Mem::Host
            || benchmark.uses_nic()
            || benchmark.heats().any(|heat| heat.case.buffers != Buffers::Own)
        {
            return Err("the model is of the library's own buffers in host memory".into());
        } else if benchmark.has_thresholds() {
            return Err("thresholds are for measured rows, and a model has none".into());
        }
        let (nodes, width) = self.model.expect("it is wanted");
        let layout = Layout::regular(nodes, width).map_err(|error| error.to_string())?;
        let layout = layout.with_paths(paths).with_adapters(self.adapters.unwrap_or(1).into());
        Ok(Study { benchmark, layout, sources: self.machine, output })
    }
}

pub fn run(Study { benchmark, layout, sources, output }: &Study) -> Result<ExitCode> {
    if Job::launched_rank().is_some_and(|rank| rank > 0) {
        return Ok(ExitCode::SUCCESS);
    }
    let calibration = calibration::calibrate(sources)?;
    let (mut rows, mut skipped) = (Vec::new(), Skipped::default());
    for heat in benchmark.heats() {
        match heat.case.check_size() {
            Ok(()) => rows.extend(heat.entries.into_iter().map(|entry| (heat.case, entry))),
            Err(cause) => skipped.add(heat.case, Error::new(ErrorKind::Unavailable, cause)),
        }
    }
    let mut reporter = Reporter::new(output, &Watch::default())?;
    reporter.describe(Vec::new())?;
    reporter.add_finding(calibration.finding());
    skipped.findings(rows.len())?.into_iter().for_each(|finding| reporter.add_finding(finding));
    let progress = reporter.start_progress(rows.len());
    let priced = rows.iter().try_for_each(|(case, entry)| {
        progress.start_row(case);
        let (choice, microseconds) = price(&calibration.machine, layout, case, entry)?;
        let setting = Setting::new(case, entry, choice, layout, Mem::Host, Link::Model);
        reporter.add_row(
            Row::Model(ModelRow::new(setting, case, calibration.name.clone(), microseconds).into()),
            Vec::new(),
        )
    });
    reporter.finish().and(priced).map(|()| ExitCode::SUCCESS)
}

fn price(
    machine: &Machine,
    layout: &Layout,
    case: &Case,
    entry: &Entry,
) -> Result<((Algorithm, Chooser), f64)> {
    let call = entry.apply(&case.call(layout.ranks()));
    let chooser = if entry.algorithm.is_some() { Chooser::Caller } else { Chooser::Model };
    let algorithm = machine.choose(layout, &call)?;
    Ok(((algorithm, chooser), machine.price(layout, &call, algorithm)?))
}
