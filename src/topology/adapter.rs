//! Opening a rank's adapters, and what rank 0 is told of them.

use std::path::Path;

use railgauge_transfer::{Error, ErrorKind, Result, Verbs};
use serde::{Deserialize, Serialize};

use super::Capabilities;
use super::host::parse_cpu_list;
use super::pcie_link::Uplink;
use super::rails::{CollectiveRails, NodePorts, left_out_note};
use super::sysfs::{adapter_folder, text};
use super::wire::Wire;
use crate::model::{AdapterRecord, Device, Finding, PathSettings, Post};
use crate::options::AdapterFlags;

/// What a rank tells rank 0 about its adapter.
#[derive(Serialize, Deserialize)]
pub struct AdapterInfo {
    pub record: AdapterRecord,
    pub gbit_per_s: Option<f64>,
    pub capabilities: Capabilities,
    /// The CPUs on the adapter's NUMA node. It is empty if they are not known.
    pub near_cpus: Vec<usize>,
    pub near_cpu_list: String,
    /// The link's signalling. It is None for a device whose stated rate is made up.
    pub wire: Option<Wire>,
    pub uplink: Uplink,
    /// None where it posts through verbs.
    pub post: Option<Post>,
    /// Why only the provider can write its work requests.
    pub direct_posting: Result<()>,
}

impl AdapterInfo {
    pub fn new(verbs: &Verbs, sysfs: &Path) -> Self {
        let card = adapter_folder(sysfs, &verbs.port().device).join("device");
        let near_cpu_list = text(card.join("local_cpulist")).unwrap_or_default();
        Self {
            record: verbs.port().into(),
            gbit_per_s: verbs.port().gbit_per_s,
            capabilities: Capabilities::of(verbs),
            near_cpus: parse_cpu_list(&near_cpu_list),
            near_cpu_list,
            wire: Wire::of(verbs.port(), sysfs),
            uplink: Uplink::read(&card),
            post: verbs.posts_directly().then_some(Post::Direct),
            direct_posting: verbs.with_direct_posting().map(drop),
        }
    }
}

/// The devices that the user named, or else this node's compute rails.
pub fn named_or_rails(flags: &AdapterFlags) -> Vec<Device> {
    let named = flags.devices().names;
    if !named.is_empty() {
        return named;
    }
    NodePorts::of_verbs(&flags.sysfs).rails().into_iter().map(|port| port.as_device()).collect()
}

/// A note on the ports that [`named_or_rails`] has left out, if the user named none.
pub fn left_out(flags: &AdapterFlags, host: &str) -> Option<Finding> {
    let rails =
        Some(named_or_rails(flags)).filter(|it| !it.is_empty() && flags.devices().names.is_empty())?;
    let others = NodePorts::of_verbs(&flags.sysfs).describe_left_out(|_| false)?;
    Some(left_out_note(host, &Vec::from_iter(&rails), &others))
}

/// A rank's adapters.
pub struct LocalDevices<'a> {
    pub flags: &'a AdapterFlags,
    /// None where the data goes through shared memory.
    pub verbs: Option<Verbs>,
    pub(super) rails: CollectiveRails,
}

impl LocalDevices<'_> {
    /// The rank's adapter, opened again if a row has a `path` of its own.
    pub fn verbs_for(&self, path: Option<PathSettings>) -> Result<Option<Verbs>> {
        match self.verbs.as_ref().zip(path) {
            Some((verbs, path)) => open_with(self.flags, path, Some(device_of(verbs))).map(Some),
            None => Ok(self.verbs.clone()),
        }
    }

    /// For collectives: the node's adapters in the order of the rails, and the index of the rank's own among them.
    /// A rank whose buffers are on a GPU keeps the adapter that is nearest to that.
    pub fn rails(&self, is_on_gpu: bool) -> Result<(Vec<Verbs>, usize)> {
        let Some(discovered) = &self.verbs else { return Ok((Vec::new(), 0)) };
        let near_gpu = self.rails.devices.iter().position(|device| *device == device_of(discovered));
        let own = near_gpu.filter(|_| is_on_gpu).unwrap_or(self.rails.own);
        let adapters = self.rails.devices.iter().map(|device| open_port(self.flags, Some(device.clone())));
        Ok((adapters.collect::<Result<_>>()?, own))
    }
}

pub fn device_of(verbs: &Verbs) -> Device {
    Device { name: verbs.port().device.clone(), port: Some(verbs.port().number) }
}

/// Opens the rail that rank 0 chose. With none, it says why the node has no rail.
pub fn open_rail(flags: &AdapterFlags, node: &NodePorts, device: Option<Device>) -> Result<Verbs> {
    if device.is_none()
        && let Some(ports) = node.describe_left_out(|_| false)
    {
        let error =
            Error::new(ErrorKind::NoAdapter, format!("has no port that reaches other nodes: {ports}"));
        return Err(error.with_remedy("`railgauge doctor`; or name a port with --device"));
    }
    open_port(flags, device)
}

/// Opens a port. With no `device`, the library takes the best port, or says why there is none.
pub fn open_port(flags: &AdapterFlags, device: Option<Device>) -> Result<Verbs> {
    open_with(flags, flags.path(), device)
}

fn open_with(flags: &AdapterFlags, path: PathSettings, device: Option<Device>) -> Result<Verbs> {
    let mut options = flags.overrides(path);
    if let Some(Device { name, port }) = device {
        (options.device, options.port) = (Some(name), port);
    }
    let verbs = Verbs::open(&options)?;
    // Rank 0 warns of the adapters that had to fall back.
    Ok(if flags.post() == Some(Post::Direct) { verbs.with_direct_posting().unwrap_or(verbs) } else { verbs })
}
