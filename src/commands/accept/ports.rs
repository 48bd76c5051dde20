//! The steps that test each port against a limit: its bandwidth under each load, and its latency.

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::Result;

use super::Steps;
use super::row::AcceptRow;
use crate::commands::scan::{Best, Load, Outcome, Shortfall, Trial};
use crate::model::{Distance, Mem, Post, Posting, Row, significant};

pub const HOST_STEPS: [&str; 2] = ["bandwidth", "bandwidth-together"];
pub const GPU_STEPS: [&str; 2] = ["gpu-bandwidth", "gpu-bandwidth-together"];
pub const POSTING_STEP: &str = "gpu-posting";
const POSTING_REMEDY: &str = "the CPU's posts pass, so look at the way from the GPU to the adapter: `railgauge doctor` as \
                              root, for ACS and the IOMMU; --doorbell host, to see whether the doorbells are at fault";

impl Steps<'_, '_, '_> {
    /// The ports whose own GPU can be tested. It records why the others' cannot.
    pub(super) fn ports_with_gpus(&mut self) -> Vec<usize> {
        let layout = self.scanner.layout;
        let mut lacks = BTreeMap::<_, Vec<_>>::new();
        let mut nearest = BTreeMap::new();
        let mut reached = Vec::new();
        for port in 0..layout.endpoints.len() {
            match &layout.gpus[port] {
                Ok(gpu) => reached.push((
                    port,
                    (layout.nodes[port], gpu.ordinal),
                    gpu.distance.unwrap_or(Distance::Unknown),
                )),
                Err(lack) => lacks.entry(lack.to_string()).or_default().push(layout.endpoints[port].rank),
            }
        }
        for (lack, ranks) in lacks {
            let remedy = "give the job the GPUs and the CUDA driver, or accept without them: --gpus 0";
            self.ledger.lack(GPU_STEPS[0], &ranks, &format!("a node {lack}"), Some(remedy));
        }
        for &(_, gpu, distance) in &reached {
            nearest
                .entry(gpu)
                .and_modify(|known: &mut Distance| *known = distance.min(*known))
                .or_insert(distance);
        }
        // A port whose nearest GPU is another's has lost its own, or cannot see it.
        let (near, far): (Vec<_>, Vec<_>) =
            reached.into_iter().partition(|(_, gpu, distance)| nearest[gpu] == *distance);
        let has_all = |port: usize| {
            let mut nodes = layout.inventory.iter();
            nodes.any(|node| {
                Some(&node.host) == layout.endpoints[port].host.as_ref() && node.gpus >= self.gpus
            })
        };
        let seen = |port: usize| nearest.keys().filter(|(node, _)| *node == layout.nodes[port]).count();
        let rails = |port: usize| layout.nodes.iter().filter(|&&node| node == layout.nodes[port]).count();
        let is_hidden = |&port: &usize| has_all(port) && seen(port) < self.gpus.min(rails(port));
        let hidden = Vec::from_iter(
            far.iter().map(|it| it.0).filter(is_hidden).map(|port| layout.endpoints[port].rank),
        );
        let remedy =
            "give the job all GPUs; if it has them, look in `nvidia-smi` and `dmesg` for one that has failed";
        self.ledger.lack(
            GPU_STEPS[0],
            &hidden,
            "the CUDA driver does not show the GPU of every rail",
            Some(remedy),
        );
        near.into_iter().map(|(port, ..)| port).collect()
    }

    /// Measures the `ports` from this kind of memory: one rail at a time, and then all at once.
    pub(super) fn bandwidth(&mut self, mem: Mem, ports: &[usize]) -> Result<()> {
        self.scanner.flags.mem = mem;
        let [alone, together] = if mem == Mem::Gpu { GPU_STEPS } else { HOST_STEPS };
        self.bandwidth_under(alone, Load { mem, is_together: false }, ports)?;
        if self.scanner.layout.rails.len() > 1 {
            self.bandwidth_under(together, Load { mem, is_together: true }, ports)
        } else {
            self.ledger.skip(together, "the nodes have one rail");
            Ok(())
        }
    }

    /// Measures the `ports` again, with writes that their GPUs post. There are none where no GPUs are expected.
    pub(super) fn gpu_posting(&mut self, ports: Option<&[usize]>) -> Result<()> {
        let Some(ports) = ports.filter(|ports| !ports.is_empty()) else {
            self.ledger.lack_everywhere(POSTING_STEP, "no port reaches a GPU", None);
            return Ok(());
        };
        let obstacles = self.scanner.obstacles_to_gpu_posting()?;
        // The ports of a node have one remedy, although their messages name different GPUs.
        let mut lacks = BTreeMap::new();
        for (&port, obstacle) in ports.iter().filter_map(|port| obstacles.get_key_value(port)) {
            let (_, ranks) = lacks.entry(obstacle.remedy()).or_insert((obstacle, Vec::new()));
            ranks.push(self.scanner.layout.endpoints[port].rank);
        }
        for (remedy, (obstacle, ranks)) in lacks {
            self.ledger.lack(POSTING_STEP, &ranks, &format!("a node {obstacle}"), remedy);
        }
        let able = Vec::from_iter(ports.iter().copied().filter(|port| !obstacles.contains_key(port)));
        if able.is_empty() {
            return Ok(());
        }
        (self.scanner.flags.mem, self.scanner.posts_from_gpus) = (Mem::Gpu, true);
        let outcome = self.bandwidth_under(POSTING_STEP, Load { mem: Mem::Gpu, is_together: false }, &able);
        self.scanner.posts_from_gpus = false;
        outcome
    }

    fn bandwidth_under(&mut self, name: &'static str, load: Load, ports: &[usize]) -> Result<()> {
        self.begin(name)?;
        let layout = self.scanner.layout;
        let members = self.scanner.usable(ports.iter().copied());
        let each_port = match ports.len() - members.len() {
            0 => "each port".into(),
            faulty => format!("each port, but for {faulty} already at fault,"),
        };
        if members.is_empty() {
            self.ledger.skip(name, "no port is left to test");
            return Ok(());
        }
        let (share, least) = (self.criteria.share_for(load.mem), self.criteria.thresholds.min_gbit);
        let percent = |port: usize, rate: f32| Some(layout.ceilings[port]?.percent(rate.into(), load));
        let is_slow = |port: usize, rate: f32| {
            rate == 0.0
                || Some(f64::from(rate)) < least
                || percent(port, rate).is_some_and(|percent| Some(percent) < share)
        };
        let passes = |port, best: &Best| best.lower_rate().is_some_and(|rate| !is_slow(port, rate));
        let outcome = Trial { members, is_together: load.is_together, passes: &passes }.run(self.scanner)?;

        let limits = [
            share.map(|share| format!("{share}% of the ceiling")),
            least.map(|least| format!("{least} Gb/s")),
        ];
        let limit = Vec::from_iter(limits.into_iter().flatten()).join(" and ");
        let mem = if load.mem == Mem::Gpu { "GPU" } else { "host" };
        let posting = Posting::new(if name == POSTING_STEP { Post::Gpu } else { Post::Verbs }, self.doorbell);
        let rails = if load.is_together { "all rails at once" } else { "one rail at a time" };
        let poster = String::from_iter(posting.words().take(1).map(|words| format!(", {words}")));
        let how = format!("from {mem} memory{poster}, {rails}");
        let mut findings = outcome.findings(layout, |port, best| {
            let words = |rate| {
                let percent = percent(port, rate).map(|percent| format!(" ({percent:.0}% of its ceiling)"));
                format!(
                    "{} Gb/s{} {how}, and the limit is {limit}",
                    significant(rate),
                    percent.unwrap_or_default()
                )
            };
            let shortfall = Shortfall::of_rate(best, |rate| is_slow(port, rate), words);
            match best.lower_rate() {
                Some(0.0) if posting.is_by_gpu() => {
                    Shortfall { words: "fails every transfer that its GPU posts".into(), ..shortfall }
                }
                _ => shortfall,
            }
        });
        if posting.is_by_gpu() {
            findings.iter_mut().for_each(|finding| finding.remedy = Some(POSTING_REMEDY.into()));
        }
        let unknown = outcome.best.keys().filter(|&&port| share.is_some() && layout.ceilings[port].is_none());
        let unknown = Vec::from_iter(unknown.map(|&port| layout.endpoints[port].rank));
        if unknown.len() < outcome.best.len() || least.is_some() || !findings.is_empty() {
            self.ledger.record(
                name,
                format!("{each_port} sends and receives at least {limit} {how}"),
                findings,
            );
        }
        self.ledger.lack(
            name,
            &unknown,
            "no ceiling is known for the adapters",
            Some("a limit in Gb/s: --min-gbit"),
        );
        self.note_lone_ports(name, &outcome);
        self.scanner.excluded.extend(outcome.faulty.iter().chain(&outcome.undecided));

        let mut rows = Vec::new();
        for (&port, best) in &outcome.best {
            let Best { send_gbit_per_s: Some(send), receive_gbit_per_s: Some(receive), latency_us } = *best
            else {
                continue;
            };
            let (endpoint, gbit_per_s) = (&layout.endpoints[port], send.min(receive));
            let row = AcceptRow {
                variant: if load.is_together { "together" } else { "alone" }.into(),
                mem: format!("{0},{0}", load.mem),
                bytes: self.scanner.flags.sizes,
                node: endpoint.node.clone(),
                device: endpoint.device.clone(),
                link: layout.link,
                rank: [endpoint.rank],
                gbit_per_s,
                send_gbit_per_s: send,
                receive_gbit_per_s: receive,
                ceiling_gbit_per_s: layout.ceilings[port].map(|it| it.given(gbit_per_s.into(), load)),
                ceiling_percent: percent(port, gbit_per_s),
                p50_us: latency_us,
                blamed: outcome.faulty.contains(&port),
                posting: posting.clone(),
            };
            rows.push(Row::new("accept", row));
        }
        self.rows.extend(rows.clone());
        self.ledger.reporter.add_all(rows, None, Vec::new())
    }

    pub(super) fn latency(&mut self, most_us: f64) -> Result<()> {
        self.begin("latency")?;
        self.scanner.flags.mem = Mem::Host;
        let layout = self.scanner.layout;
        let members = self.scanner.usable(0..layout.endpoints.len());
        let passes = |_, best: &Best| best.latency_us.is_some_and(|latency| f64::from(latency) <= most_us);
        let outcome = Trial { members, is_together: false, passes: &passes }.run(self.scanner)?;
        let findings = outcome.findings(layout, |_, best| Shortfall {
            code: "above-max-latency",
            words: match best.latency_us {
                Some(latency) => {
                    format!("takes {} µs for a read, and the limit is {most_us}", significant(latency))
                }
                None => "fails every read".into(),
            },
            remedy: "run `railgauge doctor` there; look at its CPU governor and PCIe power saving",
        });
        self.ledger.record(
            "latency",
            format!("the median round trip of a small read is at most {most_us} µs"),
            findings,
        );
        self.note_lone_ports("latency", &outcome);
        Ok(())
    }

    /// Records the ports that had no healthy peer to be tested with.
    fn note_lone_ports(&mut self, name: &'static str, outcome: &Outcome) {
        let layout = self.scanner.layout;
        let is_alone = |&&port: &&usize| {
            outcome.undecided.iter().filter(|&&it| layout.rail_of(it) == layout.rail_of(port)).count() == 1
        };
        let ranks = BTreeSet::from_iter(
            outcome.undecided.iter().filter(is_alone).map(|&port| layout.endpoints[port].rank),
        );
        let remedy = "add a healthy node to the job";
        self.ledger.lack(
            name,
            &Vec::from_iter(ranks),
            "a port has no healthy peer on its rail",
            Some(remedy),
        );
    }
}
