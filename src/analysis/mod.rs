//! Ceilings, blame, comparison and thresholds: functions from figures to findings.

pub mod ceiling;
pub mod compare;
mod scan;
mod sets;
mod thresholds;

pub use self::scan::{Analysis, Culprit, Norms};
pub use self::sets::Sets;
pub use self::thresholds::{Measured, ThresholdCheck};
