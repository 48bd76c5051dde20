//! `scan`: every pair of a fabric, and the causes of the slow ones.

mod analysis;
mod blame;
mod file;
mod flags;
mod latency;
mod live;
mod matrix;
mod oddities;
mod row;
mod summary;

pub use self::file::read_all_pairs;
pub use self::flags::{Flags, Tolerance};
pub use self::live::{follow, lead};
pub use self::matrix::median;
pub use self::row::ScanRow;
pub use self::summary::Summary;
