//! A run on NVMe drives whose queues the GPU drives itself, in one process.

use std::time::Duration;

use railgauge_gpuio::{NvmeOptions, Store};
use railgauge_transfer::{Gpu, Result};

use super::Plan;
use super::flags::Common;
use super::row::Backing;
use crate::model::{Finding, Posting, invalid};
use crate::runner::Reporter;

pub fn open(gpu: Gpu, plan: &Plan, timeout: Duration, reporter: &mut Reporter) -> Result<(Store, Backing)> {
    let common @ Common { store: flags, .. } = plan.workload.common();
    if plan.writes && !flags.overwrite {
        return Err(invalid("this workload writes, and the drives of --nvme are only read")
            .with_remedy("--overwrite, which destroys what they hold"));
    }
    let mut options = NvmeOptions::default();
    options.stripe = common.stripe(options.stripe);
    options.overwrite = flags.overwrite;
    options.staged = flags.staged;
    options.max_len = plan.bytes;
    options.timeout = timeout;
    let store = Store::nvme(gpu, &flags.nvme, &options)?;
    if let Some(cause) = store.staging_cause() {
        let finding = Finding::info("nvme-staged", format!("lines pass through host memory: {cause}"));
        reporter.add_finding(finding.remedy(cause.remedy().unwrap_or("--staged does so without trying")));
    }
    let drives = store.drives();
    let backing = Backing {
        transport: "vfio".into(),
        link: "nvme".into(),
        gpu_access: if store.is_staged() { "staging" } else { "dma-buf" }.into(),
        files: Some(drives.len()),
        drives: drives.iter().map(|drive| format!("{} {}", drive.pci_address, drive.model)).collect(),
        posting: Posting::TO_DRIVES,
        ..Backing::default()
    };
    Ok((store, backing))
}
