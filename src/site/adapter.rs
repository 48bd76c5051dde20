//! Choosing a rank's adapter.

use std::path::Path;

use railgauge_transfer::{Result, Verbs};
use serde::{Deserialize, Serialize};

use super::host::{Facts, parse_cpu_list};
use crate::cli::AdapterFlags;
use crate::cli::values::Device;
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

/// The device of this rank's `turn`, or else the best ports.
pub fn candidates(flags: &AdapterFlags, turn: usize) -> Result<Vec<Device>> {
    match turn.checked_rem(flags.device.len()) {
        Some(index) => Ok(vec![flags.device[index].clone()]),
        None => best_ports(),
    }
}

/// A management port that happens to be near must not win over the fabric's.
pub fn best_ports() -> Result<Vec<Device>> {
    let ports = Verbs::ports()?;
    let best = ports.iter().filter(|port| port.is_active && port.link == ports[0].link);
    let fastest = best.clone().filter_map(|port| port.gbit_per_s).fold(0.0, f64::max);
    let best = best.filter(|port| port.gbit_per_s.is_none_or(|rate| rate > fastest / 2.0));
    Ok(best.map(|port| Device { name: port.device.clone(), port: Some(port.number) }).collect())
}

/// Opens the device of this rank's `turn`, or else the best that is near its cores.
pub fn open(flags: &AdapterFlags, turn: usize, facts: &Facts) -> Result<Verbs> {
    let is_near = |device: &Device| {
        let near = parse_cpu_list(&near_cpu_list(&flags.sysfs, &device.name));
        facts.cpus.iter().any(|cpu| near.contains(&cpu.id))
    };
    open_port(flags, candidates(flags, turn)?.into_iter().min_by_key(|device| !is_near(device)))
}

/// With no `device`, the library takes the best port, or says why there is none.
pub fn open_port(flags: &AdapterFlags, device: Option<Device>) -> Result<Verbs> {
    let mut options = flags.overrides();
    if let Some(Device { name, port }) = device {
        (options.device, options.port) = (Some(name), port);
    }
    Verbs::open(&options)
}

fn near_cpu_list(sysfs: &Path, device: &str) -> String {
    let path = sysfs.join("class/infiniband").join(device).join("device/local_cpulist");
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}
