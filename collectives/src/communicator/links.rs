//! Making the links that a new call needs, each in two steps: the local half, and then the connection to the peer's.

use std::collections::BTreeMap;

use railgauge_transfer::{
    Address, Error, ErrorKind, Gpu, Memory, QueuePairOptions, RemoteWindow, Result, Shm, Transport,
    Unconnected, Verbs, Watch, Window,
};
use serde::{Deserialize, Serialize};

use super::buffer::ExportedWindow;
use super::connect::report_progress;
use crate::executor::{
    Channel, Connection, RING_LEN, RdmaChannel, Ring, RingPair, Share, StockedPair, receive_depth,
    rings_per_link,
};
use crate::schedule::Link;
use crate::thresholds::{LINKS_OF_A_DC_PAIR, MANY_CONNECTIONS, SEND_DEPTH, SMALL_SEND_DEPTH};
use crate::{Layout, invalid};

/// What a rank makes its links with.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub rank: usize,
    pub layout: Layout,
    pub shm: Shm,
    /// One for each rail.
    pub adapters: Vec<Verbs>,
}

#[derive(Clone, Copy)]
pub(super) struct LinkOptions {
    /// The number of links that share the call's traffic, old and new.
    pub count: usize,
    pub uses_dc: bool,
}

/// What the peer needs to know of a new link.
#[derive(Serialize, Deserialize)]
pub(super) struct LinkInfo {
    pub port: usize,
    /// Its queue pair, if it has one, and its number among the links of that.
    pair: Option<(Address, usize)>,
    /// The window of its inbox, and the inbox's index there.
    window: RemoteWindow,
    ring: usize,
}

/// A link that still needs the peer's [`LinkInfo`].
pub(super) struct HalfLink {
    inbox: Ring,
    /// A link through shared memory has none.
    rdma: Option<RdmaHalf>,
}

/// The part of a [`HalfLink`] that only a link through an adapter has.
struct RdmaHalf {
    pair: HalfPair,
    outbox: Ring,
    /// The outbox as the adapter knows it: a registered window, and an offset in it.
    source: (Window, usize),
}

enum HalfPair {
    Own(Box<Unconnected<Verbs>>),
    Shared(Box<Share>),
}

impl HalfPair {
    /// The queue pairs, or the shares of DC pairs, for so many `links`.
    fn make(
        adapter: &Verbs,
        options: &QueuePairOptions,
        window: &Window,
        links: usize,
        uses_dc: bool,
    ) -> Result<Vec<Self>> {
        let mut pairs = Vec::with_capacity(links);
        while pairs.len() < links {
            report_progress(&options.watch)?;
            if uses_dc {
                let shares = Share::of_new_pair(
                    adapter,
                    options,
                    window,
                    LINKS_OF_A_DC_PAIR.min(links - pairs.len()),
                )?;
                pairs.extend(shares.map(|share| Self::Shared(Box::new(share))));
            } else {
                pairs.push(Self::Own(Box::new(adapter.queue_pair(options)?)));
            }
        }
        Ok(pairs)
    }

    fn address(&self) -> (Address, usize) {
        match self {
            Self::Own(pair) => (pair.address(), 0),
            Self::Shared(share) => (share.address.clone(), share.number),
        }
    }

    fn connect(self, (address, number): (Address, usize), window: &Window) -> Result<Connection> {
        match self {
            Self::Own(pair) => {
                Ok(Connection::Own(Box::new(StockedPair::new(pair.connect(&address)?, window.clone(), 1)?)))
            }
            Self::Shared(share) => share.connect(&address, number),
        }
    }
}

impl Endpoint {
    pub fn new(rank: usize, layout: Layout, adapters: Vec<Verbs>) -> Result<Self> {
        let shm = match layout.memory() {
            Memory::Gpu(ordinal) => Shm::new().with_gpu(Gpu::open(ordinal)?),
            memory if memory.is_in_host() => Shm::new(),
            _ => {
                return Err(invalid("could not keep a communicator's buffers on an adapter")
                    .with_remedy("buffers on the host, and the algorithm nic-forward"));
            }
        };
        Ok(Self { rank, layout, shm, adapters })
    }

    pub fn rail(&self, link: Link) -> usize {
        self.layout.rail(self.rank, link.peer, link.port)
    }

    /// The rail of `link`, or `None` if it goes through shared memory.
    pub fn rail_if_far(&self, link: Link) -> Option<usize> {
        (!self.layout.are_near(self.rank, link.peer)).then(|| self.rail(link))
    }

    /// The window as the peer of `link` reaches it.
    pub fn as_exported(&self, exported: &ExportedWindow, link: Link) -> Result<Window> {
        match self.rail_if_far(link) {
            Some(rail) => exported.on(&self.adapters, rail),
            None => Ok(Window::clone(&exported.window)),
        }
    }

    /// Makes the local half of each of the `links`, and hands what its peer has to know to `tell`. Each rail's rings share
    /// one window, so that no ring is registered with several adapters.
    pub fn begin_links(
        &self,
        watch: &Watch,
        links: impl Iterator<Item = Link>,
        LinkOptions { count, uses_dc }: LinkOptions,
        mut tell: impl FnMut(usize, LinkInfo),
    ) -> Result<BTreeMap<Link, HalfLink>> {
        let mut by_rail = BTreeMap::<_, Vec<Link>>::new();
        links.for_each(|link| by_rail.entry(self.rail_if_far(link)).or_default().push(link));
        let mut options = QueuePairOptions::default();
        options.send_depth = if count > MANY_CONNECTIONS { SMALL_SEND_DEPTH } else { SEND_DEPTH };
        options.receive_depth = receive_depth(1);
        options.watch = watch.clone();
        let mut halves = BTreeMap::new();
        for (rail, links) in by_rail {
            let adapter = rail.map(|rail| &self.adapters[rail]);
            let rings_per_link = rings_per_link(adapter.is_none());
            let window = self.shm.window(links.len() * rings_per_link * RING_LEN, Memory::Host)?;
            let registered = adapter.map_or(Ok(window.clone()), |adapter| adapter.attach(&window))?;
            let ring = |number| Ring::new(&window, number).expect("the window has room for all");
            let pairs =
                adapter.map(|adapter| HalfPair::make(adapter, &options, &registered, links.len(), uses_dc));
            let mut pairs = pairs.transpose()?.unwrap_or_default().into_iter();
            for (link, inbox) in links.into_iter().zip((0..).step_by(rings_per_link)) {
                let pair = pairs.next();
                let address = pair.as_ref().map(HalfPair::address);
                tell(
                    link.peer,
                    LinkInfo { port: link.port, pair: address, window: registered.remote(), ring: inbox },
                );
                let rdma = pair.map(|pair| RdmaHalf {
                    pair,
                    outbox: ring(inbox + 1),
                    source: (registered.clone(), (inbox + 1) * RING_LEN),
                });
                halves.insert(link, HalfLink { inbox: ring(inbox), rdma });
            }
        }
        Ok(halves)
    }

    pub fn finish_link(&self, link: Link, half: HalfLink, theirs: LinkInfo) -> Result<Channel> {
        let LinkInfo { pair: address, window, ring, .. } = theirs;
        let (outbox, rdma) = match half.rdma.zip(address) {
            Some((RdmaHalf { pair, outbox, source }, address)) => {
                let connection = pair.connect(address, &source.0)?;
                (outbox, Some(Box::new(RdmaChannel::new(connection, source, window.at(ring * RING_LEN))?)))
            }
            None => (Ring::new(&self.shm.map(&window)?, ring).ok_or_else(|| unmatched(link))?, None),
        };
        let rings = RingPair::new(half.inbox, outbox, rdma.is_none());
        Ok(Channel { link, rail: self.rail(link), rings, rdma })
    }
}

pub(super) fn unmatched(Link { peer, port }: Link) -> Error {
    Error::new(
        ErrorKind::Transfer,
        format!("could not connect port {port}: the schedule of rank {peer} does not match"),
    )
}
