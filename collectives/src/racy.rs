//! Reading and writing bytes that another thread or process may be changing.
//!
//! Safe code can reach a buffer through its [`Window`](railgauge_transfer::Window) at any time, so the executor may
//! not assume that the bytes stay unchanged. Everything here behaves as relaxed atomic accesses to each byte would: a
//! race gives a mix of old and new bytes, and nothing worse. Rust has no such wide accesses, so they are assembly.

use std::mem::MaybeUninit;

use nix::libc;

/// What one instruction loads or stores, at any alignment.
pub(crate) trait Unit: Copy {
    /// # Safety
    /// The bytes are mapped, and the CPU has the instruction.
    unsafe fn load(from: *const u8) -> Self;

    /// # Safety
    /// As for [`load`](Self::load), and any reference to the bytes is atomic.
    unsafe fn store(self, to: *mut u8);
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! unit {
    ($(#[$attribute:meta])* $unit:ty, $class:ident, $load:literal, $store:literal) => {
        impl super::Unit for $unit {
            $(#[$attribute])*
            unsafe fn load(from: *const u8) -> Self {
                let value;
                // SAFETY: the caller's promise.
                unsafe { std::arch::asm!($load, out($class) value, in(reg) from, options(nostack, preserves_flags, readonly)) };
                value
            }

            $(#[$attribute])*
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise.
                unsafe { std::arch::asm!($store, in($class) self, in(reg) to, options(nostack, preserves_flags)) };
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod units {
    use std::arch::asm;
    use std::arch::x86_64::{__m128i, __m256, __m256i};

    pub(crate) type Vector = __m128i;

    unit!(
        #[inline(always)]
        u16,
        reg,
        "movzx {0:e}, word ptr [{1}]",
        "mov [{1}], {0:x}"
    );
    unit!(
        #[inline(always)]
        u32,
        reg,
        "mov {0:e}, [{1}]",
        "mov [{1}], {0:e}"
    );
    unit!(
        #[inline(always)]
        u64,
        reg,
        "mov {0}, [{1}]",
        "mov [{1}], {0}"
    );
    unit!(
        #[inline(always)]
        __m128i,
        xmm_reg,
        "movups {0}, [{1}]",
        "movups [{1}], {0}"
    );
    unit!(
        #[inline]
        #[target_feature(enable = "avx")]
        __m256i,
        ymm_reg,
        "vmovups {0}, [{1}]",
        "vmovups [{1}], {0}"
    );

    /// Loads eight `f16` as `f32`.
    ///
    /// # Safety
    /// As for [`Unit::load`](super::Unit::load).
    #[inline]
    #[target_feature(enable = "f16c")]
    pub(crate) unsafe fn load_f16x8(from: *const u8) -> __m256 {
        let values;
        // SAFETY: the caller's promise.
        unsafe { asm!("vcvtph2ps {}, [{}]", out(ymm_reg) values, in(reg) from, options(nostack, readonly)) };
        values
    }

    /// Stores eight `f32` as `f16`, rounded to the nearest.
    ///
    /// # Safety
    /// As for [`Unit::store`](super::Unit::store).
    #[inline]
    #[target_feature(enable = "f16c")]
    pub(crate) unsafe fn store_f16x8(values: __m256, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { asm!("vcvtps2ph [{}], {}, 0", in(reg) to, in(ymm_reg) values, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod units {
    pub(crate) type Vector = std::arch::aarch64::uint8x16_t;

    unit!(
        #[inline(always)]
        u16,
        reg,
        "ldrh {0:w}, [{1}]",
        "strh {0:w}, [{1}]"
    );
    unit!(
        #[inline(always)]
        u32,
        reg,
        "ldr {0:w}, [{1}]",
        "str {0:w}, [{1}]"
    );
    unit!(
        #[inline(always)]
        u64,
        reg,
        "ldr {0}, [{1}]",
        "str {0}, [{1}]"
    );
    unit!(
        #[inline(always)]
        Vector,
        vreg,
        "ldr {0:q}, [{1}]",
        "str {0:q}, [{1}]"
    );
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod units {
    pub(crate) type Vector = u128;

    impl<T: Copy + Default + Into<u128>> super::Unit for T {
        unsafe fn load(from: *const u8) -> Self {
            let mut value = Self::default();
            // SAFETY: the caller's promise.
            unsafe { super::copy_long(from, (&raw mut value).cast(), size_of::<Self>()) };
            value
        }

        unsafe fn store(self, to: *mut u8) {
            // SAFETY: the caller's promise.
            unsafe { super::copy_long((&raw const self).cast(), to, size_of::<Self>()) };
        }
    }
}

/// A unit of 16 bytes that every CPU of this architecture has.
pub(crate) use self::units::Vector;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::units::{load_f16x8, store_f16x8};

/// Loads a `T` in units of `U`.
///
/// # Safety
/// As for [`Unit::load`], and any bits are a `T`.
#[inline(always)]
pub(crate) unsafe fn load<T, U: Unit>(from: *const u8) -> T {
    const { assert!(size_of::<T>().is_multiple_of(size_of::<U>())) };
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the units cover the value exactly.
    unsafe {
        for index in 0..size_of::<T>() / size_of::<U>() {
            value
                .as_mut_ptr()
                .cast::<U>()
                .add(index)
                .write_unaligned(U::load(from.add(index * size_of::<U>())));
        }
        value.assume_init()
    }
}

/// Stores a `T` in units of `U`.
///
/// # Safety
/// As for [`Unit::store`], and a `T` has no padding.
#[inline(always)]
pub(crate) unsafe fn store<T, U: Unit>(value: T, to: *mut u8) {
    const { assert!(size_of::<T>().is_multiple_of(size_of::<U>())) };
    for index in 0..size_of::<T>() / size_of::<U>() {
        // SAFETY: the units cover the value exactly.
        unsafe {
            (&raw const value).cast::<U>().add(index).read_unaligned().store(to.add(index * size_of::<U>()))
        };
    }
}

/// Copies `len` bytes. Up to a cache line the copy is inline, because a call of `memcpy` would take longer than the
/// copy.
///
/// # Safety
/// Both ranges are mapped, and do not overlap. Any reference to `to` is atomic, or the caller's own.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each pair of pieces lies within `len`, and covers it.
    unsafe {
        match len {
            0 => {}
            4..8 => copy_both_ends::<u32, u32>(from, to, len),
            8..16 => copy_both_ends::<u64, u64>(from, to, len),
            16..32 => copy_both_ends::<Vector, Vector>(from, to, len),
            32..=64 => copy_both_ends::<[Vector; 2], Vector>(from, to, len),
            _ => copy_long(from, to, len),
        }
    }
}

#[inline(always)]
unsafe fn copy_both_ends<T, U: Unit>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: `len` is at least the size of a `T`.
    unsafe {
        let (head, tail) = (load::<T, U>(from), load::<T, U>(from.add(last)));
        store::<T, U>(head, to);
        store::<T, U>(tail, to.add(last));
    }
}

/// The compiler cannot see into this call, so it assumes nothing of the bytes.
#[inline(always)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let opaque: unsafe extern "C" fn(_, _, _) -> _ = std::hint::black_box(libc::memcpy);
    // SAFETY: the caller's promise.
    unsafe { opaque(to.cast(), from.cast(), len) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_length_is_copied_whole_and_no_further() {
        let from = Vec::from_iter(1..=80);
        for len in 0..=70 {
            let mut to = [0; 80];
            // SAFETY: both have that many bytes.
            unsafe { super::copy(from.as_ptr(), to.as_mut_ptr(), len) };
            assert!(to[..len] == from[..len] && to[len..].iter().all(|&byte| byte == 0));
        }
    }
}
