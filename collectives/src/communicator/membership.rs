//! The ways to make a communicator: on a borrowed job, on its own, and from a part of another's ranks.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use railgauge_transfer::{Job, Result};

use super::cache::PlanCache;
use super::connect::Network;
use super::links::Endpoint;
use super::operand::Member;
use super::setup::{self, Setup};
use super::streams::Messages;
use super::{Communicator, Options, unique_id};
use crate::Paths;
use crate::executor::Waiting;

pub(super) enum HeldJob<'job> {
    Borrowed(&'job mut Job),
    Owned(Box<Job>),
}

impl Deref for HeldJob<'_> {
    type Target = Job;

    fn deref(&self) -> &Job {
        match self {
            Self::Borrowed(job) => job,
            Self::Owned(job) => job,
        }
    }
}

impl DerefMut for HeldJob<'_> {
    fn deref_mut(&mut self) -> &mut Job {
        match self {
            Self::Borrowed(job) => job,
            Self::Owned(job) => job,
        }
    }
}

impl Communicator<'static> {
    /// As [`new`](Self::new), but the communicator owns the job, and [`finish`](Self::finish) finishes both.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn from_job(job: Job, options: &Options) -> Result<Self> {
        Self::open(HeldJob::Owned(Box::new(job)), |job| setup::negotiate(job, options))
    }
}

impl<'job> Communicator<'job> {
    /// Makes a communicator. All ranks have to call it. If you pin the calling thread, do so first: the CPU affinity
    /// decides whether a rank spins or yields as it waits.
    ///
    /// # Errors
    /// The ranks' options differ, an adapter or the memory is missing, or the tuning file is wrong. That fails
    /// the job.
    pub fn new(job: &'job mut Job, options: &Options) -> Result<Self> {
        Self::open(HeldJob::Borrowed(job), |job| setup::negotiate(job, options))
    }

    /// Makes a communicator of the ranks that give the same `colour`. They are numbered in the order of their `key`s,
    /// and where those are equal in the order that they have here. A rank with no colour stays out, and gets `None`.
    /// All ranks have to call it.
    ///
    /// The new one has this one's options, nodes and adapters, and owns a [job of its own](Job::split). So its calls
    /// are independent of this one's, it fails only with one of its own ranks, and it has to be finished too.
    ///
    /// # Errors
    /// The job has failed, or the ranks cannot connect.
    #[doc(alias("MPI_Comm_split", "ncclCommSplit", "new_group", "sub-group"))]
    pub fn split(&mut self, colour: Option<u32>, key: i64) -> Result<Option<Communicator<'static>>> {
        self.check_idle()?;
        let part = self.agree(&"split", "split".into()).and_then(|_still_mapped| {
            self.network.start_proxy()?;
            self.job.split(colour, key)
        });
        let Some(job) = part.map_err(|error| self.job.fail(error))? else { return Ok(None) };
        let inherit = |job: &mut Job| {
            let old_ranks = job.gather(self.rank())?;
            Ok(Setup {
                layout: self.layout().of_ranks(&job.broadcast(Some(old_ranks))?)?,
                adapters: self.network.endpoint.adapters.clone(),
                tuning: self.tuning.clone(),
                machine: self.machine,
                is_oversubscribed: self.waiting != Waiting::Spin,
                max_connections: self.network.max_connections,
                max_plan_bytes: self.plans.max_bytes(),
            })
        };
        Communicator::open(HeldJob::Owned(Box::new(job)), inherit).map(Some)
    }

    fn open(mut job: HeldJob<'job>, set_up: impl FnOnce(&mut Job) -> Result<Setup>) -> Result<Self> {
        let Setup { layout, adapters, tuning, machine, is_oversubscribed, max_connections, max_plan_bytes } =
            set_up(&mut job).map_err(|error| job.fail(error))?;
        let member = Member {
            communicator: unique_id(),
            memory: layout.memory(),
            rank: job.rank(),
            ranks: job.size(),
        };
        let network = Endpoint::new(job.rank(), layout, adapters)
            .and_then(|endpoint| Network::new(&mut job, endpoint, max_connections))
            .map_err(|error| job.fail(error))?;
        // A rank that waits for its GPU may share its core with the proxy.
        let has_proxy = network.gpu.is_some() && network.endpoint.layout.paths() != Paths::SharedMemory;
        Ok(Self {
            member,
            watch: job.watch().clone(),
            messages: Arc::new(Messages::new(network.endpoint.clone(), member, job.relay().clone())),
            network,
            alltoallv: None,
            tuning,
            machine,
            waiting: if is_oversubscribed || has_proxy { Waiting::Yield } else { Waiting::Spin },
            plans: PlanCache::new(max_plan_bytes),
            buffers_made: 0,
            calls_made: 0,
            is_busy: false,
            job,
        })
    }
}
