//! Multi-core-aware collectives over shared memory and RDMA.
//!
//! A [`Communicator`] runs [`Call`]s among the ranks of a [`Job`](railgauge_transfer::Job), on ordinary slices
//! or, faster, on its own [`Buffer`]s. An [`AsyncCommunicator`] runs them while its caller computes.
//!
//! ```no_run
//! use railgauge_collectives::{Communicator, Operator, Options};
//! use railgauge_transfer::{Job, JobOptions};
//!
//! let job = Job::join(&JobOptions::default())?;
//! let mut communicator = Communicator::from_job(job, &Options::default())?;
//! let mut total = [communicator.rank() as f32];
//! communicator.allreduce(&mut total, Operator::Sum)?;
//! communicator.finish()?;
//! # Ok::<(), railgauge_transfer::Error>(())
//! ```
//!
//! Each [`Algorithm`] is a schedule. The communicator runs it, [`check`] proves it right, and a [`Machine`] estimates
//! its time at any scale:
//!
//! ```
//! use railgauge_collectives::{Algorithm, Call, Layout, Machine, check};
//!
//! let call = Call::allgather(4096).with_algorithm(Algorithm::AllLeaders);
//! check(&Layout::new([0, 0, 0, 1, 1, 1, 2])?, &[call.clone(), call.clone()])?;
//!
//! let (machine, cluster) = (Machine::default(), Layout::regular(512, 8)?);
//! assert!(machine.price(&cluster, &call, Algorithm::AllLeaders)? < machine.price(&cluster, &call, Algorithm::Bruck)?);
//! # Ok::<(), railgauge_transfer::Error>(())
//! ```

mod algorithms;
mod call;
mod check;
mod communicator;
mod executor;
mod layout;
mod model;
mod names;
mod racy;
mod reduce;
mod schedule;
mod thresholds;
mod tuning;

pub use algorithms::{Algorithm, Demand};
pub use call::{Call, Collective};
pub use check::check;
pub use communicator::{
    AsyncCommunicator, Buffer, Buffers, CallHandle, Chooser, Communicator, Element, InPlace, Input, Operands,
    Options, Outcome, Output, Pending,
};
#[cfg(feature = "one-grid")]
#[doc(hidden)]
pub use executor::OneGrid;
pub use layout::{Layout, Paths};
pub use model::{GpuMachine, Machine};
use railgauge_transfer::{Error, ErrorKind};
pub use reduce::{Datatype, GpuReduction, Operator};
pub use tuning::Tuning;

#[cold]
fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
