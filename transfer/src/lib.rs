//! Safe RDMA transfers over libibverbs and shared memory.
//!
//! - A [`Transport`] is [`Verbs`] (an InfiniBand or RoCE port) or [`Shm`] (processes of one host). Both
//!   offer the same operations, so code is written once, generic over the two.
//! - It allocates [`Buffer`]s, which are private, and [`Window`]s, which peers may read and write.
//! - Both may live in any kind of [`Memory`]: the host's, a [`Gpu`]'s or the adapter's own.
//! - A [`QueuePair`] runs [`Batch`]es of [`Request`]s. Posting takes a batch with its memory, and the
//!   completion gives it back, so memory in flight can be neither freed nor written.
//! - A [`Job`] lets the ranks of `mpirun`, `srun` or [`LocalRanks`] find each other and swap addresses.
//! - The [`engine`] moves scattered pages between peers that come and go, over all near adapters. Start there to move
//!   a KV cache.
//!
//! ```
//! use railgauge_transfer::{Memory, QueuePairOptions, Request, Shm, Transport};
//!
//! let transport = Shm::new();
//! let options = QueuePairOptions::default();
//! let (near, far) = (transport.queue_pair(&options)?, transport.queue_pair(&options)?);
//! let mut pair = near.connect(&far.address())?;
//!
//! let window = transport.window(5, Memory::Host)?;
//! let mut source = transport.buffer(5, Memory::Host)?;
//! source.write(0, b"hello")?;
//! pair.post(pair.batch(source, [Request::write(0..5, window.remote())])?)?;
//! pair.wait()?;
//!
//! let mut landed = [0; 5];
//! window.read(0, &mut landed)?;
//! assert_eq!(&landed, b"hello");
//! # Ok::<(), railgauge_transfer::Error>(())
//! ```

mod address;
mod backend;
mod batch;
pub mod engine;
mod error;
mod gpu;
mod job;
mod memory;
mod options;
mod queue_pair;
mod receive;
mod request;
mod shm;
mod transport;
mod verbs;
mod watch;

pub use address::{Address, PathInfo};
pub use batch::Batch;
pub use error::{Error, ErrorKind, Result};
pub use gpu::{Gpu, GpuInfo, GpuStream, IoMemory, Kernel};
#[doc(hidden)]
pub use job::Relay;
pub use job::{Job, JobOptions, LocalRanks};
pub use memory::{Buffer, LocalMemory, Memory, RemoteWindow, SharedBuffer, Window};
pub use options::{QueuePairOptions, QueuePairType};
pub use queue_pair::{QueuePair, Unconnected};
pub use receive::{Received, SharedReceiveQueue};
pub use request::{Destination, Request};
pub use shm::Shm;
pub use transport::{Limits, Transport};
#[doc(hidden)]
pub use verbs::Mlx5Queues;
pub use verbs::{CompletionEvents, GpuDirect, Link, Port, Verbs, VerbsOptions};
pub use watch::{Spinner, Watch};

/// Unpredictable bytes, for keys and nonces.
fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| Error::system("draw random numbers", cause))?;
    Ok(bytes)
}
