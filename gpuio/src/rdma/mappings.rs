//! The provider's queues and doorbell pages in a GPU's address space.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use railgauge_transfer::{Gpu, IoMemory, Result};

use crate::shared::host_page;

/// The pages that are mapped, by their GPU and their start. Several queue pairs have their records or their registers
/// in one page, and CUDA maps a page only once.
static MAPPED: Mutex<BTreeMap<(usize, usize), Arc<IoMemory>>> = Mutex::new(BTreeMap::new());

fn mapped() -> MutexGuard<'static, BTreeMap<(usize, usize), Arc<IoMemory>>> {
    MAPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One queue pair's use of some pages. It has to drop before that pair.
pub struct Mapping {
    key: (usize, usize),
    pages: Option<Arc<IoMemory>>,
}

impl Mapping {
    /// Maps the pages that hold `len` bytes of a queue pair at the address `start`. A ring has pages of its own.
    pub fn of(gpu: Gpu, start: usize, len: usize, is_register: bool) -> Result<Self> {
        let first = start - start % host_page();
        let len = (start + len).next_multiple_of(host_page()) - first;
        let (key, mut mapped) = ((gpu.ordinal(), first), mapped());
        if let Some(pages) = mapped.get(&key) {
            return Ok(Self { key, pages: Some(pages.clone()) });
        }
        let first = std::ptr::with_exposed_provenance_mut(first);
        // SAFETY: the provider keeps the pages while any of its queue pairs uses them, and each has a mapping.
        let pages = unsafe {
            if is_register {
                gpu.map_io_memory(first, len).map_err(offer_host_doorbell)
            } else {
                gpu.map_host_pages(first, len)
            }
        };
        Ok(Self { key, pages: Some(mapped.entry(key).or_insert(Arc::new(pages?)).clone()) })
    }

    /// Where a kernel reaches this address of the host's.
    pub fn address_of(&self, on_host: usize) -> u64 {
        self.pages.as_ref().expect("it is there until the drop").address() + (on_host - self.key.1) as u64
    }
}

fn offer_host_doorbell(error: railgauge_transfer::Error) -> railgauge_transfer::Error {
    let remedy = format!("{}; or let a host thread ring the doorbell", error.remedy().unwrap_or_default());
    error.with_remedy(remedy)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut mapped = mapped();
        self.pages = None;
        if Arc::strong_count(&mapped[&self.key]) == 1 {
            mapped.remove(&self.key);
        }
    }
}
