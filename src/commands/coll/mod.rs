//! `coll` and `tune`: collectives, measured among all ranks or priced by the model.

mod calibration;
mod case;
mod expected;
mod model;
mod mpi;
pub mod nccl;
mod operands;
mod plan;
mod row;
mod session;
mod settings;
mod side_files;
mod timing;
mod traffic;
mod turns;

use std::path::PathBuf;

use clap::Args;
use railgauge_collectives::{Collective, Paths};
use serde_json::Value;

pub use self::case::{Case, Timing};
use self::nccl::{NcclBenchmark, NcclRow};
use self::row::{CollRow, ModelRow};
use self::session::CollBenchmark;
use self::settings::{Collectives, Settings, collectives};
use self::side_files::Files;
use super::tune_transport::TransportSearch;
use crate::model::{ReadRow, Row};
use crate::options::TransportChoice;
use crate::options::values::Choices;
use crate::runner::{AnyBenchmark, BenchmarkFlags, Given};

#[derive(Args)]
pub struct Flags {
    /// allgather, allgatherv, allreduce, reduce-scatter, broadcast, alltoall, barrier, or all of those; reduce or
    /// gather; or a list
    #[arg(value_name = "NAME", value_parser = collectives)]
    op: Choices<Collective>,
    #[command(flatten)]
    settings: Settings,
    /// The tuning file for --algo auto [default: $RAILGAUGE_TUNING, else railgauge-tuning.toml if it is there]
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Write who sends how much to whom, in one call of each row, as lines of JSON
    #[arg(long, value_name = "FILE")]
    traffic: Option<PathBuf>,
    #[command(flatten)]
    model: model::Flags,
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "coll";
    const ABOUT: &str = "Measure a collective among all ranks, or price it for a cluster of any size";
    const EXAMPLES: &str = "srun -N16 --ntasks-per-node=8 railgauge coll allgather --algo all --sizes 8..1M
        srun -N4 --ntasks-per-node=8 railgauge coll allreduce --mem gpu --datatype bf16
        srun -N16 --ntasks-per-node=8 --gpus-per-node=8 railgauge coll allreduce --algo nccl
        railgauge coll allgather --model 8192x8";
    type Row = CollRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let collectives = Collectives { op: self.op.0, settings: self.settings };
        collectives.check(given)?;
        if self.model.is_wanted() {
            return Ok(Box::new(self.model.into_benchmark(collectives, given)?));
        }
        if collectives.is_by_nccl() {
            if self.traffic.is_some() {
                return Err(
                    "--traffic is for our own algorithms, since NCCL does not say what it sends".into()
                );
            }
            return Ok(Box::new(NcclBenchmark::new(collectives)));
        }
        let files = Files { tuning: self.tuning, tunes: false, traffic: self.traffic };
        Ok(Box::new(CollBenchmark::new(collectives, files)))
    }

    fn read_row(saved: &Value) -> ReadRow {
        if saved.get("modelled").is_some() || saved["link"] == "model" {
            return Row::read::<ModelRow>(Self::NAME, saved);
        } else if saved["algorithm"] == nccl::NAME {
            return Row::read::<NcclRow>(Self::NAME, saved);
        }
        Row::read::<CollRow>(Self::NAME, saved)
    }

    fn adjust_help(command: clap::Command) -> clap::Command {
        command.mut_arg("model", |flag| flag.conflicts_with_all(model::FLAGS_OF_A_RUN.split(' ')))
    }
}

#[derive(Args)]
#[command(mut_arg("algo", |algo| algo.help("The algorithms to choose from [default: all]")))]
#[command(mut_arg("sizes", |sizes| sizes.help("The sizes to measure [default: 8,64,512,4K,32K,256K,2M, and 16M on a GPU]")))]
#[command(mut_arg("budget", |budget| budget.help("How long a row may try to become steady").default_value("0.1")))]
#[command(mut_arg("mem", |mem| mem.help("host, huge or gpu [default: host]")))]
#[command(mut_arg("timing", |timing| timing.hide(true)), mut_arg("no_nccl", |no_nccl| no_nccl.hide(true)))]
#[command(mut_arg("ports", |ports| ports.hide(true)), mut_arg("leaders", |leaders| leaders.hide(true)))]
pub struct TuneFlags {
    /// The collectives, as for `coll`; or `transport`, for the settings of NCCL and UCX
    #[arg(value_name = "NAME", value_parser = subject, default_value = "all")]
    op: Subject,
    #[command(flatten)]
    settings: Settings,
    /// The file to add the choices to [default: $RAILGAUGE_TUNING, else railgauge-tuning.toml]
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// For `transport`, the file to write for a shell to source [default: railgauge-transport.env]
    #[arg(long, value_name = "FILE")]
    env: Option<PathBuf>,
}

#[derive(Clone)]
enum Subject {
    Collectives(Vec<Collective>),
    Transport,
}

fn subject(text: &str) -> Result<Subject, String> {
    match text.trim().eq_ignore_ascii_case("transport") {
        true => Ok(Subject::Transport),
        false => Ok(Subject::Collectives(collectives(text)?.0)),
    }
}

impl BenchmarkFlags for TuneFlags {
    const NAME: &str = "tune";
    const ABOUT: &str = "Measure the collectives' algorithms, and save the best for each size and this layout; or tune the transport";
    const EXAMPLES: &str = "srun -N16 --ntasks-per-node=8 railgauge tune
        srun -N16 railgauge tune allreduce --mem gpu --tuning cluster.toml
        srun -N16 railgauge tune transport --sl 0,1 --tclass 0,106 --env nccl.env";
    const SWEEPS_PATHS: bool = true;
    type Row = CollRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        let op = match self.op {
            Subject::Transport if self.tuning.is_some() => {
                return Err("tune transport writes --env, and no --tuning".into());
            }
            Subject::Transport => {
                return Ok(Box::new(TransportSearch::new(self.settings.load()?, self.env, given)?));
            }
            Subject::Collectives(_) if self.env.is_some() => {
                return Err("--env is for `tune transport`".into());
            }
            Subject::Collectives(op) => op,
        };
        given.common.adapter.refuse_sweeps()?;
        if given.common.output.names("toml") {
            return Err("--out is for the rows that were measured: name the tuning file with --tuning".into());
        }
        let collectives = Collectives { op, settings: self.settings }.for_tuning()?;
        collectives.check(given)?;
        let files = Files { tuning: self.tuning, tunes: true, traffic: None };
        Ok(Box::new(CollBenchmark::new(collectives, files)))
    }
}

fn paths(transport: TransportChoice, has_adapters: bool) -> Paths {
    match transport {
        TransportChoice::Auto if has_adapters => Paths::Mixed,
        TransportChoice::Verbs => Paths::Adapters,
        _ => Paths::SharedMemory,
    }
}
