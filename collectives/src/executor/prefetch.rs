//! Asking for cache lines before they are needed. These are hints, so any address will do.

use std::arch::asm;

const LINE: usize = 64;

/// Starts to fetch `len` bytes.
#[inline(always)]
pub(super) fn for_reading(start: *const u8, len: usize) {
    for at in (0..len).step_by(LINE).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: a prefetch neither faults nor changes memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetcht1 [{}]", in(reg) at, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pldl2keep, [{}]", in(reg) at, options(nostack, preserves_flags, readonly));
        }
    }
}

/// Starts to fetch `len` bytes for exclusive ownership, so that later stores do not each wait for another core's
/// cache.
#[inline(always)]
pub(super) fn for_writing(start: *const u8, len: usize) {
    for at in (0..len).step_by(LINE).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: a prefetch neither faults nor changes memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) at, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) at, options(nostack, preserves_flags, readonly));
        }
    }
}
