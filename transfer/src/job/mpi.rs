//! The bootstrap through the site's MPI, which works under any launcher that this MPI supports.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Root};

use super::could_not_meet;
use super::launcher::{Launcher, LauncherKind};
use crate::Result;

/// Whether this module initialised MPI. If the program did, the program also finalises it.
static IS_OURS: AtomicBool = AtomicBool::new(false);

/// Initialises MPI, unless the launcher is plain `srun`, which gives MPI nothing to start from.
pub(super) fn connect(launcher: &Launcher) -> Result<bool> {
    if launcher.kind == LauncherKind::Slurm {
        return Ok(false);
    }
    if let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) {
        // Finalising waits for every rank, so a job that has lost one must not do it on the way out.
        std::mem::forget(universe);
        IS_OURS.store(true, Relaxed);
    }
    let size = SimpleCommunicator::world().size();
    if size as usize != launcher.size {
        return Err(could_not_meet(format!(
            "the launcher started {} ranks, and MPI sees {size}",
            launcher.size
        ))
        .with_remedy("the launcher of the MPI that this was built with"));
    }
    Ok(true)
}

/// Returns rank 0's `text` on every rank.
pub(super) fn share(text: Option<String>) -> Result<String> {
    let mut bytes = text.unwrap_or_default().into_bytes();
    bytes.resize(1024, b' ');
    SimpleCommunicator::world().process_at_rank(0).broadcast_into(&mut bytes[..]);
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

pub(super) fn finalize() {
    if IS_OURS.swap(false, Relaxed) {
        // SAFETY: this module initialised MPI, and finalises it once.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
}
