//! `gpu`: what the GPUs of this host can do by themselves, and with each of its adapters. Under a launcher,
//! each node is measured on its own.

mod copy;
mod matrix;
mod nodes;
mod output;
mod reduce;
mod row;

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use railgauge_collectives::{Datatype, Operator};
use railgauge_transfer::{Error, Gpu, Job, Result, Watch, Window};
use serde::{Deserialize, Serialize};

use self::output::Output;
pub use self::row::GpuRow;
use crate::bench::step;
use crate::cli::values::{Names, Sizes, names};
use crate::cli::{AdapterFlags, EffortFlags, OutputFlags, TransportChoice};
use crate::payload::{self, Payload};
use crate::report::Reporter;
use crate::results::{Finding, GpuRecord, RankRecord, Severity};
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
#[command(mut_arg("device", |device| device.help("For matrix, the devices [default: the compute rails]")))]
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

/// A node's GPUs, open and ready for a study.
struct Opened {
    gpus: Vec<Gpu>,
    facts: Facts,
    watch: Watch,
    record: RankRecord,
}

/// What a study works with.
struct Lab<'a, 'r> {
    flags: &'a Flags,
    gpus: Vec<Gpu>,
    facts: Facts,
    watch: Watch,
    output: &'a mut Output<'r>,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    if Job::launched_rank().is_some() {
        return nodes::run(flags);
    }
    let watch = Watch::default();
    signals::raise_on_interrupt(&watch)?;
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let mut reporter = Reporter::new(&flags.output, &watch)?.with_service(&flags.adapter);
    let outcome = Opened::new(flags, &host, watch).and_then(|opened| {
        reporter.describe(vec![opened.record.clone()])?;
        opened.study(flags, &mut Output::new(Some(&mut reporter), None))
    });
    finish(reporter, Vec::from_iter(outcome.err().map(|error| on_host(&host, &error))))
}

fn on_host(host: &str, error: &Error) -> Error {
    error.remedy().into_iter().fold(Error::new(error.kind(), format!("{host} {error}")), Error::with_remedy)
}

fn finish(mut reporter: Reporter, failures: Vec<Error>) -> Result<ExitCode> {
    let status = match failures.first() {
        _ if reporter.has_errors() => ExitCode::from(WRONG_RESULT),
        None => ExitCode::SUCCESS,
        Some(error) => status_of(error),
    };
    failures.iter().for_each(|error| reporter.add_failure(error.into()));
    reporter.finish().map(|()| status)
}

/// The first allowed CPU that is near `slot`, if there is one.
fn cpu_near(facts: &Facts, slot: &Slot) -> Option<usize> {
    facts.cpus.iter().map(|cpu| cpu.id).find(|id| slot.near_cpus.contains(id))
}

impl Opened {
    fn new(flags: &Flags, host: &str, watch: Watch) -> Result<Self> {
        let mut ordinals = flags.adapter.gpu.clone();
        if ordinals.is_empty() {
            ordinals.extend(0..Gpu::list()?.len());
        }
        ordinals.sort_unstable();
        ordinals.dedup();
        let open = |ordinal| step(&watch).and_then(|()| Gpu::open(ordinal));
        let gpus = ordinals.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let facts = Facts::read(host, &flags.adapter.sysfs)?;
        let slot = Slot::of_gpu(&flags.adapter.sysfs, &gpus[0].info().pci_address);
        let cpu = cpu_near(&facts, &slot).unwrap_or(facts.cpus[0].id);
        let record = RankRecord {
            gpu: Some(GpuRecord::from(gpus[0].info())),
            ..RankRecord::new(host.into(), cpu, None)
        };
        Ok(Self { gpus, facts, watch, record })
    }

    fn study(self, flags: &Flags, output: &mut Output) -> Result<()> {
        let mut lab = Lab { flags, gpus: self.gpus, facts: self.facts, watch: self.watch, output };
        match flags.study {
            Study::Copy => copy::study(&mut lab),
            Study::Reduce => reduce::study(&mut lab),
            Study::Matrix => matrix::study(&mut lab),
        }
    }
}

impl Lab<'_, '_> {
    fn slot(&self, gpu: Gpu) -> Slot {
        Slot::of_gpu(&self.flags.adapter.sysfs, &gpu.info().pci_address)
    }

    /// Host memory comes to lie near the core that allocates it. Returns that core.
    fn move_near(&mut self, slot: &Slot) -> Result<usize> {
        let near = cpu_near(&self.facts, slot);
        if near.is_none() && !slot.near_cpus.is_empty() {
            let message =
                "this process may not run near every device, so some rows' host memory is far from theirs";
            self.output.add_finding(
                Finding::new(Severity::Warning, message)
                    .remedy("all of the host's CPUs: `srun --cpu-bind=none --exclusive`"),
            );
        }
        let cpu = near.unwrap_or(self.facts.cpus[0].id);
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
        finding.into_iter().for_each(|finding| self.output.add_finding(finding));
        self.output.add_row(row)
    }
}
