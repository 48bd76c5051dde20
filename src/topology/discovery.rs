//! How the ranks choose their adapters, GPUs and pairs at the start of a job.

use railgauge_transfer::{Error, ErrorKind, Job, Result, Verbs};
use serde::{Deserialize, Serialize};

use super::adapter::{self, AdapterInfo, LocalDevices};
use super::gpu::{self, GpuDetails};
use super::rails::{Choices, CollectiveRails, Inventory, RailMap};
use super::{AdapterUse, HostInfo, Needs, Topology, capacity, numbered, pairing};
use crate::model::{Device, Finding, Severity};
use crate::options::{AdapterFlags, JobFlags, TransportChoice};

/// What rank 0 tells a rank.
#[derive(Serialize, Deserialize)]
struct Assignment {
    /// The rank's place when the ranks are listed node by node.
    turn: usize,
    device: Option<Device>,
    /// A rank with a GPU takes the nearest of these in place of `device`.
    candidates_for_gpu: Vec<Device>,
    rails: CollectiveRails,
}

/// Collective: opens each rank's adapter and GPU, and settles the transport and the pairs. The pairs are on the rails
/// of one of the [passes](Topology::passes). Only rank 0 gets the topology.
pub fn discover<'a>(
    job: &mut Job,
    ranks: &JobFlags,
    flags: &'a AdapterFlags,
    needs: Needs,
    pass: usize,
) -> Result<(LocalDevices<'a>, Option<Topology>)> {
    let hosts = job.gather(HostInfo::read(job.host(), &flags.sysfs)?)?;
    // The other ranks have gathered nothing, so their lists are empty from here on.
    let nodes: Vec<_> = match ranks.ranks_per_node {
        Some(ranks) => (0..hosts.len()).map(|rank| rank / ranks as usize).collect(),
        None => numbered(hosts.iter().map(HostInfo::node)),
    };
    if needs.adapters == AdapterUse::OwnChoice {
        let topology = (job.rank() == 0).then(|| Topology::of_hosts(hosts, &nodes));
        return Ok((LocalDevices { flags, verbs: None, rails: CollectiveRails::default() }, topology));
    }
    let inventory = Inventory::read(flags);
    let inventories = job.gather(inventory.clone())?;
    let pairs = match needs.adapters {
        AdapterUse::Pairs => pairing::pairs(&nodes),
        AdapterUse::OneRail => pairing::pairs(&nodes).into_iter().take(1).collect(),
        _ => Vec::new(),
    };
    let map = RailMap::new(&inventories, &hosts);
    let choices = Choices { map: &map, nodes: &nodes, turns: &pairing::positions(&nodes), pairs: &pairs };
    let (passes, rails) = (choices.passes(), choices.for_collectives());
    let pass = if job.rank() == 0 { pass } else { 0 };
    let mut devices = passes.get(pass).cloned().ok_or_else(|| {
        Error::new(ErrorKind::PortDown, "could not measure every rail: a port went down during the run")
    })?;
    if needs.adapters == AdapterUse::OneRail {
        choices.follow_rank_0(&mut devices);
    }
    let assignment = job.scatter(assignments(&choices, &devices, &rails, needs))?;

    let (mut gpu, mut device) = (None, assignment.device);
    if needs.gpu {
        let (chosen, nearest) =
            gpu::choose(job, flags, assignment.turn, assignment.candidates_for_gpu, &hosts)?;
        let mut devices = job.gather(nearest.or(device))?;
        choices.rejoin(&mut devices);
        (gpu, device) = (Some(chosen), job.scatter(devices)?);
    }
    let verbs =
        (flags.transport != TransportChoice::Shm).then(|| adapter::open_rail(flags, &inventory.node, device));
    let opened = job.gather(describe_adapter(verbs.as_ref(), flags)?)?;
    let mut topology = (job.rank() == 0)
        .then(|| Topology::new(hosts.clone(), &nodes, opened.into_iter().flatten().collect()))
        .transpose()?;
    let uses_verbs = job.broadcast(topology.as_ref().map(|topology| !topology.adapters.is_empty()))?;
    let verbs = verbs.and_then(Result::ok).filter(|_| uses_verbs);
    let gpu = gpu.map(|gpu| GpuDetails::new(gpu?, verbs.as_ref(), flags));
    let gpus = gpu.map(|details| job.gather(details)).transpose()?;
    let nic_memory = match &verbs {
        Some(verbs) if needs.nic_memory => capacity::nic_memory(job, topology.as_ref(), verbs)?,
        _ => Default::default(),
    };
    if let Some(topology) = &mut topology {
        (topology.gpus, topology.nic_memory) = (gpus.unwrap_or_default(), nic_memory);
        if uses_verbs {
            topology.passes = passes.len();
            topology.rails = rails.into_iter().map(|rails| rails.devices).collect();
            topology.findings.extend(findings(&choices, topology));
        }
    }
    Ok((LocalDevices { flags, verbs, rails: assignment.rails }, topology))
}

fn assignments(
    choices: &Choices,
    devices: &[Option<Device>],
    rails: &[CollectiveRails],
    needs: Needs,
) -> Vec<Assignment> {
    let of_rank = |(rank, candidates_for_gpu): (usize, Vec<Device>)| {
        let (turn, rails) = (choices.turns[rank], rails[rank].clone());
        if needs.adapters == AdapterUse::AllRails {
            let device = rails.devices.get(rails.own).cloned();
            Assignment { turn, device, candidates_for_gpu: rails.devices.clone(), rails }
        } else {
            Assignment { turn, device: devices[rank].clone(), candidates_for_gpu, rails }
        }
    };
    choices.candidates_for_gpus(devices).into_iter().enumerate().map(of_rank).collect()
}

/// Without an adapter, `auto` falls back to shared memory. That is for rank 0 to decide, so it gets the cause.
fn describe_adapter(
    verbs: Option<&Result<Verbs>>,
    flags: &AdapterFlags,
) -> Result<Option<Result<AdapterInfo>>> {
    let may_do_without = flags.transport == TransportChoice::Auto && !flags.configures_adapter();
    let is_absent = |error: &Error| matches!(error.kind(), ErrorKind::NoAdapter | ErrorKind::PortDown);
    match verbs {
        None => Ok(None),
        Some(Ok(verbs)) => Ok(Some(Ok(AdapterInfo::new(verbs, &flags.sysfs)))),
        Some(Err(error)) if may_do_without && is_absent(error) => Ok(Some(Err(error.clone()))),
        Some(Err(error)) => Err(error.clone()),
    }
}

fn findings(choices: &Choices, topology: &Topology) -> Vec<Finding> {
    // A run that was asked to measure every rail must not pass without one.
    let gaps = if choices.asks_for_each_rail() { Severity::Error } else { Severity::Warning };
    let devices = Vec::from_iter((0..topology.ranks()).map(|rank| topology.device_of(rank)));
    let map = choices.map;
    [map.left_out(), map.gaps(gaps), map.odd_ports(), choices.remarks(&devices)].concat()
}
