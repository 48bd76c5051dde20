//! Copies so short that a call of `memcpy` would take longer than they do.

use std::ptr::copy_nonoverlapping;

/// # Safety
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each pair of pieces lies within `len`, and covers it.
    unsafe {
        match len {
            0 => {}
            4..8 => both_ends::<4>(from, to, len),
            8..16 => both_ends::<8>(from, to, len),
            16..32 => both_ends::<16>(from, to, len),
            32..=64 => both_ends::<32>(from, to, len),
            _ => copy_nonoverlapping(from, to, len),
        }
    }
}

#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `len` is at least `N`.
    unsafe {
        copy_nonoverlapping(from, to, N);
        copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
    }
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
