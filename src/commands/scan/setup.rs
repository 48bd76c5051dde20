//! The start of a scan: which rank drives which of its node's rails.

use std::collections::BTreeMap;

use railgauge_transfer::{Error, Job, Result};

use super::endpoints::ScanLayout;
use super::probe::{self, Worker};
use crate::model::{Device, distinct, invalid};
use crate::options::{CommonFlags, TransportChoice};
use crate::topology::adapter::open_rail;
use crate::topology::rails::{Inventory, RailMap};
use crate::topology::{AdapterInfo, HostInfo};

/// The ranks that share a node's adapters.
pub struct Node {
    /// The host's name, and its first rank too where a host is split into several nodes.
    pub name: String,
    pub first_rank: usize,
    /// For each rail that the node has, the rank that drives it and its place among the devices that the rank opens.
    pub rails: Vec<Option<(usize, usize)>>,
}

/// Collective: opens the adapters, and gives rank 0 the layout. From here on the job survives the loss of other ranks.
pub fn open<'a>(
    job: &mut Job,
    common: &'a CommonFlags,
    bytes: usize,
) -> Result<(Worker<'a>, Option<ScanLayout>)> {
    job.outlive_losses();
    let flags = &common.adapter;
    let (own, inventory) = (HostInfo::read(job.host(), &flags.sysfs)?, Inventory::read(flags));
    let everyone = job.gather_each((own.clone(), inventory.clone()))?;
    let (hosts, inventories): (Vec<_>, Vec<_>) = everyone.into_iter().collect::<Result<_>>()?;
    let map = RailMap::new(&inventories, &hosts);
    let plan = (job.rank() == 0).then(|| assign_rails(&map, common)).transpose()?;
    let (nodes, devices) = plan.unwrap_or_default();

    let wanted = job.scatter(devices)?.into_iter().filter(|_| flags.transport != TransportChoice::Shm);
    let opened = Vec::from_iter(wanted.map(|device| open_rail(flags, &inventory.node, device)));
    let infos =
        opened.iter().map(|verbs| Ok(AdapterInfo::new(verbs.as_ref().map_err(Error::clone)?, &flags.sysfs)));
    let infos = Vec::<Result<AdapterInfo>>::from_iter(infos);
    let adapters = opened.into_iter().flatten().zip(infos.iter().flatten()).collect();
    let worker = probe::worker(adapters, &own, flags, job.watch());

    let infos = job.gather_each(infos)?.into_iter().collect::<Result<Vec<_>>>()?;
    let layout = (job.rank() == 0).then(|| ScanLayout::new(&map, &nodes, &infos, common, bytes));
    Ok((worker, layout.transpose()?))
}

/// For each rank, the devices that it is to open. None stands for the default, whose failure says what is wrong.
type Devices = Vec<Vec<Option<Device>>>;

/// Gives each rail to the first of the node's ranks that is near it. Few ranks then work, which keeps rounds short.
fn assign_rails(map: &RailMap, common: &CommonFlags) -> Result<(Vec<Node>, Devices)> {
    let hosts = map.hosts;
    let is_one_host = hosts.iter().all(|rank| rank.node() == hosts[0].node());
    // On one host, each rank acts as a node.
    let split = common.job.ranks_per_node.map(|ranks| ranks as usize).or(is_one_host.then_some(1));
    let (mut firsts, mut members) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for (rank, host_info) in hosts.iter().enumerate() {
        let first = *firsts.entry((host_info.node(), split.map(|size| rank / size))).or_insert(rank);
        members.entry(first).or_default().push(rank);
    }
    if members.len() < 2 {
        let error = invalid("could not scan a job of one node");
        return Err(error.with_remedy("a rank on each node: `srun -N 16 --ntasks-per-node=1`"));
    }
    let (mut nodes, mut devices) = (Vec::new(), vec![Vec::new(); hosts.len()]);
    for (first_rank, ranks) in members {
        let drive = |device: Option<&Device>| {
            let with_port = |&rank: &usize| {
                Some((rank, map.ports[rank].iter().flatten().find(|port| Some(&port.device) == device)?))
            };
            let (rank, port) = ranks.iter().filter_map(with_port).min_by_key(|(_, port)| port.is_far)?;
            devices[rank].push(Some(port.device.clone()));
            Some((rank, devices[rank].len() - 1))
        };
        let mut rails = Vec::from_iter(rails_of(map, &ranks).into_iter().map(drive));
        if rails.iter().all(Option::is_none) {
            devices[first_rank].push(None);
            rails = vec![Some((first_rank, 0))];
        }
        let host = &hosts[first_rank].host;
        let name = if split.is_some() { format!("{host}/{first_rank}") } else { host.clone() };
        nodes.push(Node { name, first_rank, rails });
    }
    Ok((nodes, devices))
}

/// The node's device on each rail. Its ranks may have named different ones, or be allowed to see different ones.
fn rails_of<'a>(map: &'a RailMap, ranks: &[usize]) -> Vec<Option<&'a Device>> {
    let of_rank = |&rank: &usize| map.ports[rank].iter().map(|port| Some(&port.as_ref()?.device));
    if ranks.iter().all(|&rank| map.is_automatic(rank)) {
        let on_rail = |rail| ranks.iter().find_map(|rank| of_rank(rank).nth(rail)?);
        return (0..map.ports[ranks[0]].len()).map(on_rail).collect();
    }
    distinct(ranks.iter().flat_map(of_rank))
}
