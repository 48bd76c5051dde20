//! Code for the mlx5 provider of ConnectX adapters: its direct verbs, and its way of sizing a send queue.

mod barrier;
mod direct;
mod handover;
mod thread_domain;
mod wqe;

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use nix::errno::Errno;

pub(super) use self::direct::{DirectQueue, failure};
pub use self::handover::Mlx5Queues;
pub(super) use self::thread_domain::ThreadDomain;
pub(super) use self::wqe::Wqes;
use self::wqe::{BLOCK, SEGMENT};
use super::handles::{Context, Domain};
use super::queues::{Pair, PairSpec};
use super::sys::*;
use crate::QueuePairType;

type IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;
type CreatePair =
    unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr) -> *mut ibv_qp;
type Describe = unsafe extern "C" fn(*mut mlx5dv_obj, u64) -> c_int;
type OwnTable = unsafe extern "C" fn(*mut ibv_qp_ex) -> *mut mlx5dv_qp_ex;
type DataDirectPath = unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int;
/// As `ibv_reg_dmabuf_mr`, with the provider's own access flags last.
pub(super) type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;

/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`.
pub(super) const ACCESS_DATA_DIRECT: c_int = 1;

/// The most inline data to ask for. The provider grants more than a WQE's count of 63 segments can describe.
pub(super) const MAX_INLINE: usize = 940;

static PROVIDER: OnceLock<Option<Provider>> = OnceLock::new();

struct Provider {
    is_supported: IsSupported,
    create_pair: CreatePair,
    describe: Describe,
    own_table: OwnTable,
    /// Both functions are missing before rdma-core 54.
    data_direct: Option<(DataDirectPath, RegisterDmaBuf)>,
    _loaded: libloading::Library,
}

fn load() -> Option<Provider> {
    // SAFETY: the signatures are those of <infiniband/mlx5dv.h>, and the library stays loaded.
    unsafe {
        let loaded = libloading::Library::new("libmlx5.so.1").ok()?;
        let path = loaded.get("mlx5dv_get_data_direct_sysfs_path").ok().map(|symbol| *symbol);
        let register = loaded.get("mlx5dv_reg_dmabuf_mr").ok().map(|symbol| *symbol);
        Some(Provider {
            is_supported: *loaded.get("mlx5dv_is_supported").ok()?,
            create_pair: *loaded.get("mlx5dv_create_qp").ok()?,
            describe: *loaded.get("mlx5dv_init_obj").ok()?,
            own_table: *loaded.get("mlx5dv_qp_ex_from_ibv_qp_ex").ok()?,
            data_direct: path.zip(register),
            _loaded: loaded,
        })
    }
}

/// The mlx5 provider, or `None` if another provider drives the device.
fn provider_of(context: &Context) -> Option<&'static Provider> {
    // SAFETY: an open context keeps its device.
    PROVIDER
        .get_or_init(load)
        .as_ref()
        .filter(|provider| unsafe { (provider.is_supported)((*context.raw.get()).device) })
}

pub(super) fn drives(context: &Context) -> bool {
    provider_of(context).is_some()
}

/// How many requests without inline data fit a send queue of `blocks` blocks of 64 bytes, which is what `max_qp_wr`
/// counts. Each has room for the longest headers of its type's operations.
pub(crate) fn requests_in(blocks: usize, kind: QueuePairType, pieces: usize) -> usize {
    let headers: usize = match kind {
        QueuePairType::Uc => 32,
        QueuePairType::Rc => 48,
        QueuePairType::Ud => 64,
        QueuePairType::Dc => 96,
    };
    blocks / headers.saturating_add(pieces.saturating_mul(SEGMENT)).div_ceil(BLOCK)
}

pub(super) fn obstacle_to_direct_posting(context: &Context) -> Option<&'static str> {
    if !barrier::ARE_KNOWN {
        Some("the CPU is neither x86-64 nor AArch64")
    } else if !drives(context) {
        Some("it is no ConnectX that libmlx5 drives")
    } else {
        None
    }
}

/// The call that registers through the adapter's Data Direct function, if it has one.
pub(super) fn data_direct(context: &Context) -> Option<RegisterDmaBuf> {
    let (query_path, register) = provider_of(context)?.data_direct?;
    let mut path = [0; nix::libc::PATH_MAX as usize];
    // SAFETY: the context is open and is the provider's own, and `path` has that length.
    (unsafe { query_path(context.raw.get(), path.as_mut_ptr(), path.len()) } == 0).then_some(register)
}

/// Creates a queue pair as `ibv_create_qp_ex` does, with the provider's own attributes too. A null pointer means
/// failure, with `errno` set. Returns `None` on other providers.
///
/// # Safety
/// The queues that `init` names are alive.
pub(super) unsafe fn create_pair(
    domain: &Domain,
    init: &ibv_qp_init_attr,
    spec: &PairSpec,
) -> Option<*mut ibv_qp> {
    let provider = provider_of(&domain.context)?;
    let ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, .. } = *init;
    let mut init = ibv_qp_init_attr_ex {
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        comp_mask: IBV_QP_INIT_ATTR_PD,
        pd: spec.thread_domain.as_ref().map_or(domain.raw.get(), |thread_domain| thread_domain.parent.get()),
        ..Default::default()
    };
    // Without a list of operations, the provider keeps room in every request to bind a memory window.
    if spec.operations != 0 {
        init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        init.send_ops_flags = spec.operations.into();
    }
    let mut own = mlx5dv_qp_init_attr::default();
    // With scatter to CQE, a small message is delivered inside its completion, and the CPU copies it into place. That
    // crashes on GPU and NIC memory.
    if spec.lands_outside_host {
        own.comp_mask |= u64::from(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS);
        own.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    }
    if spec.kind == QueuePairType::Dc {
        own.comp_mask |= u64::from(MLX5DV_QP_INIT_ATTR_MASK_DC);
        own.dc_init_attr.dc_type = if spec.dc_key.is_some() { MLX5DV_DCTYPE_DCT } else { MLX5DV_DCTYPE_DCI };
        own.dc_init_attr.__bindgen_anon_1.dct_access_key = spec.dc_key.unwrap_or(0);
    }
    Errno::clear();
    // SAFETY: the context is open, and is the provider's own; the rest is the caller's promise.
    Some(unsafe { (provider.create_pair)(domain.context.raw.get(), &mut init, &mut own) })
}

/// A pair's tables of the `ibv_wr_*` calls and of the provider's own.
pub(super) fn tables_of(pair: &Pair) -> Option<(*mut ibv_qp_ex, *mut mlx5dv_qp_ex)> {
    let context = &pair.queues.sent.domain.context;
    let provider = provider_of(context)?;
    // SAFETY: the pair is alive, and is the provider's own.
    unsafe {
        let common = (context.library.ibv_qp_to_qp_ex)(pair.raw.get());
        (!common.is_null()).then(|| (common, (provider.own_table)(common)))
    }
}

/// Where a pair's send queue and the queue of its completions lie.
fn queues_of(pair: &Pair) -> Result<(mlx5dv_qp, mlx5dv_cq), Errno> {
    let provider = provider_of(&pair.queues.sent.domain.context).ok_or(Errno::EOPNOTSUPP)?;
    let (mut sends, mut completions, mut objects) =
        (mlx5dv_qp::default(), mlx5dv_cq::default(), mlx5dv_obj::default());
    (objects.qp.in_, objects.qp.out) = (pair.raw.get(), &raw mut sends);
    (objects.cq.in_, objects.cq.out) = (pair.queues.sent.raw.get(), &raw mut completions);
    // SAFETY: both objects are alive and are the provider's own, and the results are valid to write.
    match unsafe { (provider.describe)(&mut objects, (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ).into()) } {
        0 => Ok((sends, completions)),
        status => Err(Errno::from_raw(status.abs())),
    }
}

/// An address handle as a WQE carries it.
///
/// # Safety
/// The handle is alive, and is the provider's own.
unsafe fn address_vector(handle: *mut ibv_ah) -> [u8; size_of::<mlx5_wqe_av>()] {
    let provider = PROVIDER.get().and_then(Option::as_ref).expect("the provider made the handle");
    let (mut described, mut objects) = (mlx5dv_ah::default(), mlx5dv_obj::default());
    (objects.ah.in_, objects.ah.out) = (handle, &raw mut described);
    // SAFETY: the caller's promise. The vector lives as long as the handle.
    unsafe {
        let status = (provider.describe)(&mut objects, MLX5DV_OBJ_AH.into());
        assert_eq!(status, 0, "the provider describes every address handle of its own");
        described.av.cast::<[u8; size_of::<mlx5_wqe_av>()]>().read()
    }
}
