//! Giving rows their share of the ceiling, and saying why one is low.

use std::collections::{BTreeMap, HashMap};

use railgauge_transfer::{Error, ErrorKind, Result};

use super::{Bound, Ceiling, crossed, of_row, sharing};
use crate::plan::{Case, Mem, Op, Test};
use crate::results::{Finding, PairRow, Path, Severity, Sharing, human_size};
use crate::site::{Placement, Site, name_ranks};
use crate::stats::Sets;

/// Smaller messages are bound by the message rate of the adapter or the core, which no data sheet gives.
pub const LEAST_JUDGED_BYTES: usize = 64 << 10;
const LOW_PERCENT_OF_LINK: f64 = 85.0;
/// PCIe also carries read requests, descriptors, completions and credits, which its ceiling leaves out.
pub const LOW_PERCENT_OF_PCIE: f64 = 75.0;
/// A payload size of 512 where 256 was assumed is worth 4.5%. Beyond that the ceiling is wrong.
pub const IMPOSSIBLE_PERCENT: f64 = 105.0;
/// Twice what is in flight at 400 Gb/s over a round trip of 10 µs.
const ENOUGH_IN_FLIGHT: usize = 1 << 20;

fn is_judged(case: &Case) -> bool {
    case.test == Test::Bw && case.bytes >= LEAST_JUDGED_BYTES
}

pub fn holds_to_a_share(case: &Case) -> bool {
    case.min_share.is_some() && is_judged(case)
}

/// A threshold that no row is held against would pass any hardware.
pub fn check_threshold<'a>(cases: impl Iterator<Item = &'a Case>) -> Result<()> {
    let mut held = cases.filter(|case| case.min_share.is_some()).peekable();
    if held.peek().is_none() || held.any(is_judged) {
        return Ok(());
    }
    let least = human_size(LEAST_JUDGED_BYTES);
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!("could not apply --min-share: it is for bw rows of {least} and more, and there is none"),
    ))
}

#[derive(Clone, Copy, PartialEq)]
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
struct Shortfall {
    cause: Cause,
    rows: usize,
    lowest_percent: f64,
    lowest: Finding,
}

pub struct Judge<'a> {
    site: &'a Site,
    shortfalls: Vec<Shortfall>,
}

impl<'a> Judge<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, shortfalls: Vec::new() }
    }

    /// Fills in the row's ceiling. Its warning, if it is low, waits for [`finish`](Self::finish).
    pub fn assess(&mut self, case: &Case, placement: &Placement, row: &mut PairRow) -> Vec<Finding> {
        if case.test != Test::Bw {
            return Vec::new();
        }
        row.ceiling_by = Some(Bound::Unknown);
        let threshold = case.min_share.filter(|_| is_judged(case));
        let mut findings = Vec::new();
        let of_pairs = match self.believable_ceilings(case, row, &mut findings) {
            Ok(ceilings) => ceilings,
            Err(why) => {
                let message = format!("--min-share cannot be met, because no ceiling is known: {why}");
                let remedy =
                    "ranks on two nodes with real adapters; or leave --min-share out, and use --min-gbit";
                findings.extend(threshold.map(|_| Finding::new(Severity::Error, message).remedy(remedy)));
                return findings;
            }
        };
        let ceiling = sharing::total(of_pairs.iter().copied());
        let percent = 100.0 * row.gbit_per_s / ceiling.gbit_per_s;
        (row.ceiling_gbit_per_s, row.ceiling_percent) = (Some(ceiling.gbit_per_s), Some(percent));
        row.ceiling_by = Some(ceiling.by);
        if !is_judged(case) {
            return findings;
        }
        findings.extend(self.lowered(case, ceiling));
        let (rate, ceiling, peers) = self.weakest(row, &of_pairs);
        let percent = 100.0 * rate / ceiling.gbit_per_s;
        let (cause, shown) = (self.cause(case, placement, row), (percent * 10.0).floor() / 10.0);
        let among = if case.pairs > 1 || self.site.path == Path::InterNode {
            let first =
                self.site.pairs.iter().find(|pair| peers.contains(&pair[0])).expect("a group has a pair");
            format!(
                " between {}, from {},",
                name_ranks(&peers, &self.site.facts),
                self.site.name_pair(if case.op == Op::Read { [first[1], first[0]] } else { *first })
            )
        } else {
            String::new()
        };
        let (most, limit) = (ceiling.gbit_per_s, self.name(ceiling));
        let message = format!(
            "{case}{among} reached {rate:.2} Gb/s, {shown}% of the {most:.2} Gb/s that {limit} allows"
        );
        let low = if ceiling.by == Bound::Pcie { LOW_PERCENT_OF_PCIE } else { LOW_PERCENT_OF_LINK };
        if let Some(least) = threshold.filter(|&least| percent < least) {
            let message = format!("{message}, and --min-share is {least}. Likely cause: {}", cause.why);
            findings.push(Finding::new(Severity::Error, message).on(peers).remedy(cause.remedy));
        } else if percent < low && threshold.is_none() {
            self.note(cause, percent, Finding::new(Severity::Warning, message).on(peers));
        }
        findings
    }

    /// Each pair's ceiling. A row that is faster than its PCIe allows has shown that link to be made up, as a
    /// virtual machine's is, and so the ports' links alone bound it.
    fn believable_ceilings(
        &self,
        case: &Case,
        row: &PairRow,
        findings: &mut Vec<Finding>,
    ) -> Result<Vec<Ceiling>, &'static str> {
        for counts_pcie in [true, false] {
            let ceilings = of_row(self.site, case, row.mtu.unwrap_or_default(), counts_pcie)?;
            let is_beaten =
                |(rate, ceiling, _): &Group| 100.0 * rate / ceiling.gbit_per_s > IMPOSSIBLE_PERCENT;
            let Some((_, beaten, _)) = self.groups(row, &ceilings).into_iter().find(is_beaten) else {
                return Ok(ceilings);
            };
            let sequel =
                if beaten.by == Bound::Pcie { "are compared with the link" } else { "have no ceiling" };
            let message = format!("rows that are faster than {} allows {sequel}", self.name(beaten));
            let remedy = "look for bonded ports, or a virtual machine that shows made-up hardware";
            findings.push(Finding::new(Severity::Warning, message).on([beaten.rank]).remedy(remedy));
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
        let pairs = &self.site.pairs[..ceilings.len()];
        let (mut sets, mut firsts, mut rates) =
            (Sets::new(pairs.len()), HashMap::new(), HashMap::<_, f64>::new());
        for (index, rank) in pairs.iter().enumerate().flat_map(|(index, pair)| pair.map(|rank| (index, rank)))
        {
            sets.join([index, *firsts.entry(self.site.port_of(rank)).or_insert(index)]);
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        sets.labels()
            .into_iter()
            .enumerate()
            .for_each(|(index, label)| groups.entry(label).or_default().push(index));
        row.streams.iter().for_each(|stream| *rates.entry(stream.peers[0]).or_default() += stream.gbit_per_s);
        let figures = |group: &Vec<usize>| {
            let mut ranks = Vec::from_iter(group.iter().flat_map(|&index| pairs[index]));
            ranks.sort_unstable();
            let own = ranks.iter().filter_map(|rank| rates.get(rank)).sum::<f64>();
            (own.min(row.gbit_per_s), sharing::total(group.iter().map(|&index| ceilings[index])), ranks)
        };
        groups.values().map(figures).collect()
    }

    fn note(&mut self, cause: Cause, percent: f64, finding: Finding) {
        let Some(known) = self.shortfalls.iter_mut().find(|known| known.cause == cause) else {
            return self.shortfalls.push(Shortfall {
                cause,
                rows: 1,
                lowest_percent: percent,
                lowest: finding,
            });
        };
        known.rows += 1;
        if percent < known.lowest_percent {
            (known.lowest_percent, known.lowest) = (percent, finding);
        }
    }

    /// One warning for each cause. `counted` is what the ports' counters showed meanwhile.
    pub fn finish(self, counted: &[Finding]) -> Vec<Finding> {
        let warning = |Shortfall { cause, rows, lowest, .. }| {
            let is_counted = |rank: &usize| {
                let mut troubled = counted.iter().flat_map(|finding| &finding.ranks);
                troubled.any(|&other| self.site.port_of(other) == self.site.port_of(*rank))
            };
            let cause =
                if cause == UNEXPLAINED && lowest.ranks.iter().any(is_counted) { COUNTED } else { cause };
            let others = if rows > 1 { format!(", the lowest of {rows} low rows") } else { String::new() };
            let message = format!("{}{others}. Likely cause: {}", lowest.message, cause.why);
            Finding { message, ..lowest }.remedy(cause.remedy)
        };
        self.shortfalls.into_iter().map(warning).collect()
    }

    fn name(&self, ceiling: Ceiling) -> String {
        let part = if ceiling.by == Bound::Pcie { "PCIe" } else { "the link" };
        format!("{part} of {}", self.site.name_port(ceiling.rank))
    }

    /// A fault that lowers the ceiling itself would otherwise hide behind a high share.
    fn lowered(&self, case: &Case, ceiling: Ceiling) -> Option<Finding> {
        let (offer, name) = (&self.site.adapters[ceiling.rank], self.name(ceiling));
        let (message, remedy) = if ceiling.by == Bound::Pcie {
            let (_, mem) = self.site.ends(case).find(|(rank, _)| *rank == ceiling.rank)?;
            let (hop, missed) = crossed(offer, mem).iter().find_map(|hop| Some((hop, hop.missed()?)))?;
            (
                format!("{name} runs at {} in place of {missed}, which lowers the ceiling", hop.current),
                "reseat the card and its riser; `railgauge doctor`",
            )
        } else {
            let peer = self.site.pairs.iter().find(|pair| pair.contains(&ceiling.rank))?;
            let ours = offer.wire.as_ref()?;
            let mut wires = peer.iter().filter_map(|&rank| self.site.adapters[rank].wire.as_ref());
            let faster = wires.find(|wire| wire.nominal_gbit_per_s > ours.nominal_gbit_per_s)?;
            (
                format!("{name} runs at {ours} and its peer's at {faster}, which lowers the ceiling"),
                "check its cable and its switch port; `railgauge doctor`",
            )
        };
        Some(Finding::new(Severity::Warning, message).on([ceiling.rank]).remedy(remedy))
    }

    fn cause(&self, case: &Case, placement: &Placement, row: &PairRow) -> Cause {
        let in_flight = (row.depth * row.qps * row.threads).saturating_mul(row.bytes);
        let (why, remedy) = if row.seconds < 0.001 {
            ("a row so short that its start and its end show", "more --iters, or none")
        } else if in_flight < ENOUGH_IN_FLIGHT || row.depth * row.qps * row.threads == 1 {
            ("too little in flight to keep the link busy", "a higher --depth, or none")
        } else if row.lost.is_some_and(|lost| lost > 0) {
            ("lost messages", "--qp-type rc; on RoCE, flow control")
        } else if case.is_staged() {
            ("the copies through host memory", "--mem gpu")
        } else if row.sharing == Some(Sharing::Cpu) {
            ("busy threads that share a CPU", "a CPU for each thread")
        } else if case.mem.contains(&Mem::Gpu) {
            (
                "the path between GPU and adapter",
                "`railgauge doctor` as root, for ACS and the IOMMU; `railgauge gpu matrix`, for a nearer adapter",
            )
        } else if !placement.far_ranks.is_empty() {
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
