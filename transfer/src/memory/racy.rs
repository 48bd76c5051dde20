//! Copying bytes that another process or an adapter may be changing.

use nix::libc;

/// A copy that behaves as relaxed atomic accesses to each byte would. The ranges may overlap.
///
/// Rust has no such copy yet, so this calls `memmove` through a pointer that the compiler cannot see through. The
/// compiler then cannot assume that the bytes stay unchanged, and the hardware never tears a byte.
///
/// # Safety
/// Both ranges are mapped, and no reference to `to` exists other than atomic ones or the caller's own.
#[inline]
pub(crate) unsafe fn racy_copy(from: *const u8, to: *mut u8, len: usize) {
    let opaque: unsafe extern "C" fn(_, _, _) -> _ = std::hint::black_box(libc::memmove);
    // SAFETY: the caller's promise.
    unsafe { opaque(to.cast(), from.cast(), len) };
}
