//! The command line of `scan`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::options::values::Choices;
use crate::options::{Tolerance, values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    #[value(alias = "all-pairs")]
    Pairs,
    Bisection,
    Incast,
    #[value(alias = "noisy-neighbours")]
    Noise,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Scan")]
pub struct Flags {
    /// pairs (each with each), bisection (random pairings, all at once), incast (many to one), noise (a
    /// victim's latency beside the others' traffic), or all
    #[arg(long, value_name = "LIST", default_value = "pairs")]
    pub pattern: Choices<Pattern>,
    /// Measure this many rounds of random pairs, in place of all pairs [default for bisection and noise: 8]
    #[arg(long, visible_alias = "rounds", value_name = "ROUNDS", value_parser = clap::value_parser!(u16).range(1..))]
    pub sample: Option<u16>,
    /// The size of the writes that measure bandwidth
    #[arg(long, alias = "size", value_name = "BYTES", default_value = "64K", value_parser = message_size)]
    pub sizes: usize,
    /// A fixed number of writes, and of reads, in each measurement [default: as many as take 10 ms]
    #[arg(long, value_name = "N", value_parser = values::iterations)]
    pub iters: Option<u64>,
    /// Skip the payload check
    #[arg(long)]
    pub no_verify: bool,
    #[command(flatten)]
    pub tolerance: Tolerance,
    /// Write every pair to FILE as source, destination, µs and MB/s, for `report` and `place`
    #[arg(long, value_name = "FILE")]
    pub matrix: Option<PathBuf>,
}

fn message_size(text: &str) -> Result<usize, String> {
    let size = values::size(text).map_err(|cause| format!("a scan takes one size: {cause}"))?;
    if (8..=8 << 20).contains(&size) { Ok(size) } else { Err("a scan's size is from 8 to 8M".into()) }
}
