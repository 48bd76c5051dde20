//! The command line.

mod effort;
pub mod suite;
mod sweep;
pub mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use railgauge_transfer::{GpuDirect, Job, VerbsOptions};

pub use self::effort::EffortFlags;
pub use self::sweep::Sweep;
use self::values::Device;
use crate::plan::Test;
use crate::report::Format;
use crate::{coll, compare, gpu, gpuio, nicmem, review, scan};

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

#[derive(Args)]
#[command(next_help_heading = "Ranks")]
pub struct JobFlags {
    /// With no launcher, start N ranks on this host [default: 2, or 1 with --rendezvous]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    np: Option<u32>,
    /// Where the ranks meet, for hosts that are started by hand: the same on each
    #[arg(long, value_name = "HOST:PORT")]
    pub rendezvous: Option<String>,
    /// How many ranks meet at --rendezvous, on all hosts together [default: --np, or 2]
    #[arg(long, value_name = "N", requires = "rendezvous", value_parser = clap::value_parser!(u32).range(2..=Job::MAX_RANKS as i64))]
    ranks: Option<u32>,
    /// Treat each N consecutive ranks as a node
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub ranks_per_node: Option<u32>,
    /// The longest wait without progress
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = values::timeout)]
    pub timeout: Duration,
}

impl JobFlags {
    /// How many ranks this process is to start, unless it is a rank itself.
    pub fn local_ranks(&self) -> Option<usize> {
        let count = if self.rendezvous.is_some() { self.np? } else { self.np.unwrap_or(2) };
        Job::launched_rank().is_none().then_some(count as usize)
    }

    pub fn ranks_at_rendezvous(&self) -> usize {
        self.ranks.or(self.np).unwrap_or(2).max(2) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TransportChoice {
    /// The adapter, or shared memory on a host that has none
    Auto,
    /// The adapter, or fail
    Verbs,
    /// Shared memory, or fail
    Shm,
}

#[derive(Args)]
#[command(next_help_heading = "Adapter")]
pub struct AdapterFlags {
    /// The path that the data takes
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub transport: TransportChoice,
    /// Devices, which the ranks take in turn [default: the active port nearest to the rank's cores or GPU]
    #[arg(long, value_name = "NAME[:PORT],...", value_delimiter = ',')]
    pub device: Vec<Device>,
    /// GPUs, by their number among the visible ones, which the ranks take in turn
    /// [default: for each rank one of its own, as near as can be to an adapter and to its cores]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::gpu_ordinal)]
    pub gpu: Vec<usize>,
    /// Register GPU memory only by dma-buf, or only by peermem [default: the first that works]
    #[arg(long, value_name = "METHOD", value_parser = values::gpu_direct)]
    gpu_direct: Option<GpuDirect>,
    /// This host's GID [default: the best match for the peer's]
    #[arg(long, value_name = "INDEX")]
    gid_index: Option<u8>,
    /// The largest path MTU [default: the smaller of the two ports']
    #[arg(long, value_name = "BYTES", value_parser = values::mtu)]
    mtu: Option<usize>,
    /// The service level [default: 0]
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(0..16))]
    sl: Option<u8>,
    /// The traffic class: on RoCE, DSCP times 4 plus ECN [default: 0]
    #[arg(long, value_name = "CLASS")]
    tclass: Option<u8>,
    /// The partition key, such as 0x8001 [default: the port's first]
    #[arg(long, value_name = "KEY", value_parser = values::partition_key)]
    pkey: Option<u16>,
    /// Where to read the layout of cores, adapters and GPUs
    #[arg(long, value_name = "DIR", default_value = "/sys", value_parser = values::sysfs)]
    pub sysfs: PathBuf,
}

impl AdapterFlags {
    pub fn overrides(&self) -> VerbsOptions {
        let mut options = VerbsOptions::default();
        options.gid_index = self.gid_index;
        options.mtu = self.mtu;
        options.service_level = self.sl.unwrap_or(0);
        options.traffic_class = self.tclass.unwrap_or(0);
        options.partition_key = self.pkey;
        options.gpu_direct = self.gpu_direct;
        options.sysfs = Some(self.sysfs.clone());
        options
    }

    /// Whether a flag was given that shared memory would ignore.
    pub fn configures_adapter(&self) -> bool {
        let Self { device, gid_index, mtu, sl, tclass, pkey, gpu_direct, .. } = self;
        !device.is_empty()
            || gid_index.or(*sl).or(*tclass).is_some()
            || mtu.is_some()
            || pkey.is_some()
            || gpu_direct.is_some()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The format of the results [default: by the extension of --out, else table]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// Write the results to FILE as they are measured. Standard output then shows the table
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Debug)]
pub enum Work {
    Suite(Option<PathBuf>),
    Single(Test),
    Collectives(Box<coll::Benchmark>, coll::Files),
    Nicmem(nicmem::Settings),
    Scan(scan::Flags),
}

/// A command line that makes sense.
pub enum Request {
    Job(Box<Invocation>),
    Model(Box<coll::model::Study>),
    Gpu(Box<gpu::Flags>),
    Gpuio(Box<gpuio::Flags>),
    Place(Box<crate::place::Flags>),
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

    pub fn check(self) -> Result<Request, clap::Error> {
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
            Work::Suite(_) | Work::Collectives(..) | Work::Scan(_) => {}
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

impl OutputFlags {
    /// Whether only its `extension` says what the file of `--out` is to hold.
    fn names(&self, extension: &str) -> bool {
        let named = self.out.as_ref().and_then(|out| out.extension());
        self.format.is_none() && named.is_some_and(|it| it.eq_ignore_ascii_case(extension))
    }
}
