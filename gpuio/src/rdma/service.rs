//! A session's queues to remote memory: a queue pair for each warp. `kernels/adapter_queues.cuh` drives them.

use std::sync::{Arc, Mutex, PoisonError};

use railgauge_transfer::{Error, Gpu, Memory, RemoteWindow, Result, Window};

use super::{GpuQueuePairs, LocalAddress, RemoteAddress};
use crate::SessionOptions;
use crate::shared::{allocate, upload};
use crate::store::invalid;

/// The size of `RemoteMemory::Posted`.
const POSTED_LEN: usize = 16;

/// A store's window, and the queue pairs to it that all its sessions use in turn.
#[derive(Clone)]
pub struct RemoteMemory {
    pub gpu: Gpu,
    pub window: RemoteWindow,
    pub pairs: Arc<Mutex<GpuQueuePairs>>,
}

pub struct AdapterQueues {
    /// `RemoteMemory` of adapter_queues.cuh.
    pub description: Window,
    remote: RemoteMemory,
    _posted: Window,
    _landing: Window,
}

impl AdapterQueues {
    /// `landing` is registered with the queue pairs' adapter.
    pub fn new(gpu: Gpu, remote: &RemoteMemory, landing: Window, options: &SessionOptions) -> Result<Self> {
        if gpu.ordinal() != remote.gpu.ordinal() {
            return Err(invalid(format!(
                "could not serve {gpu} from a store that was opened for {}",
                remote.gpu
            )));
        }
        let posted = allocate(options.slots() * POSTED_LEN, Memory::Gpu(gpu.ordinal()))?;
        let pairs = remote.pairs.lock().unwrap_or_else(PoisonError::into_inner).address();
        let words = [
            LocalAddress::of(&landing)?.words(),
            RemoteAddress::of(&remote.window)?.words(),
            [pairs, posted.as_ptr() as u64],
        ];
        Ok(Self {
            description: upload(gpu, words.concat())?,
            remote: remote.clone(),
            _posted: posted,
            _landing: landing,
        })
    }

    /// Why a request failed.
    pub fn cause(&self) -> Option<Error> {
        self.remote.pairs.lock().unwrap_or_else(PoisonError::into_inner).check().err()
    }
}
