//! A run on files and devices, in one process.

use std::path::PathBuf;
use std::process::ExitCode;

use railgauge_gpuio::{FileOptions, Medium, Store};
use railgauge_transfer::{Gpu, Result, Watch};

use super::flags::{Common, Workload};
use super::row::Backing;
use super::{Plan, conclude, invalid, is_one_of_many};
use crate::cli::TransportChoice;
use crate::report::Reporter;
use crate::results::{GpuRecord, RankRecord};
use crate::site::Facts;
use crate::system_error;

pub fn run(workload: &Workload) -> Result<ExitCode> {
    let common @ Common { job, adapter, output, .. } = workload.common();
    let asks_for_ranks =
        job.rendezvous.is_some() || job.ranks_per_node.is_some() || job.ranks_at_rendezvous() > 2;
    if asks_for_ranks || adapter.configures_adapter() || adapter.transport != TransportChoice::Auto {
        return Err(
            invalid("files take no ranks and no adapter").with_remedy("add --remote, or drop those flags")
        );
    }
    if is_one_of_many() || adapter.gpu.len() > 1 {
        return Err(
            invalid("gpuio on files is one process on one GPU").with_remedy("one task, or --remote for two")
        );
    }
    let watch = Watch::new(job.timeout);
    let mut reporter = Reporter::new(output, &watch)?;
    let plan = Plan::new(workload)?;
    let gpu = Gpu::open(adapter.gpu.first().copied().unwrap_or(0))?;
    let (store, files) = open(common, &plan)?;

    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let cpu = Facts::read(&host, &adapter.sysfs)?.cpus[0].id;
    let (ordinal, name, pci_address) = (gpu.ordinal(), gpu.name().into(), gpu.info().pci_address.clone());
    let record = Some(GpuRecord { ordinal, name, pci_address, distance: None, gpu_direct: None });
    reporter.describe(vec![RankRecord { host, cpu, adapter: None, link_gbit_per_s: None, gpu: record }])?;
    let link = match store.medium() {
        Medium::Devices => "block-device",
        Medium::MemoryFiles => "tmpfs",
        _ => "file",
    };
    let backing = Backing {
        transport: "io-uring".into(),
        link: link.into(),
        path: None,
        gpu_access: "staging".into(),
        files: Some(files),
    };
    let failure = plan.measure(gpu, store, backing, &mut reporter, &watch).err();
    conclude(reporter, failure.as_ref())
}

/// The store, and how many files it has.
fn open(Common { store: flags, cache, job, .. }: &Common, plan: &Plan) -> Result<(Store, usize)> {
    let mut options = FileOptions::default();
    options.stripe = flags.stripe.map_or(options.stripe.max(cache.line as u64), |stripe| stripe as u64);
    (options.overwrite, options.timeout) = (flags.overwrite, job.timeout);
    (options.proxies, options.depth) = (flags.proxies, flags.proxy_depth);

    let named = if flags.file.is_empty() { &[PathBuf::from(".")][..] } else { &flags.file };
    let (existing, fresh): (Vec<_>, Vec<_>) = named.iter().partition(|path| path.exists() && !path.is_dir());
    if let [first, ..] = existing[..] {
        if let [other, ..] = fresh[..] {
            let (first, other) = (first.display(), other.display());
            return Err(invalid(format!(
                "could not stripe {first}, which exists, with {other}, which is no file yet"
            )));
        }
        if plan.writes && !flags.overwrite {
            return Err(invalid(format!("this workload writes, and {} exists", first.display()))
                .with_remedy("a folder or a free name; or --overwrite, which destroys what it holds"));
        }
        return Ok((Store::open(&existing, &options)?, named.len()));
    }
    // A device's name with a slip in it would become a file in memory, and be measured.
    if let Some(path) = fresh
        .iter()
        .find(|path| path.parent().is_some_and(|folder| folder.as_os_str() == "/dev") && !path.exists())
    {
        return Err(invalid(format!("there is no device {}", path.display())));
    }
    let name = |(nth, path): (usize, &&PathBuf)| match path.is_dir() {
        true => path.join(format!("railgauge-gpuio-{}-{nth}", std::process::id())),
        false => path.to_path_buf(),
    };
    let paths: Vec<_> = fresh.iter().enumerate().map(name).collect();
    let store = Store::create(&paths, plan.bytes, &options)?;
    // Without their names, the files go when the process does, however it ends.
    for path in &paths {
        std::fs::remove_file(path)
            .map_err(|cause| system_error(format_args!("unlink {}", path.display()), cause))?;
    }
    Ok((store, named.len()))
}
