//! Rank 0's part in one row of pairs.

use railgauge_transfer::{Job, Result, Transport};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row;
use crate::bench::{self, Conductor, Role, Task, Verdict};
use crate::plan::{Case, Pinning, Shape};
use crate::results::{Finding, PairRow};
use crate::site::{Placement, Site};

/// `order` wraps each rank's task in what that rank is waiting for. `on_round` is told the iterations so far.
pub fn measure_row<Order: Serialize + DeserializeOwned>(
    job: &mut Job,
    transport: &impl Transport,
    site: &Site,
    (case, shape): (&Case, &Shape),
    placement: &Placement,
    mut order: impl FnMut(usize, Box<Task>) -> Order,
    on_round: &dyn Fn(u64),
) -> Result<(PairRow, Vec<Finding>, Verdict)> {
    let tasks =
        roles(site, case, placement).into_iter().map(|role| Task { case: *case, shape: *shape, role });
    let tasks = Vec::from_iter(tasks);
    let own = tasks[0].clone();
    job.scatter(tasks.into_iter().enumerate().map(|(rank, task)| order(rank, task.into())).collect())?;
    let machines = site.machines();
    let mut conductor = Conductor::new(case, shape, &machines, on_round);
    let reports = bench::measure(job, transport, &own, Some(&mut conductor))?;
    let verdict = conductor.verdict();
    let (row, findings) = row::assemble(site, case, shape, placement, &verdict, &reports);
    Ok((row, findings, verdict))
}

fn roles(site: &Site, case: &Case, placement: &Placement) -> Vec<Option<Role>> {
    let mut roles = vec![None; site.facts.len()];
    for &[first, second] in &site.pairs[..case.pairs] {
        for (rank, peer) in [(first, second), (second, first)] {
            let cpus = match case.pinning {
                Pinning::None => vec![site.facts[rank].cpus.iter().map(|cpu| cpu.id).collect(); case.threads],
                Pinning::Cores | Pinning::Siblings => {
                    placement.cpus[&rank].iter().map(|&cpu| vec![cpu]).collect()
                }
            };
            roles[rank] = Some(Role {
                peer,
                is_first: rank == first,
                cpus,
                gpu: site.gpu(rank).map(|gpu| gpu.ordinal),
            });
        }
    }
    roles
}
