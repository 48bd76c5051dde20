//! The findings of a trial. A fault of a whole rail or a whole node is one finding, and not one for each port.

use std::collections::{BTreeMap, BTreeSet};

use super::endpoints::ScanLayout;
use super::trial::{Best, Outcome};
use crate::model::{Finding, listed};

const MAX_NAMES: usize = 8;

/// A port's shortfall, as the end of a sentence that begins with its name.
pub struct Shortfall {
    pub code: &'static str,
    pub words: String,
    pub remedy: &'static str,
}

impl Shortfall {
    /// `is_slow` says which of the port's two rates miss the limit, and `words` how the lower one does.
    pub fn of_rate(best: &Best, is_slow: impl Fn(f32) -> bool, words: impl FnOnce(f32) -> String) -> Self {
        let [send, receive] = [best.send_gbit_per_s, best.receive_gbit_per_s].map(|rate| rate.unwrap_or(0.0));
        let ways = [is_slow(send), is_slow(receive)];
        let code = match ways {
            _ if send.min(receive) == 0.0 => "dead-endpoint",
            [true, false] => "slow-sender",
            [false, true] => "slow-receiver",
            _ => "slow-endpoint",
        };
        let (verb, remedy) = match ways {
            [true, false] => ("sends", crate::analysis::ENDPOINT_REMEDIES[0]),
            [false, true] => ("receives", crate::analysis::ENDPOINT_REMEDIES[1]),
            _ => ("sends and receives", crate::analysis::ENDPOINT_REMEDIES[2]),
        };
        let words = match send.min(receive) {
            0.0 => "fails every transfer".into(),
            rate => format!("{verb} at {}", words(rate)),
        };
        Self { code, words, remedy }
    }
}

impl Outcome {
    pub fn findings(
        &self,
        layout: &ScanLayout,
        shortfall: impl Fn(usize, &Best) -> Shortfall,
    ) -> Vec<Finding> {
        let ranks =
            |members: &[usize]| BTreeSet::from_iter(members.iter().map(|&it| layout.endpoints[it].rank));
        let example = |members: &[usize]| {
            format!(
                "{} {}",
                layout.endpoints[members[0]],
                shortfall(members[0], &self.best[&members[0]]).words
            )
        };
        let groups = |members: &mut dyn Iterator<Item = &usize>, key: &dyn Fn(usize) -> usize| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            members.for_each(|&member| groups.entry(key(member)).or_default().push(member));
            groups
        };
        let mut left = BTreeSet::from_iter(self.faulty.iter().copied());
        let mut findings = Vec::new();
        for (rail, members) in groups(&mut self.best.keys(), &|member| layout.rail_of(member)) {
            let undecided = Vec::from_iter(members.iter().copied().filter(|it| self.undecided.contains(it)));
            let is_all_faulty = members.len() > 1 && members.iter().all(|member| left.contains(member));
            let name = layout.endpoints[members[0]].device.clone().unwrap_or_default();
            let remedy = "check what the rail's ports share: their switches and uplinks, firmware settings and PCIe slot";
            if let Some(part) = layout.rail_part(rail).filter(|_| is_all_faulty || undecided.len() > 2) {
                let members = if is_all_faulty { members } else { undecided };
                let message = format!(
                    "the rail {name} misses the limit on {} nodes: {}",
                    members.len(),
                    example(&members)
                );
                findings.push(
                    Finding::error("slow-rail", message).on(ranks(&members)).blaming([part]).remedy(remedy),
                );
                left.retain(|member| !members.contains(member));
            } else if undecided.len() > 1 {
                let names = listed(undecided.iter().map(|&it| &layout.endpoints[it]), MAX_NAMES);
                let message = format!(
                    "{names} miss the limit with each other, and no healthy peer can tell which is at fault: {}",
                    example(&undecided)
                );
                let remedy = "check their cables and switch ports; or add a healthy node to the job";
                findings.push(Finding::error("slow-path", message).on(ranks(&undecided)).remedy(remedy));
            }
        }
        for members in groups(&mut self.best.keys(), &|member| layout.nodes[member]).into_values() {
            if members.len() > 1 && members.iter().all(|member| left.contains(member)) {
                let first = &layout.endpoints[members[0]];
                let message = format!(
                    "{} {} on all of its {} adapters: {}",
                    first.node,
                    if members.iter().all(|it| self.best[it].lower_rate() == Some(0.0)) {
                        "fails"
                    } else {
                        "is slow"
                    },
                    members.len(),
                    example(&members)
                );
                let remedy = "run `railgauge doctor` there; look for other processes, and at its BIOS, IOMMU and memory";
                findings.push(
                    Finding::error("slow-node", message)
                        .on(ranks(&members))
                        .blaming(first.host.clone())
                        .remedy(remedy),
                );
                left.retain(|member| !members.contains(member));
            }
        }
        findings.extend(left.into_iter().map(|member| {
            let Shortfall { code, remedy, .. } = shortfall(member, &self.best[&member]);
            let finding = Finding::error(code, example(&[member]) + ". It did no better in several tries");
            finding.on(ranks(&[member])).blaming(layout.endpoints[member].part()).remedy(remedy)
        }));
        findings
    }
}
