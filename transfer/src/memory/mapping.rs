//! Host memory from `mmap`.

use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use crate::error::human;
use crate::{Error, ErrorKind, Memory, Result};

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<std::ffi::c_void>,
    len: usize,
}

// SAFETY: a mapping only hands out its address. The code that uses the address is responsible for its accesses.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Private pages, left untouched so that registration places them near the calling core.
    pub(crate) fn private(len: usize, memory: Memory) -> Result<Self> {
        let len = Self::whole_pages(len, memory)?;
        let flags = match memory {
            Memory::Huge => MapFlags::MAP_PRIVATE | MapFlags::MAP_HUGETLB,
            _ => MapFlags::MAP_PRIVATE,
        };
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mman::mmap_anonymous(None, len, READ_WRITE, flags) };
        let mapping =
            Self { start: start.map_err(|cause| refused(len.get(), memory, cause))?, len: len.get() };
        // Before Linux 5.12, a fork would move this process to a copy of a page that the adapter has pinned.
        // SAFETY: the range is this mapping's own.
        unsafe { mman::madvise(mapping.start, mapping.len, MmapAdvise::MADV_DONTFORK) }
            .map_err(|cause| Error::system("keep memory out of child processes", cause))?;
        Ok(mapping)
    }

    /// Maps the first `len` bytes of a file that cannot shrink.
    pub(crate) fn shared(file: &File, len: NonZeroUsize, memory: Memory) -> Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mman::mmap(None, len, READ_WRITE, MapFlags::MAP_SHARED, file, 0) };
        Ok(Self { start: start.map_err(|cause| refused(len.get(), memory, cause))?, len: len.get() })
    }

    /// Rounds `len` up to whole huge pages. For ordinary pages the kernel does the rounding.
    pub(crate) fn whole_pages(len: usize, memory: Memory) -> Result<NonZeroUsize> {
        let page = match memory {
            Memory::Huge => huge_page_len().ok_or_else(|| refused(len, memory, Errno::ENOSYS))?,
            _ => 1,
        };
        len.checked_next_multiple_of(page)
            .filter(|&len| isize::try_from(len).is_ok())
            .and_then(NonZeroUsize::new)
            .ok_or_else(|| Error::invalid(format!("could not allocate {len} bytes")))
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own. A failure only leaks it.
        let _ = unsafe { mman::munmap(self.start, self.len) };
    }
}

fn huge_page_len() -> Option<usize> {
    let meminfo = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("Hugepagesize:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

fn refused(len: usize, memory: Memory, cause: Errno) -> Error {
    let (what, remedy) = match memory {
        Memory::Huge => (
            "huge pages",
            "reserve some with `sysctl vm.nr_hugepages=N`; see HugePages_Free in /proc/meminfo",
        ),
        _ => ("memory", "smaller or fewer buffers, or a higher `ulimit -v`"),
    };
    let message = format!("could not allocate {} of {what}: {}", human(len), cause.desc());
    Error::new(ErrorKind::OutOfResources, message).with_remedy(remedy).with_source(cause)
}
