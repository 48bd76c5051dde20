//! The ranks of a job, as a group that makes calls.

mod background;
mod buffer;
mod cache;
mod connect;
mod enqueue;
mod links;
mod membership;
mod operand;
mod pending;
mod plans;
mod probe;
mod setup;
mod spaces;
mod streams;
mod typed;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use railgauge_transfer::{Job, Result, Verbs, Watch};

pub use self::background::{AsyncCommunicator, CallHandle, Operands};
pub use self::buffer::{Buffer, Buffers, Element};
use self::cache::PlanCache;
use self::connect::Network;
use self::membership::HeldJob;
use self::operand::Member;
pub use self::operand::{InPlace, Input, Output};
pub use self::pending::Pending;
pub use self::plans::Chooser;
pub use self::setup::Options;
use self::streams::{Alltoallv, Messages};
use crate::executor::{Cursor, Plan, Progress, Resources, Waiting};
use crate::{Algorithm, Call, Layout, Machine, Tuning, invalid};

/// How a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The algorithm.
    pub algorithm: Algorithm,
    /// What chose the algorithm.
    pub chooser: Chooser,
    /// Whether it had the communicator's own buffers.
    pub buffers: Buffers,
}

/// Runs collectives among all the ranks of a [`Job`], one at a time.
///
/// Every rank makes the same calls in the same order, apart from sends and receives. If one rank passes a slice, all
/// have to. If one passes the third buffer that it allocated, all have to. Ranks that differ get an error, and so do
/// all ranks when one is lost. After such an error the job has failed.
///
/// The first call of each size on each pair of buffers compiles a schedule and connects to the peers that it uses,
/// which takes a few of the job's own calls. The schedules are [cached](Options::max_plan_bytes).
///
/// In GPU memory one kernel runs a rank's whole part of a call, and can go on the caller's stream by
/// [`enqueue`](Self::enqueue). A thread of the communicator's drives the adapters for it, on the CPUs that the caller had
/// in [`new`](Self::new). Ranks that are threads of one process need a GPU each, since their kernels wait for each other.
#[doc(alias("MPI_Comm", "ncclComm_t"))]
pub struct Communicator<'job> {
    member: Member,
    /// The job's watch.
    watch: Watch,
    /// This field drops before the plans, because a GPU may still be working on their memory.
    network: Network,
    messages: Arc<Messages>,
    /// Its links are made by the first such call.
    alltoallv: Option<Alltoallv>,
    tuning: Tuning,
    machine: Machine,
    waiting: Waiting,
    plans: PlanCache,
    buffers_made: u64,
    calls_made: u32,
    /// Whether a call has begun and not ended.
    is_busy: bool,
    job: HeldJob<'job>,
}

impl fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("ranks", &self.layout().ranks())
            .field("nodes", &self.layout().nodes())
            .field("connections", &self.connections())
            .field("over_dc", &self.network.dc_links)
            .field("plans", &self.plans.len())
            .field("compilations", &self.plans.compilations())
            .field("is_busy", &self.is_busy)
            .finish_non_exhaustive()
    }
}

impl<'job> Communicator<'job> {
    /// This process's rank, counted from 0.
    pub fn rank(&self) -> usize {
        self.member.rank
    }

    /// The ranks and their nodes.
    pub fn layout(&self) -> &Layout {
        &self.network.endpoint.layout
    }

    /// What the cost model assumes when it chooses an algorithm. It is the same on all ranks.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The job, for its own calls between two collectives.
    pub fn job(&mut self) -> &mut Job {
        &mut self.job
    }

    /// The number of links that this rank has made: queue pairs or shares of them, and pairs of rings in shared
    /// memory.
    pub fn connections(&self) -> usize {
        let of_streams =
            self.messages.connections() + self.alltoallv.as_ref().map_or(0, Alltoallv::connections);
        self.network.index.len() + self.network.gpu.as_ref().map_or(0, |gpu| gpu.connections()) + of_streams
    }

    /// The adapters on which this rank sent or received in its last compiled call, in the order of the rails.
    pub fn adapters_used(&self) -> impl Iterator<Item = &Verbs> {
        let rails = self.plans.try_current().into_iter().flat_map(|plan| &plan.rails);
        rails.map(|&rail| &self.network.endpoint.adapters[rail])
    }

    /// Makes a call, and returns when `output` holds the result and `input` is free again.
    ///
    /// # Errors
    /// If the call is invalid, a slice is not exactly the right length or a buffer is too short, the call has no
    /// effect. It also fails if the ranks disagree, a transfer fails, a wait times out or a rank is lost.
    #[inline]
    pub fn run<'a>(
        &mut self,
        call: &Call,
        input: impl Into<Input<'a>>,
        output: impl Into<Output<'a>>,
    ) -> Result<Outcome> {
        self.run_whole(call, &input.into(), &output.into())
    }

    fn run_whole(&mut self, call: &Call, input: &Input, output: &Output) -> Result<Outcome> {
        if call.is_streamed() {
            return self.begin_pending(call, input, output)?.wait();
        }
        let mut progress = self.begin(call, input, output)?;
        // SAFETY: the operands are borrowed until this returns.
        unsafe { self.advance(&mut progress, true) }?;
        Ok(self.plans.current().outcome)
    }

    /// Returns once every rank has called it.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn barrier(&mut self) -> Result<()> {
        self.run(&Call::barrier(), (), ()).map(drop)
    }

    /// Leaves together with all other ranks. Dropping a communicator instead may cut off its last messages. If it
    /// owns its job, that finishes too.
    ///
    /// # Errors
    /// The job has failed.
    pub fn finish(mut self) -> Result<()> {
        self.check_idle()?;
        let mut leave = || {
            let mut windows = self.agree(&"finish", "finish".into())?;
            self.flush_streams()?;
            self.run_control_plan(&Plan::flushes(&self.network.channels))?;
            windows.extend(self.forget_plans((0..self.plans.len()).collect()));
            Ok(windows)
        };
        let _still_mapped = leave().map_err(|error| self.job.fail(error))?;
        match self.job {
            HeldJob::Borrowed(job) => job.barrier(),
            HeldJob::Owned(job) => job.finish(),
        }
    }

    #[inline(always)]
    fn check_idle(&self) -> Result<()> {
        match self.watch.check() {
            Ok(()) if self.is_busy => Err(self.job.fail(invalid("left a call unfinished, and made another"))),
            checked => checked.map_err(|error| self.job.fail(error)),
        }
    }

    #[inline(always)]
    fn await_enqueued(&mut self) -> Result<()> {
        let Some(gpu) = &mut self.network.gpu else { return Ok(()) };
        gpu.await_enqueued().map_err(|error| self.job.fail(error))
    }

    #[inline(always)]
    fn begin(&mut self, call: &Call, input: &Input, output: &Output) -> Result<Progress> {
        self.check_idle()?;
        self.await_enqueued()?;
        self.fetch_plan(call, &input.0, &output.0)?;
        (self.is_busy, self.calls_made) = (true, self.calls_made.wrapping_add(1));
        Ok(Progress::new(Cursor::new(self.stamp(self.plans.current().digest), input.0.start, output.0.start)))
    }

    /// The stamp that a call's messages carry. It differs between calls, and between repeats of one call.
    #[inline(always)]
    fn stamp(&self, digest: u32) -> u32 {
        digest.wrapping_add(self.calls_made.wrapping_mul(0x9e37_79b1))
    }

    /// # Safety
    /// `progress` belongs to the call that was begun last, whose operands are still borrowed.
    #[inline(always)]
    unsafe fn advance(&mut self, progress: &mut Progress, blocks: bool) -> Result<bool> {
        let resources = Resources {
            plan: &self.plans.current().plan,
            channels: &mut self.network.channels,
            watch: &self.watch,
            waiting: self.waiting,
        };
        // SAFETY: the plan is the one whose lengths the operands were checked against.
        let is_over = unsafe { progress.run(resources, blocks) }.map_err(|error| self.job.fail(error))?;
        self.is_busy = !is_over;
        Ok(is_over)
    }
}

fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
