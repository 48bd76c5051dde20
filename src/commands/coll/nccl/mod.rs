//! The site's NCCL, loaded at run time.
//!
//! Each GPU's calls are made on a [`Worker`] thread. NCCL's own threads inherit that one's CPUs and not those of a
//! pinned rank, and a call that never returns holds up only the worker.

mod benchmark;
mod call;
mod library;
mod member;
mod row;
mod worker;

use railgauge_transfer::{Gpu, Job, Result};

pub use self::benchmark::NcclBenchmark;
pub use self::call::{NcclCall, runs};
pub use self::library::{Library, UniqueId};
pub use self::member::{Member, Membership};
pub use self::row::NcclRow;
pub use self::worker::Worker;

/// The value of `algorithm` and of `transport` in NCCL's rows.
pub const NAME: &str = "nccl";

/// Collective: makes a communicator of all ranks, each with one GPU. If any rank cannot join it, all get the inner
/// error, and the job goes on.
pub fn start(job: &mut Job, gpu: Gpu, cpus: &[usize]) -> Result<Result<Worker>> {
    if let Err(cause) = agree(job, Library::load().map(drop))? {
        return Ok(Err(cause));
    }
    let id = (job.rank() == 0).then(|| Library::load()?.unique_id());
    let id = match job.broadcast(id)? {
        Ok(id) => id,
        Err(cause) => return Ok(Err(cause)),
    };
    let worker =
        Worker::spawn(gpu, cpus, Membership { id, rank: job.rank(), ranks: job.size() }, job.watch());
    let joined = worker.run(|_| Ok(()));
    Ok(agree(job, joined)?.map(|()| worker))
}

/// Collective: returns one rank's failure to all. A rank that only timed out was probably waiting for another.
fn agree(job: &mut Job, outcome: Result<()>) -> Result<Result<()>> {
    let outcome = outcome.map_err(|error| error.at_rank(job.rank(), job.host()));
    let failures = job.gather(outcome)?.into_iter().filter_map(Result::err);
    let first = failures.min_by_key(|error| error.kind() == railgauge_transfer::ErrorKind::Timeout);
    job.broadcast(Some(first.map_or(Ok(()), Err)))
}
