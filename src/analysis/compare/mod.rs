//! What changed between two sets of results.

mod change;
mod partners;

pub use self::change::{Change, Verdict};
pub use self::partners::{Subject, pair, subjects};
