//! From a program to a plan: addresses are worked out and checked, batches are built, and copies are fused.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use railgauge_transfer::{Error, ErrorKind, Memory, RemoteWindow, Result, Window};

use super::{Channel, Flush, KernelCall, Op, Plan, Pointer, Work};
use crate::Call;
use crate::reduce::kernel;
use crate::schedule::{Address, Link, Opcode, Place, Space, Span, Step};
use crate::thresholds::{FUSE_FROM, MAX_CACHED_LEN, MAX_EAGER_LEN, UNCACHED_LEN};

/// The memory behind one of this rank's spaces.
#[derive(Clone, Default)]
pub(crate) struct SpaceMemory {
    /// This is `None` if the steps run directly on the caller's slice.
    pub window: Option<Arc<Window>>,
    /// The window's registration with each adapter that writes from it.
    pub attached: HashMap<usize, Window>,
    /// The bytes that the call reaches through the caller's pointer. If there is a window too, they are staged.
    pub slice_len: usize,
}

/// All the memory that one call can reach.
#[derive(Default)]
pub(crate) struct AddressMap {
    pub rank: usize,
    pub spaces: [SpaceMemory; Space::COUNT],
    /// If the input is staged from the caller's output, where it starts there.
    pub input_in_output: Option<usize>,
    pub mapped: HashMap<(usize, Space), Arc<Window>>,
    /// The windows that peers have been given keys to.
    pub exports: Vec<Window>,
    pub keys: HashMap<(Link, Space), RemoteWindow>,
    pub max_message_len: usize,
    pub memory: Memory,
    /// For each rail whose writes the GPU does not order by itself, its flush.
    pub flushes: HashMap<usize, Arc<Flush>>,
}

impl AddressMap {
    fn pointer(&self, Address { rank, place }: Address, len: usize) -> Result<Pointer> {
        let in_window = |window: &Window| (window_start(window), window.len());
        let space_memory = &self.spaces[place.space as usize];
        let (start, room) = match &space_memory.window {
            _ if place.space == Space::Nic => return Err(out_of_reach(place)),
            _ if rank != self.rank => {
                in_window(self.mapped.get(&(rank, place.space)).ok_or_else(|| out_of_reach(place))?)
            }
            Some(window) => in_window(window),
            None => (slice_start(place.space), space_memory.slice_len),
        };
        if place.offset + len > room {
            return Err(out_of_reach(place));
        }
        Ok(Pointer { offset: start.offset + place.offset, ..start })
    }

    /// Where a kernel finds `len` bytes. In GPU memory every space has a window.
    pub(super) fn device_address(&self, address: Address, len: usize) -> Result<u64> {
        self.pointer(address, len).map(|pointer| pointer.offset as u64)
    }
}

impl Plan {
    /// Compiles `steps` into a plan. `index` says where each link is among `channels`.
    pub fn compile(
        call: &Call,
        steps: &[Step],
        address_map: &AddressMap,
        channels: &mut [Channel],
        index: &HashMap<Link, usize>,
    ) -> Result<Self> {
        let mut compiler = Compiler { plan: Self::holding(call, address_map), address_map, channels, index };
        compiler.between_stagings(call, |compiler| compiler.add_all(steps)).map(|()| compiler.plan)
    }

    /// The plan of a call in GPU memory, whose steps `kernel` runs.
    pub fn around(kernel: KernelCall, call: &Call, address_map: &AddressMap) -> Result<Self> {
        let plan = Self { kernel: Some(Box::new(kernel)), ..Self::holding(call, address_map) };
        let mut compiler = Compiler { plan, address_map, channels: &mut [], index: &HashMap::new() };
        let launch = |compiler: &mut Compiler| {
            compiler.plan.ops.extend([Op::Launch, Op::AwaitKernel]);
            Ok(())
        };
        compiler.between_stagings(call, launch).map(|()| compiler.plan)
    }

    /// Some `steps` of such a call, which the proxy runs.
    pub(super) fn segment(
        steps: &[Step],
        address_map: &AddressMap,
        channels: &mut [Channel],
        index: &HashMap<Link, usize>,
    ) -> Result<Self> {
        let mut compiler = Compiler { plan: Self::default(), address_map, channels, index };
        compiler.add_all(steps).map(|()| compiler.plan)
    }

    /// A plan with no ops yet, which keeps all the memory of `address_map`.
    fn holding(call: &Call, address_map: &AddressMap) -> Self {
        Self {
            reduction: call.reduction.map(|(datatype, operator)| kernel(datatype, operator)),
            datatype: call.reduction.map(|(datatype, _)| datatype),
            _mapped: address_map.mapped.values().cloned().collect(),
            own: address_map
                .spaces
                .iter()
                .flat_map(|space_memory| space_memory.window.as_deref())
                .chain(&address_map.exports)
                .cloned()
                .collect(),
            ..Self::default()
        }
    }
}

/// Whether two steps are writes that can be posted as one batch, with one doorbell.
fn are_chained(one: &Step, next: &Step) -> bool {
    matches!((one, next), (Step::Write { link, from, .. }, Step::Write { link: next_link, from: next_from, .. })
        if link == next_link && from.space == next_from.space)
}

struct Compiler<'a> {
    plan: Plan,
    address_map: &'a AddressMap,
    channels: &'a mut [Channel],
    index: &'a HashMap<Link, usize>,
}

impl Compiler<'_> {
    fn between_stagings(&mut self, call: &Call, add: impl FnOnce(&mut Compiler) -> Result<()>) -> Result<()> {
        let is_root = call.collective == crate::Collective::Broadcast && call.root == self.address_map.rank;
        self.stage(if is_root { Space::Output } else { Space::Input }, true);
        add(self)?;
        if !is_root {
            self.stage(Space::Output, false);
        }
        Ok(())
    }

    fn add_all(&mut self, steps: &[Step]) -> Result<()> {
        steps.chunk_by(are_chained).try_for_each(|chain| self.add(chain))
    }

    /// Copies between the caller's slice and the window that stands in for it, if there is one.
    fn stage(&mut self, space: Space, is_inward: bool) {
        if let SpaceMemory { window: Some(window), slice_len: len @ 1.., .. } =
            &self.address_map.spaces[space as usize]
        {
            let slice = match self.address_map.input_in_output {
                Some(offset) if space == Space::Input => Pointer { offset, ..slice_start(Space::Output) },
                _ => slice_start(space),
            };
            let (from, to) =
                if is_inward { (slice, window_start(window)) } else { (window_start(window), slice) };
            let work = Work { from, with: None, to, len: *len };
            if self.address_map.memory.is_in_host() {
                self.push_work(work);
            } else {
                self.plan.ops.push(Op::Stage(work));
            }
        }
    }

    /// Compiles one step, or a chain of writes.
    fn add(&mut self, steps: &[Step]) -> Result<()> {
        let rank = self.address_map.rank;
        let own = |place| Address { rank, place };
        let op = match steps[0] {
            Step::Post { link, ref from } => {
                let (channel, (spans, len)) = (self.index[&link], self.spans(from)?);
                let rdma = self.channels[channel].rdma.as_mut();
                let batch_ids = rdma.map(|rdma| rdma.for_messages_of(len).map(Box::new)).transpose()?;
                Op::Post { channel, spans, len, batch_ids }
            }
            Step::Take { link, ref to, with } => {
                let (spans, len) = self.spans(to)?;
                let with = with.map(|with| self.address_map.pointer(own(with), len)).transpose()?;
                Op::Take { channel: self.index[&link], spans, len, with }
            }
            Step::Acquire { link } => {
                match self.address_map.flushes.get(&self.channels[self.index[&link]].rail) {
                    Some(flush) => Op::Acquire(flush.clone()),
                    None => return Ok(()),
                }
            }
            Step::Copy { from, to, len } if to.place.space == Space::Nic => Op::Load {
                from: self.address_map.pointer(from, len)?,
                window: self.nic()?,
                offset: to.place.offset,
                len,
            },
            Step::Copy { from, to, len } if from.place.space == Space::Nic => Op::Store {
                window: self.nic()?,
                offset: from.place.offset,
                to: self.address_map.pointer(to, len)?,
                len,
            },
            Step::Copy { from, to, len } => return self.add_work(from, None, to, len),
            Step::Reduce { from, with, to, len } => {
                return self.add_work(from, Some(own(with)), own(to), len);
            }
            Step::Divide { place, len, divisor } => {
                let datatype = self.plan.datatype.expect("only a reduction divides");
                Op::Divide { datatype, start: self.address_map.pointer(own(place), len)?, len, divisor }
            }
            Step::Write { link, from, .. } => return self.add_writes(link, from.space, steps),
            Step::Flush { link } => Op::Flush { channel: self.index[&link] },
        };
        self.plan.ops.push(op);
        Ok(())
    }

    fn add_writes(&mut self, link: Link, space: Space, steps: &[Step]) -> Result<()> {
        let (address_map, channel, mut requests) = (self.address_map, self.index[&link], Vec::new());
        for step in steps {
            let &Step::Write { from, to, len, .. } = step else { unreachable!("only writes are chained") };
            let key = address_map.keys.get(&(link, to.space)).ok_or_else(|| out_of_reach(to))?;
            for start in (0..len).step_by(address_map.max_message_len) {
                let end = len.min(start + address_map.max_message_len);
                let source = from.offset + start..from.offset + end;
                requests.push(Opcode::PAYLOAD.request(source, key.at(to.offset + start)));
            }
        }
        let source = &address_map.spaces[space as usize].attached[&self.channels[channel].rail];
        let rdma = self.channels[channel].rdma.as_mut().expect("only an adapter writes");
        for chain in requests.chunks(rdma.max_chain) {
            self.plan.ops.push(Op::Write { channel, batch_id: rdma.build(source.clone(), chain.to_vec())? });
        }
        Ok(())
    }

    fn add_work(&mut self, from: Address, with: Option<Address>, to: Address, len: usize) -> Result<()> {
        let with = with.map(|with| self.address_map.pointer(with, len)).transpose()?;
        let (from, to) = (self.address_map.pointer(from, len)?, self.address_map.pointer(to, len)?);
        self.push_work(Work { from, with, to, len });
        Ok(())
    }

    fn push_work(&mut self, work: Work) {
        let fuses = |earlier: &[Work]| work.len >= FUSE_FROM && can_interleave(earlier, &work);
        let mut works = match self.plan.ops.pop() {
            Some(Op::Work(earlier)) if fuses(&[earlier]) => vec![earlier],
            Some(Op::Fused(earlier)) if fuses(&earlier) => earlier,
            last => {
                // The chunks of a bounced message are short, though the slice that they fill is in no cache.
                let slice_len = self.address_map.spaces[Space::Output as usize].slice_len;
                let fills_large_slice = work.to.base == slice_start(Space::Output).base
                    && work.len >= FUSE_FROM
                    && slice_len >= UNCACHED_LEN / 2;
                let is_chunked = work.len > MAX_CACHED_LEN || fills_large_slice;
                let op = if is_chunked { Op::Fused(vec![work]) } else { Op::Work(work) };
                return self.plan.ops.extend(last.into_iter().chain([op]));
            }
        };
        works.push(work);
        self.plan.ops.push(Op::Fused(works));
    }

    fn spans(&mut self, spans: &[Span]) -> Result<(Range<usize>, usize)> {
        let (first, total) = (self.plan.spans.len(), spans.iter().map(|span| span.len).sum());
        assert!(total <= MAX_EAGER_LEN && (total == 0 || self.address_map.memory.is_in_host()));
        for &Span { place, len } in spans {
            self.plan
                .spans
                .push((self.address_map.pointer(Address { rank: self.address_map.rank, place }, len)?, len));
        }
        Ok((first..self.plan.spans.len(), total))
    }

    fn nic(&self) -> Result<Window> {
        self.address_map.spaces[Space::Nic as usize]
            .window
            .as_deref()
            .cloned()
            .ok_or_else(|| out_of_reach(Space::Nic.at(0)))
    }
}

fn window_start(window: &Window) -> Pointer {
    Pointer { base: 0, offset: window.as_ptr().expose_provenance() }
}

pub(super) fn slice_start(space: Space) -> Pointer {
    Pointer { base: if space == Space::Input { 1 } else { 2 }, offset: 0 }
}

fn out_of_reach(place: Place) -> Error {
    Error::new(ErrorKind::Transfer, format!("could not compile a schedule: {place:?} is out of reach"))
}

impl Work {
    fn ranges(&self) -> impl Iterator<Item = Pointer> + Clone {
        [self.from, self.to].into_iter().chain(self.with)
    }
}

/// Whether `work` can run interleaved with `earlier`, a chunk at a time. That is correct if any two ranges are
/// identical or disjoint. It pays if `work` reads one of the earlier ranges, because that is then fetched once.
fn can_interleave(earlier: &[Work], work: &Work) -> bool {
    // This limit bounds the time to compile, and the streams that the prefetcher has to follow.
    const MAX_FUSED: usize = 16;
    let pairs =
        || earlier.iter().flat_map(Work::ranges).flat_map(|one| work.ranges().map(move |other| (one, other)));
    let are_apart = |one: Pointer, other: Pointer| {
        one.base != other.base || one.offset.abs_diff(other.offset) >= work.len
    };
    earlier.len() < MAX_FUSED
        && earlier[0].len == work.len
        && pairs().any(|(one, other)| one == other && (other == work.from || Some(other) == work.with))
        && pairs().all(|(one, other)| one == other || are_apart(one, other))
}
