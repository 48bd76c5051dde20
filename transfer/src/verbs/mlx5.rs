//! ConnectX's provider delivers a small message inside its completion, and has the CPU copy it into place.
//! That crashes on GPU and NIC memory, and only the provider's own call can turn it off for one queue pair.

use std::sync::OnceLock;

use nix::errno::Errno;

use super::handles::Domain;
use super::sys::*;

type IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;
type CreatePair =
    unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr) -> *mut ibv_qp;

struct Provider {
    is_supported: IsSupported,
    create_pair: CreatePair,
    _loaded: libloading::Library,
}

fn load() -> Option<Provider> {
    // SAFETY: the signatures are those of <infiniband/mlx5dv.h>, and the library stays loaded.
    unsafe {
        let loaded = libloading::Library::new("libmlx5.so.1").ok()?;
        let (is_supported, create_pair) =
            (*loaded.get("mlx5dv_is_supported").ok()?, *loaded.get("mlx5dv_create_qp").ok()?);
        Some(Provider { is_supported, create_pair, _loaded: loaded })
    }
}

/// A pair whose messages only the adapter writes, with `errno` set if it is null. None on other providers.
///
/// # Safety
/// The queues that `init` names are alive.
pub(super) unsafe fn create_pair_without_scatter(
    domain: &Domain,
    init: &ibv_qp_init_attr,
) -> Option<*mut ibv_qp> {
    static PROVIDER: OnceLock<Option<Provider>> = OnceLock::new();
    let (provider, context) = (PROVIDER.get_or_init(load).as_ref()?, domain.context.raw.get());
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
    unsafe {
        (provider.is_supported)((*context).device)
            .then(|| (provider.create_pair)(context, &mut init, &mut own))
    }
}
