//! The flags that say when a row ends, and whether it is checked.

use std::time::Duration;

use clap::Args;

use super::values;
use crate::model::StopRule;

#[derive(Clone, Debug, Default, Args)]
pub struct SamplingFlags {
    /// A fixed number of iterations, for each thread [default: until the figure is steady]
    #[arg(long, value_name = "N", value_parser = values::iterations)]
    iters: Option<u64>,
    /// A figure is steady when it is known to within this, at 95% confidence [default: 1]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    precision: Option<f64>,
    /// How long a row may try to become steady [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = values::budget)]
    budget: Option<Duration>,
    /// Skip the payload check
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    no_verify: Option<bool>,
}

impl SamplingFlags {
    pub fn stop_rule(&self) -> StopRule {
        StopRule {
            iterations: self.iters,
            precision_percent: self.precision.unwrap_or(1.0),
            budget: self.budget.unwrap_or(Duration::from_secs(1)),
        }
    }

    pub fn verifies(&self) -> bool {
        self.no_verify != Some(true)
    }
}
