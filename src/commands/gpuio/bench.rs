//! Timing a workload in both modes, by turns, each time on a new cache.

use std::time::Instant;

use railgauge_gpuio::{Counters, Handle, Session, SessionOptions, Store};
use railgauge_transfer::{Kernel, Result, Watch};

use super::device::Device;
use super::flags::Common;
use super::row::{Backing, Figures, GpuioRow, Settings};
use crate::measure::{Sampler, host_time};
use crate::model::{Finding, Row, Tabular, spelled};
use crate::runner::Reporter;

/// A typical time is the median of so many runs.
const TYPICAL_OF: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync,
    Async,
    /// The kernels' own work with no cache and no I/O.
    Compute,
}

/// One configuration of a workload, with its arrays and its reference.
pub trait GpuWork {
    /// Does the untimed work: resetting the results, and warming the cache.
    fn prepare(&mut self, device: &mut Device, handle: &Handle) -> Result<()>;

    /// Starts the work, which is timed until the GPU has done it.
    fn launch(&mut self, device: &mut Device, handle: &Handle, mode: Mode) -> Result<()>;

    /// Whether the last run's results are the CPU's.
    fn check(&mut self, store: &mut Store) -> Result<bool>;

    /// The kernels that use the cache in this mode.
    fn kernels(&self, mode: Mode) -> Vec<Kernel>;
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    accesses: u64,
    pub reads: u64,
    writes: u64,
}

impl Sample {
    fn add(&mut self, other: Self) {
        (self.seconds, self.accesses) = (self.seconds + other.seconds, self.accesses + other.accesses);
        (self.reads, self.writes) = (self.reads + other.reads, self.writes + other.writes);
    }
}

pub struct Bench<'a> {
    pub device: Device,
    pub store: Store,
    /// How much of the store is used.
    pub bytes: u64,
    pub watch: &'a Watch,
    pub backing: Backing,
    pub common: &'a Common,
    pub reporter: &'a mut Reporter,
    pub service_registers: usize,
    /// Whether a run since the last row gave a wrong result.
    pub is_wrong: bool,
}

impl Bench<'_> {
    pub fn verifies(&self) -> bool {
        self.common.sampling.verifies()
    }

    /// Times one run. If it `is_warm`, an untimed run on the same cache comes first.
    pub fn sample(
        &mut self,
        work: &mut impl GpuWork,
        cache: &SessionOptions,
        mode: Mode,
        is_warm: bool,
    ) -> Result<Sample> {
        self.watch.check()?;
        let device = &mut self.device;
        let mut cache = cache.clone();
        cache.watch = self.watch.clone();
        let mut session = Session::new(device.gpu, &mut self.store, &cache)?;
        self.service_registers = session.service_registers()?;
        let mut serve =
            |work: &mut dyn FnMut(&mut Device, &Handle) -> Result<()>| -> Result<(f64, Counters)> {
                let seconds = session.serve(|handle| {
                    let began = Instant::now();
                    let launched = work(device, handle);
                    device.wait().and(launched).map(|()| began.elapsed().as_secs_f64())
                })?;
                device.failure()?.map_or(Ok(()), |status| Err(session.explain(status)))?;
                Ok((seconds, session.counters()?))
            };
        let (_, before) = serve(&mut |device, handle| {
            if is_warm {
                work.prepare(device, handle)?;
                work.launch(device, handle, mode).and_then(|()| device.wait())?;
            }
            work.prepare(device, handle)
        })?;
        let (seconds, after) = serve(&mut |device, handle| work.launch(device, handle, mode))?;
        drop(session);
        self.is_wrong |= mode != Mode::Compute && self.verifies() && !work.check(&mut self.store)?;
        let (accesses, reads) = (after.accesses - before.accesses, after.reads - before.reads);
        Ok(Sample { seconds, accesses, reads, writes: after.writes - before.writes })
    }

    /// The median time of a few runs.
    pub fn typical(
        &mut self,
        work: &mut impl GpuWork,
        cache: &SessionOptions,
        mode: Mode,
        is_warm: bool,
    ) -> Result<Sample> {
        let rounds = self.common.sampling.stop_rule().iterations.unwrap_or(u64::MAX).min(TYPICAL_OF);
        let mut samples =
            (0..rounds).map(|_| self.sample(work, cache, mode, is_warm)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(samples[(samples.len() - 1) / 2])
    }

    /// Runs both modes by turns, after a run that warms the back end, until their ratio is steady.
    pub fn compare(
        &mut self,
        work: &mut impl GpuWork,
        cache: &SessionOptions,
        settings: Settings,
    ) -> Result<GpuioRow> {
        self.reporter.progress.start_row(spelled(settings.workload));
        self.sample(work, cache, Mode::Async, false)?;
        let mut sampler = Sampler::new(self.common.sampling.stop_rule(), host_time);
        let mut totals = [Sample::default(); 2];
        while !sampler.has_enough() {
            let waiting = self.sample(work, cache, Mode::Sync, false)?;
            let overlapping = self.sample(work, cache, Mode::Async, false)?;
            sampler.record(1, overlapping.seconds, (waiting.seconds, overlapping.seconds));
            totals[0].add(waiting);
            totals[1].add(overlapping);
            self.reporter.progress.show_iterations(sampler.estimate().iterations);
        }
        let estimate = sampler.estimate();
        let figures = |mode: Mode| -> Result<Figures> {
            let Sample { seconds, accesses, reads, writes } = totals[mode as usize];
            let registers = work.kernels(mode).into_iter().map(|kernel| self.device.gpu.registers(kernel));
            Ok(Figures {
                seconds: seconds / estimate.iterations as f64,
                hit_rate: (1.0 - (reads + writes) as f64 / accesses.max(1) as f64).max(0.0),
                requests_per_s: (reads + writes) as f64 / seconds,
                registers: registers.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0),
                cache_seconds: None,
                io_seconds: None,
            })
        };
        let (sync, asynchronous) = (figures(Mode::Sync)?, figures(Mode::Async)?);
        let has_proxies = self.store.has_proxies();
        Ok(GpuioRow {
            settings,
            backing: self.backing.clone(),
            bytes: cache.line,
            store_bytes: self.bytes,
            cache_bytes: cache.capacity,
            ways: cache.ways,
            policy: self.common.cache.policy,
            queues: cache.queues,
            depth: cache.depth,
            proxies: if has_proxies { self.common.store.proxies.min(cache.queues) } else { 0 },
            proxy_depth: if has_proxies { self.common.store.proxy_depth } else { 0 },
            iterations: estimate.iterations,
            verified: None,
            speedup: sync.seconds / asynchronous.seconds,
            ideal_speedup: None,
            compute_seconds: None,
            gbit_per_s: asynchronous.requests_per_s * cache.line as f64 * 8e-9,
            mmsg_per_s: asynchronous.requests_per_s * 1e-6,
            sync,
            asynchronous,
            service_registers: self.service_registers,
            steady: estimate.is_steady,
            uncertainty_percent: estimate.uncertainty_percent,
        })
    }

    pub fn report(&mut self, mut row: GpuioRow) -> Result<()> {
        let is_wrong = std::mem::take(&mut self.is_wrong);
        row.verified = self.verifies().then_some(!is_wrong);
        let finding = is_wrong.then(|| {
            Finding::error("wrong-data", format!("the GPU's result is not the CPU's: {}", row.heading()))
                .remedy("suspect the drive or the link, PCIe, then the GPU's memory; see that nothing else writes to the store")
        });
        let findings = finding.into_iter().chain(row.beyond_ideal()).collect();
        self.reporter.add_row(Row::new("gpuio", row), findings)
    }
}
