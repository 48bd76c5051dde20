//! Detects at connection time that two ports cannot reach each other, so that no request has to time out first.

use serde::{Deserialize, Serialize};

use super::Port;
use super::partition::FULL_MEMBER;
use crate::{Error, ErrorKind, Result};

/// A port and the fabric that it is on. Nothing is known about the port of a foreign peer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Attachment {
    /// The port with its host, such as `mlx5_0:1 on gpu01`.
    name: Option<String>,
    subnet_prefix: Option<u64>,
    subnet_manager_lid: Option<u16>,
    partition_key: Option<u16>,
}

impl Attachment {
    pub(super) fn new(port: &Port, partition_key: Option<u16>) -> Self {
        let name = match nix::unistd::gethostname() {
            Ok(host) => format!("{port} on {}", host.to_string_lossy()),
            Err(_) => port.to_string(),
        };
        let Port { subnet_prefix, subnet_manager_lid, .. } = *port;
        Self { name: Some(name), subnet_prefix, subnet_manager_lid, partition_key }
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("its peer")
    }

    /// Fails if the two ports are known to be on different fabrics or partitions. Success proves nothing, because two
    /// subnets may both have the default prefix and a manager at LID 1.
    pub(super) fn check_reaches(&self, peer: &Self) -> Result<()> {
        if let Some((ours, theirs)) = differing(self.subnet_prefix, peer.subnet_prefix) {
            return Err(self.different_fabrics(
                peer,
                &format!("their subnet prefixes are {ours:#018x} and {theirs:#018x}"),
            ));
        }
        if let Some((ours, theirs)) = differing(self.subnet_manager_lid, peer.subnet_manager_lid) {
            return Err(self
                .different_fabrics(peer, &format!("their subnet managers are at LIDs {ours} and {theirs}")));
        }
        let partition = |end: &Self| end.partition_key.map(|key| key | FULL_MEMBER);
        if let Some((ours, theirs)) = differing(partition(self), partition(peer)) {
            let cause = format!("they are in different partitions, {ours:#06x} and {theirs:#06x}");
            return Err(self.refusal(peer, &cause).with_remedy("name a partition key that both ports have"));
        }
        Ok(())
    }

    pub(super) fn different_fabrics(&self, peer: &Self, evidence: &str) -> Error {
        self.refusal(peer, &format!("they are on different fabrics ({evidence})"))
            .with_remedy("name a device of the same fabric at each end")
    }

    fn refusal(&self, peer: &Self, cause: &str) -> Error {
        Error::new(
            ErrorKind::Unavailable,
            format!("could not connect {} to {}: {cause}", self.name(), peer.name()),
        )
    }
}

/// Both values, if both are known and they differ.
fn differing<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> Option<(T, T)> {
    ours.zip(theirs).filter(|(ours, theirs)| ours != theirs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_difference_keeps_two_ports_apart() {
        let rail = Attachment {
            name: Some("mlx5_0:1 on a".into()),
            subnet_prefix: Some(0xfe80 << 48),
            subnet_manager_lid: Some(1),
            partition_key: Some(0xffff),
        };
        let cause = |peer: Attachment| rail.check_reaches(&peer).unwrap_err().to_string();
        assert!(cause(Attachment { subnet_prefix: Some(7), ..rail.clone() }).contains("subnet prefixes"));
        assert!(cause(Attachment { subnet_manager_lid: Some(9), ..rail.clone() }).contains("LIDs 1 and 9"));
        assert!(
            cause(Attachment { partition_key: Some(0x8001), ..rail.clone() }).contains("0xffff and 0x8001")
        );
        rail.check_reaches(&Attachment { partition_key: Some(0x7fff), ..rail.clone() }).unwrap();
        rail.check_reaches(&Attachment::default()).unwrap();
    }
}
