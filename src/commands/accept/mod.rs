//! `accept`: one job that tests every node against the criteria, and ends in a verdict.

mod criteria;
mod fabric;
mod inventory;
mod ledger;
mod nccl;
mod ports;
mod row;

use std::path::{Path, PathBuf};

use clap::{Args, Command};
use railgauge_transfer::{Job, Result};

use self::criteria::{Criteria, Extra};
use self::inventory::Inventory;
use self::ledger::Ledger;
use self::ports::{GPU_STEPS, HOST_STEPS, POSTING_STEP};
use super::doctor;
use super::scan::{self, Scanner, Scope, Switches};
use crate::import::fabric::read_fabric;
use crate::model::{Doorbell, Finding, Link, Mem, Row, Severity, invalid};
use crate::options::{CommonFlags, FabricFlags, Posts, TransportChoice, values};
use crate::output::Destination;
use crate::runner::{
    AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, Reporter, RunContext, with_heartbeat,
};
use crate::topology::Needs;

/// The least size whose rate is bound by the link, and which so has a ceiling.
const MESSAGE_BYTES: usize = crate::analysis::ceiling::MIN_ASSESSED_BYTES;

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Acceptance")]
pub struct Flags {
    /// The criteria, in TOML. Its keys are the flags under Criteria and Thresholds, which override it
    #[arg(value_name = "CRITERIA.toml")]
    criteria: Option<PathBuf>,
    /// Write criteria that describe this node, or most of the job's nodes, and measure nothing
    #[arg(long, value_name = "FILE")]
    write_criteria: Option<PathBuf>,
    /// A fixed number of writes, and of reads, in each measurement [default: as many as take 20 ms]
    #[arg(long, value_name = "N", value_parser = values::iterations)]
    iters: Option<u64>,
    #[command(flatten)]
    switches: FabricFlags,
    #[command(flatten)]
    overrides: Criteria,
}

impl BenchmarkFlags for Flags {
    const NAME: &str = "accept";
    const ABOUT: &str =
        "Test every node against the criteria, and give a verdict. On one node it is the health check";
    const EXAMPLES: &str =
        "srun -N128 --cpu-bind=none railgauge accept configs/criteria-dgx-h100.toml --out accept.html
        srun -N16 --cpu-bind=none railgauge accept --rails 8 --gpus 8 --min-share 92 --tclass 106
        railgauge accept --write-criteria good-node.toml";
    const POSTS: Posts = Posts::GpuStep;
    type Row = row::AcceptRow;

    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String> {
        if given.common.adapter.transport == TransportChoice::Shm {
            return Err("accept tests the adapters, so it takes no --transport shm".into());
        }
        Ok(Box::new(self))
    }

    fn adjust_help(command: Command) -> Command {
        command
            .mut_arg("min_gbit", |flag| flag.help("The least Gb/s at which each port sends and receives"))
            .mut_arg("max_latency", |flag| {
                flag.help("The most µs for each port's median round trip of a small read")
            })
            .mut_arg("np", |flag| flag.hide(true))
    }
}

impl Benchmark for Flags {
    const OUTLIVES_LOSSES: bool = true;
    type Case = ();
    /// Whether the ranks open their GPUs.
    type Task = bool;
    type Report = ();

    fn needs(&self) -> Needs {
        Needs::of_one_node(&[Mem::Gpu])
    }

    /// Only rank 0 reads the file, so the other nodes need not have it.
    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<()>> {
        let file = self.criteria.as_deref().map(Criteria::read).transpose()?;
        let thresholds = planner.thresholds;
        self.overrides = Criteria { thresholds, ..self.overrides.clone() }.or(file.unwrap_or_default());
        let input = self.criteria.as_ref().and_then(|path| path.canonicalize().ok());
        for output in self.write_criteria.iter().chain(&planner.common.output.out) {
            if input.is_some() && output.canonicalize().ok() == input {
                return Err(invalid(format!("could not write to {}: it has the criteria", output.display())));
            }
        }
        self.write_criteria.as_deref().map(Destination::check).transpose()?;
        Ok(vec![()])
    }

    fn tasks(&mut self, (): &(), leader: &mut Leader) -> Vec<bool> {
        vec![self.overrides.gpus != Some(0) && self.write_criteria.is_none(); leader.topology.ranks()]
    }

    fn run(
        &mut self,
        uses_gpus: bool,
        RunContext { job, common, leader, backup, .. }: &mut RunContext,
    ) -> Result<()> {
        let scope = Scope { bytes: MESSAGE_BYTES, uses_gpus, splits_a_host: false, allows_loopback: true };
        let (set_up, hosts) = doctor::examine(job, &common.adapter)?;
        let Some(Leader { topology, reporter }) = leader else {
            scan::follow(job, common, scope, backup)?;
            return super::nccl::follow(job, &common.adapter);
        };
        reporter.thresholds = Default::default();
        if let Some(path) = &self.write_criteria {
            self.describe_node(job, common, scope, (path, set_up), reporter)?;
            return super::nccl::dismiss(job);
        }
        reporter.is_quiet = true;
        let mut ledger = Ledger::new(reporter, &hosts, self.step_names());
        let outcome = self.lead(job, common, scope, set_up, &mut ledger).and_then(|gpus| {
            nccl::lead(job, &common.adapter, topology, (&self.overrides, gpus), &mut ledger)
        });
        ledger.publish();
        outcome
    }
}

/// Rank 0's state while it measures.
struct Steps<'a, 's, 'r> {
    scanner: &'a mut Scanner<'s>,
    ledger: &'a mut Ledger<'r>,
    criteria: &'a Criteria,
    switches: &'a Switches,
    /// The GPUs that each node should have.
    gpus: usize,
    doorbell: Doorbell,
    /// The rows that the terminal sums up.
    rows: Vec<Row>,
    /// The soak's flaps and link errors, which count against the criterion of the links.
    timed_link_faults: Vec<Finding>,
}

impl Flags {
    fn step_names(&self) -> Vec<&'static str> {
        let criteria = &self.overrides;
        let latency = criteria.thresholds.max_latency.map(|_| "latency");
        let posting = criteria.requires(Extra::GpuPosting).then_some(POSTING_STEP);
        let of_ports = HOST_STEPS.into_iter().chain(GPU_STEPS).chain(latency);
        let measured = of_ports.chain(["data"]).chain(posting).chain(["scan", "patterns"]);
        let last =
            criteria.soak.map(|_| "soak").into_iter().chain(["links", fabric::SWITCH_STEP, nccl::STEP]);
        inventory::STEPS.into_iter().chain(["set-up"]).chain(measured).chain(last).collect()
    }

    fn describe_node(
        &self,
        job: &mut Job,
        common: &CommonFlags,
        scope: Scope,
        (path, set_up): (&Path, Vec<Finding>),
        reporter: &mut Reporter,
    ) -> Result<()> {
        let (worker, layout) = scan::open(job, common, scope)?;
        let layout = layout.expect("rank 0 has the endpoints");
        Scanner::new(job, &layout, worker, scan::Flags::of_a_step(MESSAGE_BYTES, Mem::Host), reporter)?
            .coordinator
            .dismiss()?;
        let criteria = self.overrides.clone().or(Inventory::new(&layout).usual());
        let findings = relevant(set_up, &self.overrides, criteria.gpus.unwrap_or(0).into());
        // Criteria that describe a faulty node would pass its fault on every other.
        let is_faulty = findings.iter().any(Finding::is_error) && layout.inventory.len() == 1;
        reporter.add_findings(findings);
        if is_faulty {
            return Err(invalid(format!("did not write {}, since this node has faults", path.display())));
        }
        Destination::check(path)?.write(&criteria.to_toml())?;
        reporter.add_finding(Finding::info(
            "criteria-written",
            format!("the criteria are in {}", path.display()),
        ));
        Ok(())
    }

    /// Rank 0's part in the steps on the adapters. What was found before a failure counts all the same. Returns the
    /// number of GPUs that each node should have.
    fn lead(
        &self,
        job: &mut Job,
        common: &CommonFlags,
        scope: Scope,
        set_up: Vec<Finding>,
        ledger: &mut Ledger,
    ) -> Result<usize> {
        const SET_UP: &str = "`doctor` finds no error";
        let criteria = &self.overrides;
        let given = with_heartbeat(job.watch(), || read_fabric(&self.switches.fabric))?;
        let (worker, layout) = match scan::open(job, common, scope) {
            Ok((worker, layout)) => (worker, layout.expect("rank 0 has the endpoints")),
            Err(error) => {
                ledger.record("set-up", SET_UP, relevant(set_up, criteria, 0));
                return Err(error);
            }
        };
        let mut flags = scan::Flags { iters: self.iters, ..scan::Flags::of_a_step(MESSAGE_BYTES, Mem::Host) };
        flags.tolerance.percent = criteria.tolerance.unwrap_or(flags.tolerance.percent);
        let mut scanner = Scanner::new(job, &layout, worker, flags, ledger.reporter)?;
        if layout.link == Link::SharedMemory {
            ledger.record("set-up", SET_UP, relevant(set_up, criteria, 0));
            scanner.coordinator.dismiss()?;
            return Err(crate::model::unavailable("could not test the adapters: none can be opened"));
        }
        let switches =
            Switches::open(&self.switches, given, true, &layout, &common.adapter.sysfs, ledger.reporter);
        let inventory = Inventory::new(&layout);
        let gpus = criteria.gpus.or(inventory.usual().gpus).unwrap_or(0).into();
        inventory.check(criteria, ledger);
        ledger.record_once("set-up", SET_UP, relevant(set_up, criteria, gpus), |ledger, finding| {
            ledger.is_known(finding)
                && ["port-down", "port-missing", "pcie-degraded", "node-differs", "link-slow"]
                    .contains(&&finding.code[..])
        });
        let before = scanner.counters()?;
        let mut steps = Steps {
            scanner: &mut scanner,
            ledger,
            criteria,
            switches: &switches,
            gpus,
            doorbell: common.adapter.doorbell(),
            rows: Vec::new(),
            timed_link_faults: Vec::new(),
        };
        let outcome = steps.measure().and_then(|()| {
            let after = steps.scanner.counters()?;
            steps.links(&before, &after);
            steps.switch_counters();
            steps.scanner.coordinator.dismiss()
        });
        let Steps { rows, timed_link_faults, .. } = steps;
        if !timed_link_faults.is_empty() {
            ledger.record("links", "no link goes down or counts errors", timed_link_faults);
        }
        // A transfer that failed or arrived wrong matters here only if no step has found a cause.
        let mut findings = scanner.loss_findings(outcome.as_ref().err());
        findings.extend(scanner.transfer_findings().into_iter().filter(|_| !ledger.has_missed()));
        ledger.record("stability", "no node is lost, and no data is wrong", findings);
        outcome.and(ledger.reporter.print_summary(&rows)).map(|()| gpus)
    }
}

/// The findings of `doctor` as an acceptance counts them. The criteria judge the rate, the number of GPUs and the links
/// that go down from now on.
fn relevant(mut findings: Vec<Finding>, criteria: &Criteria, gpus: usize) -> Vec<Finding> {
    const ABOUT_GPUS: [&str; 3] = ["gpu-driver-missing", "gpu-pcie-degraded", "gpudirect-broken"];
    findings.retain(|finding| finding.code != "link-slow" || criteria.rate.is_none());
    for finding in &mut findings {
        let code = &finding.code[..];
        if ["link-slow", "link-went-down", "node-differs"].contains(&code)
            || gpus == 0 && ABOUT_GPUS.contains(&code)
        {
            finding.severity = finding.severity.min(Severity::Warning);
        }
    }
    findings
}

impl Steps<'_, '_, '_> {
    /// Shows that a step begins, and saves what is known so far.
    fn begin(&mut self, name: &str) -> Result<()> {
        self.ledger.reporter.progress.note(&format!("testing {name}"));
        self.ledger.publish();
        self.scanner.update_backup(self.ledger.reporter)
    }

    fn measure(&mut self) -> Result<()> {
        let (layout, criteria) = (self.scanner.layout, self.criteria);
        let mut ports_by_memory = vec![(Mem::Host, Vec::from_iter(0..layout.endpoints.len()))];
        if self.gpus > 0 {
            ports_by_memory.push((Mem::Gpu, self.ports_with_gpus()));
        } else {
            GPU_STEPS.into_iter().for_each(|name| self.ledger.skip(name, "no GPUs are expected"));
        }
        for (mem, ports) in &ports_by_memory {
            match ports[..] {
                [] => self.ledger.skip(GPU_STEPS[1], "no port reaches a GPU"),
                _ => self.bandwidth(*mem, ports)?,
            }
        }
        criteria.thresholds.max_latency.map_or(Ok(()), |most| self.latency(most))?;
        self.integrity(&ports_by_memory)?;
        if criteria.requires(Extra::GpuPosting) {
            self.gpu_posting(ports_by_memory.get(1).map(|(_, ports)| &ports[..]))?;
        }
        if layout.node_count() == 1 {
            const REASON: &str = "one node has only loopback, which passes no cable or switch";
            ["scan", "patterns"].into_iter().for_each(|name| self.ledger.skip(name, REASON));
        } else {
            self.scan()?;
            self.patterns()?;
        }
        match criteria.soak {
            None => self.ledger.skip("soak", "the criteria ask for none"),
            // The health check has to be quick, and takes the same criteria.
            Some(_) if layout.node_count() == 1 => {
                self.ledger.skip("soak", "it is for a job of several nodes")
            }
            Some(duration) => {
                let mem = criteria.soak_mem.unwrap_or(if self.gpus > 0 { Mem::Gpu } else { Mem::Host });
                let ports = ports_by_memory.iter().find(|(kind, _)| *kind == mem);
                self.soak(duration, mem, ports.map_or(&[], |(_, ports)| ports))?;
            }
        }
        Ok(())
    }
}
