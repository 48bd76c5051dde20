//! Asynchronous I/O from inside GPU kernels: the host's side of `include/railgauge/gpuio.cuh`.
//!
//! - A [`Store`] is the data: files, block devices, NVMe drives that the GPU drives itself, or another process's memory.
//! - A [`Session`] is a cache of it in GPU memory, with the queues that fill it.
//! - [`Session::serve`] runs the service kernel, and the host's proxy threads if the store needs any, while the
//!   caller's kernels use the session's [`Handle`].
//! - [`GpuQueuePairs`] are the host's side of `include/railgauge/rdma.cuh`, with which kernels post to an adapter.
//!
//! ```no_run
//! use railgauge_gpuio::{FileOptions, Session, SessionOptions, Store};
//! use railgauge_transfer::Gpu;
//!
//! # const PTX: &str = "";
//! let gpu = Gpu::open(0)?;
//! let (kernel, mut stream) = (gpu.kernel(PTX, "scan")?, gpu.stream()?);
//! let mut store = Store::open(&["/data/table.bin"], &FileOptions::default())?;
//! let mut session = Session::new(gpu, &mut store, &SessionOptions::default())?;
//! session.serve(|handle| {
//!     // SAFETY: `scan` takes a handle and nothing else, and has ended when this closure does.
//!     unsafe { stream.launch_with(kernel, 1024, 128, &mut [handle.as_argument()])? };
//!     stream.wait()
//! })?;
//! # Ok::<(), railgauge_transfer::Error>(())
//! ```

mod arena;
mod concurrency;
mod layout;
mod nvme;
mod options;
mod proxy;
mod queues;
mod rdma;
mod session;
mod shared;
mod status;
mod store;

pub use layout::Handle;
pub use nvme::{DriveInfo, NvmeOptions};
pub use options::SessionOptions;
pub use rdma::{Doorbell, GpuQueuePairs, LocalAddress, PostingOptions, RemoteAddress};
pub use session::{Counters, Session};
pub use status::Status;
pub use store::{FileOptions, Medium, RemoteOptions, Store};
