//! Which heats can run here, on which layout.

use railgauge_collectives::{Algorithm, Buffers, Layout, Machine, Paths, Tuning};
use railgauge_transfer::{Error, ErrorKind, Result, Watch};

use super::heat::{Case, Entry, Heat};
use super::settings::Benchmark;
use crate::director::Skipped;
use crate::plan::Mem;
use crate::site::{Allocation, Site};

/// Heats that share a communicator and its buffers.
pub struct Session {
    pub mem: Mem,
    pub paths: Paths,
    pub ranks_per_node: Option<usize>,
    pub heats: Vec<Heat>,
}

/// What all of a job's sessions have in common.
pub struct Venue<'a> {
    pub site: &'a Site,
    pub paths: Paths,
    pub ranks_per_node: Option<usize>,
    pub tuning: &'a Tuning,
    pub machine: Machine,
    pub watch: &'a Watch,
}

fn lack(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

impl Venue<'_> {
    /// What `benchmark` leaves once the rows that cannot run are `skipped`.
    pub fn session(&self, benchmark: &Benchmark, skipped: &mut Skipped) -> Result<Session> {
        let (site, ranks) = (self.site, self.site.facts.len());
        // Within a node nothing passes an adapter's memory, so there each rank has to play a node.
        let is_split = benchmark.mem() == Mem::Nic
            && self.ranks_per_node.is_none()
            && site.nodes.iter().all(|&node| node == 0);
        let layout = if is_split { Layout::regular(ranks, 1) } else { Layout::new(&site.nodes) }?
            .with_paths(self.paths);
        let mem = if benchmark.mem() == Mem::Nic { Mem::Host } else { benchmark.mem() };
        let layout = layout.with_memory(mem.memory(Some(0)));
        let ranks_per_node = is_split.then_some(1).or(self.ranks_per_node);
        let mut session = Session { mem, paths: self.paths, ranks_per_node, heats: Vec::new() };
        if let Err(cause) = benchmark.check_memory() {
            skipped.add_held("collectives", lack(cause), benchmark.has_thresholds());
            return Ok(session);
        }
        for mut heat in benchmark.heats() {
            crate::bench::step(self.watch)?;
            if let Some(root) = heat.case.root.filter(|&root| root >= ranks) {
                return Err(Error::new(
                    ErrorKind::InvalidInput,
                    format!("could not broadcast from rank {root}: the last is {}", ranks - 1),
                ));
            }
            let Heat { case, entries, .. } = &mut heat;
            entries.retain(|entry| {
                let name =
                    entry.algorithm.map_or(case.to_string(), |algorithm| format!("{case} by {algorithm}"));
                let skip = |reason| skipped.add_held(name, reason, benchmark.has_thresholds());
                self.fit(&layout, mem, case, entry).map_err(skip).is_ok()
            });
            session.heats.extend((!heat.entries.is_empty()).then_some(heat));
        }
        Ok(session)
    }

    fn fit(&self, layout: &Layout, mem: Mem, case: &Case, entry: &Entry) -> Result<()> {
        case.check_size().map_err(lack)?;
        let (site, ranks, call) = (self.site, layout.ranks(), entry.apply(&case.call(layout.ranks())));
        let on_each = |bytes: usize| {
            (0..ranks).map(move |rank| Allocation { rank, mem, bytes: bytes as u128, count: 1 })
        };
        // Slices that peers have to reach are copied to buffers of the same size.
        let copies = if case.buffers == Buffers::Own { 1 } else { 3 };
        let operands =
            (call.input_len(1, ranks).saturating_add(call.output_len(ranks))).saturating_mul(copies);
        site.check_room(on_each(operands), layout.paths() != Paths::SharedMemory)?;
        let chosen = entry.algorithm.or_else(|| self.tuning.choose(layout, &call, case.buffers));
        let algorithm = chosen.map_or_else(|| self.machine.choose(layout, &call), Ok)?;
        let is_forwarded = algorithm == Algorithm::NicForward;
        site.check_memory(is_forwarded.then_some(Allocation { rank: 0, mem: Mem::Nic, bytes: 0, count: 1 }))?;
        // Rank 0 leads, so it needs the most. Smaller sizes keep their scratch memory, which is as much again.
        let demand = algorithm.demand(&call, layout, 0)?;
        let leaders = (0..ranks).filter(|&rank| is_forwarded && layout.leads(rank));
        let on_nic = leaders.map(|rank| Allocation {
            // All leaders use the rail of rank 0, so those of its host share its adapter.
            rank: if site.facts[rank].machine == site.facts[0].machine { 0 } else { rank },
            mem: Mem::Nic,
            bytes: demand.nic_bytes.next_power_of_two() as u128,
            count: 2,
        });
        let rings = on_each(demand.ring_bytes).map(|allocation| Allocation { mem: Mem::Host, ..allocation });
        site.check_room(
            on_each(operands + 2 * demand.scratch_bytes).chain(rings).chain(on_nic),
            layout.paths() != Paths::SharedMemory,
        )
    }
}
