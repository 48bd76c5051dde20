//! The sending half of a queue pair: its connection, its peers, and the chains that it posts.

use std::sync::Arc;
use std::time::Duration;

use super::chain::{Target, WorkRequests};
use super::connect::{PairSettings, QUEUE_KEY};
use super::creation::{Created, create};
use super::memory_region::NullRegion;
use super::poster::{Poster, VerbsChain};
use super::queues::{AddressHandle, Pair, SharedQueue};
use super::retry::Retry;
use super::sys::*;
use super::{Adapter, Mlx5Queues, Verbs, VerbsAddress, cm, mlx5};
use crate::address::TransportAddress;
use crate::backend::Sender;
use crate::error::human;
use crate::memory::Region;
use crate::{
    Address, Error, ErrorKind, PathInfo, QueuePair, QueuePairOptions, QueuePairType, Request, Result,
};

struct Peer {
    handle: AddressHandle,
    number: u32,
    key: u64,
    max_message: usize,
}

pub struct VerbsSender {
    poster: Poster,
    completed: u64,
    pair: Arc<Pair>,
    /// What peers reach in place of `pair`, if that is of type DC.
    target: Option<Arc<Pair>>,
    /// The destinations of a UD or DC queue pair. The first is the one that it was connected to.
    peers: Vec<Peer>,
    adapter: Arc<Adapter>,
    kind: QueuePairType,
    first_psn: u32,
    inline_limit: usize,
    mtu: usize,
    path: String,
    max_wait: Duration,
    settings: PairSettings,
    path_info: PathInfo,
    null_region: Option<NullRegion>,
    connection: Option<cm::Id>,
}

impl VerbsSender {
    pub(super) fn new(
        verbs: &Verbs,
        options: &QueuePairOptions,
        shared: Option<&Arc<SharedQueue>>,
    ) -> Result<Self> {
        let (adapter, domain) = (&verbs.adapter, &verbs.adapter.domain);
        let retry = Retry::new(&adapter.options, options)?;
        let null_region = options.null_memory.then(|| NullRegion::new(domain)).transpose();
        let null_region = null_region.map_err(domain.failed("make a null memory region"))?;
        let Created { pair, target, first_psn, inline_limit } = create(verbs, options, shared)?;
        let poster = Poster::new(&pair, options.kind, verbs.posts_directly);
        Ok(Self {
            poster: poster.map_err(domain.failed("reach a send queue"))?,
            completed: 0,
            pair,
            target,
            peers: Vec::new(),
            adapter: adapter.clone(),
            kind: options.kind,
            first_psn,
            inline_limit,
            mtu: 0,
            path: String::new(),
            max_wait: options.watch.timeout(),
            settings: PairSettings {
                retry,
                outstanding_reads: options.outstanding_reads,
                flow_label: options.flow_label,
            },
            path_info: PathInfo::default(),
            null_region,
            connection: None,
        })
    }

    /// The queue pair that peers reach.
    pub(super) fn responder(&self) -> &Arc<Pair> {
        self.target.as_ref().unwrap_or(&self.pair)
    }

    #[inline(always)]
    fn add_request(&self, chain: &mut WorkRequests, request: &Request, region: &Region) -> Result<()> {
        let len = request.len();
        let peer = self.peers.get(request.destination.map_or(0, |destination| destination.index));
        let longest = peer.map_or(self.adapter.port.limits.message, |peer| peer.max_message);
        if len > longest {
            let message = format!(
                "could not send {len} bytes as one message: the most on {} is {}",
                self.adapter.port,
                human(longest)
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let work = chain.push(request, region)?;
        // The CPU copies inline data into the request, so only host memory can be sent inline.
        if !request.fetches() && len > 0 && len <= self.inline_limit && region.memory().is_in_host() {
            work.send_flags |= IBV_SEND_INLINE;
        }
        if let Some(Peer { handle, number, key, .. }) = peer {
            if self.kind == QueuePairType::Ud {
                work.wr.ud.ah = handle.raw.get();
                work.wr.ud.remote_qpn = *number;
                work.wr.ud.remote_qkey = QUEUE_KEY;
            }
            chain.targets.push(Target { handle: handle.raw.get(), number: *number, key: *key });
        }
        Ok(())
    }
}

#[doc(hidden)]
impl QueuePair<Verbs> {
    /// Where its queues lie, for a processor that posts in the CPU's place from now on.
    pub fn mlx5_queues(&self, adapter: &Verbs) -> Result<Mlx5Queues> {
        let (sender, options) = self.parts();
        let obstacle = if !Arc::ptr_eq(&sender.adapter, &adapter.adapter) {
            "another adapter made it"
        } else if !matches!(sender.poster, Poster::Direct(_)) || options.kind != QueuePairType::Rc {
            "it is no RC pair with direct posting"
        } else if !options.lands_outside_host {
            "it was made without `lands_outside_host`"
        } else if self.has_posted() {
            "it has been posted on"
        } else {
            return Mlx5Queues::of(&sender.pair).map_err(sender.adapter.domain.failed("reach a send queue"));
        };
        Err(Error::invalid(format!("could not hand a queue pair to a GPU: {obstacle}")))
    }

    /// The error for a CQE with these codes.
    pub fn mlx5_error(&self, syndrome: u8, vendor: u8) -> Error {
        mlx5::failure(syndrome, vendor).on(&self.parts().0.path)
    }
}

fn verbs_address(address: &Address) -> Result<&VerbsAddress> {
    address.verbs().ok_or_else(|| Error::invalid("could not connect a verbs queue pair to shared memory"))
}

impl Sender for VerbsSender {
    type Chain = VerbsChain;

    fn address(&self) -> Address {
        let cm_address = self.adapter.manager.as_ref().map(|manager| manager.cm_address.clone());
        let number = self.responder().number();
        Address(TransportAddress::Verbs(self.adapter.route.address(number, self.first_psn, cm_address)))
    }

    fn connect(&mut self, address: &Address) -> Result<()> {
        let (route, peer) = (&self.adapter.route, verbs_address(address)?);
        match (&self.adapter.manager, &peer.cm_address) {
            (None, None) => {}
            // A port reaches itself with no route, and rdma_cm cannot connect a queue pair to itself.
            (Some(manager), Some(cm_address)) if manager.cm_address == *cm_address => {}
            (Some(manager), Some(cm_address)) => {
                let (negotiated, connection) =
                    manager.connect([self.pair.number(), peer.number], cm_address, self.max_wait)?;
                (self.mtu, self.path, self.path_info) =
                    route.make_ready_on(&self.pair, peer, &negotiated, self.settings)?;
                self.connection = connection;
                return Ok(());
            }
            _ => return Err(Error::invalid("could not connect: only one of the two ends uses rdma_cm")),
        }
        let path = route.path(peer)?;
        self.path_info =
            route.make_ready(&self.pair, self.kind, self.first_psn, peer, &path, self.settings)?;
        (self.mtu, self.path) = (route.path_mtu(peer), path.description);
        if self.kind.has_destinations() {
            self.add_destination(address)?;
        }
        Ok(())
    }

    fn add_destination(&mut self, address: &Address) -> Result<usize> {
        if !self.kind.has_destinations() {
            return Err(Error::invalid("could not add a destination to a connected queue pair"));
        }
        let (route, peer) = (&self.adapter.route, verbs_address(address)?);
        let path = route.path(peer)?;
        let (key, max_message) = if self.kind == QueuePairType::Ud {
            (u64::from(QUEUE_KEY) << 32, route.path_mtu(peer))
        } else {
            route.check_same_mtu(peer)?;
            (peer.first_psn.into(), self.adapter.port.limits.message)
        };
        let handle = AddressHandle::new(&self.adapter.domain, path.labelled(self.settings.flow_label))
            .map_err(|cause| path.refused(cause))?;
        self.peers.push(Peer { handle, number: peer.number, key, max_message });
        if self.peers.len() == 2 {
            // A completion does not tell which of several peers it is about.
            self.path = format!("{} to one of its several peers", self.adapter.port);
        }
        Ok(self.peers.len() - 1)
    }

    fn mtu(&self) -> Option<usize> {
        Some(self.mtu)
    }

    fn inline_limit(&self) -> usize {
        self.inline_limit
    }

    fn path_info(&self) -> Option<PathInfo> {
        Some(self.path_info)
    }

    fn keeps_data_in_order(&self) -> bool {
        self.target.is_none() && self.pair.keeps_data_in_order()
    }

    #[inline]
    fn compile(
        &self,
        spare: Option<VerbsChain>,
        region: &Region,
        requests: impl Iterator<Item = Request>,
        mut check: impl FnMut(&Request) -> Result<()>,
    ) -> Result<VerbsChain> {
        let mut chain = match spare {
            Some(VerbsChain::Requests(chain)) => chain.emptied(),
            _ => WorkRequests::with_capacity(requests.size_hint().0),
        };
        for request in requests {
            check(&request)?;
            self.add_request(&mut chain, &request, region)?;
        }
        if let Some(null_region) = &self.null_region {
            chain.set_local_key(null_region.local_key());
        }
        Ok(self.poster.compile(chain, &self.pair))
    }

    #[inline(always)]
    unsafe fn post(&mut self, chain: &mut VerbsChain, serial: u64, signalled: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.poster.post(chain, serial, signalled) }.map_err(|failure| failure.on(&self.path))
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<u64> {
        self.poster.poll(&mut self.completed).map_err(|failure| failure.on(&self.path))?;
        Ok(self.completed)
    }

    fn completed(&self) -> u64 {
        self.completed
    }
}
