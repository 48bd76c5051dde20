//! What a new call needs from the other ranks: the links that its schedule uses, and keys to their memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use railgauge_transfer::{
    Gpu, Job, Memory, QueuePairOptions, QueuePairType, RemoteWindow, Result, Transport, Verbs, Watch, Window,
};
use serde::{Deserialize, Serialize};

use super::links::{Endpoint, LinkInfo, LinkOptions, unmatched};
use super::operand::Operand;
use super::spaces::Spares;
use crate::Call;
use crate::executor::{AddressMap, Channel, GpuExecutor, Plan};
use crate::schedule::{Link, Program, Space, Step, phases};

/// A rank's connections, and the memory that its calls share.
pub(super) struct Network {
    /// This field drops first, because a GPU may still be working on the memory of the others.
    pub gpu: Option<Box<GpuExecutor>>,
    pub endpoint: Endpoint,
    /// With a GPU, its proxy has them except while a call is compiled.
    pub channels: Vec<Channel>,
    pub dc_links: usize,
    /// Where each link is among the channels.
    pub index: HashMap<Link, usize>,
    /// A call that needs more connections than this on any rank uses DC.
    pub max_connections: usize,
    spares: Spares,
    /// The peers' windows that are mapped here, keyed by the peer and its id for the window.
    mappings: HashMap<(usize, u64), Weak<Window>>,
}

/// What a rank tells one peer.
#[derive(Default, Serialize, Deserialize)]
struct ConnectionInfo {
    links: Vec<LinkInfo>,
    /// Each starts with the port that it is for.
    windows: Vec<(usize, Space, u64, RemoteWindow)>,
}

impl Network {
    /// All ranks have to call it.
    pub fn new(job: &mut Job, endpoint: Endpoint, max_connections: usize) -> Result<Self> {
        let gpu = match endpoint.layout.memory() {
            Memory::Gpu(ordinal) => {
                Some(Box::new(GpuExecutor::new(job, &endpoint.layout, Gpu::open(ordinal)?)?))
            }
            _ => None,
        };
        Ok(Self {
            gpu,
            endpoint,
            channels: Vec::new(),
            dc_links: 0,
            index: HashMap::new(),
            max_connections,
            spares: Spares::default(),
            mappings: HashMap::new(),
        })
    }

    /// Connects the links that `program` needs, exchanges memory keys, and compiles it. All ranks have to call it.
    pub fn compile(
        &mut self,
        job: &mut Job,
        (call, digest): (&Call, u32),
        program: &mut Program,
        operands: [Operand; 2],
    ) -> Result<Plan> {
        let (own, mut address_map) = self.spares.memory_for(&self.endpoint, call, program, operands)?;
        let mut infos = BTreeMap::<usize, ConnectionInfo>::new();
        let is_far = |link: &Link| self.endpoint.rail_if_far(*link).is_some();
        let far_links = program.links.iter().copied().filter(is_far).count();
        let uses_dc = self.agree_on_dc(job, far_links, self.endpoint.layout.adapters())?;
        // The GPUs of a node have had their links from the start.
        let is_new = |link: &Link| !self.index.contains_key(link) && (is_far(link) || self.gpu.is_none());
        let new_links = program.links.iter().copied().filter(is_new);
        let options = LinkOptions { count: program.links.len(), uses_dc };
        let mut halves = self.endpoint.begin_links(job.watch(), new_links, options, |peer, info| {
            let items = &mut infos.entry(peer).or_default().links;
            // Most peers have one link, and with thousands of peers the vectors' spare capacity adds up.
            items.reserve_exact(1);
            items.push(info);
        })?;
        for &(link, space) in &program.exports {
            let exported = own[space as usize].as_ref().expect("an exposed space has a window");
            let window = self.endpoint.as_exported(exported, link)?;
            let items = &mut infos.entry(link.peer).or_default().windows;
            items.reserve_exact(1);
            items.push((link.port, space, exported.id, window.remote()));
            address_map.exports.push(window);
        }
        for (peer, ConnectionInfo { links, windows }) in job.exchange(infos.into_iter().collect())? {
            report_progress(job.watch())?;
            for info in links {
                let link = Link { peer, port: info.port };
                let half = halves.remove(&link).ok_or_else(|| unmatched(link))?;
                self.add_channel(self.endpoint.finish_link(link, half, info)?);
            }
            for (port, space, id, key) in windows {
                if self.endpoint.layout.are_near(self.endpoint.rank, peer) {
                    address_map.mapped.insert((peer, space), self.map(peer, id, &key)?);
                } else {
                    address_map.keys.insert((Link { peer, port }, space), key);
                }
            }
        }
        if let Some(&link) = halves.keys().next() {
            return Err(unmatched(link));
        }
        self.add_flushes(program, &mut address_map)?;
        let plan = match &mut self.gpu {
            None => Plan::compile(call, &program.steps, &address_map, &mut self.channels, &self.index)?,
            Some(gpu) => {
                let phases = phases(&program.steps, &self.endpoint.layout, self.endpoint.rank);
                let kernel =
                    gpu.compile((call, digest), &phases, &address_map, &mut self.channels, &self.index)?;
                Plan::around(kernel, call, &address_map)?
            }
        };
        self.mappings.retain(|_, mapping| mapping.strong_count() > 0);
        // A queue pair can be reached only once its own end has connected.
        job.barrier()?;
        Ok(plan)
    }

    /// Whether the new links of a call with so many `connections` between nodes go over DC. They do if any rank
    /// has too many, and all adapters have DC and the same MTU. All ranks have to call it, and all get the same answer.
    pub fn agree_on_dc(&self, job: &mut Job, connections: usize, most_per_peer: usize) -> Result<bool> {
        let Endpoint { layout, adapters, .. } = &self.endpoint;
        if layout.ranks().saturating_mul(most_per_peer) <= self.max_connections {
            return Ok(false);
        }
        let mut options = QueuePairOptions::default();
        (options.kind, options.send_depth, options.receive_depth) = (QueuePairType::Dc, 1, 1);
        let most = job.gather(connections)?.into_iter().max();
        if job.broadcast(most)? <= self.max_connections {
            return Ok(false);
        }
        let dc_mtu = |adapter: &Verbs| adapter.queue_pair(&options).ok().map(|_| adapter.limits().datagram);
        let mtus = job.gather(Vec::from_iter(adapters.iter().map(dc_mtu)))?;
        job.broadcast(mtus.first().map(|first| !first.contains(&None) && mtus.iter().all(|it| it == first)))
    }

    fn add_channel(&mut self, channel: Channel) {
        self.index.insert(channel.link, self.channels.len());
        self.dc_links += usize::from(channel.rdma.as_ref().is_some_and(|rdma| rdma.uses_dc()));
        self.channels.push(channel);
    }

    fn add_flushes(&mut self, program: &Program, address_map: &mut AddressMap) -> Result<()> {
        for step in &program.steps {
            if let (&Step::Acquire { link }, Some(gpu)) = (step, &mut self.gpu) {
                let rail = self.endpoint.rail(link);
                address_map
                    .flushes
                    .extend(gpu.flush(rail, &self.endpoint.adapters[rail])?.map(|flush| (rail, flush)));
            }
        }
        Ok(())
    }

    /// Waits for a GPU's calls, and takes the channels back from its proxy.
    pub fn stop_proxy(&mut self) -> Result<()> {
        if let Some(gpu) = &mut self.gpu {
            self.channels = gpu.stop_proxy()?;
        }
        Ok(())
    }

    pub fn start_proxy(&mut self) -> Result<()> {
        self.gpu.as_mut().map_or(Ok(()), |gpu| gpu.start_proxy(std::mem::take(&mut self.channels)))
    }

    fn map(&mut self, peer: usize, id: u64, key: &RemoteWindow) -> Result<Arc<Window>> {
        let mapping = self.mappings.entry((peer, id)).or_default();
        let window = mapping.upgrade().map_or_else(|| self.endpoint.shm.map(key).map(Arc::new), Ok)?;
        *mapping = Arc::downgrade(&window);
        Ok(window)
    }
}

/// Keeps the other ranks from timing out, because thousands of links can take longer to make than the timeout.
pub(super) fn report_progress(watch: &Watch) -> Result<()> {
    watch.note_progress();
    watch.check()
}
