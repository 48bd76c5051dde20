//! A run on remote memory: rank 0 has the GPU, and rank 1 lends a window.

use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};

use railgauge_gpuio::{RemoteOptions, Store};
use railgauge_transfer::{
    Address, Error, ErrorKind, Gpu, Job, JobOptions, Memory, QueuePairOptions, RemoteWindow, Result, Shm,
    Transport, Watch,
};

use super::flags::{Common, Workload};
use super::row::Backing;
use super::{Plan, conclude, invalid, is_one_of_many};
use crate::plan::Mem;
use crate::report::Reporter;
use crate::results::spelled;
use crate::site::{self, Allocation, Needs, Survey};
use crate::{WRONG_RESULT, signals, status_of};

pub fn two_ranks(count: usize) -> Error {
    invalid(format!("gpuio --remote takes 2 ranks, not {count}: one with the GPU, and one with the memory"))
}

pub fn run(workload: &Workload) -> Result<ExitCode> {
    let common = workload.common();
    signals::die_if_stalled(common.job.timeout);
    let mut options = JobOptions::default();
    (options.timeout, options.rendezvous) = (common.job.timeout, common.job.rendezvous.clone());
    options.ranks = common.job.ranks_at_rendezvous();
    options.name = format!("gpuio {} {:?}", env!("CARGO_PKG_VERSION"), common.adapter.transport);
    let mut job = Job::join(&options)?;
    let outcome = if job.rank() == 0 { lead(&mut job, workload) } else { lend(&mut job, common) };
    match outcome.map_err(|error| job.fail(error)) {
        Ok((status, true)) => job.finish().map(|()| status),
        Ok((status, false)) => Ok(status),
        // Rank 0 tells of it, unless it is what was lost.
        Err(error) if is_one_of_many() && error.kind() != ErrorKind::RankLost => Ok(status_of(&error)),
        Err(error) => Err(error),
    }
}

fn survey(job: &mut Job, common: &Common) -> Result<Survey> {
    site::survey_by(job, &common.job, &common.adapter, Needs::from_iter([Mem::Gpu]))
}

/// The exit status, and whether the job is still whole.
fn lead(job: &mut Job, workload: &Workload) -> Result<(ExitCode, bool)> {
    if job.size() != 2 {
        return Err(two_ranks(job.size()));
    }
    let _at_work = keep_alive(job.watch());
    let Common { output, adapter, .. } = workload.common();
    let mut reporter = Reporter::new(output, job.watch())?.with_service(adapter);
    let plan = Plan::new(workload)?;
    let mut measure = || {
        measure(job, &plan, &mut reporter)?;
        job.broadcast(Some(if reporter.has_errors() { WRONG_RESULT } else { 0 }))
    };
    let failure = measure().err().map(|error| job.fail(error));
    conclude(reporter, failure.as_ref()).map(|status| (status, failure.is_none()))
}

fn measure(job: &mut Job, plan: &Plan, reporter: &mut Reporter) -> Result<()> {
    let common = plan.workload.common();
    let Survey { verbs, site } = survey(job, common)?;
    let site = site.expect("rank 0 has the site");
    // If the survey found none, opening one tells why.
    let gpu =
        Gpu::open(site.gpu(0).map(|gpu| gpu.ordinal).or(common.adapter.gpu.first().copied()).unwrap_or(0))?;
    site.check_memory([Allocation { rank: 1, mem: Mem::Host, bytes: plan.bytes.into(), count: 1 }])?;
    let mut records = site.records(&site.place_each(|rank| rank == 0));
    // Rank 1 runs no kernel, so its GPU does not matter.
    records[1].gpu = None;
    reporter.describe(records)?;
    let findings = site.findings.iter().cloned().chain(site.unmeasured_passes("gpuio"));
    findings.for_each(|finding| reporter.add_finding(finding));

    let mut options = RemoteOptions::default();
    (options.overwrite, options.staged) = (true, common.store.staged || verbs.is_none());
    (options.proxies, options.depth) = (common.store.proxies, common.store.proxy_depth);
    options.timeout = common.job.timeout;
    let gpu_access = match &verbs {
        Some(verbs) if !options.staged => {
            let probe = verbs.window(1 << 16, Memory::Gpu(gpu.ordinal())).map_err(|error| {
                let remedy = error.remedy().map(|remedy| format!("{remedy}; or ")).unwrap_or_default();
                error.with_remedy(remedy + "--staged, which goes through host memory")
            })?;
            spelled(probe.gpu_direct())
        }
        _ => "staging".into(),
    };
    let backing = Backing {
        transport: if verbs.is_some() { "verbs" } else { "shm" }.into(),
        link: spelled(site.link(1)),
        path: Some(site.path),
        gpu_access,
        files: None,
    };

    job.broadcast(Some((plan.bytes, options.proxies)))?;
    let window = job.swap(1, None::<RemoteWindow>)?.expect("rank 1 sends its window");
    let meet = |address: Address| job.swap(1, address).and_then(|peer| job.barrier().map(|()| peer));
    let store = match &verbs {
        Some(verbs) => Store::remote(verbs, window, &options, meet)?,
        None => Store::remote(&Shm::new(), window, &options, meet)?,
    };
    plan.measure(gpu, store, backing, reporter, job.watch())
}

fn lend(job: &mut Job, common: &Common) -> Result<(ExitCode, bool)> {
    let status = match survey(job, common)?.verbs {
        Some(verbs) => hold_window(job, &verbs)?,
        None => hold_window(job, &Shm::new())?,
    };
    Ok((status.into(), true))
}

fn hold_window(job: &mut Job, transport: &impl Transport) -> Result<u8> {
    let (bytes, proxies): (u64, usize) = job.broadcast(None)?;
    let at_work = keep_alive(job.watch());
    let window = transport.window(bytes as usize, Memory::Host)?;
    drop(at_work);
    job.swap(0, Some(window.remote()))?;
    let connect = |_| {
        let pair = transport.queue_pair(&QueuePairOptions::default())?;
        let peer = job.swap(0, pair.address())?;
        let pair = pair.connect(&peer)?;
        job.barrier().map(|()| pair)
    };
    let _pairs = (0..proxies).map(connect).collect::<Result<Vec<_>>>()?;
    job.broadcast(None)
}

/// Tells the other rank that this one is at work, until the result is dropped. Its own waits all have timeouts.
fn keep_alive(watch: &Watch) -> Sender<()> {
    let ((at_work, is_at_work), watch) = (channel(), watch.clone());
    std::thread::spawn(move || {
        while is_at_work.recv_timeout(watch.timeout() / 8) == Err(RecvTimeoutError::Timeout) {
            watch.note_progress();
        }
    });
    at_work
}
