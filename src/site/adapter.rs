//! Choosing a rank's adapter.

use std::collections::HashSet;
use std::path::Path;

use railgauge_transfer::{Result, Verbs};
use serde::{Deserialize, Serialize};

use super::host::{Facts, parse_cpu_list};
use super::pcie_link::Uplink;
use super::sysfs::adapter_folder;
use super::wire::Wire;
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
    /// None for a device whose rate cannot be believed.
    pub wire: Option<Wire>,
    pub uplink: Uplink,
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
            wire: Wire::of(verbs.port(), sysfs),
            uplink: Uplink::read(&adapter_folder(sysfs, &verbs.port().device).join("device")),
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

/// Where a rank stands among its node's ranks and adapters.
pub struct Station<'a> {
    pub flags: &'a AdapterFlags,
    pub turn: usize,
    pub facts: Facts,
    /// None where the data goes through shared memory.
    pub verbs: Option<Verbs>,
}

impl Station<'_> {
    /// Opens the device of this rank's turn, or else the best that is near its cores. If it `spreads`, the ranks
    /// take those that are equally near in turn.
    pub fn open(&self, spreads: bool) -> Result<Verbs> {
        let is_near = |device: &Device| {
            let near = parse_cpu_list(&near_cpu_list(&self.flags.sysfs, &device.name));
            self.facts.cpus.iter().any(|cpu| near.contains(&cpu.id))
        };
        let (near, far): (Vec<_>, _) = candidates(self.flags, self.turn)?.into_iter().partition(is_near);
        let best = if near.is_empty() { far } else { near };
        let turn = if spreads { self.turn % best.len().max(1) } else { 0 };
        open_port(self.flags, best.into_iter().nth(turn))
    }

    /// For collectives: the node's adapters in the order of the rails, and the index of the rank's own among them.
    pub fn rails(&self, is_on_gpu: bool) -> Result<(Vec<Verbs>, usize)> {
        let Some(surveyed) = &self.verbs else { return Ok((Vec::new(), 0)) };
        let own = if is_on_gpu { surveyed.clone() } else { self.open(true)? };
        let mut devices =
            if self.flags.device.is_empty() { best_ports()? } else { self.flags.device.clone() };
        let mut seen = HashSet::new();
        devices.retain(|device| seen.insert(device.clone()));
        let port = own.port();
        let is_own =
            |device: &Device| device.name == port.device && device.port.is_none_or(|it| it == port.number);
        let position = devices.iter().position(is_own).unwrap_or(0);
        let adapters = devices.into_iter().map(|device| open_port(self.flags, Some(device)));
        Ok((adapters.collect::<Result<_>>()?, position))
    }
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
    let path = adapter_folder(sysfs, device).join("device/local_cpulist");
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}
