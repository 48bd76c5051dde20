//! The bootstrap under plain `srun`, which passes no data between tasks. Each task derives rank 0's address from the
//! variables of its job step.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::process::Command;

use sha2::{Digest, Sha256};

use super::bootstrap::RootAddress;
use super::launcher::Launcher;
use super::{bootstrap_id, could_not_meet};
use crate::Result;

const REMEDY: &str = "`srun --mpi=pmi2`, or a rendezvous address";

pub(super) fn root_address(launcher: &Launcher) -> Result<RootAddress> {
    let ports = ports(&launcher.identity);
    if launcher.rank == 0 {
        let listener = ports.iter().find_map(|&port| bootstrap_id::listen(launcher.all_local, port).ok());
        return listener
            .map(RootAddress::Listening)
            .ok_or_else(|| could_not_meet(format!("ports {ports:?} are all taken")).with_remedy(REMEDY));
    }
    let addresses = if launcher.all_local { vec![Ipv4Addr::LOCALHOST.into()] } else { first_node()? };
    Ok(RootAddress::Candidates(
        ports.iter().flat_map(|&port| addresses.iter().map(move |&address| (address, port).into())).collect(),
    ))
}

/// The ports that a job step may use, all below Linux's ephemeral range. Rank 0 takes the first that is free.
fn ports(step: &str) -> Vec<u16> {
    Sha256::digest(step)
        .chunks(2)
        .take(4)
        .map(|bytes| 20_000 + u16::from_le_bytes([bytes[0], bytes[1]]) % 10_000)
        .collect()
}

fn first_node() -> Result<Vec<IpAddr>> {
    let nodes = std::env::var("SLURM_STEP_NODELIST").unwrap_or_default();
    let unusable = || could_not_meet(format!("SLURM_STEP_NODELIST is `{nodes}`")).with_remedy(REMEDY);
    let names = railgauge_hostlist::expand(&nodes).map_err(|cause| unusable().with_source(cause))?;
    let node = names.first().ok_or_else(unusable)?;
    resolve(node).or_else(|| resolve(&node_address(node)?)).ok_or_else(|| {
        could_not_meet(format!("neither the name of node {node} nor its NodeAddr resolves"))
            .with_remedy(REMEDY)
    })
}

fn resolve(host: &str) -> Option<Vec<IpAddr>> {
    Some((host, 0).to_socket_addrs().ok()?.map(|address| address.ip()).collect())
}

fn node_address(node: &str) -> Option<String> {
    let shown = Command::new("scontrol").args(["show", "node", node]).output().ok()?.stdout;
    String::from_utf8_lossy(&shown)
        .split_whitespace()
        .find_map(|pair| pair.strip_prefix("NodeAddr="))
        .map(str::to_owned)
}
