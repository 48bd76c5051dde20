//! A placement in each format.

mod charts;
mod page;
mod tables;

pub use self::page::sections;
pub use self::tables::{csv, markdown, text};
