//! `coll` and `tune`: collectives, measured among all ranks or priced by the model.

mod calibration;
mod heat;
mod keepers;
pub mod model;
mod mpi;
mod operands;
mod proof;
mod row;
mod schedule;
mod session;
mod settings;
mod traffic;
mod trial;

use std::path::PathBuf;

use clap::Args;
use railgauge_collectives::{Collective, Paths};

pub use self::keepers::{Files, Keepers};
pub use self::row::{CollRow, ModelRow};
pub use self::schedule::Venue;
pub use self::session::{Desk, Task, follow};
pub use self::settings::Benchmark;
use self::settings::{Settings, collectives};
use crate::cli::TransportChoice;
use crate::cli::values::Names;

#[derive(Args)]
pub struct Flags {
    /// allgather, allgatherv, allreduce, reduce-scatter, broadcast, alltoall, barrier, a list of them, or all
    #[arg(value_parser = collectives)]
    name: Names<Collective>,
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

#[derive(Args)]
#[command(mut_arg("algo", |algo| algo.help("The algorithms to choose from [default: all]")))]
#[command(mut_arg("sizes", |sizes| sizes.help("The sizes to measure [default: 8,64,512,4K,32K,256K,2M, and 16M on a GPU]")))]
#[command(mut_arg("budget", |budget| budget.help("How long a row may try to become steady [default: 0.1]")))]
#[command(mut_arg("mem", |mem| mem.help("host, huge or gpu [default: host]")))]
#[command(mut_arg("ports", |ports| ports.hide(true)), mut_arg("leaders", |leaders| leaders.hide(true)))]
pub struct TuneFlags {
    /// The collectives, as for `coll` [default: all]
    #[arg(value_parser = collectives)]
    name: Option<Names<Collective>>,
    #[command(flatten)]
    settings: Settings,
    /// The file to add the choices to [default: $RAILGAUGE_TUNING, else railgauge-tuning.toml]
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
}

fn checked(benchmark: Benchmark) -> Result<Benchmark, String> {
    benchmark.check().and_then(|()| benchmark.check_memory()).and_then(|()| benchmark.check_flags())?;
    Ok(benchmark)
}

impl Flags {
    pub fn check(self) -> Result<(Benchmark, Files, model::Flags), String> {
        let benchmark = checked(Benchmark { op: Some(self.name), settings: self.settings })?;
        Ok((benchmark, Files { tuning: self.tuning, tunes: false, traffic: self.traffic }, self.model))
    }
}

impl TuneFlags {
    pub fn check(self) -> Result<(Benchmark, Files), String> {
        let benchmark = checked(Benchmark { op: self.name, settings: self.settings }.for_tuning()?)?;
        Ok((benchmark, Files { tuning: self.tuning, tunes: true, traffic: None }))
    }
}

pub fn paths(transport: TransportChoice, has_adapters: bool) -> Paths {
    match transport {
        TransportChoice::Auto if has_adapters => Paths::Mixed,
        TransportChoice::Verbs => Paths::Adapters,
        _ => Paths::SharedMemory,
    }
}
