//! Memory that the drives can read and write.

use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use railgauge_transfer::{Error, ErrorKind, Memory, Result, Window};

use super::vfio::Container;
use crate::shared::{allocate, host_page};

/// A window with its mapping in the drives' IOMMU domain.
pub struct DmaMemory {
    // This field drops before the memory that it shows.
    _gpu_pages: Option<MmapRaw>,
    pub window: Window,
    pub bus_address: u64,
    container: Arc<Container>,
}

impl DmaMemory {
    pub fn allocate(container: &Arc<Container>, len: usize, memory: Memory) -> Result<Self> {
        Self::map(container, allocate(len, memory)?)
    }

    /// `window` has to come from [`allocate`], so that it has its pages to itself.
    pub fn map(container: &Arc<Container>, window: Window) -> Result<Self> {
        let len = window.len().next_multiple_of(host_page());
        let gpu_pages = (!window.memory().is_in_host()).then(|| map_gpu_pages(&window, len)).transpose()?;
        let start = gpu_pages.as_ref().map_or(window.as_ptr(), MmapRaw::as_mut_ptr);
        // SAFETY: the window is kept until it is unmapped, and its bytes are never seen as a plain slice.
        let bus_address = unsafe { container.map(start, len)? };
        Ok(Self { _gpu_pages: gpu_pages, window, bus_address, container: container.clone() })
    }
}

impl Drop for DmaMemory {
    fn drop(&mut self) {
        if !self.container.unmap(self.bus_address) {
            // A drive can still write to the memory, so it must never be used for anything else.
            std::mem::forget(self.window.clone());
        }
    }
}

/// VFIO takes memory by its address in this process, which GPU memory has only through its dma-buf.
fn map_gpu_pages(window: &Window, len: usize) -> Result<MmapRaw> {
    let (dma_buf, offset) = window.export_dma_buf()?;
    MmapOptions::new().offset(offset).len(len).map_raw(&dma_buf).map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("could not map the dma-buf of GPU memory: {cause}"))
            .with_source(cause)
            .with_remedy("a driver for CUDA 13.3 or later, and a GPU whose BAR1 is larger than the cache")
    })
}

/// The memory that reads land in and writes come from, with the PRP lists for it.
pub struct Landing {
    pub data: DmaMemory,
    /// Its nth entry is the bus address of page n + 1, so the list for a transfer from page n starts at entry n.
    page_table: Option<DmaMemory>,
    page: u64,
}

impl Landing {
    /// `page` is the controllers' page size, and `longest` the most bytes in one transfer.
    pub fn new(container: &Arc<Container>, window: Window, page: usize, longest: usize) -> Result<Self> {
        let data = DmaMemory::map(container, window)?;
        let page_table = (longest > 2 * page).then(|| -> Result<_> {
            let pages = 1..=data.window.len().div_ceil(page) as u64;
            let entries = pages.flat_map(|nth| (data.bus_address + nth * page as u64).to_le_bytes());
            let entries = Vec::from_iter(entries);
            let table = DmaMemory::allocate(container, entries.len(), Memory::Host)?;
            table.window.write(0, &entries).map(|()| table)
        });
        Ok(Self { page_table: page_table.transpose()?, data, page: page as u64 })
    }

    /// The table's bus address, or 0 if no transfer needs a list.
    pub fn page_table(&self) -> u64 {
        self.page_table.as_ref().map_or(0, |table| table.bus_address)
    }

    /// PRP1 and PRP2 for `len` bytes at `offset`. A list is never chained, so it has to lie in one page of the table.
    pub fn prp(&self, offset: usize, len: u32) -> [u64; 2] {
        let first = offset as u64 / self.page;
        let last = (offset as u64 + u64::from(len) - 1) / self.page;
        let second = match last - first {
            0 => 0,
            1 => self.data.bus_address + last * self.page,
            _ => {
                assert!(self.page_table.is_some() && first * 8 / self.page == last * 8 / self.page);
                self.page_table() + first * 8
            }
        };
        [self.data.bus_address + offset as u64, second]
    }
}
