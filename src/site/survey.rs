//! How the ranks settle their adapters, GPUs and pairs at the start of a job.

use railgauge_transfer::{Error, ErrorKind, Job, Result, Verbs};
use serde::{Deserialize, Serialize};

use super::adapter::{self, Offer, Station};
use super::gpu::{self, GpuOffer};
use super::rails::{Choices, CollectiveRails, Inventory, RailMap};
use super::{Facts, Needs, Site, capacity, numbered, pairing};
use crate::cli::values::Device;
use crate::cli::{AdapterFlags, JobFlags, TransportChoice};
use crate::results::{Finding, Severity};

/// This rank's part of the survey.
pub struct Survey {
    /// None where the data goes through shared memory.
    pub verbs: Option<Verbs>,
    /// On rank 0.
    pub site: Option<Site>,
}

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

/// Collective: opens each rank's adapter and GPU, and settles the transport and the pairs. Rank 0's `needs` hold.
/// Only rank 0 gets the site.
pub fn survey<'a>(
    job: &mut Job,
    ranks: &JobFlags,
    flags: &'a AdapterFlags,
    needs: Needs,
) -> Result<(Station<'a>, Option<Site>)> {
    survey_pass(job, ranks, flags, needs, 0)
}

/// As [`survey`], for a command that needs only the rank's own adapter.
pub fn survey_by(job: &mut Job, ranks: &JobFlags, flags: &AdapterFlags, needs: Needs) -> Result<Survey> {
    survey(job, ranks, flags, needs).map(|(station, site)| Survey { verbs: station.verbs, site })
}

/// As [`survey`], with the pairs on the rails of one of the [passes](Site::passes). Rank 0's `pass` holds.
pub fn survey_pass<'a>(
    job: &mut Job,
    ranks: &JobFlags,
    flags: &'a AdapterFlags,
    needs: Needs,
    pass: usize,
) -> Result<(Station<'a>, Option<Site>)> {
    let needs = job.broadcast(Some(needs))?;
    let facts = job.gather(Facts::read(job.host(), &flags.sysfs)?)?;
    let inventory = Inventory::read(flags);
    let inventories = job.gather(inventory.clone())?;

    // The other ranks have gathered nothing, so their lists are empty from here on.
    let nodes: Vec<_> = match ranks.ranks_per_node {
        Some(ranks) => (0..facts.len()).map(|rank| rank / ranks as usize).collect(),
        None => numbered(facts.iter().map(Facts::node)),
    };
    let pairs = if needs.spreads { Vec::new() } else { pairing::pairs(&nodes) };
    let map = RailMap::new(&inventories, &facts);
    let choices = Choices { map: &map, nodes: &nodes, turns: &pairing::positions(&nodes), pairs: &pairs };
    let (passes, rails) = (choices.passes(), choices.for_collectives());
    let devices = passes.get(pass).ok_or_else(|| {
        Error::new(ErrorKind::PortDown, "could not measure every rail: a port went down during the run")
    })?;
    let assignment = job.scatter(assignments(&choices, devices, &rails, needs))?;

    let (mut gpu, mut device) = (None, assignment.device);
    if needs.gpu {
        let (chosen, nearest) =
            gpu::choose(job, flags, assignment.turn, assignment.candidates_for_gpu, &facts)?;
        let mut devices = job.gather(nearest.or(device))?;
        choices.rejoin(&mut devices);
        (gpu, device) = (Some(chosen), job.scatter(devices)?);
    }
    let verbs =
        (flags.transport != TransportChoice::Shm).then(|| adapter::open_rail(flags, &inventory.node, device));
    let offers = job.gather(offer(verbs.as_ref(), flags)?)?;
    let mut site = (job.rank() == 0)
        .then(|| Site::new(facts.clone(), &nodes, offers.into_iter().flatten().collect()))
        .transpose()?;
    let uses_verbs = job.broadcast(site.as_ref().map(|site| !site.adapters.is_empty()))?;
    let verbs = verbs.and_then(Result::ok).filter(|_| uses_verbs);
    let offer = gpu.map(|gpu| GpuOffer::new(gpu?, verbs.as_ref(), flags));
    let gpus = offer.map(|offer| job.gather(offer)).transpose()?;
    let nic_memory = verbs
        .as_ref()
        .filter(|_| needs.nic)
        .map(|verbs| capacity::survey_nic_memory(job, site.as_ref(), verbs))
        .transpose()?;
    if let Some(site) = &mut site {
        (site.gpus, site.nic_memory) = (gpus.unwrap_or_default(), nic_memory.unwrap_or_default());
        if uses_verbs {
            site.passes = passes.len();
            site.rails = rails.into_iter().map(|rails| rails.devices).collect();
            site.findings.extend(findings(&choices, site));
        }
    }
    Ok((Station { flags, verbs, rails: assignment.rails }, site))
}

fn assignments(
    choices: &Choices,
    devices: &[Option<Device>],
    rails: &[CollectiveRails],
    needs: Needs,
) -> Vec<Assignment> {
    let of_rank = |(rank, candidates_for_gpu): (usize, Vec<Device>)| {
        let (turn, rails) = (choices.turns[rank], rails[rank].clone());
        if needs.spreads {
            let device = rails.devices.get(rails.own).cloned();
            Assignment { turn, device, candidates_for_gpu: rails.devices.clone(), rails }
        } else {
            Assignment { turn, device: devices[rank].clone(), candidates_for_gpu, rails }
        }
    };
    choices.candidates_for_gpus(devices).into_iter().enumerate().map(of_rank).collect()
}

/// Without an adapter, `auto` falls back to shared memory. That is for rank 0 to decide, so it gets the cause.
fn offer(verbs: Option<&Result<Verbs>>, flags: &AdapterFlags) -> Result<Option<Result<Offer>>> {
    let may_do_without = flags.transport == TransportChoice::Auto && !flags.configures_adapter();
    match verbs {
        None => Ok(None),
        Some(Ok(verbs)) => Ok(Some(Ok(Offer::new(verbs, &flags.sysfs)))),
        Some(Err(error))
            if may_do_without && matches!(error.kind(), ErrorKind::NoAdapter | ErrorKind::PortDown) =>
        {
            Ok(Some(Err(error.clone())))
        }
        Some(Err(error)) => Err(error.clone()),
    }
}

fn findings(choices: &Choices, site: &Site) -> Vec<Finding> {
    // A run that was asked to measure every rail must not pass without one.
    let gaps = if choices.asks_for_each_rail() { Severity::Error } else { Severity::Warning };
    let devices = Vec::from_iter((0..site.facts.len()).map(|rank| site.device_of(rank)));
    let map = choices.map;
    [map.left_out(), map.gaps(gaps), map.odd_ports(), choices.remarks(&devices)].concat()
}
