//! `perftest`: our measurements behind perftest's command line. The server leads, by the client's flags.

mod flags;
mod meeting;
mod plan;
mod printer;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;

use clap::ValueEnum;
use railgauge_transfer::{Error, ErrorKind, Job, Result, Verbs};
use serde::{Deserialize, Serialize};

pub use self::flags::Flags;
use self::flags::Tool;
use self::printer::{Measured, Printer};
use crate::bench::{self, Task};
use crate::ceiling::Judge;
use crate::cli::JobFlags;
use crate::director::{self, Skipped};
use crate::plan::Case;
use crate::report::{self, Destination};
use crate::results::{Finding, Link, Severity};
use crate::site::{self, Site};
use crate::{WRONG_RESULT, signals};

/// The command line from the tool's name on, if the program was started under such a name.
pub fn linked_words() -> Option<Vec<OsString>> {
    let mut words = std::env::args_os();
    let name = Path::new(&words.next()?).file_name()?.to_owned();
    Tool::from_str(name.to_str()?, false).ok().map(|_| [name].into_iter().chain(words).collect())
}

#[derive(Clone, Serialize, Deserialize)]
enum Order {
    Measure(Box<Task>),
    /// In JSON, since a row leaves fields out.
    Show(String),
    End,
}

/// What one end does with the orders.
struct End<'a> {
    verbs: &'a Verbs,
    printer: Printer<'a>,
    said: Vec<Finding>,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let json = flags.out_json.then(|| Destination::check(&flags.out_json_file)).transpose()?;
    // Better now than when a client has come.
    Verbs::ports()?;
    let (mut job, address) = match &flags.server {
        Some(host) => meeting::call_server(host, flags.port)?,
        None => {
            let listener = meeting::listen(flags.port)?;
            report::print(if flags.output.is_none() { printer::WAITING } else { "" })?;
            meeting::await_client(listener)?
        }
    };
    signals::raise_on_interrupt(job.watch())?;
    let is_right = take_part(&mut job, flags, address, json).map_err(|error| job.fail(error))?;
    job.finish().map(|()| if is_right { ExitCode::SUCCESS } else { WRONG_RESULT.into() })
}

/// Returns whether there was no error among the findings.
fn take_part(job: &mut Job, flags: &Flags, address: IpAddr, json: Option<Destination>) -> Result<bool> {
    let theirs = job.swap(1 - job.rank(), flags.clone())?;
    if (theirs.tool, theirs.rdma_cm) != (flags.tool, flags.rdma_cm) {
        let name = |flags: &Flags| format!("{}{}", flags.tool, if flags.rdma_cm { " -R" } else { "" });
        let message = format!("runs {}, and the other end {}", name(flags), name(&theirs));
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let adapter = flags.adapter(address)?;
    let needs = [flags.mem(), theirs.mem()].into_iter().collect();
    let (station, site) = site::survey(job, &JobFlags::alone(), &adapter, needs)?;
    let verbs = station.verbs.as_ref().expect("the transport is verbs");
    let mut end = End { verbs, printer: Printer::new(flags, verbs.port().into(), json), said: Vec::new() };
    let outcome = match site {
        Some(site) => lead(job, site, [flags, &theirs], &mut end),
        None => end.follow(job),
    };
    let is_right = end.said.iter().all(|finding| finding.severity != Severity::Error);
    outcome.and_then(|()| end.printer.finish()).map(|()| is_right)
}

fn lead(job: &mut Job, mut site: Site, [server, client]: [&Flags; 2], end: &mut End) -> Result<()> {
    site.pairs = vec![if client.reversed { [0, 1] } else { [1, 0] }];
    let mem = site.pairs[0].map(|rank| [server, client][rank].mem());
    let mtu = site.adapters.iter().map(|offer| offer.record.mtu).chain(server.mtu).chain(client.mtu).min();
    let (mut skipped, mut judge) = (Skipped::default(), Judge::new(&site));
    let fitting =
        |case: Case| Some((case, site.fit(&case).map_err(|reason| skipped.add(case, reason)).ok()?));
    let rows =
        Vec::from_iter(client.cases(mem, mtu.expect("both have an adapter")).into_iter().filter_map(fitting));
    let mut findings = skipped.findings(rows.len())?;
    let link = Some(site.link(1)).filter(|&link| link > Link::Roce);
    findings.extend(
        link.map(|link| Finding::new(Severity::Info, format!("these figures are of {}", link.name()))),
    );
    for (case, shape) in rows.iter().cycle().take(if client.run_infinitely { usize::MAX } else { rows.len() })
    {
        let placement = site.place(1, 1, case.target_is_busy(), case.pinning);
        findings.extend(site.judge(&placement, case.pinning).chain(site.judge_gpus(site.ends(case))));
        let order = |_, task| Order::Measure(task);
        let (mut row, faults, verdict) =
            director::measure_row(job, end.verbs, &site, (case, shape), &placement, order, &|_| {})?;
        findings.extend(faults.into_iter().chain(judge.assess(case, &placement, &mut row)));
        let measured = Measured {
            peak_gbit_per_s: row.gbit_per_s.max(verdict.peak_messages_per_s * case.bytes as f64 * 8.0 / 1e9),
            inline: if case.op.fetches() { 0 } else { shape.inline },
            is_timed: case.effort.iterations.is_none(),
            row,
        };
        end.share(job, Some(measured), std::mem::take(&mut findings))?;
    }
    end.share(job, None, judge.finish(&[]))?;
    job.scatter(vec![Order::End; 2]).map(drop)
}

impl End<'_> {
    fn share(&mut self, job: &mut Job, measured: Option<Measured>, findings: Vec<Finding>) -> Result<()> {
        let news = serde_json::to_string(&(measured, findings)).expect("it is plain data");
        job.scatter(vec![Order::Show(news.clone()); 2])?;
        self.show(&news)
    }

    fn show(&mut self, news: &str) -> Result<()> {
        let news =
            serde_json::from_str(news).map_err(|cause| crate::system_error("read the server's row", cause));
        let (measured, mut findings): (Option<Measured>, Vec<Finding>) = news?;
        measured.iter().try_for_each(|measured| self.printer.add(measured))?;
        findings.retain(|finding| !self.said.contains(finding));
        findings.iter().for_each(report::announce);
        self.said.extend(findings);
        Ok(())
    }

    fn follow(&mut self, job: &mut Job) -> Result<()> {
        loop {
            match job.scatter(Vec::new())? {
                Order::Measure(task) => _ = bench::measure(job, self.verbs, &task, None)?,
                Order::Show(news) => self.show(&news)?,
                Order::End => return Ok(()),
            }
        }
    }
}
