//! The limit on open files, of which rank 0 needs two for each other rank.

use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::listener::MAX_PENDING;
use super::{bootstrap_error, could_not_meet};
use crate::Error;

/// The files that the heartbeat thread needs, and one for a connection that is being accepted.
const OWN_FILES: usize = 4;
const REMEDY: &str = "a higher `ulimit -Hn`; under Slurm, also LimitNOFILE for slurmd";

/// Raises the soft limit to what rank 0 needs in a job of `ranks`. Fails if the hard limit is too low.
pub(super) fn reserve_for(ranks: usize) -> crate::Result<()> {
    let open_now = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (open_now + 2 * (ranks - 1) + OWN_FILES) as u64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(bootstrap_error)?;
    if hard < needed {
        let cause = format!("{ranks} ranks need {needed} open files, and the limit is {hard}");
        return Err(could_not_meet(cause).with_remedy(REMEDY));
    }
    let wanted = needed + 2 * MAX_PENDING as u64;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(wanted).min(hard), hard).map_err(bootstrap_error)
}

pub(super) fn have_run_out(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE))
}

pub(super) fn shortage() -> Error {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    could_not_meet(format!("it has run out of open files, of which the limit is {limit}")).with_remedy(REMEDY)
}
