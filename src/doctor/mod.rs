//! `doctor`: whether nodes are ready for RDMA, and what to do where they are not.

mod card;
mod chips;
mod host;
mod node;
mod peers;
mod port_state;
mod ports;
mod row;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use railgauge_transfer::{Job, Result};

use self::node::Node;
pub use self::row::DoctorRow;
use crate::cli::{AdapterFlags, Invocation, OutputFlags};
use crate::cli::{DeviceList, values};
use crate::report::{self, Destination, Reporter};
use crate::results::{Document, Finding, RankRecord, Row, Severity, listed};

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Adapter")]
pub struct Flags {
    /// Check only these ports, each of which then has to be active [default: all]
    #[arg(long, value_name = "NAME[:PORT],...")]
    device: Vec<DeviceList>,
    /// Where to read the layout of cores, adapters and GPUs, such as a copy of another node's /sys
    #[arg(long, value_name = "DIR", default_value = "/sys", value_parser = values::sysfs)]
    sysfs: PathBuf,
}

impl From<Flags> for AdapterFlags {
    fn from(Flags { device, sysfs }: Flags) -> Self {
        Self::plain(device, sysfs)
    }
}

/// This node alone, with no job.
pub fn run(adapter: &AdapterFlags, output: &OutputFlags) -> Result<ExitCode> {
    let out = output.out.as_deref().map(Destination::check).transpose()?;
    let host = nix::unistd::gethostname().unwrap_or_default();
    let node = Node::read(&host.to_string_lossy(), &adapter.sysfs, &adapter.devices().names)?;
    report::publish(&[Nodes::new(vec![node], None).examine()], output, out)
}

pub fn lead(job: &mut Job, invocation: &Invocation, reporter: &mut Reporter) -> Result<()> {
    let nodes = Nodes::new(gather(job, invocation)?, invocation.job.ranks_per_node);
    let Document { environment, results, findings, .. } = nodes.examine();
    reporter.describe(environment.ranks)?;
    reporter.add_all(results, None, findings)
}

pub fn follow(job: &mut Job, invocation: &Invocation) -> Result<()> {
    gather(job, invocation).map(drop)
}

fn gather(job: &mut Job, Invocation { adapter, .. }: &Invocation) -> Result<Vec<Node>> {
    job.gather(Node::read(job.host(), &adapter.sysfs, &adapter.devices().names)?)
}

/// What each rank sees, and the name of its node.
struct Nodes {
    seen: Vec<Node>,
    names: Vec<String>,
}

impl Nodes {
    fn new(seen: Vec<Node>, ranks_per_node: Option<u32>) -> Self {
        // Each host may have its own copy of sysfs under the same path.
        let is_ambiguous = |node: &Node| {
            node.live.is_none()
                && seen.iter().any(|it| it.name == node.name && it.facts.host != node.facts.host)
        };
        let name = |(rank, node): (usize, &Node)| match ranks_per_node {
            Some(ranks) => format!("{}/{}", node.name, rank / ranks as usize),
            None if is_ambiguous(node) => format!("{} on {}", node.name, node.facts.host),
            None => node.name.clone(),
        };
        Self { names: seen.iter().enumerate().map(name).collect(), seen }
    }

    /// Each node's first rank.
    fn firsts(&self) -> impl Iterator<Item = (usize, &Node)> {
        let mut met = BTreeSet::new();
        self.seen.iter().enumerate().filter(move |&(rank, _)| met.insert(&self.names[rank]))
    }

    fn name(&self, ranks: &BTreeSet<usize>) -> String {
        const NAMED: usize = 8;
        let mut met = BTreeSet::new();
        let names = ranks.iter().map(|&rank| &self.names[rank]).filter(|name| met.insert(*name));
        listed(Vec::from_iter(names).into_iter(), NAMED)
    }

    fn examine(&self) -> Document {
        let mut document = Document::new();
        let record = |node: &Node| RankRecord::new(node.name.clone(), node.facts.cpus[0].id, None);
        document.environment.ranks = self.seen.iter().map(record).collect();
        let nodes = self.firsts().map(|(rank, node)| DoctorRow::of_node(&self.names[rank], rank, node));
        let ports = self.firsts().flat_map(|(rank, node)| {
            node.ports.iter().map(move |port| DoctorRow::of_port(&self.names[rank], rank, port))
        });
        document.results = nodes.chain(ports).map(|row| Row::Doctor(row.into())).collect();
        document.findings = self.own_findings();
        document.findings.extend(peers::check(self));
        document.findings.sort_by_key(|finding| finding.severity);
        document
    }

    /// What many nodes have alike is said once.
    fn own_findings(&self) -> Vec<Finding> {
        let (mut findings, mut places) = (Vec::<(Finding, BTreeSet<usize>)>::new(), HashMap::new());
        for (rank, node) in self.seen.iter().enumerate() {
            for finding in ports::check(node).into_iter().chain(host::check(node)) {
                let place =
                    *places.entry((finding.severity, finding.message.clone())).or_insert(findings.len());
                findings.extend((place == findings.len()).then(|| (finding, BTreeSet::new())));
                findings[place].1.insert(rank);
            }
        }
        let named = |(finding, ranks): (Finding, _)| {
            Finding { message: format!("{}: {}", self.name(&ranks), finding.message), ..finding }.on(ranks)
        };
        findings.into_iter().map(named).collect()
    }
}

fn error(message: impl Into<String>, remedy: &str) -> Finding {
    Finding::new(Severity::Error, message).remedy(remedy)
}

fn warning(message: impl Into<String>, remedy: &str) -> Finding {
    Finding::new(Severity::Warning, message).remedy(remedy)
}

fn info(message: impl Into<String>, remedy: &str) -> Finding {
    Finding::new(Severity::Info, message).remedy(remedy)
}
