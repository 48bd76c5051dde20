//! The `railgauge` command. docs/architecture.md explains the modules.
//!
//! Each module imports only from those after it in this order: cli, commands, runner, analysis, measure, topology,
//! output and import, options, model.

mod analysis;
mod cli;
mod commands;
mod import;
mod measure;
mod model;
mod options;
mod output;
mod runner;
mod topology;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
