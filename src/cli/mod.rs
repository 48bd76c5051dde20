//! The command line.

mod common;
mod devices;
mod effort;
pub mod suite;
mod sweep;
pub mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};

pub use self::common::{AdapterFlags, JobFlags, OutputFlags, TransportChoice};
pub use self::devices::DeviceList;
pub use self::effort::EffortFlags;
pub use self::sweep::Sweep;
use crate::plan::Test;
use crate::{coll, compare, doctor, gpu, gpuio, nicmem, perftest, review, scan};

/// Measures RDMA latency, bandwidth and collectives. Run it by itself, or under mpirun or srun.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a suite of benchmarks. Flags override what the suite says
    Run {
        /// A suite in TOML [default: a quick one that is built in]
        suite: Option<PathBuf>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Measure latency between pairs of ranks
    Lat(Flags),
    /// Measure bandwidth and message rate between pairs of ranks
    Bw(Flags),
    /// Measure a collective among all ranks, or price it for a cluster of any size
    Coll {
        #[command(flatten)]
        flags: coll::Flags,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Measure the collectives' algorithms, and save the best for each size and this layout
    Tune {
        #[command(flatten)]
        flags: coll::TuneFlags,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Check this node, or every node under a launcher, and give each fault its remedy
    Doctor {
        #[command(flatten)]
        job: JobFlags,
        #[command(flatten)]
        flags: doctor::Flags,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Measure every pair of nodes over each adapter, and name the cause of the slow ones
    Scan {
        #[command(flatten)]
        flags: scan::Flags,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Hold the memory of rank 0's adapter against host memory, in one of five experiments
    Nicmem {
        #[command(flatten)]
        settings: nicmem::Settings,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Measure this host's GPUs: their copies, their reductions, and each with each adapter
    Gpu(gpu::Flags),
    /// Measure I/O that GPU kernels issue themselves, synchronously and asynchronously
    Gpuio(gpuio::Flags),
    /// Find which rank should run on which GPU, from who talks to whom
    Place(crate::place::Flags),
    /// Show saved results, or the logs of perftest, OSU and nccl-tests, in any format
    Report(review::Flags),
    /// Hold new results against old ones, and fail on a regression
    Compare(compare::Flags),
    /// Take perftest's flags and print its table, as in `perftest ib_write_bw -a node02`
    #[command(disable_help_flag = true)]
    Perftest {
        #[arg(value_name = "TOOL ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Print the script with which a shell completes these commands
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    sweep: Sweep,
    #[command(flatten)]
    common: CommonFlags,
}

/// Those of every command that has ranks.
#[derive(Args)]
struct CommonFlags {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    adapter: AdapterFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Debug)]
pub enum Work {
    Suite(Option<PathBuf>),
    Single(Test),
    Collectives(Box<coll::Benchmark>, coll::Files),
    Nicmem(nicmem::Settings),
    Scan(scan::Flags),
    Doctor,
}

/// A command line that makes sense.
pub enum Request {
    Job(Box<Invocation>),
    Model(Box<coll::model::Study>),
    Gpu(Box<gpu::Flags>),
    Gpuio(Box<gpuio::Flags>),
    Place(Box<crate::place::Flags>),
    /// Of this node alone.
    Doctor(doctor::Flags, OutputFlags),
    Perftest(Box<perftest::Flags>),
    Report(review::Flags),
    Compare(compare::Flags),
    Completions(clap_complete::Shell),
}

/// Work for a job of ranks.
pub struct Invocation {
    pub work: Work,
    pub sweep: Sweep,
    pub job: JobFlags,
    pub adapter: AdapterFlags,
    pub output: OutputFlags,
}

impl Cli {
    pub fn completions(shell: clap_complete::Shell) -> String {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), env!("CARGO_PKG_NAME"), &mut script);
        String::from_utf8(script).expect("a script is text")
    }

    pub fn request() -> Result<Request, clap::Error> {
        let linked = perftest::linked_words().map(|words| Self { command: Command::Perftest { words } });
        linked.map_or_else(Self::try_parse, Ok)?.check()
    }

    fn check(self) -> Result<Request, clap::Error> {
        let job = |work, sweep, CommonFlags { job, adapter, output }| {
            let invocation = Invocation { work, sweep, job, adapter, output };
            invocation.check().map(|()| Request::Job(invocation.into()))
        };
        let request = match self.command {
            Command::Run { suite, flags } => job(Work::Suite(suite), flags.sweep, flags.common),
            Command::Lat(flags) => job(Work::Single(Test::Lat), flags.sweep, flags.common),
            Command::Bw(flags) => job(Work::Single(Test::Bw), flags.sweep, flags.common),
            Command::Coll { flags, common } => flags.check().and_then(|(benchmark, files, model)| {
                if model.is_wanted() {
                    let paths = coll::paths(common.adapter.transport, true);
                    return model
                        .study(benchmark, paths, common.output)
                        .map(|study| Request::Model(study.into()));
                }
                job(Work::Collectives(benchmark.into(), files), Sweep::default(), common)
            }),
            Command::Tune { common, .. } if common.output.names("toml") => {
                Err("--out is for the rows that were measured: name the tuning file with --tuning".into())
            }
            Command::Tune { flags, common } => flags.check().and_then(|(benchmark, files)| {
                job(Work::Collectives(benchmark.into(), files), Sweep::default(), common)
            }),
            Command::Nicmem { common, .. } if common.adapter.transport == TransportChoice::Shm => {
                Err("NIC memory is an adapter's, so nicmem takes no --transport shm".into())
            }
            Command::Nicmem { settings, mut common } => {
                common.adapter.transport = TransportChoice::Verbs;
                job(Work::Nicmem(settings), Sweep::default(), common)
            }
            Command::Scan { flags, common } => job(Work::Scan(flags), Sweep::default(), common),
            Command::Doctor { job: ranks, flags, output } if ranks.is_alone() => {
                Ok(Request::Doctor(flags, output))
            }
            Command::Doctor { job: ranks, flags, output } => {
                job(Work::Doctor, Sweep::default(), CommonFlags { job: ranks, adapter: flags.into(), output })
            }
            Command::Perftest { words } => Ok(Request::Perftest(perftest::Flags::read(words)?.into())),
            Command::Gpu(flags) => flags.check().map(|()| Request::Gpu(flags.into())),
            Command::Gpuio(flags) => Ok(Request::Gpuio(flags.into())),
            Command::Place(flags) => Ok(Request::Place(flags.into())),
            Command::Report(flags) => Ok(Request::Report(flags)),
            Command::Compare(flags) => Ok(Request::Compare(flags)),
            Command::Completions { shell } => Ok(Request::Completions(shell)),
        };
        request.map_err(|refusal| Self::command().error(clap::error::ErrorKind::ValueValidation, refusal))
    }
}

impl Invocation {
    fn check(&self) -> Result<(), String> {
        let Self { work, sweep, job, adapter, .. } = self;
        match work {
            Work::Single(test) => sweep.check(*test).and_then(|()| sweep.check_thresholds(*test))?,
            Work::Nicmem(settings) => settings.check()?,
            Work::Suite(_) | Work::Collectives(..) | Work::Scan(_) | Work::Doctor => {}
        }
        let may_use_gpu = match work {
            Work::Suite(_) => true,
            Work::Collectives(benchmark, _) => benchmark.mem().is_on_gpu(),
            _ => sweep.mem().iter().any(|mem| mem.is_on_gpu()),
        };
        let refusal = if !may_use_gpu && (!adapter.gpu.is_empty() || adapter.gpu_direct.is_some()) {
            "--gpu and --gpu-direct do not put the buffers on a GPU: that takes --mem gpu"
        } else if job.rendezvous.is_none() && job.local_ranks() == Some(1) {
            "--np 1 makes no pair: start at least 2 ranks"
        } else if job.np.is_some_and(|np| np as usize > job.ranks_at_rendezvous()) {
            "--np starts more ranks than --ranks has room for"
        } else if adapter.transport == TransportChoice::Shm && adapter.configures_adapter() {
            "--transport shm uses no adapter, so it takes none of an adapter's settings"
        } else {
            return Ok(());
        };
        Err(refusal.into())
    }
}
