//! Alltoallv: a stream to and from every other rank. The first call connects all, and later ones need no set-up.

use std::collections::HashMap;

use railgauge_transfer::{Job, Result, Watch};

use super::StreamedCall;
use super::connect::Route;
use crate::communicator::Communicator;
use crate::communicator::connect::{Network, report_progress};
use crate::communicator::links::{LinkOptions, unmatched};
use crate::communicator::operand::Operand;
use crate::executor::{Advance, Copier, StreamCursor, StreamLink};
use crate::schedule::{Link, Stream};
use crate::{Algorithm, Call, Collective, invalid};

pub(in crate::communicator) struct Alltoallv {
    /// For each rank, the link that receives from it and then the link that sends to it.
    links: Vec<Option<StreamLink>>,
    copier: Copier,
}

impl Route {
    fn index(self) -> usize {
        2 * self.peer + usize::from(self.is_send)
    }
}

impl Alltoallv {
    /// All ranks have to call it.
    fn connect(job: &mut Job, network: &Network) -> Result<Self> {
        let endpoint = &network.endpoint;
        let ranks = endpoint.layout.ranks();
        let peers = Vec::from_iter((0..ranks).filter(|&peer| peer != endpoint.rank));
        let far_peers = peers.iter().filter(|&&peer| !endpoint.layout.are_near(endpoint.rank, peer)).count();
        let options =
            LinkOptions { count: 2 * peers.len(), uses_dc: network.agree_on_dc(job, 2 * far_peers, 2)? };
        let (mut halves, mut infos) = (HashMap::new(), Vec::new());
        for is_send in [false, true] {
            for (route, half, info) in
                endpoint.begin_streams(job.watch(), (&peers, is_send), Collective::Alltoallv, options)?
            {
                halves.insert(route, half);
                infos.push((route.peer, info));
            }
        }
        let mut links = Vec::from_iter((0..2 * ranks).map(|_| None));
        for (peer, theirs) in job.exchange(infos)? {
            report_progress(job.watch())?;
            let route = Route { peer, is_send: !theirs.is_send };
            let half = halves.remove(&route).ok_or_else(|| unmatched(Link { peer, port: 0 }))?;
            links[route.index()] = Some(endpoint.finish_stream(peer, half, theirs)?);
        }
        // A queue pair can be reached only once its own end has connected.
        job.barrier()?;
        Ok(Self { links, copier: Copier::new(endpoint.layout.memory())? })
    }

    pub fn connections(&self) -> usize {
        self.links.iter().flatten().count()
    }

    /// Gives each stream a turn, and removes those that are over.
    ///
    /// # Safety
    /// The cursors are those of one call, whose operands are at `input` and `output`.
    pub(super) unsafe fn advance(
        &mut self,
        cursors: &mut Vec<StreamCursor>,
        input: *mut u8,
        output: *mut u8,
        watch: &Watch,
    ) -> Result<Advance> {
        let (mut overall, mut index) = (Advance::Over, 0);
        while let Some(cursor) = cursors.get_mut(index) {
            let Stream { peer, is_send, .. } = cursor.stream;
            let link = self.links[Route { peer, is_send }.index()].as_mut().expect("every peer has links");
            let operand = if is_send { input } else { output };
            // SAFETY: the caller's promise.
            match unsafe { link.advance(cursor, operand, &mut self.copier, watch) }? {
                Advance::Over => _ = cursors.swap_remove(index),
                advance => {
                    overall = overall.max(advance);
                    index += 1;
                }
            }
        }
        Ok(overall)
    }

    pub(super) fn is_idle(&mut self) -> Result<bool> {
        self.links.iter_mut().flatten().try_fold(true, |are_idle, link| Ok(link.is_idle()? && are_idle))
    }
}

impl Communicator<'_> {
    pub(super) fn begin_alltoallv(
        &mut self,
        call: &Call,
        [input, output]: [Operand; 2],
    ) -> Result<StreamedCall> {
        let rank = self.rank();
        call.algorithm.unwrap_or(Algorithm::Direct).fits(call, self.layout())?;
        if input.is_in_place() {
            return Err(invalid(format!("could not run {call} in place")).with_remedy("a separate output"));
        }
        self.member.check(call, [input, output])?;
        let sent = call.sent_offset(rank)..call.sent_offset(rank + 1);
        let received = call.offset(rank)..call.offset(rank + 1);
        if sent.len() != received.len() {
            let (sent, received) = (sent.len(), received.len());
            return Err(invalid(format!(
                "could not run {call}: it sends {sent} bytes to itself, and receives {received}"
            )));
        }

        let mut begin = || {
            let alltoallv = self.connected_alltoallv()?;
            let (from, to) =
                (input.start.wrapping_add(sent.start), output.start.wrapping_add(received.start));
            // SAFETY: the operands were checked against the call, and are borrowed.
            unsafe { alltoallv.copier.copy(from, to, sent.len()) }
        };
        begin().map_err(|error| self.job.fail(error))?;
        self.calls_made = self.calls_made.wrapping_add(1);
        Ok(StreamedCall::Alltoallv {
            cursors: Stream::all_of(call, self.layout(), rank).into_iter().map(StreamCursor::new).collect(),
            input: input.start.expose_provenance(),
            output: output.start.expose_provenance(),
        })
    }

    fn connected_alltoallv(&mut self) -> Result<&mut Alltoallv> {
        if self.alltoallv.is_none() {
            let _still_mapped = self.agree(&Collective::Alltoallv, "alltoallv".into())?;
            self.alltoallv = Some(Alltoallv::connect(&mut self.job, &self.network)?);
            self.network.start_proxy()?;
        }
        Ok(self.alltoallv.as_mut().expect("it has just been connected"))
    }
}
