//! A communicator's life: rank 0 announces each heat, and makes rows of what the ranks report.

use std::collections::BTreeMap;

use railgauge_collectives::{Algorithm, Buffers, Communicator, Options, Paths, Tuning};
use railgauge_transfer::{Job, Result};
use serde::{Deserialize, Serialize};

use super::heat::Heat;
use super::keepers::Keepers;
use super::operands::Operands;
use super::row::{CollRow, Setting, corruption};
use super::schedule::Session;
use super::traffic::Traffic;
use super::trial::{self, Finish};
use crate::director::{DEPUTY, Order};
use crate::plan::{Mem, Pinning};
use crate::report::{Progress, Reporter};
use crate::results::{Document, Row};
use crate::site::{Placement, Site, Station, pin_to};

/// A rank's part in a session.
#[derive(Serialize, Deserialize)]
pub struct Task {
    mem: Mem,
    paths: Paths,
    ranks_per_node: Option<usize>,
    cpu: usize,
    gpu: Option<usize>,
    /// For each kind of buffers, the most input and output of any heat.
    room: BTreeMap<Buffers, [usize; 2]>,
}

#[derive(Serialize, Deserialize)]
enum Cue {
    /// `news` is for the deputy.
    Heat {
        heat: Heat,
        news: Option<String>,
    },
    /// Each rank adds up what it sends in one call of each of these entries of the last heat.
    CountTraffic(Vec<(usize, Algorithm)>),
    SendTraffic,
    End,
}

struct Stage<'job> {
    communicator: Communicator<'job>,
    operands: BTreeMap<Buffers, Operands>,
    traffic: Traffic,
}

impl<'job> Stage<'job> {
    fn open(job: &'job mut Job, station: &Station, task: &Task, tuning: Tuning) -> Result<Self> {
        pin_to(&[task.cpu])?;
        let mut options = Options::default();
        (options.memory, options.paths) = (task.mem.memory(task.gpu), task.paths);
        (options.ranks_per_node, options.tuning) = (task.ranks_per_node, Some(tuning));
        (options.adapters, options.own_rail) = station.rails(task.mem.is_on_gpu())?;
        let mut communicator = Communicator::new(job, &options)?;
        let operands =
            task.room.iter().map(|(&kind, &lens)| Ok((kind, Operands::new(&mut communicator, kind, lens)?)));
        Ok(Self { operands: operands.collect::<Result<_>>()?, communicator, traffic: Traffic::default() })
    }

    fn run(&mut self, heat: &Heat) -> Result<Vec<Finish>> {
        let operands = self.operands.get_mut(&heat.case.buffers).expect("the task has room for every heat");
        trial::run(&mut self.communicator, operands, heat)
    }

    fn count_traffic(&mut self, heat: &Heat, choices: &[(usize, Algorithm)]) -> Result<()> {
        let layout = self.communicator.layout();
        for &(entry, algorithm) in choices {
            let call = heat.entries[entry].apply(&heat.case.call(layout.ranks()));
            self.traffic.add(algorithm.demand(&call, layout, self.communicator.rank())?);
        }
        Ok(())
    }

    /// Rank 0 tells the others what comes next.
    fn announce(&mut self, cue: impl FnMut(usize) -> Cue) -> Result<()> {
        let job = self.communicator.job();
        job.scatter((0..job.size()).map(cue).collect()).map(drop)
    }
}

/// What rank 0 has at hand.
pub struct Desk<'a> {
    pub site: &'a Site,
    pub station: &'a Station<'a>,
    pub placement: &'a Placement,
    pub reporter: &'a mut Reporter,
    pub progress: &'a Progress,
    pub keepers: &'a mut Keepers,
}

impl Desk<'_> {
    pub fn lead(&mut self, job: &mut Job, session: &Session) -> Result<()> {
        let ends = (0..job.size()).map(|rank| (rank, session.mem));
        let findings = self.site.judge(self.placement, Pinning::Cores).chain(self.site.judge_gpus(ends));
        findings.for_each(|finding| self.reporter.add_finding(finding));
        let (ranks, mut room) = (job.size(), BTreeMap::<_, [usize; 2]>::new());
        for Heat { case, .. } in &session.heats {
            let ([input, output], call) = (room.entry(case.buffers).or_default(), case.call(ranks));
            *input = (0..ranks).map(|rank| call.input_len(rank, ranks)).fold(*input, usize::max);
            *output = call.output_len(ranks).max(*output);
        }
        let task = |rank| Order::Collectives(Box::new(self.task(session, rank, room.clone())));
        let Order::Collectives(task) = job.scatter((0..job.size()).map(task).collect())? else {
            unreachable!("rank 0 gets its own order back")
        };
        let mut stage = Stage::open(job, self.station, &task, self.keepers.tuning.clone())?;
        for heat in &session.heats {
            self.progress.start_row(heat.case);
            let mut news = Some(self.reporter.take_news());
            stage
                .announce(|rank| Cue::Heat { heat: heat.clone(), news: news.take_if(|_| rank == DEPUTY) })?;
            let finishes = stage.run(heat)?;
            self.report(&stage.communicator, session.mem, heat, &finishes)?;
            if self.keepers.traffic.is_some() {
                let choices = Vec::from_iter(finishes.iter().filter_map(|it| Some(it.choice?.0)).enumerate());
                stage.announce(|_| Cue::CountTraffic(choices.clone()))?;
                stage.count_traffic(heat, &choices)?;
            }
        }
        if let Some(file) = &self.keepers.traffic {
            stage.announce(|_| Cue::SendTraffic)?;
            std::mem::take(&mut stage.traffic).write(stage.communicator.job(), file)?;
        }
        stage.announce(|_| Cue::End)?;
        stage.communicator.finish()
    }

    fn task(&self, session: &Session, rank: usize, room: BTreeMap<Buffers, [usize; 2]>) -> Task {
        let (cpu, gpu) = (self.placement.cpus[&rank][0], self.site.gpu(rank).map(|gpu| gpu.ordinal));
        Task {
            mem: session.mem,
            paths: session.paths,
            ranks_per_node: session.ranks_per_node,
            cpu,
            gpu,
            room,
        }
    }

    fn report(
        &mut self,
        communicator: &Communicator,
        mem: Mem,
        heat: &Heat,
        finishes: &[Finish],
    ) -> Result<()> {
        let (site, layout, case) = (self.site, communicator.layout(), &heat.case);
        let (link, gpu_access) = (
            site.link_among(0..layout.ranks()),
            site.gpu_access_in(layout.paths()).filter(|_| mem.is_on_gpu()),
        );
        let by_mpi = finishes.get(heat.entries.len());
        let row = |(entry, finish): (_, &Finish)| {
            let setting = Setting::new(case, entry, finish.choice.expect("it is ours"), layout, mem, link);
            let mut row = CollRow::new(setting, case, heat.verify, finish, by_mpi);
            row.gpu_access = gpu_access.clone();
            row
        };
        let mut rows = Vec::from_iter(heat.entries.iter().zip(finishes).map(row));
        self.keepers.tune(layout, case, &mut rows)?;
        for (row, finish) in rows.into_iter().zip(finishes) {
            let findings =
                [finish].into_iter().chain(by_mpi).filter_map(|finish| corruption(site, case, finish));
            let findings = findings.chain(row.judge(case, &heat.thresholds)).collect();
            self.reporter.add_row(Row::Coll(row.into()), findings)?;
        }
        Ok(())
    }
}

/// Every other rank's part. `backup` is the deputy's copy of the results.
pub fn follow(job: &mut Job, station: &Station, task: &Task, backup: &mut Document) -> Result<()> {
    let (mut stage, mut last) = (Stage::open(job, station, task, Tuning::default())?, None);
    loop {
        match stage.communicator.job().scatter(Vec::new())? {
            Cue::Heat { heat, news } => {
                news.into_iter().for_each(|news| backup.absorb(&news));
                stage.run(last.insert(heat))?;
            }
            Cue::CountTraffic(choices) => {
                stage.count_traffic(last.as_ref().expect("a heat has run"), &choices)?
            }
            Cue::SendTraffic => std::mem::take(&mut stage.traffic).send(stage.communicator.job())?,
            Cue::End => return stage.communicator.finish(),
        }
    }
}
