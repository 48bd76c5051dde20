//! What a new call needs from the other ranks: the links that its schedule uses, and keys to their memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use railgauge_transfer::{
    Address, Error, ErrorKind, Job, Memory, QueuePairOptions, RemoteWindow, Result, Shm, Transport,
    Unconnected, Verbs, Watch, Window,
};
use serde::{Deserialize, Serialize};

use super::buffer::{Lendable, Operand};
use crate::executor::{Channel, Mailbox, Plan, RING_LEN, Reach, Ring, Wire, rings_per_link};
use crate::schedule::{Link, Program, Space, Step};
use crate::thresholds::{MANY_CONNECTIONS, SEND_DEPTH, SMALL_SEND_DEPTH};
use crate::{Call, Layout};

/// A rank's connections, and the memory that its calls share.
pub(super) struct Network {
    pub rank: usize,
    pub layout: Layout,
    pub shm: Shm,
    pub channels: Vec<Channel>,
    /// One for each rail.
    pub adapters: Vec<Verbs>,
    index: HashMap<Link, usize>,
    /// For each space, the window that calls use where the caller gives none.
    spares: [Option<Arc<Lendable>>; Space::COUNT],
    /// By the peer and its number for the window.
    mappings: HashMap<(usize, u64), Weak<Window>>,
}

/// What a rank tells one peer. Each item starts with the port that it is for.
#[derive(Default, Serialize, Deserialize)]
struct Offer {
    /// New links: the queue pair if there is one, and the window and number of the inbox.
    links: Vec<(usize, Option<Address>, RemoteWindow, usize)>,
    windows: Vec<(usize, Space, u64, RemoteWindow)>,
}

/// A link that waits for the peer's offer.
struct HalfLink {
    inbox: Ring,
    /// The queue pair, the outbox, and where the adapter finds that.
    far: Option<(Box<Unconnected<Verbs>>, Ring, (Window, usize))>,
}

impl Network {
    pub fn new(rank: usize, layout: Layout, adapters: Vec<Verbs>) -> Result<Self> {
        let shm = match layout.memory() {
            Memory::Gpu(ordinal) => Shm::new().with_gpu(railgauge_transfer::Gpu::open(ordinal)?),
            _ => Shm::new(),
        };
        let (channels, index, spares, mappings) = Default::default();
        Ok(Self { rank, layout, shm, channels, adapters, index, spares, mappings })
    }

    /// Collective.
    pub fn compile(
        &mut self,
        job: &mut Job,
        call: &Call,
        program: &Program,
        operands: [Operand; 2],
    ) -> Result<Plan> {
        let own = self.memory_for(program, operands)?;
        let mut offers = BTreeMap::<usize, Offer>::new();
        let mut halves = self.begin_links(job.watch(), program, &mut offers)?;
        let mut reach = self.own_reach(program, &own, operands)?;
        for &(link, space) in &program.lent {
            let lendable = own[space as usize].as_ref().expect("an exposed space has a window");
            let window = self.as_lent(lendable, link)?;
            let offered = &mut offers.entry(link.peer).or_default().windows;
            offered.reserve_exact(1);
            offered.push((link.port, space, lendable.id, window.remote()));
            reach.lent.push(window);
        }
        for (peer, Offer { links, windows }) in job.exchange(offers.into_iter().collect())? {
            report_progress(job.watch())?;
            for (port, address, window, ring) in links {
                let link = Link { peer, port };
                self.finish_link(
                    link,
                    halves.remove(&link).ok_or_else(|| unmatched(link))?,
                    address,
                    window,
                    ring,
                )?;
            }
            for (port, space, id, key) in windows {
                if self.layout.are_near(self.rank, peer) {
                    reach.mapped.insert((peer, space), self.map(peer, id, &key)?);
                } else {
                    reach.keys.insert((Link { peer, port }, space), key);
                }
            }
        }
        halves.keys().next().map_or(Ok(()), |&link| Err(unmatched(link)))?;
        let plan = Plan::compile(call, &program.steps, &reach, &mut self.channels, &self.index)?;
        self.mappings.retain(|_, mapping| mapping.strong_count() > 0);
        // A queue pair can be reached only once its own end has connected.
        job.barrier()?;
        Ok(plan)
    }

    /// The window of each space, where the steps cannot run on a slice.
    fn memory_for(
        &mut self,
        program: &Program,
        operands: [Operand; 2],
    ) -> Result<[Option<Arc<Lendable>>; Space::COUNT]> {
        let mut own: [_; Space::COUNT] = Default::default();
        for (space, operand) in [Space::Input, Space::Output].into_iter().zip(operands) {
            let is_staged = program.is_exposed[space as usize] || !self.layout.is_on_host();
            own[space as usize] = match operand.buffer {
                Some(buffer) => Some(buffer.lendable.clone()),
                None => self.spare(space, if is_staged { operand.len } else { 0 })?,
            };
        }
        for space in [Space::Scratch, Space::Nic] {
            own[space as usize] = self.spare(space, program.extent[space as usize])?;
        }
        Ok(own)
    }

    /// Older plans keep the window that they have, so it at least doubles.
    fn spare(&mut self, space: Space, len: usize) -> Result<Option<Arc<Lendable>>> {
        let spare = &mut self.spares[space as usize];
        let held = spare.as_ref().map_or(0, |spare| spare.window.len());
        if held < len {
            let len = len.max(2 * held);
            *spare = Some(Lendable::new(match space {
                Space::Nic => self.adapters[self.layout.nic_memory_rail()]
                    .window(len.next_power_of_two(), Memory::Nic)?,
                _ => self.shm.window(len, self.layout.memory())?,
            }));
        }
        Ok(spare.clone().filter(|_| len > 0))
    }

    fn own_reach(
        &self,
        program: &Program,
        own: &[Option<Arc<Lendable>>],
        operands: [Operand; 2],
    ) -> Result<Reach> {
        let mut reach = Reach {
            rank: self.rank,
            longest_message: self.adapters.iter().map(|adapter| adapter.limits().message).min().unwrap_or(1),
            memory: self.layout.memory(),
            ..Reach::default()
        };
        for (side, lendable) in reach.sides.iter_mut().zip(own) {
            side.window = lendable.as_ref().map(|lendable| lendable.window.clone());
        }
        for (side, operand) in reach.sides.iter_mut().zip(operands) {
            side.slice_len = if operand.buffer.is_none() { operand.len } else { 0 };
        }
        for step in &program.steps {
            if let Step::Write { link, from, .. } = step
                && let Some(lendable) = &own[from.space as usize]
            {
                let rail = self.rail(*link);
                reach.sides[from.space as usize].attached.insert(rail, lendable.on(&self.adapters, rail)?);
            }
        }
        Ok(reach)
    }

    /// The window as the peer of `link` reaches it.
    fn as_lent(&self, lendable: &Lendable, link: Link) -> Result<Window> {
        if self.layout.are_near(self.rank, link.peer) {
            return Ok(Window::clone(&lendable.window));
        }
        lendable.on(&self.adapters, self.rail(link))
    }

    fn rail(&self, link: Link) -> usize {
        self.layout.rail(self.rank, link.peer, link.port)
    }

    /// None in shared memory.
    pub fn rail_if_far(&self, link: Link) -> Option<usize> {
        (!self.layout.are_near(self.rank, link.peer)).then(|| self.rail(link))
    }

    fn map(&mut self, peer: usize, id: u64, key: &RemoteWindow) -> Result<Arc<Window>> {
        let mapping = self.mappings.entry((peer, id)).or_default();
        let window = mapping.upgrade().map_or_else(|| self.shm.map(key).map(Arc::new), Ok)?;
        *mapping = Arc::downgrade(&window);
        Ok(window)
    }

    /// Each rail's new links have their rings in one window, so that no ring is locked by several adapters.
    fn begin_links(
        &self,
        watch: &Watch,
        program: &Program,
        offers: &mut BTreeMap<usize, Offer>,
    ) -> Result<BTreeMap<Link, HalfLink>> {
        let mut by_rail = BTreeMap::<_, Vec<Link>>::new();
        for &link in program.links.iter().filter(|link| !self.index.contains_key(link)) {
            by_rail.entry(self.rail_if_far(link)).or_default().push(link);
        }
        let mut options = QueuePairOptions::default();
        (options.send_depth, options.receive_depth) = (SEND_DEPTH, Wire::RECEIVE_DEPTH);
        if program.links.len() > MANY_CONNECTIONS {
            options.send_depth = SMALL_SEND_DEPTH;
        }
        options.watch = watch.clone();
        let mut halves = BTreeMap::new();
        for (rail, links) in by_rail {
            let adapter = rail.map(|rail| &self.adapters[rail]);
            let rings_per_link = rings_per_link(adapter.is_none());
            let window = self.shm.window(links.len() * rings_per_link * RING_LEN, Memory::Host)?;
            let lent = adapter.map_or(Ok(window.clone()), |adapter| adapter.attach(&window))?;
            let ring = |number| Ring::new(&window, number).expect("the window has room for all");
            for (link, inbox) in links.into_iter().zip((0..).step_by(rings_per_link)) {
                report_progress(watch)?;
                let pair = adapter.map(|adapter| adapter.queue_pair(&options)).transpose()?;
                let address = pair.as_ref().map(Unconnected::address);
                let offered = &mut offers.entry(link.peer).or_default().links;
                // Most peers have one link, and with thousands of peers a vector's spare room counts.
                offered.reserve_exact(1);
                offered.push((link.port, address, lent.remote(), inbox));
                let far = pair
                    .map(|pair| (Box::new(pair), ring(inbox + 1), (lent.clone(), (inbox + 1) * RING_LEN)));
                halves.insert(link, HalfLink { inbox: ring(inbox), far });
            }
        }
        Ok(halves)
    }

    fn finish_link(
        &mut self,
        link: Link,
        half: HalfLink,
        address: Option<Address>,
        window: RemoteWindow,
        ring: usize,
    ) -> Result<()> {
        let (outbox, wire) = match half.far.zip(address) {
            Some(((pair, outbox, source), address)) => (
                outbox,
                Some(Box::new(Wire::new(pair.connect(&address)?, source, window.at(ring * RING_LEN))?)),
            ),
            None => (Ring::new(&self.shm.map(&window)?, ring).ok_or_else(|| unmatched(link))?, None),
        };
        self.index.insert(link, self.channels.len());
        let mailbox = Mailbox::new(half.inbox, outbox, wire.is_none());
        self.channels.push(Channel { link, rail: self.rail(link), mailbox, wire });
        Ok(())
    }
}

/// Thousands of links take longer to make than the timeout, for which the other ranks would otherwise wait.
fn report_progress(watch: &Watch) -> Result<()> {
    watch.note_progress();
    watch.check()
}

fn unmatched(Link { peer, port }: Link) -> Error {
    Error::new(
        ErrorKind::Transfer,
        format!("could not connect port {port}: the schedule of rank {peer} does not match"),
    )
}
