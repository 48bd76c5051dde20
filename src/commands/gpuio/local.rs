//! A run on files, devices or NVMe drives, in one process.

use std::path::PathBuf;
use std::time::Duration;

use railgauge_gpuio::{FileOptions, Medium, Store};
use railgauge_transfer::{Gpu, Result};

use super::flags::Common;
use super::row::Backing;
use super::{Plan, nvme};
use crate::model::{RankRecord, invalid, system_error};
use crate::options::CommonFlags;
use crate::runner::Leader;

pub fn run(plan: &Plan, CommonFlags { job, adapter, .. }: &CommonFlags, leader: &mut Leader) -> Result<()> {
    let gpu = Gpu::open(adapter.gpu.first().copied().unwrap_or(0))?;
    let (store, backing) = if plan.workload.common().store.nvme.is_empty() {
        let (store, files) = open_files(plan, job.timeout)?;
        let backing = backing_of_files(&store, files);
        (store, backing)
    } else {
        nvme::open(gpu, plan, job.timeout, leader.reporter)?
    };
    let host = &leader.topology.hosts[0];
    let record = RankRecord { gpu: Some(gpu.info().into()), ..host.record(host.cpus[0].id, None) };
    leader.reporter.describe(vec![record])?;
    plan.measure(gpu, store, backing, leader.reporter)
}

fn backing_of_files(store: &Store, files: usize) -> Backing {
    let link = match store.medium() {
        Medium::Devices => "block-device",
        Medium::MemoryFiles => "tmpfs",
        _ => "file",
    };
    Backing {
        transport: "io-uring".into(),
        link: link.into(),
        gpu_access: "staging".into(),
        files: Some(files),
        ..Backing::default()
    }
}

/// The store, and how many files it has.
fn open_files(plan: &Plan, timeout: Duration) -> Result<(Store, usize)> {
    let common @ Common { store: flags, .. } = plan.workload.common();
    let mut options = FileOptions::default();
    options.stripe = common.stripe(options.stripe);
    (options.overwrite, options.timeout) = (flags.overwrite, timeout);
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
    // A mistyped device name would otherwise become a file in memory, and be measured.
    let is_in_dev = |path: &PathBuf| path.parent().is_some_and(|folder| folder.as_os_str() == "/dev");
    if let Some(path) = fresh.iter().find(|path| is_in_dev(path) && !path.exists()) {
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
