//! Transfers through the adapters.
//!
//! Each rail takes the next chunk when it has room, so a slow rail carries less. The chunks of a rail that fails are
//! posted again on the others. A write ends with a read on each rail: an acknowledgement says only that the peer's
//! adapter has the bytes, and the read waits until they are in memory.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::time::Instant;

use super::Link;
use super::rail::{Chunk, MAX_REQUESTS, Rail};
use super::requester::{Phase, Requester};
use crate::engine::control::RailNews;
use crate::engine::pages::Segment;
use crate::engine::region::RemoteRegion;
use crate::engine::ticket::Direction;
use crate::verbs::is_fault_of_path;
use crate::{Error, ErrorKind, RemoteWindow, Request};

const CHUNK_BYTES: RangeInclusive<usize> = 64 << 10..=2 << 20;
/// A chunk is this part of a rail's share of what is left. So chunks shrink, and all rails finish together.
const CHUNKS_PER_SHARE: usize = 16;
/// They stop shrinking when this part of the transfer is left, since each costs a doorbell.
const PARTS_PER_TAIL: usize = 4;
/// A rail has this many chunks in flight, and at least this many bytes. That keeps its wire busy while the engine's
/// thread wakes.
const CHUNKS_IN_FLIGHT: usize = 4;
const MIN_IN_FLIGHT: usize = 2 << 20;
/// A slow rail gets less of both, down to this part.
const MIN_WEIGHT: f64 = 1.0 / 32.0;

pub(super) struct Posting {
    remote: Vec<RemoteRegion>,
    segments: Vec<Segment>,
    unposted: VecDeque<Range<usize>>,
    bytes: usize,
    unposted_bytes: usize,
    /// The chunks and flushes that have not completed.
    in_flight: usize,
    unflushed: Vec<Unflushed>,
}

/// A byte that a rail has written to the peer's host, or to one of its GPUs.
struct Unflushed {
    rail: usize,
    gpu: Option<usize>,
    written: RemoteWindow,
}

impl Posting {
    /// Chooses the rail that is least loaded for its speed, with the size of its next chunk. None if all are full.
    fn choose_rail(&self, rails: &[Rail]) -> Option<(usize, usize)> {
        let share = self.unposted_bytes.max(self.bytes / PARTS_PER_TAIL) / rails.len();
        let chunk = (share / CHUNKS_PER_SHARE).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let best = rails.iter().filter(|rail| rail.is_up()).map(|rail| rail.recent_bytes).fold(1.0, f64::max);
        let candidate = |(index, rail): (usize, &Rail)| {
            // The factor of 2 lets a rail that is no longer slow win its share back.
            let weight = (2.0 * rail.recent_bytes / best).clamp(MIN_WEIGHT, 1.0);
            let load = (rail.load()? as f64 / weight) as usize;
            // Of idle rails, the one that has carried least is next, so that small transfers use them all.
            let order = (load, rail.recent_bytes as u64);
            (load < MIN_IN_FLIGHT.max(CHUNKS_IN_FLIGHT * chunk)).then_some((
                order,
                index,
                (chunk as f64 * weight) as usize,
            ))
        };
        rails.iter().enumerate().filter_map(candidate).min().map(|(_, index, bytes)| (index, bytes))
    }

    /// Takes the next segments that lie in one local region, until they have `goal` bytes.
    fn take_chunk(&mut self, number: u64, goal: usize) -> Option<Chunk> {
        let range = self.unposted.pop_front()?;
        let mut chunk = Chunk { number, segments: range.start..range.start, bytes: 0 };
        let region = self.segments[range.start].local_region;
        for segment in self.segments[range.clone()].iter().take(MAX_REQUESTS) {
            if chunk.bytes >= goal || segment.local_region != region {
                break;
            }
            chunk.segments.end += 1;
            chunk.bytes += segment.len;
        }
        if chunk.segments.end < range.end {
            self.unposted.push_front(chunk.segments.end..range.end);
        }
        self.unposted_bytes -= chunk.bytes;
        self.in_flight += 1;
        Some(chunk)
    }

    fn note_written(&mut self, chunk: &Chunk, rail: usize, remote_adapter: usize) {
        let same_region = |first: &Segment, second: &Segment| first.remote_region == second.remote_region;
        for run in self.segments[chunk.segments.clone()].chunk_by(same_region) {
            let region = &self.remote[run[0].remote_region];
            if !self.unflushed.iter().any(|it| (it.rail, it.gpu) == (rail, region.gpu)) {
                let written = region.windows[remote_adapter].at(run[0].remote_offset);
                self.unflushed.push(Unflushed { rail, gpu: region.gpu, written });
            }
        }
    }
}

impl Link {
    pub(super) fn start_posting(
        &mut self,
        number: u64,
        remote: Vec<RemoteRegion>,
        segments: Vec<Segment>,
    ) -> Posting {
        if !self.has_work_for_rails() {
            self.progressed_at = Instant::now();
        }
        self.unposted.push_back(number);
        let bytes = segments.iter().map(|segment| segment.len).sum();
        Posting {
            remote,
            unposted: (!segments.is_empty()).then_some(0..segments.len()).into_iter().collect(),
            bytes,
            unposted_bytes: bytes,
            segments,
            in_flight: 0,
            unflushed: Vec::new(),
        }
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.rails.iter().any(Rail::awaits_completions)
    }

    fn has_work_for_rails(&self) -> bool {
        !self.unposted.is_empty() || self.rails.iter().any(|rail| rail.oldest_chunk().is_some())
    }

    /// Takes the completions and posts more. Returns whether there were any.
    pub fn drive_rails(&mut self) -> bool {
        let mut has_progressed = false;
        for index in 0..self.rails.len() {
            while let Some(polled) = self.rails[index].poll().transpose() {
                has_progressed |= polled.is_ok();
                match polled {
                    Ok(chunk) => self.note_completed(&chunk, index),
                    Err(error) => self.fail_rail(index, error),
                }
            }
        }
        if has_progressed {
            self.progressed_at = Instant::now();
        }
        while self.post_flush() || self.post_chunk() {}
        has_progressed
    }

    fn post_flush(&mut self) -> bool {
        let post = |(index, rail): (usize, &mut Rail)| Some((index, rail.post_flush(&self.scratch)?));
        let Some((index, posted)) = self.rails.iter_mut().enumerate().find_map(post) else { return false };
        if let Err(error) = posted {
            self.reset_rail(index, Some(error));
        }
        true
    }

    /// Posts the oldest transfer's next chunk on the least loaded rail. Returns false when there is nothing to do.
    fn post_chunk(&mut self) -> bool {
        let Some(&number) = self.unposted.front() else { return false };
        let Some(Requester { phase: Phase::Posting(posting), failure: None, pages, direction, .. }) = self
            .requesters
            .get_mut(&number)
            .filter(|it| matches!(&it.phase, Phase::Posting(it) if it.unposted_bytes > 0))
        else {
            self.unposted.pop_front();
            return true;
        };
        let Some((index, goal)) = posting.choose_rail(&self.rails) else { return false };
        let chunk = posting.take_chunk(number, goal).expect("it has bytes to post");
        let rail = &mut self.rails[index];
        let segments = &posting.segments[chunk.segments.clone()];
        let (memory, remote_adapter) =
            (pages.regions[segments[0].local_region].window(rail.adapter), rail.remote_adapter);
        let request = |segment: &Segment| {
            let remote =
                posting.remote[segment.remote_region].windows[remote_adapter].at(segment.remote_offset);
            match direction {
                Direction::Write => Request::write(segment.local(), remote),
                Direction::Read => Request::read(segment.local(), remote),
            }
        };
        if let Err(error) = rail.post(chunk, memory, segments.iter().map(request)) {
            if error.kind() != ErrorKind::Transfer {
                self.stop(number, error.clone());
            }
            self.reset_rail(index, Some(error));
        }
        true
    }

    fn note_completed(&mut self, chunk: &Chunk, rail: usize) {
        self.rails.iter_mut().for_each(|rail| rail.age(chunk.bytes));
        if let Some(Requester { phase: Phase::Posting(posting), direction, .. }) =
            self.requesters.get_mut(&chunk.number)
        {
            posting.in_flight -= 1;
            if *direction == Direction::Write {
                posting.note_written(chunk, rail, self.rails[rail].remote_adapter);
            }
            self.review_posting(chunk.number);
        }
    }

    /// Flushes or ends a transfer that has nothing in flight and nothing more to post.
    pub(super) fn review_posting(&mut self, number: u64) {
        let Some(Requester { phase: Phase::Posting(posting), failure, .. }) =
            self.requesters.get_mut(&number)
        else {
            return;
        };
        if posting.in_flight > 0 || (posting.unposted_bytes > 0 && failure.is_none()) {
            return;
        }
        // A rail that is down needs no flush, since the peer destroys its queue pair before it hears of the end.
        for Unflushed { rail, written, .. } in posting.unflushed.drain(..) {
            if self.rails[rail].is_up() {
                self.rails[rail].queue_flush(number, written);
                posting.in_flight += 1;
            }
        }
        if posting.in_flight == 0 {
            let outcome = failure.clone().map_or(Ok(()), Err);
            self.finish(number, outcome);
        }
    }

    /// Replaces a rail's queue pair after a failed request. If that request's memory was at fault, only its transfer
    /// fails.
    fn fail_rail(&mut self, index: usize, error: Error) {
        match self.rails[index].oldest_chunk().map(|chunk| chunk.number) {
            Some(number) if !is_fault_of_path(&error) => {
                self.stop(number, error);
                self.reset_rail(index, None);
            }
            _ => self.reset_rail(index, Some(error)),
        }
    }

    /// Destroys a rail's queue pair, has the peer do the same, and takes back what was in flight on it.
    pub(super) fn reset_rail(&mut self, index: usize, failure: Option<Error>) {
        let chunks = self.rails[index].destroy(failure.clone());
        self.rails[index].tell(&mut self.control, RailNews::Destroyed(failure));
        self.take_back(chunks);
    }

    fn take_back(&mut self, chunks: Vec<Chunk>) {
        for Chunk { number, segments, bytes } in chunks.into_iter().rev() {
            let Some(Requester { phase: Phase::Posting(posting), .. }) = self.requesters.get_mut(&number)
            else {
                continue;
            };
            posting.in_flight -= 1;
            if bytes > 0 {
                posting.unposted.push_front(segments);
                posting.unposted_bytes += bytes;
                self.unposted.push_front(number);
            }
            self.review_posting(number);
        }
    }

    /// Keeps a rail in step with the peer's end of it.
    pub(super) fn follow_rail(&mut self, index: usize, epoch: u64, news: RailNews) {
        let (Some(rail), Some(greeting)) = (self.rails.get_mut(index), &self.greeting) else {
            return self.lose_to_protocol();
        };
        let probe = greeting.scratch.windows[rail.remote_adapter];
        if epoch < rail.epoch {
            return;
        }
        if let RailNews::Destroyed(failure) = news {
            let chunks = rail
                .destroy(failure.map(|error| error.within(format_args!("at the peer {}", self.identity))));
            rail.epoch = epoch;
            // The peer had destroyed its end first, so it needs no answer.
            return self.take_back(chunks);
        }
        let mut chunks = Vec::new();
        if epoch > rail.epoch {
            chunks = rail.destroy(None);
            rail.epoch = epoch - 1;
            rail.reconnect(&self.resources, &mut self.control);
        }
        if let Err(error) = rail.advance(news, &mut self.control, &self.scratch, probe) {
            self.reset_rail(index, Some(error));
        }
        self.take_back(chunks);
    }

    /// When a rail is to be tried again, or the transfers have waited too long. Idle rails are left alone.
    pub(super) fn rail_deadline(&self) -> Option<Instant> {
        let retries = self.rails.iter().filter_map(Rail::retry_at);
        self.has_work_for_rails()
            .then(|| retries.fold(self.progressed_at + self.resources.timeout, Instant::min))
    }

    pub(super) fn tend_rails(&mut self, now: Instant) {
        if !self.has_work_for_rails() {
            return;
        }
        if now >= self.progressed_at + self.resources.timeout {
            let error = self.lack_of_rails();
            let is_posting =
                |(&number, it): (&u64, &Requester)| matches!(it.phase, Phase::Posting(_)).then_some(number);
            for number in Vec::from_iter(self.requesters.iter().filter_map(is_posting)) {
                self.stop(number, error.clone());
                self.abandon(number);
            }
            return self.unposted.clear();
        }
        for rail in
            self.rails.iter_mut().filter(|rail| rail.retry_at().is_some_and(|retry_at| retry_at <= now))
        {
            rail.reconnect(&self.resources, &mut self.control);
        }
    }

    /// Says why no rail carries pages.
    pub(super) fn lack_of_rails(&self) -> Error {
        let context = format!("could not reach the peer {} on any rail", self.identity);
        if let Some(error) = self.rails.iter().find_map(|rail| rail.stats.error.clone()) {
            return error.within(context);
        }
        if !self.rails.is_empty() {
            let message = format!("{context}: nothing completed in {:?}", self.resources.timeout);
            return Error::new(ErrorKind::Timeout, message)
                .with_remedy("check the links with `railgauge doctor`");
        }
        let error = match &self.resources.lack_of_adapters {
            Some(error) => error.clone().within(context),
            None => Error::new(ErrorKind::NoAdapter, format!("{context}: the peer has no RDMA adapter")),
        };
        if self.copier.is_none() {
            return error;
        }
        error.with_remedy(
            "memory from the engine's `allocate`, which the processes of a host share without an adapter",
        )
    }
}
