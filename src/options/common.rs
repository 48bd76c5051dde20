//! The flags that mean the same in every command: for ranks, adapters and output.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction::Set;
use clap::{Args, ValueEnum};
use railgauge_transfer::{GpuDirect, Job, Result, VerbsOptions, Watch};

use super::{DeviceList, values};
use crate::model::{Doorbell, PathSettings, Post, distinct};

/// The flags of every command that has ranks.
#[derive(Args)]
pub struct CommonFlags {
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub adapter: AdapterFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

impl CommonFlags {
    /// Refuses flags that contradict each other or the benchmark.
    pub fn check(&self, may_use_gpu: bool, may_run_alone: bool) -> Result<(), String> {
        let Self { job, adapter, .. } = self;
        let refusal = if !may_use_gpu && (!adapter.gpu.is_empty() || adapter.gpu_direct.is_some()) {
            "--gpu and --gpu-direct do not put the buffers on a GPU: that takes --mem gpu"
        } else if !may_run_alone && job.rendezvous.is_none() && job.local_ranks() == Some(1) {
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

#[derive(Args, Default)]
#[command(next_help_heading = "Ranks")]
pub struct JobFlags {
    /// With no launcher, start N ranks on this host [default: 2, or 1 with --rendezvous]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub np: Option<u32>,
    /// The address at which the ranks meet, for hosts that are started by hand. Give the same on each host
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
    /// The values that apply when none of these flags is given.
    pub fn alone() -> Self {
        Self { timeout: Watch::default().timeout(), ..Self::default() }
    }

    /// Whether neither a launcher nor a flag asks for other ranks than this one.
    pub fn is_alone(&self) -> bool {
        Job::launched_rank().is_none() && self.rendezvous.is_none() && self.np.is_none_or(|np| np == 1)
    }

    /// How many ranks this process is to start, unless it is a rank itself.
    pub fn local_ranks(&self) -> Option<usize> {
        let count = if self.rendezvous.is_some() { self.np? } else { self.np.unwrap_or(2) };
        Job::launched_rank().is_none().then_some(count as usize)
    }

    pub fn ranks_at_rendezvous(&self) -> usize {
        self.ranks.or(self.np).unwrap_or(2).max(2) as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum TransportChoice {
    /// The adapter, or shared memory on a host that has none
    #[default]
    Auto,
    /// The adapter, or fail
    Verbs,
    /// Shared memory, or fail
    Shm,
}

/// The values of `--post` that a command takes.
#[derive(Clone, Copy)]
pub enum Posts {
    /// One of `verbs` and `direct`.
    OnCpu,
    /// The same. A GPU posts in a step of its own, so it also takes `--doorbell`.
    GpuStep,
    One,
    Swept,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Adapter")]
pub struct AdapterFlags {
    /// The path that the data takes
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub transport: TransportChoice,
    /// `all` or a list such as `mlx5_[0,3-6]`, to measure each of those rails; or names, which the ranks take in
    /// turn [default: the compute rails nearest to each rank's cores or GPU]
    #[arg(long, value_name = "NAME[:PORT],...")]
    device: Vec<DeviceList>,
    /// GPUs, by their number among the visible ones, which the ranks take in turn
    /// [default: for each rank one of its own, as near as can be to an adapter and to its cores]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::gpu_ordinal)]
    pub gpu: Vec<usize>,
    /// Register GPU memory in one way only: data-direct, dma-buf or peermem [default: the first that works]
    #[arg(long, value_name = "METHOD", value_parser = values::gpu_direct)]
    pub gpu_direct: Option<GpuDirect>,
    /// This host's GID [default: the best match for the peer's]
    #[arg(long, value_name = "INDEX")]
    pub gid_index: Option<u8>,
    /// The largest path MTU. `lat`, `bw` and `tune transport` sweep a list of this and the next two [default: the smaller
    /// of the two ports']
    #[arg(long, value_name = "BYTES", value_delimiter = ',', action = Set, num_args = 1, value_parser = values::mtu)]
    pub mtu: Vec<usize>,
    /// The service level [default: 0]
    #[arg(long, value_name = "LEVEL", value_delimiter = ',', action = Set, num_args = 1, value_parser = clap::value_parser!(u8).range(0..16))]
    pub sl: Vec<u8>,
    /// The traffic class: on RoCE, DSCP times 4 plus ECN [default: 0]
    #[arg(long, value_name = "CLASS", value_delimiter = ',', action = Set, num_args = 1)]
    pub tclass: Vec<u8>,
    /// The partition key, such as 0x8001 [default: one of which the port is a full member]
    #[arg(long, value_name = "KEY", value_parser = values::partition_key)]
    pkey: Option<u16>,
    /// Retransmit after 4.096 µs times 2 to this power [default: the longest that reports a silent port within
    /// --timeout; 14 for a scan's pairs]
    #[arg(long, value_name = "EXPONENT", value_parser = clap::value_parser!(u8).range(1..32))]
    pub ack_timeout: Option<u8>,
    /// Retransmit this many times before a transfer fails [default: 7; 3 for a scan's pairs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..8))]
    pub retry_count: Option<u8>,
    /// Connect queue pairs through rdma_cm, by the ports' IP addresses. RC only
    #[arg(long, conflicts_with_all = ["gid_index", "pkey"])]
    pub rdma_cm: bool,
    /// Who writes the work requests: the provider, our own code on a ConnectX, which is faster, or a GPU's kernel
    /// (experimental). `lat`, `bw` and `experts` sweep a list [default: verbs]
    #[arg(long, value_enum, ignore_case = true, value_name = "WAY", value_delimiter = ',', action = Set, num_args = 1)]
    post: Vec<Post>,
    /// Who rings the adapter's doorbell when a GPU posts. A host thread needs no setting of the driver [default: gpu]
    #[arg(long, value_enum, ignore_case = true, value_name = "WHO")]
    doorbell: Option<Doorbell>,
    /// Choose only among the GIDs that are IPv6 addresses. Only `perftest` sets it.
    #[arg(skip)]
    pub ipv6: bool,
    /// Where to read the layout of cores, adapters and GPUs
    #[arg(long, value_name = "DIR", default_value = "/sys", value_parser = values::sysfs)]
    pub sysfs: PathBuf,
}

impl AdapterFlags {
    /// The flags with these devices, and all else at its default.
    pub fn plain(device: Vec<DeviceList>) -> Self {
        Self { device, sysfs: "/sys".into(), ..Self::default() }
    }

    pub fn devices(&self) -> DeviceList {
        DeviceList::joined(&self.device)
    }

    /// The first of each list, which holds wherever nothing is swept.
    pub fn path(&self) -> PathSettings {
        let [sl, tclass] = [&self.sl, &self.tclass].map(|list| list.first().copied().unwrap_or(0));
        PathSettings { mtu: self.mtu.first().copied(), sl, tclass }
    }

    /// Every combination of the lists. It is empty if none has several values.
    pub fn swept_paths(&self) -> Vec<PathSettings> {
        let first = self.path();
        let mtus = distinct([first.mtu].into_iter().chain(self.mtu.iter().copied().map(Some)));
        let [sls, tclasses] = [(first.sl, &self.sl), (first.tclass, &self.tclass)]
            .map(|(first, list)| distinct([first].iter().chain(list).copied()));
        let mut paths = Vec::new();
        for mtu in mtus {
            for &sl in &sls {
                paths.extend(tclasses.iter().map(|&tclass| PathSettings { mtu, sl, tclass }));
            }
        }
        if paths.len() > 1 { paths } else { Vec::new() }
    }

    /// For the commands that take one value of each.
    pub fn refuse_sweeps(&self) -> Result<(), String> {
        let refusal = "only lat, bw and tune transport take several values of --mtu, --sl or --tclass";
        if self.swept_paths().is_empty() { Ok(()) } else { Err(refusal.into()) }
    }

    /// The way in which all rows are posted. It is None if there are several.
    pub fn post(&self) -> Option<Post> {
        match self.posts()[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn posts(&self) -> Vec<Post> {
        if self.post.is_empty() { vec![Post::Verbs] } else { distinct(self.post.iter().copied()) }
    }

    pub fn posts_from_gpu(&self) -> bool {
        self.post.contains(&Post::Gpu)
    }

    pub fn doorbell(&self) -> Doorbell {
        self.doorbell.unwrap_or(Doorbell::Gpu)
    }

    /// Refuses the values of `--post` and `--doorbell` that a command would ignore.
    pub fn check_posts(&self, accepted: Posts) -> Result<(), String> {
        let refusal = match accepted {
            Posts::Swept | Posts::One if self.doorbell.is_some() && !self.posts_from_gpu() => {
                "--doorbell is for --post gpu"
            }
            Posts::Swept => return Ok(()),
            _ if self.post().is_none() => "only lat, bw and experts take several values of --post",
            Posts::OnCpu | Posts::GpuStep if self.posts_from_gpu() => {
                "--post gpu is for lat, bw, experts and gpuio --remote; accept takes --require gpu-posting"
            }
            Posts::OnCpu if self.doorbell.is_some() => "--doorbell is for --post gpu",
            _ => return Ok(()),
        };
        Err(refusal.into())
    }

    pub fn overrides(&self, path: PathSettings) -> VerbsOptions {
        let mut options = VerbsOptions::default();
        options.gid_index = self.gid_index;
        options.ipv6 = self.ipv6;
        options.mtu = path.mtu;
        options.service_level = path.sl;
        options.traffic_class = path.tclass;
        options.partition_key = self.pkey;
        options.ack_timeout = self.ack_timeout;
        options.retry_count = self.retry_count;
        options.gpu_direct = self.gpu_direct;
        options.rdma_cm = self.rdma_cm;
        options.sysfs = Some(self.sysfs.clone());
        options
    }

    /// Whether a flag was given that shared memory would ignore.
    pub fn configures_adapter(&self) -> bool {
        let Self { device, gid_index, mtu, sl, tclass, pkey, gpu_direct, .. } = self;
        !device.is_empty()
            || gid_index.is_some()
            || self.ack_timeout.or(self.retry_count).is_some()
            || mtu.len() + sl.len() + tclass.len() > 0
            || pkey.is_some()
            || gpu_direct.is_some()
            || self.rdma_cm
            || !self.post.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "htm")]
    Html,
    #[value(alias = "prom")]
    Prometheus,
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

impl OutputFlags {
    pub fn chosen_format(&self) -> Format {
        let by_extension = || Format::from_str(self.out.as_ref()?.extension()?.to_str()?, true).ok();
        self.format.or_else(by_extension).unwrap_or(Format::Table)
    }

    /// Whether the file of `--out` has this `extension`, and no `--format` overrides it.
    pub fn names(&self, extension: &str) -> bool {
        let named = self.out.as_ref().and_then(|out| out.extension());
        self.format.is_none() && named.is_some_and(|it| it.eq_ignore_ascii_case(extension))
    }
}
