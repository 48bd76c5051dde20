//! Writing to standard output and standard error.

use std::io::Write;

use railgauge_transfer::Result;

use crate::model::{Finding, spelled, system_error};

pub fn announce(finding: &Finding) {
    // There is nowhere left to report a failure to.
    let _ = std::io::stderr().write_all(describe(finding).as_bytes());
}

pub(super) fn describe(finding: &Finding) -> String {
    let remedy = finding.remedy.as_ref().map(|remedy| format!("  try: {remedy}\n"));
    format!("{}: {}\n{}", spelled(finding.severity), finding.message, remedy.unwrap_or_default())
}

pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.map_err(|cause| system_error("write the results", cause))
}
