//! Timing a workload in both modes, by turns, each time on a new cache.

use std::time::Instant;

use railgauge_gpuio::{Counters, Handle, Session, SessionOptions, Store};
use railgauge_transfer::{Gpu, Kernel, Result, Watch};

use super::device::Device;
use super::flags::Common;
use super::row::{Backing, Figures, GpuioRow, Settings, Test};
use crate::report::{Progress, Reporter, Tabular};
use crate::results::{Finding, Row, Severity};
use crate::stats::Steadiness;

const ROUNDS_FOR_AN_INTERVAL: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync,
    Async,
    /// The kernels' own work with no cache and no I/O.
    Compute,
}

/// One configuration of a workload, with its arrays and its reference.
pub trait Trial {
    /// What is not timed: resetting the results, and warming the cache.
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
    backing: Backing,
    common: &'a Common,
    reporter: &'a mut Reporter,
    progress: Progress,
    service_registers: usize,
    /// Whether a run since the last row gave a wrong result.
    is_wrong: bool,
}

impl<'a> Bench<'a> {
    pub fn new(
        gpu: Gpu,
        store: Store,
        bytes: u64,
        backing: Backing,
        common: &'a Common,
        reporter: &'a mut Reporter,
        watch: &'a Watch,
    ) -> Result<Self> {
        let (device, progress) = (Device::new(gpu, common.cache.policy)?, Progress::hidden());
        Ok(Self {
            device,
            store,
            bytes,
            watch,
            backing,
            common,
            reporter,
            progress,
            service_registers: 0,
            is_wrong: false,
        })
    }

    pub fn expect_rows(&mut self, rows: usize) {
        self.progress = self.reporter.start_progress(rows);
    }

    pub fn note(&mut self, finding: Finding) {
        self.reporter.add_finding(finding);
    }

    pub fn verifies(&self) -> bool {
        self.common.effort.verifies()
    }

    /// One run. If it `is_warm`, the same has just been done on the same cache.
    pub fn sample(
        &mut self,
        trial: &mut impl Trial,
        cache: &SessionOptions,
        mode: Mode,
        is_warm: bool,
    ) -> Result<Sample> {
        self.watch.check()?;
        let device = &mut self.device;
        let mut session = Session::new(device.gpu, &mut self.store, cache)?;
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
                trial.prepare(device, handle)?;
                trial.launch(device, handle, mode).and_then(|()| device.wait())?;
            }
            trial.prepare(device, handle)
        })?;
        let (seconds, after) = serve(&mut |device, handle| trial.launch(device, handle, mode))?;
        drop(session);
        self.is_wrong |= mode != Mode::Compute && self.verifies() && !trial.check(&mut self.store)?;
        let (accesses, reads) = (after.accesses - before.accesses, after.reads - before.reads);
        Ok(Sample { seconds, accesses, reads, writes: after.writes - before.writes })
    }

    /// The median time of a few runs.
    pub fn typical(
        &mut self,
        trial: &mut impl Trial,
        cache: &SessionOptions,
        mode: Mode,
        is_warm: bool,
    ) -> Result<Sample> {
        let rounds = self.common.effort.effort().iterations.unwrap_or(u64::MAX).min(ROUNDS_FOR_AN_INTERVAL);
        let mut samples =
            (0..rounds).map(|_| self.sample(trial, cache, mode, is_warm)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(samples[(samples.len() - 1) / 2])
    }

    /// Runs both modes by turns, after a run that warms the back end, until their ratio is steady.
    pub fn compare(
        &mut self,
        trial: &mut impl Trial,
        cache: &SessionOptions,
        settings: Settings,
    ) -> Result<GpuioRow> {
        self.progress.start_row(crate::results::spelled(settings.workload));
        self.sample(trial, cache, Mode::Async, false)?;
        let (effort, began) = (self.common.effort.effort(), Instant::now());
        let (mut totals, mut ratio) = ([Sample::default(); 2], Steadiness::default());
        let is_steady = |ratio: &Steadiness| {
            ratio.rounds() >= ROUNDS_FOR_AN_INTERVAL
                && ratio.uncertainty_percent().is_some_and(|percent| percent <= effort.precision_percent)
        };
        while match effort.iterations {
            Some(rounds) => ratio.rounds() < rounds,
            None => {
                ratio.rounds() < ROUNDS_FOR_AN_INTERVAL
                    || !is_steady(&ratio) && began.elapsed() < effort.budget
            }
        } {
            let waiting = self.sample(trial, cache, Mode::Sync, false)?;
            let overlapping = self.sample(trial, cache, Mode::Async, false)?;
            ratio.add(waiting.seconds, overlapping.seconds);
            totals[0].add(waiting);
            totals[1].add(overlapping);
            self.progress.show_iterations(ratio.rounds());
        }
        let figures = |mode: Mode| -> Result<Figures> {
            let Sample { seconds, accesses, reads, writes } = totals[mode as usize];
            let registers = trial.kernels(mode).into_iter().map(|kernel| self.device.gpu.registers(kernel));
            Ok(Figures {
                seconds: seconds / ratio.rounds() as f64,
                hit_rate: (1.0 - (reads + writes) as f64 / accesses.max(1) as f64).max(0.0),
                requests_per_s: (reads + writes) as f64 / seconds,
                registers: registers.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0),
                cache_seconds: None,
                io_seconds: None,
            })
        };
        let (sync, asynchronous) = (figures(Mode::Sync)?, figures(Mode::Async)?);
        Ok(GpuioRow {
            test: Test::Gpuio,
            settings,
            backing: self.backing.clone(),
            bytes: cache.line,
            store_bytes: self.bytes,
            cache_bytes: cache.capacity,
            ways: cache.ways,
            policy: self.common.cache.policy,
            queues: cache.queues,
            depth: cache.depth,
            proxies: self.common.store.proxies.min(cache.queues),
            proxy_depth: self.common.store.proxy_depth,
            iterations: ratio.rounds(),
            verified: None,
            speedup: sync.seconds / asynchronous.seconds,
            ideal_speedup: None,
            compute_seconds: None,
            gbit_per_s: asynchronous.requests_per_s * cache.line as f64 * 8e-9,
            mmsg_per_s: asynchronous.requests_per_s * 1e-6,
            sync,
            asynchronous,
            service_registers: self.service_registers,
            steady: is_steady(&ratio),
            uncertainty_percent: ratio.uncertainty_percent(),
        })
    }

    pub fn report(&mut self, mut row: GpuioRow) -> Result<()> {
        let is_wrong = std::mem::take(&mut self.is_wrong);
        row.verified = self.verifies().then_some(!is_wrong);
        let finding = is_wrong.then(|| {
            Finding::new(Severity::Error, format!("the GPU's result is not the CPU's: {}", row.heading()))
                .remedy("suspect the drive or the link, PCIe, then the GPU's memory; see that nothing else writes to the store")
        });
        self.reporter.add_row(Row::Gpuio(Box::new(row)), finding.into_iter().collect())
    }
}
