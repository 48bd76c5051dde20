//! Code for the mlx5 provider of ConnectX adapters: its direct verbs, and its way of sizing a send queue.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use nix::errno::Errno;

use super::handles::{Context, Domain};
use super::sys::*;
use crate::QueuePairType;

type IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;
type CreatePair =
    unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr) -> *mut ibv_qp;
type DataDirectPath = unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int;
/// As `ibv_reg_dmabuf_mr`, with the provider's own access flags last.
pub(super) type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;

/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`.
pub(super) const ACCESS_DATA_DIRECT: c_int = 1;

struct Provider {
    is_supported: IsSupported,
    create_pair: CreatePair,
    /// Both functions are missing before rdma-core 54.
    data_direct: Option<(DataDirectPath, RegisterDmaBuf)>,
    _loaded: libloading::Library,
}

fn load() -> Option<Provider> {
    // SAFETY: the signatures are those of <infiniband/mlx5dv.h>, and the library stays loaded.
    unsafe {
        let loaded = libloading::Library::new("libmlx5.so.1").ok()?;
        let (is_supported, create_pair) =
            (*loaded.get("mlx5dv_is_supported").ok()?, *loaded.get("mlx5dv_create_qp").ok()?);
        let path = loaded.get("mlx5dv_get_data_direct_sysfs_path").ok().map(|symbol| *symbol);
        let register = loaded.get("mlx5dv_reg_dmabuf_mr").ok().map(|symbol| *symbol);
        Some(Provider { is_supported, create_pair, data_direct: path.zip(register), _loaded: loaded })
    }
}

/// The mlx5 provider, or `None` if another provider drives the device.
fn provider_of(context: &Context) -> Option<&'static Provider> {
    static PROVIDER: OnceLock<Option<Provider>> = OnceLock::new();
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
/// counts. For a connected pair, the provider reserves room in every request to bind a memory window.
pub(crate) fn requests_in(blocks: usize, kind: QueuePairType, pieces: usize) -> usize {
    const BLOCK: usize = 64;
    const PIECE: usize = 16;
    let headers: usize = if kind == QueuePairType::Ud { 64 } else { 192 };
    blocks / headers.saturating_add(pieces.saturating_mul(PIECE)).div_ceil(BLOCK)
}

/// The call that registers through the adapter's Data Direct function, if it has one.
pub(super) fn data_direct(context: &Context) -> Option<RegisterDmaBuf> {
    let (query_path, register) = provider_of(context)?.data_direct?;
    let mut path = [0; nix::libc::PATH_MAX as usize];
    // SAFETY: the context is open and is the provider's own, and `path` has that length.
    (unsafe { query_path(context.raw.get(), path.as_mut_ptr(), path.len()) } == 0).then_some(register)
}

/// Creates a queue pair with scatter to CQE turned off. A null pointer means failure, with `errno` set. Returns
/// `None` on other providers.
///
/// With scatter to CQE, a small message is delivered inside its completion, and the CPU copies it into place. That
/// crashes on GPU and NIC memory.
///
/// # Safety
/// The queues that `init` names are alive.
pub(super) unsafe fn create_pair_without_scatter(
    domain: &Domain,
    init: &ibv_qp_init_attr,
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
        pd: domain.raw.get(),
        ..Default::default()
    };
    let mut own = mlx5dv_qp_init_attr {
        comp_mask: MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS.into(),
        create_flags: MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
        ..Default::default()
    };
    Errno::clear();
    // SAFETY: the context is open, and is the provider's own; the rest is the caller's promise.
    Some(unsafe { (provider.create_pair)(domain.context.raw.get(), &mut init, &mut own) })
}
