//! The two traits that a benchmark implements: one for its command line, and one for its work.

use clap::{Args, Command, FromArgMatches};
use railgauge_transfer::{Job, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Backup, Reporter, Skipped};
use crate::model::{Finding, ReadRow, Row, RowKind};
use crate::options::{CommonFlags, Posts, Thresholds};
use crate::topology::{LocalDevices, Needs, Topology};

/// The flags of one command. They are also the keys of its tables in a suite.
pub trait BenchmarkFlags: Args + FromArgMatches {
    /// The command's name, and the `test` of its rows.
    const NAME: &'static str;
    const ABOUT: &'static str;
    /// The lines that end its help.
    const EXAMPLES: &'static str;
    /// A command that measures takes thresholds and the adapter's flags.
    const MEASURES: bool = true;
    /// Whether it takes lists for `--mtu`, `--sl` and `--tclass`.
    const SWEEPS_PATHS: bool = false;
    const POSTS: Posts = Posts::OnCpu;
    type Row: RowKind + DeserializeOwned;

    /// Checks the settings, and makes the benchmark. Every rank calls it, so it opens no files.
    fn into_benchmark(self, given: &Given) -> Result<Box<dyn AnyBenchmark>, String>;

    /// Reads a saved row back. Returns None if the row is not this command's.
    fn read_row(saved: &Value) -> ReadRow {
        Row::read::<Self::Row>(Self::NAME, saved)
    }

    /// Rewords or hides some of the flags that all commands share.
    fn adjust_help(command: Command) -> Command {
        command
    }
}

/// What a benchmark was given besides its own flags.
pub struct Given<'a> {
    pub common: &'a CommonFlags,
    /// The thresholds that were set for this benchmark alone, and not for a whole suite.
    pub thresholds: Thresholds,
    /// In a suite, the common flags and the defaults may be meant for the other benchmarks.
    pub is_in_suite: bool,
}

/// The runner calls `plan` once on rank 0. For each case it then hands every rank its task, has all of them `run`
/// it, and gives rank 0 their reports.
pub trait Benchmark: std::fmt::Debug + 'static {
    /// Whether the job goes on when a rank is lost. `add_rows` then gets only the other ranks' reports.
    const OUTLIVES_LOSSES: bool = false;
    /// One step of the plan. It is usually one row.
    type Case: 'static;
    /// One rank's part in a case.
    type Task: Serialize + DeserializeOwned;
    /// What one rank has measured.
    type Report: Serialize + DeserializeOwned;

    fn needs(&self) -> Needs;

    /// Returns the cases that can run on this hardware, and adds the others to the planner's `skipped`.
    fn plan(&mut self, planner: &mut Planner) -> Result<Vec<Self::Case>>;

    /// How many rows a case has, for the limit on a job's rows.
    fn rows(_case: &Self::Case) -> usize {
        1
    }

    /// Returns one task for each rank. A benchmark whose `Task` is `()` need not implement it.
    fn tasks(&mut self, _case: &Self::Case, leader: &mut Leader) -> Vec<Self::Task> {
        const { assert!(size_of::<Self::Task>() == 0, "a benchmark with tasks has to implement `tasks`") };
        let unit = |_| serde_json::from_value(Value::Null).expect("the task is `()`");
        (0..leader.topology.ranks()).map(unit).collect()
    }

    /// All ranks call it together. In a case of many rows, rank 0 may add each through the context as it is measured.
    fn run(&mut self, task: Self::Task, context: &mut RunContext) -> Result<Self::Report>;

    /// Turns the reports, in the order of the ranks, into rows.
    fn add_rows(&mut self, _: &Self::Case, _reports: Vec<Self::Report>, _: &mut Leader) -> Result<()> {
        Ok(())
    }

    /// Adds the findings that cover all cases. `counted` has the findings of the ports' counters.
    fn conclude(&mut self, _counted: &[Finding], _leader: &mut Leader) {}

    /// The settings that all ranks have to share. A rank with other settings may not join the job.
    fn shared_settings(&self) -> String {
        format!("{self:?}")
    }
}

/// The state that only rank 0 has.
pub struct Leader<'a> {
    pub topology: &'a Topology,
    pub reporter: &'a mut Reporter,
}

pub struct Planner<'a> {
    pub topology: &'a Topology,
    pub reporter: &'a mut Reporter,
    pub common: &'a CommonFlags,
    pub local: &'a LocalDevices<'a>,
    pub skipped: &'a mut Skipped,
    pub thresholds: Thresholds,
    /// None if the job has no `--min-share`. Otherwise, whether it applies to any planned row.
    pub min_share_applies: &'a mut Option<bool>,
}

/// The state that every rank has while a case runs.
pub struct RunContext<'a> {
    pub job: &'a mut Job,
    pub common: &'a CommonFlags,
    pub local: &'a LocalDevices<'a>,
    /// Only rank 0 has one.
    pub leader: Option<Leader<'a>>,
    pub backup: &'a mut Backup,
}

/// A benchmark's cases. Only that benchmark knows their type.
pub struct Cases {
    pub rows: usize,
    list: Box<dyn std::any::Any>,
}

/// A [`Benchmark`] whose types are hidden, so that a suite can hold several kinds. Its timed loops stay monomorphic.
pub trait AnyBenchmark {
    fn needs(&self) -> Needs;
    fn outlives_losses(&self) -> bool;
    fn shared_settings(&self) -> String;
    fn plan(&mut self, planner: &mut Planner) -> Result<Cases>;
    /// Collective: runs the cases, which only rank 0 passes in.
    fn run_cases(&mut self, cases: Option<Cases>, context: &mut RunContext) -> Result<()>;
    fn conclude(&mut self, counted: &[Finding], leader: &mut Leader);
}

impl<B: Benchmark> AnyBenchmark for B {
    fn needs(&self) -> Needs {
        Benchmark::needs(self)
    }

    fn outlives_losses(&self) -> bool {
        B::OUTLIVES_LOSSES
    }

    fn shared_settings(&self) -> String {
        Benchmark::shared_settings(self)
    }

    fn plan(&mut self, planner: &mut Planner) -> Result<Cases> {
        let list = Benchmark::plan(self, planner)?;
        Ok(Cases { rows: list.iter().map(B::rows).sum(), list: Box::new(list) })
    }

    fn run_cases(&mut self, cases: Option<Cases>, context: &mut RunContext) -> Result<()> {
        let cases =
            cases.map(|cases| *cases.list.downcast::<Vec<B::Case>>().expect("this benchmark planned them"));
        let mut cases = cases.unwrap_or_default().into_iter();
        for _ in 0..context.job.broadcast(Some(cases.len()))? {
            context.backup.update(context.job, context.leader.as_mut())?;
            // Only rank 0 has the case.
            let case = cases.next();
            let tasks =
                context.leader.as_mut().zip(case.as_ref()).map(|(leader, case)| self.tasks(case, leader));
            let task = context.job.scatter(tasks.unwrap_or_default())?;
            let report = self.run(task, context)?;
            let reports = context.job.gather_each(report)?.into_iter();
            let reports =
                reports.filter(|report| report.is_ok() || !B::OUTLIVES_LOSSES).collect::<Result<_>>()?;
            if let Some((leader, case)) = context.leader.as_mut().zip(case) {
                self.add_rows(&case, reports, leader)?;
            }
        }
        Ok(())
    }

    fn conclude(&mut self, counted: &[Finding], leader: &mut Leader) {
        Benchmark::conclude(self, counted, leader);
    }
}
