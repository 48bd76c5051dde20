//! Transfers within a host.
//!
//! The process that owns the destination makes the copy. A writer that copied could be stopped in the middle, and
//! nothing could keep it from going on after a cancellation. The copy counts only once the source's owner has confirmed
//! that it had not cancelled.

use std::collections::VecDeque;
use std::time::Instant;

use super::{End, Link, Question};
use crate::engine::control::{Greeting, Message, Reach};
use crate::engine::pages::{RemotePages, Segment};
use crate::engine::region::RemoteRegion;
use crate::engine::resources::{MARK_LEN, Resources};
use crate::engine::{Pages, PathStats, Region};
use crate::memory::{Mapping, Storage};
use crate::shm::PeerMemory;
use crate::{Memory, Result};

/// The bytes that are copied under the engine's lock at a time.
const BYTES_PER_TURN: usize = 2 << 20;

impl Reach {
    /// Whether the owner of `to` can copy all of `from`.
    pub fn covers(self, from: &RemotePages, to: &RemotePages) -> bool {
        let reads_private = self.private_memory && to.regions.iter().all(|region| region.gpu.is_none());
        let reaches = |region: &RemoteRegion| {
            (self.shared_memory && region.shared.is_some()) || (reads_private && region.gpu.is_none())
        };
        from.regions.iter().all(reaches)
    }
}

pub(super) struct Copier {
    memory: PeerMemory,
    reach: Reach,
    jobs: VecDeque<Job>,
    bytes: u64,
}

struct Job {
    end: End,
    from: Vec<RemoteRegion>,
    segments: std::vec::IntoIter<Segment>,
    started_at: Instant,
}

impl Copier {
    /// Tries both ways of reading the peer's mark. The user, the container or Yama may each rule one out.
    pub fn probe(resources: &Resources, greeting: &Greeting) -> Option<Self> {
        let process = greeting.process.as_ref().filter(|process| process.machine == resources.machine)?;
        if !resources.uses_shared_memory {
            return None;
        }
        let mut memory = PeerMemory::of_process(process.id);
        let finds_mark = |read: &mut dyn FnMut(&Storage) -> Result<()>| -> Result<bool> {
            let landing =
                Storage::in_pages(Mapping::private(MARK_LEN, Memory::Host)?, MARK_LEN, Memory::Host)?;
            let mut found = [0; MARK_LEN];
            read(&landing)?;
            landing.read(0, &mut found)?;
            Ok(found == process.mark)
        };
        let RemoteRegion { address, shared, .. } = greeting.scratch;
        let shared = shared?;
        // SAFETY: the landing is new host memory, so the copy is over when the call returns.
        let shared_memory = finds_mark(&mut |to| unsafe { memory.read_shared(&shared, 0, to, 0..MARK_LEN) });
        // SAFETY: as above.
        let private_memory = finds_mark(&mut |to| unsafe { memory.read_private(address, to, 0..MARK_LEN) });
        let reach = Reach {
            shared_memory: shared_memory.unwrap_or(false),
            private_memory: private_memory.unwrap_or(false),
        };
        (reach != Reach::default()).then_some(Self { memory, reach, jobs: VecDeque::new(), bytes: 0 })
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }

    pub fn stats(&self) -> PathStats {
        PathStats { ports: None, bytes: self.bytes, is_up: true, failures: 0, error: None }
    }

    pub fn start(&mut self, end: End, from: Vec<RemoteRegion>, segments: Vec<Segment>) {
        self.jobs.push_back(Job { end, from, segments: segments.into_iter(), started_at: Instant::now() });
    }

    pub fn busy_since(&self) -> Option<Instant> {
        self.jobs.front().map(|job| job.started_at)
    }

    pub fn sweep(&mut self) {
        self.memory.sweep();
    }

    /// Copies a part of the oldest job into `to`, and returns whether that was the last.
    fn copy_into(&mut self, to: &Pages) -> Result<bool> {
        let Self { memory, reach, jobs, bytes } = self;
        let job = jobs.front_mut().expect("the caller found it");
        let goal = *bytes + BYTES_PER_TURN as u64;
        let mut outcome = Ok(());
        while outcome.is_ok()
            && *bytes < goal
            && let Some(segment) = job.segments.next()
        {
            let region = &to.regions[segment.local_region];
            outcome = copy(memory, *reach, &job.from[segment.remote_region], region, &segment);
            *bytes += segment.len as u64;
        }
        memory.finish().and(outcome).map(|()| job.segments.len() == 0)
    }
}

fn copy(
    memory: &mut PeerMemory,
    reach: Reach,
    from: &RemoteRegion,
    to: &Region,
    segment: &Segment,
) -> Result<()> {
    let address = from.address.wrapping_add(segment.remote_offset as u64);
    // SAFETY: only writable regions are expected or read into, and the caller finishes the copy before it lets go of
    // them. A GPU's address is no valid one for the kernel, which then refuses it.
    unsafe {
        match from.shared.filter(|_| reach.shared_memory) {
            Some(shared) => memory.read_shared(&shared, segment.remote_offset, to.storage(), segment.local()),
            None => memory.read_private(address, to.storage(), segment.local()),
        }
    }
}

impl Link {
    pub(super) fn copy_some(&mut self) {
        let Some(copier) = &mut self.copier else { return };
        let Some(end) = copier.jobs.front().map(|job| job.end) else { return };
        let to = match end {
            End::Requester(number) => &self.requesters[&number].pages,
            End::Responder(number) => &self.responders[&number].pages,
        };
        let outcome = match copier.copy_into(to) {
            Ok(false) => return,
            ended => ended.map(drop),
        };
        copier.jobs.pop_front();
        match (end, outcome) {
            (End::Responder(number), outcome) => self.control.send(&Message::Fetched { number, outcome }),
            (End::Requester(number), Ok(())) => self.ask(Question::WasRevoked(number)),
            (End::Requester(number), failure) => self.finish_copy(number, failure),
        }
    }

    pub(super) fn stop_copying(&mut self, end: End) {
        if let Some(copier) = &mut self.copier {
            copier.jobs.retain(|job| job.end != end);
        }
    }
}
