//! The settings that flags, suites and results all spell alike.

use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use railgauge_transfer::{Memory, QueuePairType, Result};
use serde::{Deserialize, Serialize};

/// An enum whose values are spelled alike in flags, suites and results.
macro_rules! setting {
    ($name:ident { $($(#[$attribute:meta])* $variant:ident),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$attribute])* $variant),* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.to_possible_value().expect("no value is hidden").get_name())
            }
        }
    };
}

setting!(Test { Lat, Bw });
setting!(Op { Write, WriteImm, Read, Send, Fadd, Cswap });
setting!(QpType { Rc, Uc, Ud, Dc });
setting!(Post { Verbs, Direct, Gpu });
setting!(Doorbell { Gpu, Host });
setting!(Direction {
    OneWay,
    #[value(aliases = ["both", "bidirectional"])]
    BothWays
});
setting!(Pinning { Cores, Siblings, None });
setting!(Mem { Host, Huge, Gpu, GpuStaged, Nic });

impl Op {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Fadd | Self::Cswap)
    }

    /// Whether the data comes back to the initiator.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn uses_receives(self) -> bool {
        matches!(self, Self::Send | Self::WriteImm)
    }
}

impl QpType {
    pub fn is_reliable(self) -> bool {
        QueuePairType::from(self).is_reliable()
    }

    pub fn has(self, op: Op) -> bool {
        match self {
            Self::Rc | Self::Dc => true,
            Self::Uc => !op.fetches(),
            Self::Ud => op == Op::Send,
        }
    }
}

impl From<QpType> for QueuePairType {
    fn from(qp_type: QpType) -> Self {
        match qp_type {
            QpType::Rc => Self::Rc,
            QpType::Uc => Self::Uc,
            QpType::Ud => Self::Ud,
            QpType::Dc => Self::Dc,
        }
    }
}

impl From<Doorbell> for railgauge_gpuio::Doorbell {
    fn from(doorbell: Doorbell) -> Self {
        match doorbell {
            Doorbell::Gpu => Self::Gpu,
            Doorbell::Host => Self::Host,
        }
    }
}

impl Mem {
    pub fn is_in_host(self) -> bool {
        matches!(self, Self::Host | Self::Huge)
    }

    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Gpu | Self::GpuStaged)
    }

    /// Converts it for the library. `gpu` is the ordinal of the rank's GPU.
    pub fn memory(self, gpu: Option<usize>) -> Memory {
        match self {
            Self::Host => Memory::Host,
            Self::Huge => Memory::Huge,
            Self::Gpu | Self::GpuStaged => Memory::Gpu(gpu.expect("a row runs only where its memory is")),
            Self::Nic => Memory::Nic,
        }
    }
}

/// When a row ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopRule {
    pub iterations: Option<u64>,
    pub precision_percent: f64,
    pub budget: Duration,
}

/// What a connection's path is set up with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathSettings {
    pub mtu: Option<usize>,
    pub sl: u8,
    pub tclass: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub port: Option<u8>,
}

impl Device {
    /// The name that users know, which has no number for a device's first port.
    pub fn short_name(&self) -> String {
        if self.port == Some(1) { self.name.clone() } else { self.to_string() }
    }

    /// Its name in a finding's `blames`.
    pub fn part_of(&self, host: &str) -> String {
        format!("{host}:{}", self.short_name())
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, port) =
            text.trim().split_once(':').map_or((text.trim(), None), |(name, port)| (name, Some(port)));
        match port.map(str::parse).transpose() {
            Ok(port) if !name.is_empty() => Ok(Self { name: name.into(), port }),
            _ => Err("a device is named as mlx5_0 or mlx5_0:1 is".into()),
        }
    }
}
