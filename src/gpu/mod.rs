//! `gpu`: what the GPUs of this host can do by themselves, and with each of its adapters. It has no ranks.

mod copy;
mod matrix;
mod reduce;
mod row;

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use railgauge_collectives::{Datatype, Operator};
use railgauge_transfer::{Gpu, Job, Result, Watch, Window};
use serde::{Deserialize, Serialize};

pub use self::row::GpuRow;
use crate::cli::values::{Names, Sizes, names};
use crate::cli::{AdapterFlags, EffortFlags, OutputFlags, TransportChoice};
use crate::payload::{self, Payload};
use crate::report::Reporter;
use crate::results::{Finding, GpuRecord, RankRecord, Row, Severity};
use crate::site::pcie::Slot;
use crate::site::{Facts, pin_to};
use crate::{WRONG_RESULT, signals, status_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Study {
    /// Bandwidth and latency of copies between the host and each GPU, within it, and to each other GPU
    Copy,
    /// The kernels with which collectives reduce, against the bandwidth of each GPU's memory
    Reduce,
    /// GPUDirect bandwidth of every GPU with every adapter, by loopback writes
    Matrix,
}

#[derive(Args)]
#[command(mut_arg("gpu", |gpu| gpu.help("GPUs, by their number among the visible ones [default: all]")))]
#[command(mut_arg("device", |device| device.help("For matrix, the devices [default: the fabric's active ports]")))]
#[command(mut_arg("transport", |transport| transport.hide(true)))]
pub struct Flags {
    #[arg(value_enum, ignore_case = true)]
    study: Study,
    /// Sizes such as 8,4K,64K..4M [default: 8,4K,64K,1M,16M,256M for copy, 1M,256M for reduce, 4M for matrix]
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// For reduce: i32, i64, f32, f64, f16 or bf16 [default: all]
    #[arg(long, aliases = ["type", "dtype"], value_name = "LIST", value_parser = |text: &str| names(text, Datatype::ALL))]
    datatype: Option<Names<Datatype>>,
    /// For reduce: sum, min or max [default: all]
    #[arg(long, value_name = "LIST", value_parser = |text: &str| names(text, Operator::ALL))]
    reduce: Option<Names<Operator>>,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    adapter: AdapterFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Flags {
    pub fn check(&self) -> Result<(), String> {
        match self.study {
            Study::Copy | Study::Matrix if self.datatype.is_some() || self.reduce.is_some() => {
                Err("--datatype and --reduce are for `gpu reduce`".into())
            }
            Study::Matrix if self.adapter.transport == TransportChoice::Shm => {
                Err("the matrix is of adapters, so it takes no --transport shm".into())
            }
            Study::Matrix => Ok(()),
            _ if self.adapter.configures_adapter() => {
                Err("only `gpu matrix` uses an adapter, and takes its settings".into())
            }
            _ => Ok(()),
        }
    }
}

/// What a study works with.
struct Lab<'a> {
    flags: &'a Flags,
    gpus: Vec<Gpu>,
    facts: Facts,
    watch: Watch,
    reporter: &'a mut Reporter,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    if Job::launched_rank().is_some_and(|rank| rank > 0) {
        return Ok(ExitCode::SUCCESS);
    }
    let watch = Watch::default();
    signals::raise_on_interrupt(&watch)?;
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let mut reporter = Reporter::new(&flags.output, &watch)?;
    let failure = Lab::open(flags, &host, watch, &mut reporter).and_then(|mut lab| match flags.study {
        Study::Copy => copy::study(&mut lab),
        Study::Reduce => reduce::study(&mut lab),
        Study::Matrix => matrix::study(&mut lab),
    });
    let status = match &failure {
        _ if reporter.has_errors() => ExitCode::from(WRONG_RESULT),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => status_of(error),
    };
    if let Err(error) = failure {
        reporter.add_finding(Finding { message: format!("{host} {error}"), ..Finding::from(&error) });
    }
    reporter.finish().map(|()| status)
}

impl<'a> Lab<'a> {
    fn open(flags: &'a Flags, host: &str, watch: Watch, reporter: &'a mut Reporter) -> Result<Self> {
        let mut ordinals = flags.adapter.gpu.clone();
        if ordinals.is_empty() {
            ordinals.extend(0..Gpu::list()?.len());
        }
        ordinals.sort_unstable();
        ordinals.dedup();
        let gpus = ordinals.into_iter().map(Gpu::open).collect::<Result<Vec<_>>>()?;
        let facts = Facts::read(host, &flags.adapter.sysfs)?;
        let mut lab = Self { flags, gpus, facts, watch, reporter };
        let record = RankRecord {
            host: host.into(),
            cpu: lab.move_near(&lab.slot(lab.gpus[0]))?,
            adapter: None,
            link_gbit_per_s: None,
            gpu: Some(GpuRecord::from(lab.gpus[0].info())),
        };
        lab.reporter.describe(vec![record])?;
        Ok(lab)
    }

    fn slot(&self, gpu: Gpu) -> Slot {
        Slot::of_gpu(&self.flags.adapter.sysfs, &gpu.info().pci_address)
    }

    /// Host memory comes to lie near the core that allocates it. Returns that core.
    fn move_near(&mut self, slot: &Slot) -> Result<usize> {
        let near = self.facts.cpus.iter().find(|cpu| slot.near_cpus.contains(&cpu.id));
        if near.is_none() && !slot.near_cpus.is_empty() {
            let message =
                "this process may not run near every device, so some rows' host memory is far from theirs";
            self.reporter.add_finding(
                Finding::new(Severity::Warning, message)
                    .remedy("all of the host's CPUs: `srun --cpu-bind=none --exclusive`"),
            );
        }
        let cpu = near.unwrap_or(&self.facts.cpus[0]).id;
        pin_to(&[cpu]).map(|()| cpu)
    }

    fn sizes(&self, default: &[usize]) -> Vec<usize> {
        self.flags.sizes.as_ref().map_or(default.into(), |sizes| sizes.0.clone())
    }

    /// What is wrong in `landing` after the timed runs, or after it has been emptied and `again` has run.
    fn find_fault(
        &self,
        payload: Payload,
        landing: &Window,
        again: impl FnOnce() -> Result<()>,
    ) -> Result<Option<String>> {
        if !self.flags.effort.verifies() {
            return Ok(None);
        }
        let timed = payload.compare(landing, 0, 0, &self.watch)?;
        payload::wipe(landing, &self.watch).and_then(|()| again())?;
        Ok(timed.or(payload.compare(landing, 0, 0, &self.watch)?).map(|mismatch| mismatch.to_string()))
    }

    fn add_row(&mut self, mut row: GpuRow, fault: Option<String>) -> Result<()> {
        row.figures.verified = self.flags.effort.verifies().then_some(fault.is_none());
        let finding = fault.map(|fault| {
            Finding::new(Severity::Error, format!("data arrived wrong in {row}: {fault}"))
                .remedy("look for Xid and PCIe errors in `dmesg`, and at `nvidia-smi -q -d ECC`")
        });
        self.reporter.add_row(Row::Gpu(row.into()), Vec::from_iter(finding))
    }
}
