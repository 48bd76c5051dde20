//! `perftest`: our measurements behind perftest's command line. The server leads, by the client's flags.

mod flags;
mod meeting;
mod plan;
mod printer;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;

use clap::ValueEnum;
use railgauge_transfer::{Job, Result, Verbs};
use serde::{Deserialize, Serialize};

pub use self::flags::Flags;
use self::flags::Tool;
use self::printer::{Measured, Printer};
use crate::commands::p2p::{self, Case, CeilingCheck, PlannedRow, Task};
use crate::model::{Finding, Link, Severity, Status, invalid, json, system_error};
use crate::options::JobFlags;
use crate::output::{Destination, Progress, announce, print};
use crate::runner::{Skipped, signals};
use crate::topology::{AdapterUse, Needs, Topology, discover};

/// The command line from the tool's name on, if the program was started under such a name.
pub fn linked_words() -> Option<Vec<OsString>> {
    let mut words = std::env::args_os();
    let name = Path::new(&words.next()?).file_name()?.to_owned();
    Tool::from_str(name.to_str()?, false).ok().map(|_| [name].into_iter().chain(words).collect())
}

#[derive(Clone, Serialize, Deserialize)]
enum Control {
    Measure(Box<Task>),
    /// A row and its findings, in JSON because the job's own encoding cannot leave fields out.
    Show(String),
    End,
}

/// The server's or the client's state while it follows the server's commands.
struct Side<'a> {
    verbs: &'a Verbs,
    printer: Printer<'a>,
    announced: Vec<Finding>,
}

pub fn run(flags: &Flags) -> Result<Status> {
    let json = flags.out_json.then(|| Destination::check(&flags.out_json_file)).transpose()?;
    // Fail at once if there is no adapter, and not only when a client has connected.
    Verbs::ports()?;
    let (mut job, address) = match &flags.server {
        Some(host) => meeting::call_server(host, flags.port)?,
        None => {
            let listener = meeting::listen(flags.port)?;
            print(if flags.output.is_none() { printer::WAITING } else { "" })?;
            meeting::await_client(listener)?
        }
    };
    signals::raise_on_interrupt(job.watch())?;
    let has_errors = take_part(&mut job, flags, address, json).map_err(|error| job.fail(error))?;
    job.finish().map(|()| Status::of(has_errors, None))
}

/// Returns whether there was an error among the findings.
fn take_part(job: &mut Job, flags: &Flags, address: IpAddr, json: Option<Destination>) -> Result<bool> {
    let theirs = job.swap(1 - job.rank(), flags.clone())?;
    if (theirs.tool, theirs.rdma_cm) != (flags.tool, flags.rdma_cm) {
        let name = |flags: &Flags| format!("{}{}", flags.tool, if flags.rdma_cm { " -R" } else { "" });
        let message = format!("runs {}, and the other end {}", name(flags), name(&theirs));
        return Err(invalid(message));
    }
    let adapter = flags.adapter(address)?;
    let needs = Needs::new(AdapterUse::Pairs, &[flags.mem(), theirs.mem()]);
    let (local, topology) = discover(job, &JobFlags::alone(), &adapter, needs, 0)?;
    let verbs = local.verbs.as_ref().expect("the transport is verbs");
    let mut end =
        Side { verbs, printer: Printer::new(flags, verbs.port().into(), json), announced: Vec::new() };
    let outcome = match topology {
        Some(topology) => lead(job, topology, [flags, &theirs], &mut end),
        None => end.follow(job),
    };
    let has_errors = end.announced.iter().any(|finding| finding.severity == Severity::Error);
    outcome.and_then(|()| end.printer.finish()).map(|()| has_errors)
}

fn lead(job: &mut Job, mut topology: Topology, [server, client]: [&Flags; 2], end: &mut Side) -> Result<()> {
    topology.pairs = vec![if client.reversed { [0, 1] } else { [1, 0] }];
    let mem = topology.pairs[0].map(|rank| [server, client][rank].mem());
    let port_mtus = topology.adapters.iter().map(|adapter| adapter.record.mtu);
    let mtu = port_mtus.chain(server.mtu).chain(client.mtu).min();
    let (mut skipped, mut ceilings) = (Skipped::default(), CeilingCheck::default());
    let fitting =
        |case: Case| PlannedRow::new(&topology, case, false).map_err(|reason| skipped.add(case, reason)).ok();
    let rows =
        Vec::from_iter(client.cases(mem, mtu.expect("both have an adapter")).into_iter().filter_map(fitting));
    let mut findings = skipped.findings(rows.len())?;
    let link = topology.link_among([0, 1]);
    if link > Link::Roce {
        findings.push(Finding::info("emulated-link", format!("these figures are of {}", link.name())));
    }
    for planned in rows.iter().cycle().take(if client.run_infinitely { usize::MAX } else { rows.len() }) {
        let PlannedRow { case, config, .. } = planned;
        findings.extend(planned.warnings(&topology));
        let tasks = planned.tasks(&topology);
        job.scatter(tasks.iter().map(|task| Control::Measure(task.clone().into())).collect())?;
        let report = p2p::measure(job, end.verbs, &tasks[0], Progress::hidden())?;
        let reports = job.gather(report)?;
        let (mut row, faults) = planned.assemble(&topology, &reports);
        findings.extend(faults.into_iter().chain(ceilings.assess(&topology, planned, &mut row)));
        let peak = reports[0].peak_messages_per_s * case.bytes as f64 * 8.0 / 1e9;
        let measured = Measured {
            peak_gbit_per_s: peak.max(row.gbit_per_s),
            inline: if case.op.fetches() { 0 } else { config.inline },
            is_timed: case.stop_rule.iterations.is_none(),
            row,
        };
        end.share(job, Some(measured), std::mem::take(&mut findings))?;
    }
    end.share(job, None, ceilings.finish(&topology, &[]))?;
    job.scatter(vec![Control::End; 2]).map(drop)
}

impl Side<'_> {
    fn share(&mut self, job: &mut Job, measured: Option<Measured>, findings: Vec<Finding>) -> Result<()> {
        let json = json(&(measured, findings));
        job.scatter(vec![Control::Show(json.clone()); 2])?;
        self.show(&json)
    }

    fn show(&mut self, json: &str) -> Result<()> {
        let json = serde_json::from_str(json).map_err(|cause| system_error("read the server's row", cause));
        let (measured, mut findings): (Option<Measured>, Vec<Finding>) = json?;
        measured.iter().try_for_each(|measured| self.printer.add(measured))?;
        findings.retain(|finding| !self.announced.contains(finding));
        findings.iter().for_each(announce);
        self.announced.extend(findings);
        Ok(())
    }

    fn follow(&mut self, job: &mut Job) -> Result<()> {
        loop {
            match job.scatter(Vec::new())? {
                Control::Measure(task) => {
                    let report = p2p::measure(job, self.verbs, &task, Progress::hidden())?;
                    job.gather(report)?;
                }
                Control::Show(json) => self.show(&json)?,
                Control::End => return Ok(()),
            }
        }
    }
}
