//! Turns the numbers that verbs fail with into causes and remedies.

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::sys::*;
use crate::error::human;
use crate::memory::Rights;
use crate::{Error, ErrorKind};

/// Explains why a verbs object could not be made. Queues are pinned like memory regions, so the limit on locked
/// memory can be the cause for any of them.
pub(super) fn creation_failed(action: &str, device: &str, cause: Errno) -> Error {
    let failed = |kind, reason: &str| {
        Error::new(kind, format!("could not {action} on {device}: {reason}")).with_source(cause)
    };
    let locked_limit =
        getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY);
    match (cause, locked_limit) {
        (Errno::ENOMEM | Errno::EPERM | Errno::EAGAIN, Some(limit)) => failed(
            ErrorKind::OutOfResources,
            &format!("locked memory is limited to {}", human(limit as usize)),
        )
        .with_remedy("`ulimit -l unlimited`; under Slurm, also LimitMEMLOCK=infinity for slurmd"),
        (Errno::ENOMEM, None) => {
            failed(ErrorKind::OutOfResources, "the host or the adapter is out of memory")
                .with_remedy("smaller buffers, shallower queues or fewer queue pairs")
        }
        (Errno::EOPNOTSUPP | Errno::ENOSYS, _) => {
            failed(ErrorKind::Unavailable, "the adapter does not support it")
        }
        _ => failed(ErrorKind::System, cause.desc()),
    }
}

pub(super) fn registration_failed(len: usize, rights: Rights, device: &str, cause: Errno) -> Error {
    let action = format!("register {}", human(len));
    if cause != Errno::EFAULT || !rights.local_write {
        return creation_failed(&action, device, cause);
    }
    Error::invalid(format!(
        "could not {action} on {device}: it is read-only, or not all mapped ({})",
        cause.desc()
    ))
    .with_remedy("`Engine::register_read_only` for memory that must not be written")
    .with_source(cause)
}

/// The status of a failed work completion, as the source of its error.
#[derive(Debug)]
struct Status(ibv_wc_status);

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "work completion status {}", self.0)
    }
}

impl std::error::Error for Status {}

/// Whether a request that failed with `error` could succeed on another queue pair. It could not if its memory is at
/// fault.
pub(crate) fn is_fault_of_path(error: &Error) -> bool {
    let status = std::error::Error::source(error).and_then(|source| source.downcast_ref());
    !matches!(status, Some(Status(IBV_WC_LOC_PROT_ERR | IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_OP_ERR)))
}

/// Why a send queue stopped. It is small, because the data path returns it.
pub enum Failure {
    Post(i32),
    Poll(i32),
    Request { status: ibv_wc_status, vendor: u32 },
}

impl Failure {
    #[cold]
    pub(super) fn on(self, path: &str) -> Error {
        match self {
            Self::Post(status) => queue_failed("post a request", path, status),
            Self::Poll(status) => queue_failed("poll for completions", path, status),
            Self::Request { status, vendor } => request_failed(status, vendor, path),
        }
    }
}

#[cold]
pub(super) fn request_failed(status: ibv_wc_status, vendor: u32, path: &str) -> Error {
    let (cause, remedy) = match status {
        IBV_WC_RETRY_EXC_ERR => (
            "the peer did not answer",
            "check that it is alive; the two ports may be on different fabrics, or on rails with no route between \
             them; on RoCE, check that each address can ping the other and that the switches pass the MTU; on a \
             congested fabric, raise the ACK timeout",
        ),
        IBV_WC_RNR_RETRY_EXC_ERR => ("the peer posted no receive", "post receives before the messages"),
        IBV_WC_REM_ACCESS_ERR => {
            ("the peer refused access to its memory", "keep its window alive until all requests are done")
        }
        IBV_WC_LOC_LEN_ERR | IBV_WC_REM_INV_REQ_ERR => (
            "a message did not fit its receive, or the peer does not allow the operation",
            "post longer receives",
        ),
        IBV_WC_LOC_PROT_ERR | IBV_WC_REM_OP_ERR => (
            "an adapter could not reach registered memory",
            "look in `dmesg` at both ends for IOMMU or PCIe faults",
        ),
        IBV_WC_WR_FLUSH_ERR => {
            ("the queue pair had already failed", "look for an earlier error, at either end")
        }
        _ => ("the adapter reported an error", "look in `dmesg` at both ends"),
    };
    let message =
        format!("could not complete a request ({path}): {cause} (status {status}, vendor error {vendor:#x})");
    Error::new(ErrorKind::Transfer, message).with_remedy(remedy).with_source(Status(status))
}

#[cold]
pub(super) fn queue_failed(action: &str, path: &str, status: i32) -> Error {
    let cause = Errno::from_raw(status.abs());
    Error::new(ErrorKind::Transfer, format!("could not {action} ({path}): {}", cause.desc()))
        .with_source(cause)
}
