//! What a command has to say besides its figures: errors, warnings and notes. docs/findings.md lists their codes.

use std::collections::HashMap;

use railgauge_transfer::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The stable name of this kind of finding. It is empty in the files of releases that had no codes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub code: String,
    pub severity: Severity,
    /// The ranks that are involved, whether or not they are at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<usize>,
    /// The parts that the evidence points at: `HOST`, `HOST:DEVICE`, `*:DEVICE` for a whole rail, or `SWITCH[PORT]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blames: Vec<String>,
    /// When it happened, counted from the start of the measuring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_seconds: Option<f64>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(code: &'static str, severity: Severity, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code: code.into(),
            severity,
            ranks: Vec::new(),
            blames: Vec::new(),
            at_seconds: None,
            message,
            remedy: None,
        }
    }

    pub fn error(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Error, message)
    }

    pub fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Warning, message)
    }

    pub fn info(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Info, message)
    }

    pub fn on(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { ranks: ranks.into_iter().collect(), ..self }
    }

    /// Sets the parts that are at fault, sorted and each once. A note reports no fault, so it blames nothing.
    pub fn blaming(mut self, parts: impl IntoIterator<Item = String>) -> Self {
        if self.severity > Severity::Info {
            self.blames = Vec::from_iter(std::collections::BTreeSet::from_iter(parts));
        }
        self
    }

    /// Adds to the message where the adapters that it blames are plugged in. `switch_ports` has that for each.
    pub fn name_switch_ports(&mut self, switch_ports: &HashMap<String, String>) {
        const MAX_NAMED: usize = 8;
        let ports = self.blames.iter().filter_map(|part| Some((part, switch_ports.get(part)?)));
        let unnamed = Vec::from_iter(
            ports
                .filter(|(_, port)| !self.message.contains(*port))
                .map(|(part, port)| format!("{part} is on {port}")),
        );
        if !unnamed.is_empty() {
            self.message += &format!(". {}", super::listed(unnamed, MAX_NAMED));
        }
    }

    pub fn at(self, seconds: f64) -> Self {
        Self { at_seconds: Some((seconds * 1e3).round() / 1e3), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn with_remedy_of(self, error: &Error) -> Self {
        Self { remedy: error.remedy().map(String::from), ..self }
    }
}

impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NoAdapter => "no-adapter",
            ErrorKind::NoGpu => "no-gpu",
            ErrorKind::PortDown => "port-down",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::InvalidInput => "invalid-input",
            ErrorKind::OutOfResources => "out-of-resources",
            ErrorKind::Transfer | ErrorKind::PeerLost => "transfer-failed",
            ErrorKind::Timeout => "timeout",
            ErrorKind::Bootstrap => "bootstrap-failed",
            ErrorKind::RankLost => "rank-lost",
            ErrorKind::Interrupted => "interrupted",
            _ => "system-error",
        };
        Self::error(code, error.to_string()).on(error.rank()).blaming(lost_host(error)).with_remedy_of(error)
    }
}

/// The host of a lost rank, which the error names as `rank 3 (node07)`. Other errors blame nothing, because the rank
/// that reports a timeout or a failed transfer is often the victim.
fn lost_host(error: &Error) -> Option<String> {
    let rank = error.rank().filter(|_| error.kind() == ErrorKind::RankLost)?;
    let message = error.to_string();
    let (_, rest) = message.split_once(&format!("rank {rank} ("))?;
    Some(rest.split_once(')')?.0.into())
}
