//! Giving rows their share of the ceiling, and saying why one is low.

use std::collections::{BTreeMap, HashMap};

use super::{Case, PairRow, PlannedRow};
use crate::analysis::Sets;
use crate::analysis::ceiling::{
    self, Bound, Ceiling, IMPOSSIBLE_PERCENT, LOW_PERCENT_OF_LINK, LOW_PERCENT_OF_PCIE, MIN_ASSESSED_BYTES,
    Message, crossed,
};
use crate::measure::gpu_posting::WARP;
use crate::model::{Finding, Mem, Op, Path, Sharing, Test};
use crate::topology::{CpuAssignment, Topology, name_ranks};

/// This is twice the bandwidth-delay product of 400 Gb/s and a round trip of 10 µs.
const ENOUGH_IN_FLIGHT: usize = 1 << 20;

fn is_assessed(case: &Case) -> bool {
    case.test == Test::Bw && case.bytes >= MIN_ASSESSED_BYTES
}

pub fn has_min_share(case: &Case) -> bool {
    case.min_share.is_some() && is_assessed(case)
}

/// The error of a `--min-share` whose row has no ceiling, for this reason.
pub fn untested(why: &str) -> Finding {
    let message = format!("--min-share cannot be met, because no ceiling is known: {why}");
    let remedy = "ranks on two nodes with real adapters; or leave --min-share out, and use --min-gbit";
    Finding::error("threshold-untested", message).remedy(remedy)
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Cause {
    why: &'static str,
    remedy: &'static str,
}

const UNEXPLAINED: Cause = Cause {
    why: "a limit in the fabric or the host, since the row's settings explain nothing",
    remedy: "`railgauge doctor` on both nodes; `railgauge scan`, to tell a node from the fabric",
};
const COUNTED: Cause = Cause {
    why: "the errors or congestion that the ports counted",
    remedy: "the remedies of the counters' findings",
};

/// Some pairs' rate, their ceiling and their ranks.
type Group = (f64, Ceiling, Vec<usize>);

/// The low rows that have one cause.
#[derive(Debug)]
struct Shortfall {
    cause: Cause,
    rows: usize,
    lowest_percent: f64,
    lowest: Finding,
}

#[derive(Debug, Default)]
pub struct CeilingCheck {
    shortfalls: Vec<Shortfall>,
}

/// One row's pairs, on their hardware.
struct Hardware<'a> {
    topology: &'a Topology,
    planned: &'a PlannedRow,
    pairs: Vec<[usize; 2]>,
}

impl CeilingCheck {
    /// Fills in the row's ceiling. Its warning, if it is low, waits for [`finish`](Self::finish).
    pub fn assess(&mut self, topology: &Topology, planned: &PlannedRow, row: &mut PairRow) -> Vec<Finding> {
        let case = &planned.case;
        let hardware = Hardware { topology, planned, pairs: planned.pairs(topology) };
        if case.test != Test::Bw {
            return Vec::new();
        }
        row.ceiling_by = Some(Bound::Unknown);
        let threshold = case.min_share.filter(|_| is_assessed(case));
        let mut findings = Vec::new();
        let of_pairs = match hardware.ceilings(row, &mut findings) {
            Ok(ceilings) => ceilings,
            Err(why) => {
                findings.extend(threshold.map(|_| untested(why)));
                return findings;
            }
        };
        let ceiling = ceiling::total(of_pairs.iter().copied());
        let percent = 100.0 * row.gbit_per_s / ceiling.gbit_per_s;
        (row.ceiling_gbit_per_s, row.ceiling_percent) = (Some(ceiling.gbit_per_s), Some(percent));
        row.ceiling_by = Some(ceiling.by);
        if !is_assessed(case) {
            return findings;
        }
        findings.extend(hardware.lowered(ceiling));
        let (rate, ceiling, peers) = hardware.weakest(row, &of_pairs);
        let percent = 100.0 * rate / ceiling.gbit_per_s;
        let (cause, shown) =
            (hardware.cause(case, &planned.cpus(topology), row), (percent * 10.0).floor() / 10.0);
        let among = if case.pairs > 1 || topology.path == Path::InterNode {
            let first =
                hardware.pairs.iter().find(|pair| peers.contains(&pair[0])).expect("a group has a pair");
            let pair = topology.name_pair(if case.op == Op::Read { [first[1], first[0]] } else { *first });
            format!(" between {}, from {pair},", name_ranks(&peers, &topology.hosts))
        } else {
            String::new()
        };
        let (most, limit) = (ceiling.gbit_per_s, hardware.name(ceiling));
        let message = format!(
            "{case}{among} reached {rate:.2} Gb/s, {shown}% of the {most:.2} Gb/s that {limit} allows"
        );
        let low = if ceiling.by == Bound::Pcie { LOW_PERCENT_OF_PCIE } else { LOW_PERCENT_OF_LINK };
        if let Some(least) = threshold.filter(|&least| percent < least) {
            let message = format!("{message}, and --min-share is {least}. Likely cause: {}", cause.why);
            let finding = Finding::error("below-min-share", message).blaming(topology.parts(&peers));
            findings.push(finding.on(peers).remedy(cause.remedy));
        } else if percent < low && threshold.is_none() {
            // A rate that the row's own settings explain is no evidence against the hardware.
            let parts = if cause == UNEXPLAINED { topology.parts(&peers) } else { Vec::new() };
            let finding = Finding::warning("below-ceiling", message).on(peers).blaming(parts);
            self.add_shortfall(cause, percent, finding);
        }
        findings
    }

    fn add_shortfall(&mut self, cause: Cause, percent: f64, finding: Finding) {
        let Some(known) = self.shortfalls.iter_mut().find(|known| known.cause == cause) else {
            let shortfall = Shortfall { cause, rows: 1, lowest_percent: percent, lowest: finding };
            return self.shortfalls.push(shortfall);
        };
        known.rows += 1;
        if percent < known.lowest_percent {
            (known.lowest_percent, known.lowest) = (percent, finding);
        }
    }

    /// Returns one warning for each cause. `counted` has the findings of the ports' counters.
    pub fn finish(&mut self, topology: &Topology, counted: &[Finding]) -> Vec<Finding> {
        let warning = |Shortfall { cause, rows, lowest, .. }| {
            let is_counted = |rank: &usize| {
                let mut troubled = counted.iter().flat_map(|finding| &finding.ranks);
                troubled.any(|&other| topology.port_of(other) == topology.port_of(*rank))
            };
            let cause =
                if cause == UNEXPLAINED && lowest.ranks.iter().any(is_counted) { COUNTED } else { cause };
            let others = if rows > 1 { format!(", the lowest of {rows} low rows") } else { String::new() };
            let message = format!("{}{others}. Likely cause: {}", lowest.message, cause.why);
            Finding { message, ..lowest }.remedy(cause.remedy)
        };
        self.shortfalls.drain(..).map(warning).collect()
    }
}

impl Hardware<'_> {
    /// Each pair's ceiling. A row that is faster than its PCIe allows has shown that link to be made up, as a
    /// virtual machine's is, and so the ports' links alone bound it.
    fn ceilings(&self, row: &PairRow, findings: &mut Vec<Finding>) -> Result<Vec<Ceiling>, &'static str> {
        let Self { topology, planned, pairs } = self;
        let case @ Case { op, qp_type, bytes, mem, .. } = planned.case;
        let message = Message { op, qp_type, bytes, mtu: row.mtu.unwrap_or_default() };
        for counts_pcie in [true, false] {
            let ceilings =
                ceiling::of_pairs(topology, pairs, message, mem, case.is_both_ways(), counts_pcie)?;
            let is_beaten =
                |(rate, ceiling, _): &Group| 100.0 * rate / ceiling.gbit_per_s > IMPOSSIBLE_PERCENT;
            let Some((_, beaten, _)) = self.groups(row, &ceilings).into_iter().find(is_beaten) else {
                return Ok(ceilings);
            };
            let sequel =
                if beaten.by == Bound::Pcie { "are compared with the link" } else { "have no ceiling" };
            let message = format!("rows that are faster than {} allows {sequel}", self.name(beaten));
            let remedy = "look for bonded ports, or a virtual machine that shows made-up hardware";
            findings.push(Finding::warning("above-ceiling", message).on([beaten.rank]).remedy(remedy));
        }
        Err("the row is faster than the rate that its link states")
    }

    /// The pairs with the lowest share, which a total would hide.
    fn weakest(&self, row: &PairRow, ceilings: &[Ceiling]) -> Group {
        let share = |(rate, ceiling, _): &Group| rate / ceiling.gbit_per_s;
        let groups = self.groups(row, ceilings).into_iter();
        groups.min_by(|a, b| share(a).total_cmp(&share(b))).expect("a row has a pair")
    }

    /// Pairs that share a port count together, since an adapter need not divide it evenly.
    fn groups(&self, row: &PairRow, ceilings: &[Ceiling]) -> Vec<Group> {
        let pairs = &self.pairs;
        let (mut sets, mut firsts, mut rates) =
            (Sets::new(pairs.len()), HashMap::new(), HashMap::<_, f64>::new());
        for (index, rank) in pairs.iter().enumerate().flat_map(|(index, pair)| pair.map(|rank| (index, rank)))
        {
            sets.join([index, *firsts.entry(self.topology.port_of(rank)).or_insert(index)]);
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, label) in sets.labels().into_iter().enumerate() {
            groups.entry(label).or_default().push(index);
        }
        row.streams.iter().for_each(|stream| *rates.entry(stream.peers[0]).or_default() += stream.gbit_per_s);
        let figures = |group: &Vec<usize>| {
            let mut ranks = Vec::from_iter(group.iter().flat_map(|&index| pairs[index]));
            ranks.sort_unstable();
            let own = ranks.iter().filter_map(|rank| rates.get(rank)).sum::<f64>();
            (own.min(row.gbit_per_s), ceiling::total(group.iter().map(|&index| ceilings[index])), ranks)
        };
        groups.values().map(figures).collect()
    }

    fn name(&self, ceiling: Ceiling) -> String {
        let part = if ceiling.by == Bound::Pcie { "PCIe" } else { "the link" };
        format!("{part} of {}", self.topology.name_port(ceiling.rank))
    }

    /// A fault that lowers the ceiling itself would otherwise hide behind a high share.
    fn lowered(&self, ceiling: Ceiling) -> Option<Finding> {
        let (adapter, name) = (&self.topology.adapters[ceiling.rank], self.name(ceiling));
        let (rates, remedy) = if ceiling.by == Bound::Pcie {
            let (_, mem) = self.planned.ends(self.topology).find(|(rank, _)| *rank == ceiling.rank)?;
            let (hop, missed) = crossed(adapter, mem).iter().find_map(|hop| Some((hop, hop.missed()?)))?;
            (
                format!("{} in place of {missed}", hop.current),
                "reseat the card and its riser; `railgauge doctor`",
            )
        } else {
            let peer = self.pairs.iter().find(|pair| pair.contains(&ceiling.rank))?;
            let ours = adapter.wire.as_ref()?;
            let mut wires = peer.iter().filter_map(|&rank| self.topology.adapters[rank].wire.as_ref());
            let faster = wires.find(|wire| wire.nominal_gbit_per_s > ours.nominal_gbit_per_s)?;
            (
                format!("{ours} and its peer's at {faster}"),
                "check its cable and its switch port; `railgauge doctor`",
            )
        };
        let message = format!("{name} runs at {rates}, which lowers the ceiling");
        let parts = self.topology.parts(&[ceiling.rank]);
        Some(Finding::warning("ceiling-lowered", message).on([ceiling.rank]).blaming(parts).remedy(remedy))
    }

    fn cause(&self, case: &Case, assignment: &CpuAssignment, row: &PairRow) -> Cause {
        let messages = row.depth * row.qps * case.threads;
        let (why, remedy) = if row.seconds < 0.001 {
            ("a row so short that its start and its end show", "more --iters, or none")
        } else if messages.saturating_mul(row.bytes) < ENOUGH_IN_FLIGHT || messages == 1 {
            ("too little in flight to keep the link busy", "a higher --depth, or none")
        } else if row.lost.is_some_and(|lost| lost > 0) {
            ("lost messages", "--qp-type rc; on RoCE, flow control")
        } else if case.is_staged() {
            ("the copies through host memory", "--mem gpu")
        } else if case.is_posted_by_gpu() && case.gpu_threads < WARP {
            ("too few of the GPU's threads to keep the queue full", "--threads 32")
        } else if case.is_posted_by_gpu() {
            (
                "the GPU's posting, unless the CPU's is as slow",
                "--post direct,gpu, to compare them; more --qps",
            )
        } else if row.sharing == Some(Sharing::Cpu) {
            ("busy threads that share a CPU", "a CPU for each thread")
        } else if case.mem.contains(&Mem::Gpu) {
            (
                "the path between GPU and adapter",
                "`railgauge doctor` as root, for ACS and the IOMMU; `railgauge gpu matrix`, for a nearer adapter",
            )
        } else if !assignment.far_ranks.is_empty() {
            ("buffers on another socket than the adapter", "bind each rank near its adapter, or not at all")
        } else if case.op == Op::Read && case.qps * case.threads == 1 {
            (
                "the adapter's limit on reads in flight on one queue pair, unless writes are slow too",
                "--qps 4",
            )
        } else {
            return UNEXPLAINED;
        };
        Cause { why, remedy }
    }
}
