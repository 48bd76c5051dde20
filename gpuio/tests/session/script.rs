//! Lists of calls for the threads of `kernels/script.cu`, and the same calls on a plain array.

use std::process::Command;
use std::sync::LazyLock;

use railgauge_gpuio::{Handle, Session, Status};
use railgauge_transfer::{Gpu, GpuStream, Kernel, Memory, Result, Shm, Transport, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Read,
    Write,
    ReadLater,
    WriteLater,
    ReadPolling,
    WritePolling,
    Get,
    Set,
    Prefetch,
    Flush,
}

pub const READS: [Call; 4] = [Call::Read, Call::ReadLater, Call::ReadPolling, Call::Get];
pub const WRITES: [Call; 4] = [Call::Write, Call::WriteLater, Call::WritePolling, Call::Set];

/// A call, an offset and a length.
pub type Step = (Call, usize, usize);

const STEP_LEN: usize = 24;
const PENDING: u32 = 1;
/// The size of the kernel's `ScriptArgs`.
const ARGS_LEN: usize = 32;

static PTX: LazyLock<String> = LazyLock::new(|| {
    let kernels = ["script_clock", "script_lru", "script_mru"];
    compile("script", &kernels, &[size_of::<Handle>(), ARGS_LEN])
});

/// The PTX of a source in `kernels/` that is too large to check in. Its `kernels` take arguments of these sizes.
pub fn compile(source: &str, kernels: &[&str], argument_lens: &[usize]) -> String {
    // `cpu-gpu` compiles the source itself, and reads only the size of each kernel's arguments from the PTX.
    if std::env::var_os("CPU_GPU").is_some() {
        let declarations = |kernel| {
            argument_lens
                .iter()
                .enumerate()
                .map(move |(nth, len)| format!(".param .b8 {kernel}_param_{nth}[{len}]\n"))
        };
        return kernels.iter().flat_map(declarations).collect();
    }
    // `scripts/gpu-check --build` puts the PTX beside this program, for a host that cannot fetch the compiler.
    if let Ok(ptx) =
        std::fs::read_to_string(std::env::current_exe().unwrap().with_file_name(format!("{source}.ptx")))
    {
        return ptx;
    }
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/build-kernels"))
        .args(["--print", &format!("gpuio/kernels/{source}.cu")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.below(256) as u8).collect()
    }
}

pub struct Script {
    stream: GpuStream,
    kernel: Kernel,
    threads: usize,
    /// With the place of each one's buffer.
    steps: Vec<(Step, usize)>,
    buffers: Vec<u8>,
    on_gpu: [Window; 3],
}

impl Script {
    /// Each thread has as many steps.
    pub fn new(policy: &str, threads: &[Vec<Step>]) -> Self {
        let (mut end, mut encoded) = (0, Vec::new());
        let mut place = |&step: &Step| {
            let (call, offset, len) = step;
            // Buffers are aligned as their offsets are, so that every width of copy is used.
            let buffer = usize::next_multiple_of(end, 16) + offset % 16;
            end = buffer + len;
            let words =
                [call as u32, len as u32, offset as u32, (offset >> 32) as u32, buffer as u32, PENDING];
            encoded.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            (step, buffer)
        };
        let steps = threads.iter().flatten().map(&mut place).collect();
        let buffers = Random(end as u64).bytes(end + 1);
        let on_gpu = [&[0; 4][..], &encoded, &buffers].map(|bytes| {
            let window = Shm::new().unshared().window(bytes.len(), Memory::Gpu(0)).unwrap();
            window.write(0, bytes).unwrap();
            window
        });
        let gpu = Gpu::open(0).unwrap();
        let kernel = gpu.kernel(&PTX, &format!("script_{policy}")).unwrap();
        Self { stream: gpu.stream().unwrap(), kernel, threads: threads.len(), steps, buffers, on_gpu }
    }

    pub fn launch(&mut self, handle: &Handle) -> Result<()> {
        let [failure, steps, buffers] = self.on_gpu.each_ref().map(|window| window.as_ptr() as u64);
        let mut args: [u64; ARGS_LEN / 8] =
            [failure, steps, buffers, (self.threads | (self.steps.len() / self.threads) << 32) as u64];
        let mut arguments = [handle.as_argument(), args.as_mut_ptr().cast()];
        // SAFETY: these are the kernel's arguments, each buffer has its step's length, and this waits.
        unsafe {
            self.stream.launch_with(self.kernel, self.threads.div_ceil(64) as u32, 64, &mut arguments)?
        };
        self.stream.wait()
    }

    pub fn run(&mut self, session: &mut Session) -> Result<()> {
        session.serve(|handle| self.launch(handle))
    }

    fn fetch(&self, nth: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.on_gpu[nth].len()];
        self.on_gpu[nth].read(0, &mut bytes).unwrap();
        bytes
    }

    /// The error of each step.
    pub fn errors(&self) -> Vec<Option<Status>> {
        let code = |step: &[u8]| u32::from_le_bytes(*step.last_chunk().unwrap());
        let codes: Vec<_> = self.fetch(1).chunks(STEP_LEN).map(code).collect();
        assert!(!codes.contains(&PENDING), "a step never ended");
        codes.into_iter().map(Status::from_code).collect()
    }

    /// Runs the steps that succeeded on `reference`, and holds what the kernel read against it.
    #[track_caller]
    pub fn replay(&self, reference: &mut [u8]) {
        let landed = self.fetch(2);
        for (&((call, offset, len), buffer), error) in self.steps.iter().zip(self.errors()) {
            if error.is_none() && WRITES.contains(&call) {
                reference[offset..][..len].copy_from_slice(&self.buffers[buffer..][..len]);
            } else if error.is_none() && READS.contains(&call) {
                assert!(
                    landed[buffer..][..len] == reference[offset..][..len],
                    "{call:?} of {len} at {offset}"
                );
            }
        }
    }
}

/// Random calls of every kind. Each thread has cells of its own, of all lengths and alignments, which share
/// lines with other threads' cells; the last lines are read by all. Returns the store's length too.
pub fn mixed(seed: u64, threads: usize, steps: usize, line: usize) -> (Vec<Vec<Step>>, usize) {
    const CELLS: usize = 3;
    let (mut random, mut end) = (Random(seed), 0usize);
    let mut cells = vec![Vec::new(); threads];
    for nth in 0..threads * CELLS {
        let (alignment, len) = match random.below(12) {
            0 => (line, line),
            1 => (16, 2 * line + 16),
            2..5 => (16, 16 + 16 * random.below(6)),
            5..9 => (4, 4 + 4 * random.below(8)),
            _ => (1, 1 + random.below(40)),
        };
        cells[nth % threads].push((end.next_multiple_of(alignment), len));
        end = end.next_multiple_of(alignment) + len;
    }
    let shared = end.next_multiple_of(line);
    let script = |cells: Vec<(usize, usize)>| {
        // A ticket is still under way during the next step, so that takes another cell.
        let step = |nth: usize| {
            let (offset, len) = cells[nth % CELLS];
            let forms = if (offset | len) % 4 == 0 { 4 } else { 3 };
            let (call, offset) = match random.below(32) {
                0 => (Call::Flush, 0),
                1..3 => (Call::Prefetch, random.below(shared)),
                3..8 => (READS[random.below(forms)], shared + offset % line),
                8..20 => (READS[random.below(forms)], offset),
                _ => (WRITES[random.below(forms)], offset),
            };
            (call, offset, if matches!(call, Call::Get | Call::Set) { 4 } else { len })
        };
        (0..steps).map(step).collect()
    };
    (cells.into_iter().map(script).collect(), shared + 4 * line)
}
