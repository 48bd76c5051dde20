//! The service level and traffic class, which every row that used an adapter records.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Service {
    pub sl: u8,
    pub tclass: u8,
}

impl Service {
    /// The rows of older results do not record them, but their command line does.
    pub fn in_command(command: &str) -> Self {
        let words = shlex::split(command).unwrap_or_default();
        let words = Vec::from_iter(words.iter().flat_map(|word| word.splitn(2, '=')));
        let value_of = |flag: &str| words.windows(2).find(|pair| pair[0] == flag)?[1].parse().ok();
        Self { sl: value_of("--sl").unwrap_or(0), tclass: value_of("--tclass").unwrap_or(0) }
    }
}
