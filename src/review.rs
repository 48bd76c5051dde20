//! `report`: saved results and other tools' logs, in any format.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use railgauge_transfer::{Error, ErrorKind, Result};

use crate::cli::OutputFlags;
use crate::logs;
use crate::report::{self, Destination};
use crate::scan::Tolerance;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Railgauge's JSON; a log of perftest, OSU or nccl-tests; or all-pairs CSV. - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let out = destination(&flags.output, flags.files.iter().map(PathBuf::as_path))?;
    let documents =
        flags.files.iter().map(|path| logs::read(path, flags.tolerance)).collect::<Result<Vec<_>>>()?;
    report::publish(&Vec::from_iter(documents.into_iter().flatten()), &flags.output, out)
}

/// The file of `--out`, unless that would overwrite one of the `inputs`.
pub fn destination<'a>(
    output: &OutputFlags,
    mut inputs: impl Iterator<Item = &'a Path>,
) -> Result<Option<Destination>> {
    let existing = output.out.as_ref().and_then(|out| out.canonicalize().ok()).filter(|out| out.is_file());
    match inputs.find(|input| existing.is_some() && input.canonicalize().ok() == existing) {
        Some(input) => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("--out would overwrite the input {}", input.display()),
        )),
        None => output.out.as_deref().map(Destination::check).transpose(),
    }
}
