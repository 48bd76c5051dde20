//! Reading the ports' counters before and after the rows that use those ports.

use std::collections::HashSet;

use railgauge_transfer::{Job, Result};

use crate::model::{Device, Finding};
use crate::options::AdapterFlags;
use crate::topology::{AdapterUse, Counters, Topology, name_ranks};

/// One rank's ports, and what rank 0 knows of all ranks'.
pub struct CounterWatch<'a> {
    sysfs: &'a std::path::Path,
    own_ports: Vec<Device>,
    /// For each rank, the ports of which it is the first user on its host.
    all_ports: Vec<Vec<Device>>,
    before: Vec<Vec<Counters>>,
}

impl<'a> CounterWatch<'a> {
    /// Collective: takes the first reading.
    pub fn start(
        job: &mut Job,
        flags: &'a AdapterFlags,
        topology: Option<&Topology>,
        adapters: AdapterUse,
    ) -> Result<Self> {
        let mut all_ports = Vec::new();
        if let Some(topology) = topology {
            let mut seen = HashSet::new();
            for (rank, host) in topology.hosts.iter().enumerate() {
                let mut ports = match topology.rails.get(rank) {
                    Some(rails) if adapters == AdapterUse::AllRails => rails.clone(),
                    _ => Vec::from_iter(topology.device_of(rank)),
                };
                ports.retain(|port| seen.insert((&host.machine, port.clone())));
                all_ports.push(ports);
            }
        }
        let own_ports = job.scatter(all_ports.clone())?;
        let before = job.gather(Counters::of_each(&flags.sysfs, &own_ports))?;
        Ok(Self { sysfs: &flags.sysfs, own_ports, all_ports, before })
    }

    /// Collective: returns, on rank 0, a finding for each rise since the start. After a failure of the job it still
    /// reads rank 0's own ports, which may explain the failure.
    pub fn finish(self, job: &mut Job, topology: Option<&Topology>) -> Vec<Finding> {
        let own = Counters::of_each(self.sysfs, &self.own_ports);
        let after = job.gather(own.clone()).unwrap_or(vec![own]);
        let Some(topology) = topology else { return Vec::new() };
        let mut findings = Vec::new();
        for (rank, after) in after.iter().enumerate() {
            for ((port, before), after) in self.all_ports[rank].iter().zip(&self.before[rank]).zip(after) {
                let name = format!("{port} on {}", name_ranks(&[rank], &topology.hosts));
                let part = port.part_of(&topology.hosts[rank].host);
                let risen = after.findings_since(before, &name).into_iter();
                findings.extend(risen.map(|finding| finding.on([rank]).blaming([part.clone()])));
            }
        }
        findings
    }
}
