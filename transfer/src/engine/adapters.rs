//! Which ports an engine uses, and which of two peers' ports face each other.

use std::path::{Path, PathBuf};

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use super::EngineOptions;
use crate::{Error, ErrorKind, Gpu, Port, Result, Verbs, VerbsOptions};

/// Opens the named ports, or else the near ones.
pub(super) fn open(options: &EngineOptions) -> Result<Vec<Verbs>> {
    let open = |device: &str, port| {
        Verbs::open(&VerbsOptions { device: Some(device.into()), port, ..options.verbs.clone() })
    };
    if options.devices.is_empty() {
        return near_ports(options)?.iter().map(|port| open(&port.device, Some(port.number))).collect();
    }
    let open_named = |name: &String| match name.split_once(':').map(|(device, port)| (device, port.parse())) {
        None => open(name, None),
        Some((device, Ok(port))) => open(device, Some(port)),
        Some(_) => Err(Error::invalid(format!("could not open {name}: name a device as mlx5_0 or mlx5_0:1"))),
    };
    options.devices.iter().map(open_named).collect()
}

fn near_ports(options: &EngineOptions) -> Result<Vec<Port>> {
    let sysfs = options.verbs.sysfs.as_deref().unwrap_or(Path::new("/sys"));
    let gpu = options.gpu.map(Gpu::open).transpose()?;
    let mut ports = rails(Verbs::ports()?)?;
    let card = |port: &Port| sysfs.join("class/infiniband").join(&port.device).join("device");
    if let Some(gpu) = gpu {
        let gpu = sysfs.join("bus/pci/devices").join(&gpu.info().pci_address);
        let cpus = near_cpus(&gpu);
        keep_best(&mut ports, |port| (shared_bridges(&card(port), &gpu), near_cpus(&card(port)) == cpus));
    } else if let Ok(allowed) = sched_getaffinity(Pid::this()) {
        let is_allowed = |&cpu: &usize| allowed.is_set(cpu).unwrap_or(false);
        keep_best(&mut ports, |port| near_cpus(&card(port)).iter().any(is_allowed));
    }
    Ok(ports)
}

/// Leaves out the ports for storage and management, which are slower or on a fabric of their own. `ports` is in the
/// order of preference.
fn rails(mut ports: Vec<Port>) -> Result<Vec<Port>> {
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

/// Pairs two hosts' ports, by their indexes, so that every port is used. Ports of one name are paired with each other,
/// because different rails may have no route between them.
pub(super) fn pair_up(first: &[String], second: &[String]) -> Vec<(usize, usize)> {
    if first.is_empty() || second.is_empty() {
        return Vec::new();
    }
    let namesake = |(index, name)| Some((index, second.iter().position(|other| other == name)?));
    let mut pairs = Vec::from_iter(first.iter().enumerate().filter_map(namesake));
    let unpaired = |names: &[String], others: &[String]| {
        Vec::from_iter((0..names.len()).filter(|&index| !others.contains(&names[index])))
    };
    let (left, right) = (unpaired(first, second), unpaired(second, first));
    for turn in 0..left.len().max(right.len()) {
        let pick = |unpaired: &[usize], all: usize| unpaired.get(turn).copied().unwrap_or(turn % all);
        pairs.push((pick(&left, first.len()), pick(&right, second.len())));
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(first: &str, second: &str) -> Vec<(usize, usize)> {
        let names = |list: &str| Vec::from_iter(list.split_whitespace().map(String::from));
        pair_up(&names(first), &names(second))
    }

    #[test]
    fn ports_face_their_namesakes_and_none_is_left_out() {
        assert_eq!(pairs("a b", "b a"), [(0, 1), (1, 0)]);
        assert_eq!(pairs("a b", "b c"), [(1, 0), (0, 1)]);
        assert_eq!(pairs("a b c", "b"), [(1, 0), (0, 0), (2, 0)]);
        assert_eq!(pairs("a", "x y"), [(0, 0), (0, 1)]);
        assert_eq!(pairs("a", ""), []);
    }
}
