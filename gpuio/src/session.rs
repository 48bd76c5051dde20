//! A cache with its queues, and the life of the service kernel and the proxies that drive them.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use railgauge_transfer::{Error, ErrorKind, Gpu, GpuStream, Kernel, Result, Watch};

use crate::arena::Arena;
use crate::layout::{Service, ServiceMode};
use crate::queues::Queues;
use crate::store::{Op, invalid};
use crate::{Handle, SessionOptions, Status, Store, concurrency};

const SERVICE: &str = include_str!("../kernels/service.ptx");
/// The threads in a block of the service kernel. Small blocks spread the copying over the multiprocessors, and take
/// little from each.
const SERVICE_BLOCK: usize = 128;
const WATCH_EVERY: Duration = Duration::from_millis(20);

/// What a session has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Reads and writes of a line of the cache. The lanes of a warp that went together count once.
    pub accesses: u64,
    /// Lines that were asked of the store.
    pub reads: u64,
    /// Lines that were written back.
    pub writes: u64,
    /// How often a submission doorbell was rung.
    pub doorbells: u64,
}

/// A cache of a [`Store`] in GPU memory. It starts empty, and keeps its lines from one
/// [`serve`](Self::serve) to the next.
pub struct Session<'s> {
    // This field drops first, and so waits for the service kernel while its memory is still allocated.
    stream: GpuStream,
    service: Kernel,
    queues: Queues,
    arena: Arena,
    store: &'s mut Store,
    options: SessionOptions,
    failure: Option<Error>,
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("store", &self.store)
            .field("options", &self.options)
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}

impl<'s> Session<'s> {
    /// Allocates the cache and the queues, with the settings of [`Store::settle`]. If the store ends within a line,
    /// kernels cannot reach that last part.
    ///
    /// # Errors
    /// A setting is out of range or does not suit the store, memory ran out, kernels cannot run side by side, or
    /// the adapter cannot reach the GPU's memory and the store is not [staged](crate::RemoteOptions::staged).
    pub fn new(gpu: Gpu, store: &'s mut Store, options: &SessionOptions) -> Result<Self> {
        let options = store.settle(options)?;
        store.check_line(options.line)?;
        let arena = Arena::new(gpu, store, &options)?;
        let queues = Queues::new(gpu, store, &arena.landing, &options)?;
        let mut stream = gpu.stream()?;
        concurrency::check(&mut stream, gpu.kernel(SERVICE, "railgauge_gpuio_meet")?, &arena.handle)?;
        Ok(Self {
            stream,
            service: gpu.kernel(SERVICE, queues.kernel())?,
            queues,
            arena,
            store,
            options,
            failure: None,
        })
    }

    /// Calls `work` while requests are served, then writes back what is dirty and makes it durable.
    ///
    /// The service kernel is resident before `work` starts, so no grid can keep it off the GPU. `work` waits
    /// for its own kernels, on streams of its own. It must not wait for the whole GPU, which it does if it
    /// loads a kernel, frees or pins memory, or synchronises the context: do those before or after.
    ///
    /// # Errors
    /// `work` fails; or the session has ended, now or earlier, because a write failed, nothing moved for the
    /// timeout or its watch has failed. Writes since the last flush may then be lost.
    pub fn serve<R>(&mut self, work: impl FnOnce(&Handle) -> Result<R>) -> Result<R> {
        // This failure is recorded in advance, and stays recorded if the call panics.
        let panicked = Error::new(ErrorKind::Interrupted, "could not serve: an earlier call panicked");
        if let Some(failure) = self.failure.replace(panicked) {
            return Err(self.failure.insert(failure).clone());
        }
        let outcome = self.run(work);
        let ending = match outcome {
            Ok(outcome) => self.options.watch.check().and_then(|()| self.check_fault()).map(|()| outcome),
            Err(error) => Err(error),
        };
        self.failure = ending.as_ref().err().cloned();
        ending?
    }

    /// The outer error is the service's, and the inner one that of `work`.
    fn run<R>(&mut self, work: impl FnOnce(&Handle) -> Result<R>) -> Result<Result<R>> {
        self.arena.service.serial += 1;
        let Self { stream, service, arena, queues, store, options, .. } = self;
        let (bounds, backends) = store.idle_backends()?;
        let is_over = AtomicBool::new(false);
        let argument = Service { queues: queues.description().as_ptr() as u64, ..arena.service };
        std::thread::scope(|scope| {
            // `work` may be blocked in the driver, waiting for the service kernel, so another thread has to stop that.
            let (_serving, is_serving) = channel::<()>();
            let (control, watch) = (&arena.service_control, &options.watch);
            scope.spawn(move || {
                while is_serving.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) {
                    if watch.check().is_err() {
                        control.set_mode(ServiceMode::Abort);
                    }
                }
            });
            let mut running = Running { stream, arena, is_over: &is_over };
            if let Queues::Proxy(queues) = queues {
                queues.start_proxies(scope, backends, bounds, &is_over)?;
            }
            running.start(*service, argument, options)?;
            let outcome = work(&arena.handle);
            running.end(ServiceMode::Close).map(|()| outcome)
        })
    }

    fn check_fault(&mut self) -> Result<()> {
        Status::from_code(self.arena.fault()?).map_or(Ok(()), |status| Err(self.explain(status)))
    }

    /// An error for a status that a kernel got, with what the back end said.
    pub fn explain(&self, status: Status) -> Error {
        let message = format!("could not finish a kernel's I/O: {status}");
        let op = if status == Status::ReadFailed { Op::Read } else { Op::Write };
        // A GPU that has failed cannot add anything to the status.
        let recorded = self.arena.failure(op).unwrap_or(None);
        match (status, self.queues.cause(self.store, recorded)) {
            (Status::ReadFailed | Status::WriteFailed, Some(cause)) => {
                let error = Error::new(ErrorKind::Transfer, format!("{message}: {cause}")).with_source(cause.clone());
                match cause.remedy() { Some(remedy) => error.with_remedy(remedy), None => error }
            }
            (Status::ReadFailed | Status::WriteFailed, None) => Error::new(ErrorKind::Transfer, message),
            (Status::OutOfRange | Status::ReadOnly, _) => invalid(message),
            (Status::TimedOut, _) => Error::new(ErrorKind::Timeout, message).with_remedy(self.queues.timeout_remedy()),
            (Status::Stopped, _) => Error::new(ErrorKind::Timeout, message).with_remedy(
                "load kernels and free memory outside `serve`; raise the timeout if no I/O for so long is right",
            ),
        }
    }

    /// The counts so far. It may be called only between two [`serve`](Self::serve)s, so they are consistent.
    ///
    /// # Errors
    /// The GPU has failed.
    pub fn counters(&self) -> Result<Counters> {
        let [accesses, reads, writes, doorbells] = self.arena.counts()?;
        Ok(Counters { accesses, reads, writes, doorbells })
    }

    /// The registers that each thread of the service kernel takes.
    ///
    /// # Errors
    /// The GPU has failed.
    pub fn service_registers(&self) -> Result<usize> {
        self.stream.gpu().registers(self.service)
    }
}

/// Ends the service kernel and then the proxies, however `serve` is left.
struct Running<'a> {
    stream: &'a mut GpuStream,
    arena: &'a Arena,
    is_over: &'a AtomicBool,
}

impl Running<'_> {
    fn start(&mut self, kernel: Kernel, mut service: Service, options: &SessionOptions) -> Result<()> {
        let Arena { handle, service_control, .. } = self.arena;
        service_control.set_mode(ServiceMode::Serve);
        let blocks = (options.queues * 32).div_ceil(SERVICE_BLOCK) as u32;
        let mut arguments = [handle.as_argument(), (&raw mut service).cast()];
        // SAFETY: these are the kernel's arguments, and `end` waits for it while the session is borrowed.
        unsafe { self.stream.launch_with(kernel, blocks, SERVICE_BLOCK as u32, &mut arguments)? };
        let watch = Watch::new(options.timeout);
        let mut spinner = watch.spinner();
        while !service_control.are_all_resident(service.serial) {
            options.watch.check()?;
            spinner.spin("all warps of the service kernel to be resident").map_err(|error| {
                error.with_remedy("fewer queues, and no other kernel that fills the GPU for so long")
            })?;
        }
        Ok(())
    }

    fn end(&mut self, mode: ServiceMode) -> Result<()> {
        self.arena.service_control.set_mode(mode);
        // The driver's own wait would spin, perhaps on the core of the proxy that the kernel is waiting for.
        while !self.stream.is_idle()? {
            std::thread::sleep(Duration::from_micros(20));
        }
        self.stream.wait()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // The error can be ignored, because a GPU that has failed runs nothing more.
        let _ = self.end(ServiceMode::Abort);
        self.is_over.store(true, Relaxed);
    }
}
