//! The value that a caller's memory belongs to.

use std::any::Any;
use std::ptr::NonNull;

/// A value on the heap that nothing touches while adapters use its bytes. It is no `Box`, because moving one asserts
/// that no other pointer leads into it.
#[derive(Debug)]
pub(crate) struct Owner(NonNull<dyn Any + Send>);

// SAFETY: the value is `Send`.
unsafe impl Send for Owner {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl Sync for Owner {}

impl Owner {
    /// Takes `value`, and returns it with what `borrow` makes of it. That may point into it until the owner drops.
    pub(crate) fn new<T: Send + 'static, R>(value: T, borrow: impl FnOnce(&mut T) -> R) -> (Self, R) {
        let mut pointer = NonNull::from(Box::leak(Box::new(value)));
        let owner = Self(pointer);
        // SAFETY: this is the only access before the value is dropped or taken.
        (owner, borrow(unsafe { pointer.as_mut() }))
    }

    /// Gives the value back. Nothing may point into it any more.
    pub(crate) fn into_inner(self) -> Box<dyn Any + Send> {
        // SAFETY: the pointer came from a box, and is not freed a second time.
        unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
