//! Places the ranks of a job on the slots of a cluster, with the least sum of bytes times distance.
//!
//! ```
//! use railgauge_placement::{Mapper, Topology, TrafficBuilder};
//!
//! // Two nodes of two GPUs. A byte costs 10 between the nodes, and 1 within one.
//! let machine = Topology::shape("2x2")?.distances(&[10.0, 1.0])?.build()?;
//! let mut traffic = TrafficBuilder::new(machine.slots());
//! traffic.read("src,dst,bytes\n0,3,100\n1,2,100\n0,1,5\n".as_bytes())?;
//! let plan = Mapper::new().place(&traffic.build()?, &machine)?;
//!
//! assert_eq!(plan.cost, 250.0);
//! assert_eq!(machine.locate(plan.slots[0]).host, machine.locate(plan.slots[3]).host);
//! # Ok::<(), railgauge_placement::Error>(())
//! ```

#![forbid(unsafe_code)]

mod bound;
mod error;
mod estimate;
pub mod launch;
mod machine;
mod mapper;
mod pairs;
mod plan;
mod text;
mod traffic;

pub use self::error::{Error, Result};
pub use self::estimate::TimeModel;
pub use self::machine::{GpuLinks, Level, Location, MAX_SLOTS, Machine, Metric, Topology, expand_hosts};
pub use self::mapper::Mapper;
pub use self::pairs::{PairFigures, PairTable, read_pairs};
pub use self::plan::{Baseline, Plan};
pub use self::traffic::{Collective, MAX_PAIRS, Pair, Pattern, Traffic, TrafficBuilder};
