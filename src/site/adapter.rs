//! Choosing a rank's adapter.

use std::path::Path;

use railgauge_transfer::{Result, Verbs};
use serde::{Deserialize, Serialize};

use super::host::{Facts, parse_cpu_list};
use crate::cli::AdapterFlags;
use crate::plan::Abilities;
use crate::results::AdapterRecord;

/// What a rank tells rank 0 about its adapter.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub record: AdapterRecord,
    pub gbit_per_s: Option<f64>,
    pub abilities: Abilities,
    /// Empty where that is not known.
    pub near_cpus: Vec<usize>,
    pub near_cpu_list: String,
}

impl Offer {
    pub fn new(verbs: &Verbs, sysfs: &Path) -> Self {
        let near_cpu_list = near_cpu_list(sysfs, &verbs.port().device);
        Self {
            record: verbs.port().into(),
            gbit_per_s: verbs.port().gbit_per_s,
            abilities: Abilities::of(verbs),
            near_cpus: parse_cpu_list(&near_cpu_list),
            near_cpu_list,
        }
    }
}

/// Opens the device of this rank's `turn`, or else the nearest of the best.
pub fn open(flags: &AdapterFlags, turn: usize, facts: &Facts) -> Result<Verbs> {
    let mut options = flags.overrides();
    if let Some(device) = turn.checked_rem(flags.device.len()).map(|index| &flags.device[index]) {
        (options.device, options.port) = (Some(device.name.clone()), device.port);
        return Verbs::open(&options);
    }
    let ports = Verbs::ports()?;
    // A management port that happens to be near must not win over the fabric's.
    let best = ports.iter().filter(|port| port.is_active && port.link == ports[0].link);
    let fastest = best.clone().filter_map(|port| port.gbit_per_s).fold(0.0, f64::max);
    let nearest = best.filter(|port| port.gbit_per_s.is_none_or(|rate| rate > fastest / 2.0)).find(|port| {
        let near = parse_cpu_list(&near_cpu_list(&flags.sysfs, &port.device));
        facts.cpus.iter().any(|cpu| near.contains(&cpu.id))
    });
    (options.device, options.port) = nearest.map(|port| (port.device.clone(), port.number)).unzip();
    Verbs::open(&options)
}

fn near_cpu_list(sysfs: &Path, device: &str) -> String {
    let path = sysfs.join("class/infiniband").join(device).join("device/local_cpulist");
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}
