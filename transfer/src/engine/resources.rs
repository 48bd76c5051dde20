//! What an engine opens once, and all its links share.

use std::time::Duration;

use super::region::Region;
use super::{Access, EngineOptions, adapters};
use crate::backend::unique_id;
use crate::job::handshake::Key;
use crate::{Error, ErrorKind, Memory, Result, Transport, Verbs, random};

pub(super) struct Resources {
    pub id: u64,
    /// Each has a completion channel, and registers with relaxed ordering.
    pub adapters: Vec<Verbs>,
    /// Why there are no adapters, if there are none.
    pub lack_of_adapters: Option<Error>,
    pub key: Key,
    pub timeout: Duration,
    pub uses_shared_memory: bool,
    pub host: String,
    /// The kernel's boot id, which only the processes of one host have in common.
    pub machine: String,
    /// The bytes at the start of the scratch region, by which a peer finds out whether it can copy from this process.
    pub mark: [u8; MARK_LEN],
}

pub(super) const MARK_LEN: usize = 8;
/// Where the reads land that only test or flush a rail.
pub(super) const DISCARDED: std::ops::Range<usize> = MARK_LEN..MARK_LEN + 1;

impl Resources {
    pub fn open(options: &EngineOptions) -> Result<Self> {
        let needs_no_adapter = options.shared_memory && options.devices.is_empty();
        let (adapters, lack_of_adapters) = match adapters::open(options) {
            Err(error)
                if needs_no_adapter && matches!(error.kind(), ErrorKind::NoAdapter | ErrorKind::PortDown) =>
            {
                let message = format!("this host {error}");
                let remedy = error.remedy().unwrap_or("an InfiniBand or RoCE adapter");
                (Vec::new(), Some(Error::new(error.kind(), message).with_remedy(remedy)))
            }
            opened => (opened?, None),
        };
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let prepare = |adapter: &Verbs| adapter.with_relaxed_ordering().with_events();
        Ok(Self {
            id: unique_id(),
            adapters: adapters.iter().map(prepare).collect::<Result<_>>()?,
            lack_of_adapters,
            key: Key::new(&["engine", &options.secret]),
            timeout: options.timeout,
            uses_shared_memory: options.shared_memory,
            machine: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or(host.clone()),
            host,
            mark: random()?,
        })
    }

    /// A small region that holds the mark, and has room for what is discarded.
    pub fn scratch(&self) -> Result<Region> {
        let scratch = Region::allocate(self, DISCARDED.end, Memory::Host, Access::Readable)?;
        scratch.write(0, &self.mark)?;
        Ok(scratch)
    }

    pub fn port_names(&self) -> Vec<String> {
        self.adapters.iter().map(|adapter| adapter.port().to_string()).collect()
    }
}
