//! The groups of flags, and the parsers of values, that several commands share.

mod common;
mod devices;
mod fabric;
mod limits;
mod sampling;
pub mod values;

pub use self::common::{AdapterFlags, CommonFlags, Format, JobFlags, OutputFlags, Posts, TransportChoice};
pub use self::devices::DeviceList;
pub use self::fabric::FabricFlags;
pub use self::limits::{Thresholds, Tolerance, tolerance};
pub use self::sampling::SamplingFlags;
pub use self::values::chosen;
