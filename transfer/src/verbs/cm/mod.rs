//! Connecting queue pairs through rdma_cm, which finds the path from IP addresses.
//!
//! Of two processes, the one with the lower `CmAddress` sends the connection request. A thread in the other accepts
//! at once, so the order in which the two connect their queue pairs does not matter.

mod library;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

pub(super) use self::library::Id;
use self::library::*;
use super::Port;
use super::sys::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, ibv_ah_attr};
use crate::{Error, ErrorKind, Result, random};

/// The timeout for resolving an address, and for resolving a route.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);

/// The address at which a port listens for rdma_cm connection requests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct CmAddress {
    /// A random number for the whole process. It is compared first, so that two processes take the same roles on all
    /// their ports and never wait for each other.
    process: [u8; 16],
    /// A random secret that a connection request has to carry.
    key: [u8; 16],
    addresses: Vec<IpAddr>,
    port: u16,
}

/// The parameters that the connection manager negotiated for one queue pair.
pub(super) struct Negotiated {
    pub path: ibv_ah_attr,
    pub mtu: usize,
    pub partition_index: u16,
    pub own_psn: u32,
    pub peer_psn: u32,
    device: Option<String>,
}

impl Negotiated {
    fn of(id: &Id) -> nix::Result<Self> {
        let [initial, receiving, sending] =
            [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].map(|state| id.attributes(state));
        let receiving = receiving?;
        Ok(Self {
            path: receiving.ah_attr,
            mtu: 128 << receiving.path_mtu.min(5),
            partition_index: initial?.pkey_index,
            own_psn: sending?.sq_psn,
            peer_psn: receiving.rq_psn,
            device: id.device(),
        })
    }
}

/// The accepted connection requests, by the number of the local queue pair.
#[derive(Default)]
struct Accepted {
    negotiated: Mutex<HashMap<u32, Negotiated>>,
    arrival: Condvar,
}

pub(super) struct Manager {
    pub cm_address: CmAddress,
    port: Port,
    traffic_class: u8,
    outgoing: Mutex<Arc<Channel>>,
    accepted: Arc<Accepted>,
}

impl std::fmt::Debug for Manager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rdma_cm on {}", self.port)
    }
}

impl Manager {
    /// `addresses` are the port's, the most preferred first.
    pub fn start(port: &Port, mut addresses: Vec<IpAddr>, traffic_class: u8) -> Result<Self> {
        static PROCESS: OnceLock<[u8; 16]> = OnceLock::new();
        let drawn = random()?;
        let (outgoing, listening) = (Channel::new()?, Channel::new()?);
        let Some(&first) = addresses.first() else {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("could not use rdma_cm: {port} has no IP address"),
            )
            .with_remedy("give its interface one; on InfiniBand that is IPoIB's"));
        };
        addresses.retain(|address| address.is_ipv4() == first.is_ipv4());
        let any =
            if first.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
        let failed = |cause| Error::system("listen through rdma_cm", cause);
        let listener = Id::new(&listening).map_err(failed)?;
        let cm_address = CmAddress {
            process: *PROCESS.get_or_init(|| drawn),
            key: random()?,
            addresses,
            port: listener.listen((any, 0).into()).map_err(failed)?,
        };
        let accepted = Arc::default();
        let (key, for_thread) = (cm_address.key, Arc::downgrade(&accepted));
        std::thread::spawn(move || accept_requests(&listening, listener, &key, &for_thread));
        Ok(Self { cm_address, port: port.clone(), traffic_class, outgoing: Mutex::new(outgoing), accepted })
    }

    /// Connects two queue pairs. `numbers` holds the local one's number and then the peer's. The connection lasts as
    /// long as the returned identifier.
    pub fn connect(
        &self,
        numbers: [u32; 2],
        peer: &CmAddress,
        max_wait: Duration,
    ) -> Result<(Negotiated, Option<Id>)> {
        let failed = |cause: String| {
            let message =
                format!("could not connect {} to {:?} through rdma_cm: {cause}", self.port, peer.addresses);
            Error::new(ErrorKind::Unavailable, message)
                .with_remedy("check that the two ports' addresses can ping each other")
        };
        let (negotiated, id) = if self.cm_address < *peer {
            self.request_connection(numbers, peer, max_wait).map(|(negotiated, id)| (negotiated, Some(id)))
        } else {
            self.await_request(numbers[0], max_wait).map(|negotiated| (negotiated, None))
        }
        .map_err(failed)?;
        match &negotiated.device {
            Some(device) if *device != self.port.device => {
                Err(failed(format!("the route leads through {device}")))
            }
            _ => Ok((negotiated, id)),
        }
    }

    fn request_connection(
        &self,
        [own, theirs]: [u32; 2],
        peer: &CmAddress,
        max_wait: Duration,
    ) -> Result<(Negotiated, Id), String> {
        let bits = |address: IpAddr| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        };
        let ends = self
            .cm_address
            .addresses
            .iter()
            .flat_map(|&from| peer.addresses.iter().map(move |&to| (from, to)));
        let (from, to) = ends.min_by_key(|&(from, to)| bits(from) ^ bits(to)).ok_or("it has no address")?;
        let channel = self.outgoing.lock().unwrap_or_else(PoisonError::into_inner);
        let explained = |step: &'static str| move |cause: Errno| format!("{step} failed ({})", cause.desc());
        let id = Id::new(&channel).map_err(explained("making an identifier"))?;
        let step = |name, started: nix::Result<()>, wanted| {
            started.map_err(explained(name))?;
            loop {
                match channel.next(max_wait).map_err(explained(name))? {
                    None => return Err(format!("{name} timed out")),
                    Some(event) if event.token != id.token() => {}
                    Some(event) if event.kind == wanted => return Ok(()),
                    Some(Event { status: status @ ..0, .. }) => {
                        return Err(explained(name)(Errno::from_raw(-status)));
                    }
                    Some(Event { status, .. }) => {
                        return Err(format!("{name} was rejected, for reason {status}"));
                    }
                }
            }
        };
        if self.traffic_class != 0 {
            id.set_traffic_class(self.traffic_class).map_err(explained("setting the type of service"))?;
        }
        let ends = [SocketAddr::new(from, 0), SocketAddr::new(to, peer.port)];
        step("resolving the address", id.resolve_address(ends, RESOLVE_TIMEOUT), ADDRESS_RESOLVED)?;
        step("resolving the route", id.resolve_route(RESOLVE_TIMEOUT), ROUTE_RESOLVED)?;
        step(
            "the call",
            id.connect(own, &[&peer.key[..], &theirs.to_le_bytes()].concat()),
            CONNECT_RESPONSE,
        )?;
        let negotiated = Negotiated::of(&id).and_then(|negotiated| id.establish().map(|()| negotiated));
        Ok((negotiated.map_err(explained("establishing"))?, id))
    }

    fn await_request(&self, number: u32, max_wait: Duration) -> Result<Negotiated, String> {
        let negotiated = self.accepted.negotiated.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self
            .accepted
            .arrival
            .wait_timeout_while(negotiated, max_wait, |negotiated| !negotiated.contains_key(&number));
        waited.unwrap_or_else(PoisonError::into_inner).0.remove(&number).ok_or("no call came".into())
    }
}

/// Accepts connection requests until the manager is dropped.
fn accept_requests(channel: &Arc<Channel>, _listener: Id, key: &[u8; 16], accepted: &Weak<Accepted>) {
    let mut connections = HashMap::new();
    while let (Ok(event), Some(accepted)) = (channel.next(Duration::from_millis(200)), accepted.upgrade()) {
        match event {
            Some(Event { request: Some((id, data)), .. }) => {
                let Some(&number) = data.strip_prefix(key).and_then(|rest| rest.first_chunk()) else {
                    continue;
                };
                let number = u32::from_le_bytes(number);
                let Ok(negotiated) =
                    Negotiated::of(&id).and_then(|negotiated| id.accept(number).map(|()| negotiated))
                else {
                    continue;
                };
                connections.insert(id.token(), id);
                accepted.negotiated.lock().unwrap_or_else(PoisonError::into_inner).insert(number, negotiated);
                accepted.arrival.notify_all();
            }
            None | Some(Event { kind: ESTABLISHED, .. }) => {}
            Some(ended) => _ = connections.remove(&ended.token),
        }
    }
}
