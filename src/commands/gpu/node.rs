//! One node's GPUs, and where the rows of its study go.

use std::collections::BTreeSet;

use railgauge_transfer::{Error, ErrorKind, Gpu, Job, Result, Watch};
use serde::{Deserialize, Serialize};

use super::{Flags, GpuRow, Study, copy, matrix, reduce};
use crate::measure::{Verify, report_progress, verify};
use crate::model::{Finding, RankRecord};
use crate::options::AdapterFlags;
use crate::output::Progress;
use crate::runner::{Reporter, Skipped};
use crate::topology::pcie::Slot;
use crate::topology::{HostInfo, pin_to};

/// The results of a node that rank 0 has not yet received.
#[derive(Default, Serialize, Deserialize)]
pub struct NodeReport {
    pub rows: Vec<GpuRow>,
    pub findings: Vec<Finding>,
    pub failure: Option<Error>,
}

pub struct GpuNode<'a> {
    pub flags: &'a Flags,
    pub adapter: &'a AdapterFlags,
    pub gpus: Vec<Gpu>,
    pub host_info: HostInfo,
    /// The nodes do not wait for each other, so each measures in a job of its own.
    pub job: Job,
    pub watch: Watch,
    pub skipped: Skipped,
    pub progress: Progress,
    pub rows_measured: usize,
    /// The node's name, in a job of several.
    name: Option<String>,
    /// Rank 0 shows its own rows at once.
    reporter: Option<&'a mut Reporter>,
    report: NodeReport,
}

impl<'a> GpuNode<'a> {
    pub fn open(flags: &'a Flags, adapter: &'a AdapterFlags, job: &Job, is_named: bool) -> Result<Self> {
        let mut ordinals = BTreeSet::from_iter(adapter.gpu.iter().copied());
        if ordinals.is_empty() {
            ordinals.extend(0..Gpu::list()?.len());
        }
        let open = |ordinal| report_progress(job.watch()).and_then(|()| Gpu::open(ordinal));
        Ok(Self {
            flags,
            adapter,
            gpus: ordinals.into_iter().map(open).collect::<Result<_>>()?,
            host_info: HostInfo::read(job.host(), &adapter.sysfs)?,
            job: Job::alone(job.watch())?,
            watch: job.watch().clone(),
            skipped: Skipped::default(),
            progress: Progress::hidden(),
            rows_measured: 0,
            name: is_named.then(|| job.host().into()),
            reporter: None,
            report: NodeReport::default(),
        })
    }

    pub fn record(&self) -> RankRecord {
        let cpu = self.cpu_near(&self.slot(self.gpus[0])).unwrap_or(self.host_info.cpus[0].id);
        RankRecord { gpu: Some(self.gpus[0].info().into()), ..self.host_info.record(cpu, None) }
    }

    pub fn measure(mut self, reporter: Option<&'a mut Reporter>, has_thresholds: bool) -> NodeReport {
        self.progress = reporter.as_ref().map_or_else(Progress::hidden, |reporter| reporter.progress.clone());
        self.reporter = reporter;
        self.skipped.has_thresholds = has_thresholds;
        let outcome = match self.flags.study {
            Study::Copy => copy::study(&mut self),
            Study::Reduce => reduce::study(&mut self),
            Study::Matrix => matrix::study(&mut self),
        };
        match outcome.and_then(|()| std::mem::take(&mut self.skipped).findings(self.rows_measured)) {
            Ok(findings) => self.add_findings(findings),
            Err(error) => self.report.failure = Some(error),
        }
        self.report
    }

    pub fn slot(&self, gpu: Gpu) -> Slot {
        Slot::of_gpu(&self.adapter.sysfs, &gpu.info().pci_address)
    }

    fn cpu_near(&self, slot: &Slot) -> Option<usize> {
        self.host_info.cpus.iter().map(|cpu| cpu.id).find(|id| slot.near_cpus.contains(id))
    }

    /// Moves this thread near `slot`, since host memory comes to lie near the core that allocates it. Returns that core.
    pub fn move_near(&mut self, slot: &Slot) -> Result<usize> {
        let near = self.cpu_near(slot);
        if near.is_none() && !slot.near_cpus.is_empty() {
            let message =
                "this process may not run near every device, so some rows' host memory is far from theirs";
            let remedy = "all of the host's CPUs: `srun --cpu-bind=none --exclusive`";
            self.add_findings([Finding::warning("bound-far", message).remedy(remedy)]);
        }
        let cpu = near.unwrap_or(self.host_info.cpus[0].id);
        pin_to(&[cpu]).map(|()| cpu)
    }

    /// Returns None, and skips the `row`, if its buffers did not fit in memory.
    pub fn skip_if_too_large<B>(&mut self, row: &str, buffers: Result<B>) -> Result<Option<B>> {
        match buffers {
            Err(error) if error.kind() == ErrorKind::OutOfResources => self.skipped.add(row, error),
            buffers => return buffers.map(Some),
        }
        Ok(None)
    }

    pub fn sizes(&self, default: &[usize]) -> Vec<usize> {
        self.flags.sizes.as_ref().map_or(default.into(), |sizes| sizes.0.clone())
    }

    pub fn find_fault(&mut self, mut landing: impl Verify) -> Result<Option<String>> {
        if !self.flags.sampling.verifies() {
            return Ok(None);
        }
        Ok(verify(&mut self.job, &mut landing)?.pop().flatten())
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for mut finding in findings {
            if let Some(name) = &self.name {
                finding.message = format!("{name}: {}", finding.message);
            }
            match &mut self.reporter {
                Some(reporter) => reporter.add_finding(finding),
                None => self.report.findings.push(finding),
            }
        }
    }

    pub fn add_row(&mut self, mut row: GpuRow, fault: Option<String>) -> Result<()> {
        row.node = self.name.clone();
        row.figures.verified = self.flags.sampling.verifies().then_some(fault.is_none());
        self.add_findings(fault.map(|fault| {
            Finding::error("wrong-data", format!("data arrived wrong in {row}: {fault}"))
                .blaming([self.host_info.host.clone()])
                .remedy("look for Xid and PCIe errors in `dmesg`, and at `nvidia-smi -q -d ECC`")
        }));
        self.rows_measured += 1;
        match &mut self.reporter {
            Some(reporter) => row.add_to(reporter, &self.host_info.host)?,
            None => self.report.rows.push(row),
        }
        Ok(())
    }
}
