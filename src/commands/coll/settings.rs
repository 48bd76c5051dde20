//! The settings of a collective benchmark. They are the flags of `coll` and `tune`, and the keys of a suite.

use std::str::FromStr;

use clap::Args;
use railgauge_collectives::{Algorithm, Buffers, Call, Collective, Datatype, Operator};

use super::case::{Case, Comparison, Entry, Timing};
use super::nccl;
use crate::commands::p2p;
use crate::measure::ROUNDS_OF_A_FIXED_COUNT;
use crate::model::{Direction, Mem, StopRule, Test, distinct};
use crate::options::values::{Choices, Counts, Sizes};
use crate::options::{SamplingFlags, chosen, values};
use crate::runner::Given;

const MAX_ROWS: usize = 10_000;

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Collective (a LIST is swept)")]
pub struct Settings {
    /// Algorithms by name, all, auto for the choice of the tuning file or the cost model, or nccl for the site's NCCL
    /// [default: auto]
    #[arg(long, alias = "algorithm", value_name = "LIST", value_parser = |text: &str| values::names(text, &[Choice::All]))]
    algo: Option<Choices<Choice>>,
    /// Each rank's input, such as 8,4K,64K..4M; for alltoall and reduce-scatter, the block for one peer
    /// [default: 8..1M; 8..64M on a GPU; up to 16G in all for NCCL; 8..4K through NIC memory]
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// The elements of a reduction: i32, i64, f32, f64, f16, bf16 or all [default: f32]
    #[arg(long, aliases = ["type", "dtype"], value_name = "LIST", value_parser = |text: &str| values::names(text, Datatype::ALL))]
    datatype: Option<Choices<Datatype>>,
    /// sum, min, max or all [default: sum]
    #[arg(long, value_name = "LIST", value_parser = values::operators)]
    reduce: Option<Choices<Operator>>,
    /// The root of a broadcast, a reduce or a gather [default: 0]
    #[arg(long, value_name = "RANK")]
    root: Option<usize>,
    /// The connections that multiport-bruck and multiport-exchange drive at once [default: 3]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed)]
    ports: Option<Counts>,
    /// The leaders of each node in multi-leader [default: 2]
    #[arg(long, value_name = "LIST", value_parser = Counts::fixed)]
    leaders: Option<Counts>,
    /// own (the library's, which peers reach directly), slices (any memory of the host) or all [default: own]
    #[arg(long, value_name = "LIST", value_parser = |text: &str| values::names(text, Buffers::ALL))]
    buffers: Option<Choices<Buffers>>,
    /// host, huge, gpu, or nic (an allgather or a broadcast that forwards from NIC memory) [default: host]
    #[arg(long, value_name = "KIND", value_parser = values::memory_kinds)]
    mem: Option<[Mem; 2]>,
    /// In GPU memory: queued, as in nccl-tests, or single, with one call at a time [default: single; both for NCCL]
    #[arg(long, value_name = "LIST")]
    timing: Option<Choices<Timing>>,
    /// Do not run the site's NCCL beside rows in GPU memory
    #[arg(long)]
    no_nccl: bool,
    #[command(flatten)]
    sampling: SamplingFlags,
}

/// One word of `--algo`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Choice {
    Auto,
    All,
    Nccl,
    Named(Algorithm),
}

impl FromStr for Choice {
    type Err = railgauge_transfer::Error;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match &word.to_ascii_lowercase()[..] {
            "auto" => Ok(Self::Auto),
            nccl::NAME => Ok(Self::Nccl),
            _ => word.parse().map(Self::Named),
        }
    }
}

/// Scripts count on the rows of `all`, so it stays the collectives of the first release.
pub fn collectives(text: &str) -> Result<Choices<Collective>, String> {
    use Collective::*;
    let all = [Allgather, Allgatherv, Allreduce, ReduceScatter, Broadcast, Alltoall, Barrier];
    values::names_among(text, "collective", &all, &[Reduce, Gather])
}

impl Settings {
    /// The row that `tune transport` loads the fabric with. It refuses the settings that only collectives have.
    pub fn load(&self) -> Result<p2p::Case, String> {
        if self.algo.is_some()
            || self.datatype.is_some()
            || self.reduce.is_some()
            || self.root.is_some()
            || self.buffers.is_some()
        {
            return Err("tune transport takes no algo, datatype, reduce, root or buffers".into());
        }
        let bytes = match self.sizes.as_ref().map(|sizes| &sizes.0[..]) {
            None => 1 << 20,
            Some(&[bytes]) => bytes,
            Some(_) => return Err("tune transport takes one size".into()),
        };
        let plain = p2p::Case::plain(Test::Bw, &self.sampling);
        Ok(p2p::Case { bytes, mem: self.mem.unwrap_or(plain.mem), direction: Direction::BothWays, ..plain })
    }
}

/// Some collectives with their settings.
#[derive(Debug)]
pub struct Collectives {
    pub op: Vec<Collective>,
    pub settings: Settings,
}

fn is_reduction(collective: Collective) -> bool {
    matches!(collective, Collective::Allreduce | Collective::ReduceScatter | Collective::Reduce)
}

fn has_root(collective: Collective) -> bool {
    matches!(collective, Collective::Broadcast | Collective::Reduce | Collective::Gather)
}

impl Collectives {
    /// Fills in the defaults of `tune`, and refuses the settings that a tuning file cannot hold.
    pub fn for_tuning(mut self) -> Result<Self, String> {
        let Settings { algo, ports, leaders, timing, .. } = &self.settings;
        let is_untunable = |choice: &Choice| {
            matches!(choice, Choice::Auto | Choice::Nccl | Choice::Named(Algorithm::NicForward))
        };
        if ports.is_some() || leaders.is_some() || timing.is_some() {
            return Err(
                "a tuning file holds no --ports, --leaders or --timing: compare those with `coll`".into()
            );
        } else if self.mem() == Mem::Nic || algo.iter().flat_map(|algo| &algo.0).any(is_untunable) {
            return Err("a tuning file chooses neither auto, nccl nor nic-forward".into());
        }
        let large = if self.mem() == Mem::Gpu { ",16M" } else { "" };
        self.settings.sizes.get_or_insert(format!("8,64,512,4K,32K,256K,2M{large}").parse()?);
        self.settings.no_nccl = true;
        self.settings.algo.get_or_insert(Choices(vec![Choice::All]));
        Ok(self)
    }

    pub fn mem(&self) -> Mem {
        self.settings.mem.map_or(if self.is_by_nccl() { Mem::Gpu } else { Mem::Host }, |[mem, _]| mem)
    }

    /// Whether the rows are NCCL's, and not ours.
    pub fn is_by_nccl(&self) -> bool {
        chosen(&self.settings.algo, Choice::Auto).contains(&Choice::Nccl)
    }

    pub fn may_compare_nccl(&self) -> bool {
        !self.settings.no_nccl
    }

    fn timings(&self) -> Vec<Timing> {
        match &self.settings.timing {
            Some(timings) if self.mem() == Mem::Gpu => timings.0.clone(),
            _ if self.is_by_nccl() => vec![Timing::Queued, Timing::Single],
            _ => vec![Timing::Single],
        }
    }

    fn stop_rule(&self, timing: Timing) -> StopRule {
        let stop_rule = self.settings.sampling.stop_rule();
        // As in nccl-tests, --iters is the length of one queue.
        let queues = if timing == Timing::Queued { ROUNDS_OF_A_FIXED_COUNT } else { 1 };
        StopRule { iterations: stop_rule.iterations.map(|count| count.saturating_mul(queues)), ..stop_rule }
    }

    pub fn has_sizes(&self) -> bool {
        self.settings.sizes.is_some()
    }

    /// Whether any row keeps data in an adapter's memory.
    pub fn uses_nic(&self) -> bool {
        self.mem() == Mem::Nic
            || chosen(&self.settings.algo, Choice::Auto).contains(&Choice::Named(Algorithm::NicForward))
    }

    /// Why the memory suits none of the collectives. In a suite that only skips the rows, since `--mem` may be
    /// meant for its other benchmarks.
    pub fn check_memory(&self) -> Result<(), String> {
        let refusal = match self.settings.mem.or(Some([self.mem(); 2])) {
            Some([mem, _]) if self.is_by_nccl() && mem != Mem::Gpu => "NCCL works on GPU memory",
            Some([one, other]) if one != other => {
                "the ranks of a collective all have the same kind of memory"
            }
            Some([Mem::GpuStaged, _]) => "gpu-staged is for lat and bw",
            Some([Mem::Nic, _]) if self.comparisons().next().is_none() => {
                "only allgather, allgatherv and broadcast can forward from NIC memory, by the algorithm nic-forward"
            }
            Some([Mem::Huge | Mem::Gpu, _])
                if chosen(&self.settings.buffers, Buffers::Own) != [Buffers::Own] =>
            {
                "slices lie in the host's ordinary pages, so they take no other kind of memory"
            }
            _ => return Ok(()),
        };
        Err(refusal.into())
    }

    /// Refuses settings that make no sense on any hardware. In a suite, the sizes, the memory and the defaults may be
    /// meant for other benchmarks, so there they only skip rows.
    pub fn check(&self, given: &Given) -> Result<(), String> {
        self.check_algorithms()?;
        if given.thresholds.min_gbit.is_some() && self.op == [Collective::Barrier] {
            return Err("a barrier has no bandwidth for --min-gbit to check".into());
        }
        if given.is_in_suite {
            return Ok(());
        }
        if let Some(first) = self.comparisons().next()
            && self.comparisons().all(|comparison| comparison.case.check_size().is_err())
        {
            first.case.check_size()?;
        }
        self.check_memory()?;
        self.check_flags()
    }

    fn check_algorithms(&self) -> Result<(), String> {
        let first = self.op[0];
        if self.is_by_nccl() && chosen(&self.settings.algo, Choice::Auto).len() > 1 {
            return Err("--algo nccl stands alone. Our own rows of --mem gpu have NCCL beside them".into());
        }
        if let Some(collective) = self.op.iter().find(|&&it| self.is_by_nccl() && !nccl::runs(it)) {
            return Err(format!("--algo nccl has no {collective}"));
        }
        for choice in chosen(&self.settings.algo, Choice::Auto) {
            if let Choice::Named(algorithm) = choice
                && !self.op.iter().any(|collective| collective.has(algorithm))
            {
                let names =
                    Vec::from_iter(Algorithm::ALL.iter().filter(|it| first.has(**it)).map(|it| it.name()));
                let names = names.join(", ");
                return Err(format!("{first} has no algorithm {algorithm}: choose from {names}"));
            }
        }
        if self.settings.ports.iter().flat_map(|ports| ports.values(1)).any(|ports| ports > Call::MOST_PORTS)
        {
            return Err(format!("the most ports is {}", Call::MOST_PORTS));
        }
        let mut rows = 0;
        for comparison in self.comparisons() {
            rows += comparison.entries.len();
            if rows > MAX_ROWS {
                return Err(format!("these settings make more than {MAX_ROWS} rows"));
            }
        }
        Ok(())
    }

    /// Refuses flags that would affect no row.
    fn check_flags(&self) -> Result<(), String> {
        let Settings { datatype, reduce, root, ports, leaders, timing, .. } = &self.settings;
        let has = |wanted: fn(&Entry) -> bool| {
            self.comparisons().any(|comparison| comparison.entries.iter().any(wanted))
        };
        let refusal =
            if (datatype.is_some() || reduce.is_some()) && !self.op.iter().any(|&it| is_reduction(it)) {
                "--datatype and --reduce are for allreduce, reduce-scatter and reduce"
            } else if root.is_some() && !self.op.iter().any(|&it| has_root(it)) {
                "--root is for broadcast, reduce and gather"
            } else if ports.is_some() && !has(|entry| entry.ports.is_some()) {
                "--ports is for --algo multiport-bruck and multiport-exchange"
            } else if leaders.is_some() && !has(|entry| entry.leaders.is_some()) {
                "--leaders is for --algo multi-leader"
            } else if timing.is_some() && self.mem() != Mem::Gpu {
                "--timing is for --mem gpu and --algo nccl"
            } else {
                return Ok(());
            };
        Err(refusal.into())
    }

    /// Every combination of the settings, sizes innermost.
    pub fn comparisons(&self) -> impl Iterator<Item = Comparison> {
        let Settings { datatype, reduce, root, buffers, sampling, .. } = &self.settings;
        let mut tables = Vec::new();
        for &collective in &self.op {
            let with_each_operator = |datatype| {
                chosen(reduce, Operator::Sum).into_iter().map(move |operator| Some((datatype, operator)))
            };
            let reductions = match is_reduction(collective) {
                true => chosen(datatype, Datatype::F32).into_iter().flat_map(with_each_operator).collect(),
                false => vec![None],
            };
            let kinds = match collective {
                Collective::Barrier => vec![Buffers::Own],
                _ => chosen(buffers, Buffers::Own),
            };
            let root = has_root(collective).then_some(root.unwrap_or(0));
            for reduction in reductions {
                let case = |&buffers| Case { collective, bytes: 0, reduction, root, buffers };
                tables.extend(kinds.iter().map(case));
            }
        }
        let with_each_timing = move |case| self.timings().into_iter().map(move |timing| (case, timing));
        tables.into_iter().flat_map(with_each_timing).flat_map(move |(case, timing)| {
            let entries = self.entries(case.collective);
            let sizes = if entries.is_empty() { Vec::new() } else { self.sizes(case.collective) };
            sizes.into_iter().map(move |bytes| Comparison {
                case: Case { bytes, ..case },
                entries: entries.clone(),
                timing,
                stop_rule: self.stop_rule(timing),
                verify: sampling.verifies(),
            })
        })
    }

    fn sizes(&self, collective: Collective) -> Vec<usize> {
        let largest = match self.mem() {
            _ if self.is_by_nccl() => 34,
            Mem::Gpu => 26,
            Mem::Nic => 12,
            _ => 20,
        };
        match &self.settings.sizes {
            _ if collective == Collective::Barrier => vec![0],
            Some(sizes) => sizes.0.clone(),
            None => (3..=largest).map(|power| 1 << power).collect(),
        }
    }

    fn entries(&self, collective: Collective) -> Vec<Entry> {
        let Settings { algo, ports, leaders, .. } = &self.settings;
        let mut algorithms = Vec::new();
        for choice in chosen(algo, Choice::Auto) {
            let named = match choice {
                Choice::Named(algorithm) => vec![Some(algorithm)],
                Choice::Nccl => vec![None],
                _ if self.mem() == Mem::Nic => vec![Some(Algorithm::NicForward)],
                Choice::All => collective.algorithms().iter().copied().map(Some).collect(),
                Choice::Auto => vec![None],
            };
            let suits =
                |it: Algorithm| collective.has(it) && (self.mem() != Mem::Nic || it == Algorithm::NicForward);
            algorithms.extend(named.into_iter().filter(|algorithm| algorithm.is_none_or(suits)));
        }
        let counts = |counts: &Option<Counts>, default| {
            counts.as_ref().map_or(vec![default], |counts| counts.values(1)).into_iter().map(Some)
        };
        let variants = |algorithm: Option<Algorithm>| -> Vec<_> {
            let plain = Entry { algorithm, ports: None, leaders: None };
            match algorithm {
                Some(algorithm) if Entry::has_ports(algorithm) => {
                    counts(ports, Call::DEFAULT_PORTS).map(|ports| Entry { ports, ..plain }).collect()
                }
                Some(Algorithm::MultiLeader) => {
                    counts(leaders, Call::DEFAULT_LEADERS).map(|leaders| Entry { leaders, ..plain }).collect()
                }
                _ => vec![plain],
            }
        };
        distinct(algorithms).into_iter().flat_map(variants).collect()
    }
}
