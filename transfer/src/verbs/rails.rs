//! Which of a host's ports carry its compute traffic, and which of those are nearest.

use std::path::{Path, PathBuf};

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use super::{Port, Verbs, VerbsOptions};
use crate::{Error, ErrorKind, Gpu, Result};

impl Verbs {
    /// The active ports that carry compute traffic. Those for storage and management are left out, since they are
    /// slower or on a fabric of their own.
    ///
    /// # Errors
    /// [`ErrorKind::NoAdapter`] or [`ErrorKind::PortDown`], if there is none.
    pub fn rails() -> Result<Vec<Port>> {
        let mut ports = Self::ports()?;
        let best = ports[0].clone();
        best.check_active()?;
        ports.retain(|port| {
            let is_fast = port.gbit_per_s.zip(best.gbit_per_s).is_none_or(|(rate, best)| rate > best / 2.0);
            port.is_active && port.has_usable_gid && !port.is_iwarp && port.link == best.link && is_fast
        });
        if ports.is_empty() {
            return Err(Error::new(ErrorKind::NoAdapter, "has no InfiniBand or RoCE port that it can use"));
        }
        // Each rail may be a subnet of its own, so a fabric wins only with two thirds of the ports.
        let fabric = |port: &Port| (port.subnet_manager_lid, port.subnet_prefix);
        let fabrics = Vec::from_iter(ports.iter().map(fabric));
        let count_like = |port: &Port| fabrics.iter().filter(|&&other| other == fabric(port)).count();
        keep_best(&mut ports, |port| 3 * count_like(port) >= 2 * fabrics.len());
        Ok(ports)
    }

    /// Opens the port that a user has named, as `mlx5_0` or `mlx5_0:1`, with the other settings of `options`.
    ///
    /// # Errors
    /// As for [`open`](Self::open), or the name is neither.
    pub fn open_named(name: &str, options: &VerbsOptions) -> Result<Self> {
        let (device, port) = match name.split_once(':').map(|(device, port)| (device, port.parse())) {
            None => (name, None),
            Some((device, Ok(port))) => (device, Some(port)),
            Some(_) => {
                return Err(Error::invalid(format!(
                    "could not open {name}: name a port as mlx5_0 or mlx5_0:1"
                )));
            }
        };
        Self::open(&VerbsOptions { device: Some(device.into()), port, ..options.clone() })
    }
}

impl Port {
    /// Those of `ports` that are nearest to the GPU with this ordinal, or else to the CPUs that this thread may run on.
    /// Where sysfs does not tell, that is all of them.
    ///
    /// # Errors
    /// There is no such GPU.
    pub fn nearest(mut ports: Vec<Self>, gpu: Option<usize>) -> Result<Vec<Self>> {
        let card = |port: &Self| Path::new("/sys/class/infiniband").join(&port.device).join("device");
        if let Some(gpu) = gpu {
            let gpu = Path::new("/sys/bus/pci/devices").join(&Gpu::open(gpu)?.info().pci_address);
            let cpus = near_cpus(&gpu);
            keep_best(&mut ports, |port| (shared_bridges(&card(port), &gpu), near_cpus(&card(port)) == cpus));
        } else if let Ok(allowed) = sched_getaffinity(Pid::this()) {
            let is_allowed = |&cpu: &usize| allowed.is_set(cpu).unwrap_or(false);
            keep_best(&mut ports, |port| near_cpus(&card(port)).iter().any(is_allowed));
        }
        Ok(ports)
    }
}

fn keep_best<M: Ord>(ports: &mut Vec<Port>, merit: impl Fn(&Port) -> M) {
    let best = ports.iter().map(&merit).max();
    ports.retain(|port| Some(merit(port)) == best);
}

/// How long the common part of two devices' paths through the PCIe tree is.
fn shared_bridges(first: &Path, second: &Path) -> usize {
    let resolve = |link: &Path| link.canonicalize().unwrap_or_else(|_| PathBuf::new());
    resolve(first).iter().zip(&resolve(second)).take_while(|(first, second)| first == second).count()
}

/// The CPUs on a device's NUMA node. It is empty if they are not known.
fn near_cpus(device: &Path) -> Vec<usize> {
    let list = std::fs::read_to_string(device.join("local_cpulist")).unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}
