//! The payload in GPU memory, written and checked by the kernels of src/kernels/payload.cu.

use std::sync::Mutex;

use railgauge_transfer::{Buffer, Gpu, GpuStream, Memory, Result, Shm, Transport, Window};

use super::Payload;

const PTX: &str = include_str!("../kernels/payload.ptx");
const THREADS: usize = 256;

struct Bench {
    stream: GpuStream,
    first_wrong: Buffer,
}

impl Bench {
    /// Runs `kernel` over `len` bytes, and waits for it.
    ///
    /// # Safety
    /// The kernel is sound with these arguments.
    unsafe fn run<const N: usize>(&mut self, kernel: &str, len: usize, arguments: [u64; N]) -> Result<()> {
        let gpu = self.stream.gpu();
        let blocks = len.div_ceil(THREADS).clamp(1, 8 * gpu.info().multiprocessors);
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(gpu.kernel(PTX, kernel)?, blocks as u32, THREADS as u32, arguments)? };
        self.stream.wait()
    }
}

/// Each GPU's is kept, since allocating on a GPU takes longer than most checks.
fn on_bench<R>(ordinal: usize, work: impl FnOnce(&mut Bench) -> Result<R>) -> Result<R> {
    static BENCHES: Mutex<Vec<Bench>> = Mutex::new(Vec::new());
    let mut benches = BENCHES.lock().expect("a panic ends the rank");
    let index =
        benches.iter().position(|bench| bench.stream.gpu().ordinal() == ordinal).unwrap_or(benches.len());
    if index == benches.len() {
        let (stream, first_wrong) =
            (Gpu::open(ordinal)?.stream()?, Shm::new().buffer(8, Memory::Gpu(ordinal))?);
        benches.push(Bench { stream, first_wrong });
    }
    work(&mut benches[index])
}

pub(super) fn wipe(ordinal: usize, window: &Window) -> Result<()> {
    let arguments = [window.as_ptr() as u64, window.len() as u64];
    // SAFETY: the kernel writes the window, and no more.
    on_bench(ordinal, |bench| unsafe { bench.run("wipe", window.len(), arguments) })
}

/// # Safety
/// The `len` bytes at `start` are the GPU's, and the caller's to write.
pub(super) unsafe fn fill(ordinal: usize, payload: Payload, start: *mut u8, len: usize) -> Result<()> {
    let arguments = [start as u64, len as u64, payload.seed, payload.len as u64];
    // SAFETY: the caller's promise.
    on_bench(ordinal, |bench| unsafe { bench.run("fill", len, arguments) })
}

/// Where the message at `offset` first differs from the payload that starts `shift` bytes into the source.
pub(super) fn first_wrong(
    ordinal: usize,
    payload: Payload,
    window: &Window,
    offset: usize,
    shift: usize,
) -> Result<Option<usize>> {
    assert!(offset + payload.len <= window.len());
    on_bench(ordinal, |bench| {
        let mut answer = u64::MAX.to_ne_bytes();
        bench.first_wrong.write(0, &answer)?;
        let (message, first_wrong) =
            (window.as_ptr() as u64 + offset as u64, bench.first_wrong.as_ptr() as u64);
        // SAFETY: the kernel reads the message, which is in bounds, and writes the 8 bytes of the answer.
        unsafe {
            bench.run(
                "compare",
                payload.len,
                [message, payload.len as u64, payload.seed, shift as u64, first_wrong],
            )?
        };
        bench.first_wrong.read(0, &mut answer)?;
        Ok(Some(usize::from_ne_bytes(answer)).filter(|&at| at != usize::MAX))
    })
}
