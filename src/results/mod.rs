//! The result document. Every format is a function of it; docs/results.md describes the fields.

mod figures;
mod latency;
mod other;
mod pair;
mod parts;
mod row;
mod service;
mod view;

use railgauge_transfer::{Error, GpuDirect, GpuInfo, Port};
use serde::{Deserialize, Serialize};

pub use self::figures::Figures;
pub use self::latency::Latency;
pub use self::other::OtherRow;
pub use self::pair::{PairRow, RailRecord, Sharing, StreamRecord, WeakestPair};
pub use self::row::{Row, fields_of};
pub use self::service::Service;
pub use self::view::{DERIVED, SETTINGS, View, plain};
use crate::report::Tabular;

pub const SCHEMA: u32 = 1;
/// The finding of a file that was written while its run went on.
pub const UNFINISHED: &str = "the run had not finished when this was written";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    pub schema: u32,
    /// Whether the run had not finished, or had failed, so that rows may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(default)]
    pub environment: Environment,
    pub results: Vec<Row>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<crate::place::Placement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<crate::scan::Summary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<parts::Part>,
}

impl Document {
    pub fn new() -> Self {
        let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let words: Vec<_> =
            words.map(|word| shlex::try_quote(&word).map_or(word.clone(), String::from)).collect();
        let environment = Environment {
            command: words.join(" "),
            version: env!("CARGO_PKG_VERSION").into(),
            started: jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            ranks: Vec::new(),
            clock_tick_ns: None,
            file: None,
        };
        Self {
            schema: SCHEMA,
            partial: false,
            environment,
            results: Vec::new(),
            findings: Vec::new(),
            placement: None,
            scan: None,
            parts: Vec::new(),
        }
    }

    /// From row `first` on, those that a scan's endpoints do not stand for.
    pub fn unsummarised(&self, first: usize) -> impl Iterator<Item = &Row> {
        self.results[first..].iter().filter(|row| !row.tabular().is_summarised())
    }

    fn endpoints(&self) -> impl Iterator<Item = &(impl Tabular + Serialize)> {
        self.scan.iter().flat_map(|scan| &scan.endpoints)
    }

    /// The lines of the tables that people read. A scan has one for each endpoint, in place of its pairs.
    pub fn shown(&self) -> Vec<&dyn Tabular> {
        self.shown_from(0)
    }

    pub fn shown_from(&self, first_row: usize) -> Vec<&dyn Tabular> {
        let endpoints = self.endpoints().map(|it| it as &dyn Tabular);
        self.unsummarised(first_row).map(Row::tabular).chain(endpoints).collect()
    }

    /// The same lines, as settings and figures.
    pub fn views(&self) -> impl Iterator<Item = View> {
        let service = Service::in_command(&self.environment.command);
        let views = self.unsummarised(0).map(View::of).chain(self.endpoints().map(View::of));
        views.map(move |view| view.with_default_service(service))
    }

    /// Older drafts have only the finding.
    pub fn is_partial(&self) -> bool {
        self.partial || self.findings.iter().any(|finding| finding.message == UNFINISHED)
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Appends the rows and findings of `news`, a document in JSON, and takes its environment and its scan if
    /// it has them.
    pub fn absorb(&mut self, news: &str) {
        let Ok(news) = serde_json::from_str::<Self>(news) else { return };
        if !news.environment.ranks.is_empty() {
            self.environment = news.environment;
        }
        self.scan = news.scan.or(self.scan.take());
        self.results.extend(news.results);
        self.findings.extend(news.findings);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub command: String,
    pub version: String,
    pub started: String,
    pub ranks: Vec<RankRecord>,
    /// The period of the counter that timed the rows, on rank 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_tick_ns: Option<f64>,
    /// The one that `report` first read the document from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankRecord {
    pub host: String,
    pub cpu: usize,
    #[serde(flatten)]
    pub adapter: Option<AdapterRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_gbit_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuRecord>,
}

impl RankRecord {
    pub fn new(host: String, cpu: usize, offer: Option<&crate::site::adapter::Offer>) -> Self {
        let adapter = offer.map(|offer| offer.record.clone());
        Self { host, cpu, adapter, link_gbit_per_s: offer.and_then(|offer| offer.gbit_per_s), gpu: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuRecord {
    pub ordinal: usize,
    pub name: String,
    pub pci_address: String,
    /// To the rank's adapter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distance: Option<Distance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_direct: Option<GpuDirect>,
}

impl From<&GpuInfo> for GpuRecord {
    fn from(info: &GpuInfo) -> Self {
        Self {
            ordinal: info.ordinal,
            name: info.name.clone(),
            pci_address: info.pci_address.clone(),
            distance: None,
            gpu_direct: None,
        }
    }
}

/// The nearest thing that two PCIe devices share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distance {
    Switch,
    HostBridge,
    NumaNode,
    Unknown,
    AcrossNumaNodes,
}

/// Also travels between ranks, in an encoding that cannot leave fields out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdapterRecord {
    pub device: String,
    pub port: u8,
    pub firmware: String,
    pub vendor_id: u32,
    pub part_id: u32,
    pub link: Link,
    pub mtu: usize,
}

impl From<&Port> for AdapterRecord {
    fn from(port: &Port) -> Self {
        let link = match port.link {
            railgauge_transfer::Link::InfiniBand => Link::Infiniband,
            railgauge_transfer::Link::Roce => Link::Roce,
            railgauge_transfer::Link::SoftRoce => Link::SoftRoce,
            _ => Link::Unknown,
        };
        Self {
            device: port.device.clone(),
            port: port.number,
            firmware: port.firmware.clone(),
            vendor_id: port.vendor_and_part.0,
            part_id: port.vendor_and_part.1,
            link,
            mtu: port.mtu,
        }
    }
}

/// Ordered so that a path over several links is named for the one that promises least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Infiniband,
    Roce,
    Unknown,
    SoftRoce,
    SharedMemory,
    Model,
}

impl Link {
    pub fn name(self) -> &'static str {
        match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Unknown => "an unknown vendor's device",
            Self::SoftRoce => "Soft-RoCE",
            Self::SharedMemory => "shared memory",
            Self::Model => "a model",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TransportName {
    Verbs,
    Shm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Path {
    InterNode,
    IntraNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<usize>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, ranks: Vec::new(), message: message.into(), remedy: None }
    }

    pub fn on(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { ranks: ranks.into_iter().collect(), ..self }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        Self {
            remedy: error.remedy().map(String::from),
            ..Self::new(Severity::Error, error.to_string()).on(error.rank())
        }
    }
}

/// An enum's value as the document spells it.
pub fn spelled(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

pub fn human_size(bytes: impl TryInto<u64>) -> String {
    bytesize::ByteSize(bytes.try_into().unwrap_or(u64::MAX)).to_string().replace(".0 ", " ")
}

/// The first `most` of `names`, and how many more there are.
pub fn listed(names: impl ExactSizeIterator<Item = impl ToString>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    let first = Vec::from_iter(names.take(most).map(|name| name.to_string())).join(", ");
    if more > 0 { format!("{first} and {more} more") } else { first }
}
