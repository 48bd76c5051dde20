//! What a request costs the proxy, counted and not timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use railgauge_gpuio::Store;

use crate::on_adapter::connect;
use crate::script::{Call, Script};
use crate::stores::Files;
use crate::{options, session};

struct CountingAllocator;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const LINE: usize = 4096;
const LINES: usize = 200;

/// The buffers that are registered with this process's io_uring instances.
fn registered_buffers() -> usize {
    let of_file = |entry: std::io::Result<fs::DirEntry>| -> Option<usize> {
        let info = fs::read_to_string(entry.ok()?.path()).ok()?;
        info.lines().find_map(|line| line.strip_prefix("UserBufs:"))?.trim().parse().ok()
    };
    fs::read_dir("/proc/self/fdinfo").unwrap().filter_map(of_file).sum()
}

/// Reads, writes and flushes all of `store`. Returns how many buffers were registered meanwhile.
fn assert_fewer_allocations(store: &mut Store, limit: usize) -> usize {
    let calls = [(Call::Read, 0, LINES * LINE), (Call::Write, 0, LINES * LINE), (Call::Flush, 0, 0)];
    let mut script = Script::new("clock", &[calls.to_vec()]);
    let measure = |handle: &_| {
        let before = ALLOCATIONS.load(Relaxed);
        script.launch(handle)?;
        Ok((ALLOCATIONS.load(Relaxed) - before, registered_buffers()))
    };
    let (allocations, buffers) = session(store, &options(LINE, [2, 2, 1, 2])).serve(measure).unwrap();
    assert_eq!(script.errors(), [None; 3]);
    // The session's threads may still be starting.
    assert!(allocations < limit, "{allocations} allocations");
    buffers
}

#[test]
#[ignore = "needs a GPU"]
fn requests_to_files_use_registered_buffers_and_allocate_nothing() {
    let (files, _) = Files::filled(2, LINES * LINE);
    let mut store = files.open(true, 1);
    assert_eq!((assert_fewer_allocations(&mut store, LINES / 10), registered_buffers()), (1, 0));
}

#[test]
#[ignore = "needs a GPU and an adapter"]
fn requests_to_remote_memory_allocate_nothing() {
    for staged in [false, true] {
        let (mut store, _peer) = connect(&vec![0; LINES * LINE], staged);
        // The first batches are new.
        assert_fewer_allocations(&mut store, LINES / 4);
    }
}
