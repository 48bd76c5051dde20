//! The bootstrap ID: rank 0's addresses and the job's secret, as one string that a launcher can pass on.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;

use super::{bootstrap_error, could_not_meet, host_name};
use crate::{Error, Result, random};

/// This limit keeps the ID within the 1,024 bytes that PMI allows for a value.
const MAX_ADDRESSES: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) struct BootstrapId {
    pub secret: String,
    port: u16,
    addresses: Vec<IpAddr>,
}

impl BootstrapId {
    pub(super) fn open(all_local: bool) -> Result<(TcpListener, Self)> {
        let listener = listen(all_local, 0).map_err(bootstrap_error)?;
        let port = listener.local_addr().map_err(bootstrap_error)?.port();
        let addresses = if all_local { vec![Ipv4Addr::LOCALHOST.into()] } else { own_addresses() };
        let secret = format!("{:032x}", u128::from_ne_bytes(random()?));
        Ok((listener, Self { secret, port, addresses }))
    }

    pub(super) fn candidates(&self) -> Vec<SocketAddr> {
        self.addresses.iter().map(|&address| (address, self.port).into()).collect()
    }
}

/// Listens on loopback if all ranks are local, and otherwise on every interface.
pub(super) fn listen(all_local: bool, port: u16) -> io::Result<TcpListener> {
    if all_local {
        return TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    }
    TcpListener::bind(
        [(Ipv6Addr::UNSPECIFIED, port).into(), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))].as_slice(),
    )
}

/// This host's addresses. Those that its name resolves to come first, because the cluster's own traffic uses them.
fn own_addresses() -> Vec<IpAddr> {
    let named: Vec<_> =
        (host_name(), 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut addresses: Vec<_> = interfaces
        .iter()
        .filter(|interface| !interface.is_link_local())
        .map(|interface| interface.ip())
        .collect();
    addresses.sort_by_key(|address| (address.is_loopback(), !named.contains(address), address.is_ipv6()));
    addresses.truncate(MAX_ADDRESSES);
    addresses
}

impl fmt::Display for BootstrapId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.secret, self.port)?;
        self.addresses.iter().try_for_each(|address| write!(f, ",{address}"))
    }
}

impl FromStr for BootstrapId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let mut parse = || {
            let (secret, port) = (parts.next()?.to_owned(), parts.next()?.parse().ok()?);
            Some(Self {
                secret,
                port,
                addresses: parts.by_ref().map(|part| part.parse().ok()).collect::<Option<_>>()?,
            })
        };
        parse().ok_or_else(|| could_not_meet("the launcher garbled the address of rank 0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_ranks_meet_on_loopback_alone() {
        let (listener, bootstrap_id) = BootstrapId::open(true).unwrap();
        assert!(listener.local_addr().unwrap().ip().is_loopback());
        assert_eq!(bootstrap_id.candidates(), [listener.local_addr().unwrap()]);
        assert_eq!(bootstrap_id.to_string().parse::<BootstrapId>().unwrap(), bootstrap_id);
    }
}
