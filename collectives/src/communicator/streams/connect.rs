//! Making the links of streams, each in two steps: the local half, and then the connection to the peer's.

use railgauge_transfer::{RemoteWindow, Result, Transport, Watch};
use serde::{Deserialize, Serialize};

use crate::Collective;
use crate::communicator::buffer::ExportedWindow;
use crate::communicator::links::{Endpoint, HalfLink, LinkInfo, LinkOptions, unmatched};
use crate::executor::{Slots, StreamLink};
use crate::schedule::{Link, chunk_len};
use crate::thresholds::STREAM_SLOTS;

/// One direction between this rank and a peer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub peer: usize,
    pub is_send: bool,
}

/// What the peer needs to know of a new link.
#[derive(Serialize, Deserialize)]
pub(super) struct StreamInfo {
    /// Whether the rank that made it is the sender.
    pub is_send: bool,
    link: LinkInfo,
    /// The receiver's slots: their window, and where they start in it.
    slots: Option<(RemoteWindow, usize)>,
}

pub(super) struct HalfStream {
    link: HalfLink,
    /// A sender in shared memory has none, because it fills the receiver's.
    slots: Option<Slots>,
}

impl Endpoint {
    /// Makes the local halves of the links that send to `peers`, or that receive from them. All their slots share one
    /// window.
    pub(super) fn begin_streams(
        &self,
        watch: &Watch,
        (peers, is_send): (&[usize], bool),
        collective: Collective,
        options: LinkOptions,
    ) -> Result<Vec<(Route, HalfStream, StreamInfo)>> {
        let slots_len = STREAM_SLOTS * chunk_len(collective, &self.layout);
        let has_slots = |peer| !is_send || !self.layout.are_near(self.rank, peer);
        let len = slots_len * peers.iter().filter(|&&peer| has_slots(peer)).count();
        let window = (len > 0).then(|| self.shm.window(len, self.layout.memory())).transpose()?;
        let window = window.map(ExportedWindow::new);

        let mut infos = Vec::new();
        let links = peers.iter().map(|&peer| Link { peer, port: 0 });
        let mut halves = self.begin_links(watch, links, options, |peer, info| infos.push((peer, info)))?;
        let mut streams = Vec::new();
        let mut offset = 0;
        for (peer, info) in infos {
            let link = Link { peer, port: 0 };
            let mut slots = None;
            if let Some(window) = window.as_ref().filter(|_| has_slots(peer)) {
                slots = Some(Slots { window: self.as_exported(window, link)?, offset });
                offset += slots_len;
            }
            let offered = slots.as_ref().filter(|_| !is_send).map(|it| (it.window.remote(), it.offset));
            let half = HalfStream { link: halves.remove(&link).expect("each link has a half"), slots };
            streams.push((Route { peer, is_send }, half, StreamInfo { is_send, link: info, slots: offered }));
        }
        Ok(streams)
    }

    pub(super) fn finish_stream(
        &self,
        peer: usize,
        half: HalfStream,
        theirs: StreamInfo,
    ) -> Result<StreamLink> {
        let link = Link { peer, port: 0 };
        let channel = self.finish_link(link, half.link, theirs.link)?;
        match (half.slots, theirs.slots) {
            (Some(own), theirs) => {
                Ok(StreamLink::new(channel, own, theirs.map(|(window, offset)| window.at(offset))))
            }
            (None, Some((window, offset))) => {
                Ok(StreamLink::new(channel, Slots { window: self.shm.map(&window)?, offset }, None))
            }
            (None, None) => Err(unmatched(link)),
        }
    }
}
