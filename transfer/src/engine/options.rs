//! The settings of an engine.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result, VerbsOptions, Watch};

/// Deadlines are sums of an instant and the timeout, which must not overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Settings for [`Engine::new`](super::Engine::new). Change the fields of the default.
#[derive(Clone)]
#[non_exhaustive]
pub struct EngineOptions {
    /// What peers have to prove that they know. It is never sent. Default: the variable `RAILGAUGE_SECRET`.
    pub secret: String,
    /// The longest that a peer may stay silent, and a transfer may find no working rail. Default: 30 seconds.
    pub timeout: Duration,
    /// The ports to use, such as `mlx5_0` or `mlx5_1:2`. Default: the fastest ports of the main fabric that are
    /// nearest to [`gpu`](Self::gpu), or else to the CPUs that this thread may run on.
    pub devices: Vec<String>,
    /// The [ordinal](crate::GpuInfo::ordinal) of the GPU that holds most of the pages.
    pub gpu: Option<usize>,
    /// Whether pages are copied directly between the processes of one host, where that is possible. Default: true.
    pub shared_memory: bool,
    /// The settings of each port, such as its traffic class. The device and the port in it are ignored.
    pub verbs: VerbsOptions,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            secret: std::env::var("RAILGAUGE_SECRET").unwrap_or_default(),
            timeout: Watch::default().timeout(),
            devices: Vec::new(),
            gpu: None,
            shared_memory: true,
            verbs: VerbsOptions::default(),
        }
    }
}

// The secret is left out.
impl fmt::Debug for EngineOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineOptions")
            .field("timeout", &self.timeout)
            .field("devices", &self.devices)
            .field("gpu", &self.gpu)
            .field("shared_memory", &self.shared_memory)
            .field("verbs", &self.verbs)
            .finish_non_exhaustive()
    }
}

impl EngineOptions {
    pub(super) fn check(&self) -> Result<()> {
        if self.secret.is_empty() {
            return Err(Error::invalid(
                "could not make an engine without a secret: anyone could reach its memory",
            )
            .with_remedy("give all peers the same `secret`, or the same RAILGAUGE_SECRET"));
        }
        if self.timeout.is_zero() || self.timeout > MAX_TIMEOUT {
            return Err(Error::invalid(
                "could not make an engine: its timeout is more than 0, and a year at most",
            ));
        }
        if self.verbs.rdma_cm {
            return Err(Error::invalid("could not make an engine that connects through rdma_cm"));
        }
        Ok(())
    }
}
