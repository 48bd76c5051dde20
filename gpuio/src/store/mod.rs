//! The data behind a cache, and the host's own reads and writes of it.

mod backend;
mod files;
mod in_flight;
mod limits;
mod remote;
mod stripes;
mod uring;

use std::fmt;
use std::time::Duration;

use railgauge_transfer::{Error, ErrorKind, Memory, Result, Shm, Transport, Watch, Window};

pub use self::backend::{Backend, Bounds, Done, Op, Transfer};
pub use self::files::FileOptions;
pub use self::in_flight::{InFlight, describe};
pub use self::limits::Limits;
pub use self::remote::RemoteOptions;
pub use self::stripes::Stripes;
use crate::nvme::SharedDrives;
use crate::queues::Route;
use crate::{DriveInfo, SessionOptions};

/// What a store's bytes are kept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Medium {
    /// Block devices.
    Devices,
    /// Files, with or without devices.
    Files,
    /// Files of which at least one is in this host's memory, as on tmpfs.
    MemoryFiles,
    /// Another process's window.
    Remote,
    /// NVMe drives whose queues the GPU drives itself.
    Nvme,
}

type Attach = Box<dyn Fn(&Window) -> Result<Window> + Send>;

/// Bytes that a [`Session`](crate::Session) caches: striped files, devices or NVMe drives, or remote memory.
pub struct Store {
    /// One for each proxy thread. The first also carries the host's own reads and writes.
    backends: Vec<Box<dyn Backend>>,
    attach: Attach,
    bounds: Bounds,
    medium: Medium,
    limits: Limits,
    route: Route,
    is_staged: bool,
    staging_cause: Option<Error>,
    timeout: Duration,
    /// The bounce buffer for the host's own reads and writes.
    bounce: Window,
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("len", &self.len())
            .field("medium", &self.medium)
            .field("is_writable", &self.is_writable())
            .field("is_staged", &self.is_staged)
            .finish_non_exhaustive()
    }
}

/// The bounce buffer is small, because it counts as locked memory once an adapter has registered it. The
/// PRP lists for this much also fit in one page.
const BOUNCE_LEN: usize = 2 << 20;

impl Store {
    pub(crate) fn new(
        backends: Vec<Box<dyn Backend>>,
        attach: Attach,
        bounds: Bounds,
        medium: Medium,
        timeout: Duration,
    ) -> Result<Self> {
        let bounce = attach(&Shm::new().window(BOUNCE_LEN, Memory::Host)?)?;
        Ok(Self {
            backends,
            attach,
            bounds,
            medium,
            limits: Limits::NONE,
            route: Route::Proxy,
            is_staged: true,
            staging_cause: None,
            timeout,
            bounce,
        })
    }

    /// The same store, whose sessions write the queues of `drives` and need no proxy.
    pub(crate) fn on_drives(
        self,
        drives: SharedDrives,
        is_staged: bool,
        staging_cause: Option<Error>,
    ) -> Self {
        let limits = drives.lock().limits();
        Self { limits, route: Route::Drives(drives), is_staged, staging_cause, ..self }
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> u64 {
        self.bounds.len
    }

    /// Whether it was opened for writing.
    pub fn is_writable(&self) -> bool {
        self.bounds.is_writable
    }

    /// What the bytes are kept in.
    pub fn medium(&self) -> Medium {
        self.medium
    }

    /// Whether host threads carry its sessions' requests.
    pub fn has_proxies(&self) -> bool {
        matches!(self.route, Route::Proxy)
    }

    /// Whether lines pass through pinned host memory. Those of files always do.
    pub fn is_staged(&self) -> bool {
        self.is_staged
    }

    /// Why the lines of NVMe drives are staged, if that was not asked for.
    pub fn staging_cause(&self) -> Option<&Error> {
        self.staging_cause.as_ref()
    }

    /// The drives of [`nvme`](Self::nvme), in their order. Other stores have none.
    pub fn drives(&self) -> Vec<DriveInfo> {
        let Route::Drives(drives) = &self.route else { return Vec::new() };
        drives.lock().members.iter().map(|it| it.info.clone()).collect()
    }

    /// The settings as a session of this store would use them: [settled](SessionOptions::settled), with no more queues
    /// and no deeper ones than its drives or its queue pairs allow.
    ///
    /// # Errors
    /// A setting is out of range, or a line is smaller than a drive's block or larger than one of its commands.
    pub fn settle(&self, options: &SessionOptions) -> Result<SessionOptions> {
        self.limits.apply(options.settled()?)
    }

    /// Fills `out` from `offset`. Both are multiples of the drive's sector, for which 4 KiB is always enough.
    ///
    /// # Errors
    /// The bytes reach past the end, or the back end fails or does not answer.
    pub fn read(&mut self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.read_each(&[offset], out)
    }

    /// As [`read`](Self::read), for equal parts of `out` from each of `offsets`, with many in flight.
    ///
    /// # Errors
    /// As for [`read`](Self::read), or `out` has no such parts.
    pub fn read_each(&mut self, offsets: &[u64], out: &mut [u8]) -> Result<()> {
        if !out.len().is_multiple_of(offsets.len()) {
            return Err(invalid(format!("could not split {} bytes into {} parts", out.len(), offsets.len())));
        }
        let (mut pieces, mut done) = (self.pieces(Op::Read, offsets, out.len())?.into_iter().peekable(), 0);
        while pieces.peek().is_some() {
            let (transfers, len) = fill_bounce(&mut pieces);
            self.run_transfers(&transfers)?;
            self.bounce.read(0, &mut out[done..done + len])?;
            done += len;
        }
        Ok(())
    }

    /// Writes `bytes` at `offset`, aligned as for [`read`](Self::read). They are durable after a
    /// [`flush`](Self::flush).
    ///
    /// # Errors
    /// As for [`read`](Self::read), or the store is read-only.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if !self.is_writable() {
            return Err(invalid("could not write to a store that was opened for reading"));
        }
        let (mut pieces, mut done) =
            (self.pieces(Op::Write, &[offset], bytes.len())?.into_iter().peekable(), 0);
        while pieces.peek().is_some() {
            let (transfers, len) = fill_bounce(&mut pieces);
            self.bounce.write(0, &bytes[done..done + len])?;
            self.run_transfers(&transfers)?;
            done += len;
        }
        Ok(())
    }

    /// Makes the writes so far durable.
    ///
    /// # Errors
    /// The back end fails or does not answer.
    pub fn flush(&mut self) -> Result<()> {
        self.run_transfers(&[Transfer { tag: 0, op: Op::Flush, offset: 0, address: 0, len: 0 }])
    }

    /// Splits `total` bytes, in equal parts at `offsets`, into transfers that cross no stripe boundary.
    fn pieces(&self, op: Op, offsets: &[u64], total: usize) -> Result<Vec<Transfer>> {
        let each = (total / offsets.len().max(1)) as u64;
        let longest = self.bounds.stripe.min(self.limits.max_transfer.min(256 << 10) as u64);
        let mut pieces = Vec::new();
        for &start in offsets {
            let (mut offset, end) = (start, start.saturating_add(each));
            if end > self.len() {
                return Err(invalid(format!(
                    "could not reach bytes {start}..{end} of a store of {}",
                    self.len()
                )));
            }
            while offset < end {
                let len = (longest - offset % longest).min(end - offset);
                pieces.push(Transfer { tag: 0, op, offset, address: 0, len: len as u32 });
                offset += len;
            }
        }
        Ok(pieces)
    }

    fn run_transfers(&mut self, mut transfers: &[Transfer]) -> Result<()> {
        self.idle_backends()?;
        let backend = &mut self.backends[0];
        let watch = Watch::new(self.timeout);
        let mut done = Vec::new();
        let mut spinner = watch.spinner();
        while !transfers.is_empty() || !backend.is_idle() {
            let (before, now) = (done.len(), transfers.split_off(..transfers.len().min(backend.room())));
            if let Some(now) = now.filter(|now| !now.is_empty()) {
                backend.start(&self.bounce, now, &mut done);
            }
            backend.poll(&mut done);
            if done.len() > before {
                spinner.reset();
            }
            spinner
                .spin("the store to answer")
                .map_err(|error| error.with_remedy("check the drive or the link"))?;
        }
        match backend.last_failure() {
            Some(failure) if done.iter().any(|done| !done.is_ok) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// Finds out now, rather than in a kernel, whether lines of this size can be read.
    pub(crate) fn check_line(&mut self, line: usize) -> Result<()> {
        let lines = self.len() / line as u64;
        let Bounds { len, stripe, .. } = self.bounds;
        if line as u64 > stripe {
            return Err(invalid(format!("could not use lines of {line} bytes on stripes of {stripe}"))
                .with_remedy("smaller lines, or larger stripes"));
        }
        if !(1..=1 << 32).contains(&lines) {
            return Err(invalid(format!(
                "could not cache {len} bytes in lines of {line}: a store has 1 to 2^32"
            )));
        }
        self.read(0, &mut vec![0; line])
    }

    /// Registers `window` with the back ends, if they need that.
    pub(crate) fn attach(&self, window: &Window) -> Result<Window> {
        (self.attach)(window)
    }

    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    pub(crate) fn idle_backends(&mut self) -> Result<(Bounds, &mut [Box<dyn Backend>])> {
        if !self.backends.iter().all(|backend| backend.is_idle()) {
            let message = "could not use the store again: requests that were given up on are still in flight";
            return Err(Error::new(ErrorKind::Transfer, message).with_remedy("open it again"));
        }
        Ok((self.bounds, &mut self.backends))
    }

    pub(crate) fn last_failure(&self) -> Option<&Error> {
        self.backends.iter().find_map(|backend| backend.last_failure())
    }
}

/// Lays as many pieces end to end as the bounce buffer holds, and returns them with their length.
fn fill_bounce(pieces: &mut std::iter::Peekable<impl Iterator<Item = Transfer>>) -> (Vec<Transfer>, usize) {
    let (mut transfers, mut address) = (Vec::new(), 0);
    while let Some(piece) = pieces.next_if(|piece| address + piece.len as usize <= BOUNCE_LEN) {
        transfers.push(Transfer { address, ..piece });
        address += piece.len as usize;
    }
    (transfers, address)
}

fn check_proxies(proxies: usize, depth: usize) -> Result<()> {
    if (1..=256).contains(&proxies) && (1..=32768).contains(&depth) {
        return Ok(());
    }
    Err(invalid(format!(
        "could not run {proxies} proxies of depth {depth}: there are 1 to 256, of 1 to 32768"
    )))
}

#[cold]
pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
