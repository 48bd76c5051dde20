//! Reductions on a GPU, by the kernels of kernels/reduce.cu.

use railgauge_transfer::{Gpu, GpuStream, Kernel, Result};

use super::{Datatype, Operator};

const PTX: &str = include_str!("../../kernels/reduce.ptx");
const THREADS: usize = 256;
const BYTES_PER_THREAD: usize = 16;

/// A kernel that reduces GPU memory with the arithmetic of the collectives. It gives the same bits as the host.
#[derive(Clone, Copy, Debug)]
pub struct GpuReduction(Kernel);

impl GpuReduction {
    /// # Errors
    /// The driver cannot load the kernel, or the operator is the average, which needs a number of ranks.
    pub fn load(gpu: Gpu, datatype: Datatype, operator: Operator) -> Result<Self> {
        if operator == Operator::Avg {
            return Err(crate::invalid(
                "could not load a kernel for avg: only a collective takes an average",
            )
            .with_remedy("sum, min or max"));
        }
        gpu.kernel(PTX, &format!("{operator}_{datatype}")).map(Self)
    }

    /// Starts to combine `len` bytes of the two `operands` into `to`.
    ///
    /// # Errors
    /// The GPU has failed.
    ///
    /// # Safety
    /// The stream is of the GPU that this was loaded on. All three are that GPU's addresses of `len` bytes,
    /// aligned to an element, until the kernel is done. `to` is one of the operands or overlaps neither.
    #[inline]
    pub unsafe fn launch(
        self,
        stream: &mut GpuStream,
        operands: [*const u8; 2],
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let blocks = len.div_ceil(THREADS * BYTES_PER_THREAD).clamp(1, i32::MAX as usize);
        let arguments = [operands[0] as u64, operands[1] as u64, to as u64, len as u64];
        // SAFETY: the caller's promise.
        unsafe { stream.launch(self.0, blocks as u32, THREADS as u32, arguments) }
    }
}

#[cfg(test)]
mod tests {
    use railgauge_transfer::{Memory, Shm, Transport};

    use super::*;
    use crate::reduce::{awkward_bytes, kernel};

    #[test]
    #[ignore = "needs a GPU; `on_the_stand_in_gpu` runs it"]
    fn any_gpu_gives_the_bits_of_the_host_aligned_or_not() {
        let (gpu, mut random) = (Gpu::open(0).unwrap(), fastrand::Rng::with_seed(6));
        let mut stream = gpu.stream().unwrap();
        assert!(GpuReduction::load(gpu, Datatype::F32, Operator::Avg).is_err());
        let operators = [Operator::Sum, Operator::Min, Operator::Max];
        for (&datatype, operator) in Datatype::ALL.iter().flat_map(|it| operators.map(|op| (it, op))) {
            for (start, len) in [(0, 1), (0, 20_011), (1, 20_011)]
                .map(|(at, count)| (at * datatype.size(), count * datatype.size()))
            {
                let [mut one, other] = [(); 2].map(|()| awkward_bytes(&mut random, start + len + 16));
                let windows = [&one, &other].map(|bytes| {
                    let window = Shm::new().unshared().window(bytes.len(), Memory::Gpu(0)).unwrap();
                    window.write(0, bytes).map(|()| window).unwrap()
                });
                let [to, operand] = windows.each_ref().map(|window| window.as_ptr().wrapping_add(start));
                let reduction = GpuReduction::load(gpu, datatype, operator).unwrap();
                // SAFETY: all four hold `len` bytes from `start` on, and the windows outlive the wait.
                unsafe {
                    reduction
                        .launch(&mut stream, [operand, to], to, len)
                        .and_then(|()| stream.wait())
                        .unwrap();
                    let to = one[start..].as_mut_ptr();
                    kernel(datatype, operator)(other[start..].as_ptr(), to, to, len);
                }
                let mut found = vec![0; one.len()];
                windows[0].read(0, &mut found).unwrap();
                assert!(found == one, "{operator} of {len} bytes of {datatype} from {start}");
            }
        }
    }

    #[test]
    fn on_the_stand_in_gpu() {
        let mut refgpu =
            std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../yardsticks/refgpu"));
        let output = refgpu
            .arg(std::env::current_exe().unwrap())
            .args(["--ignored", "any_gpu_gives"])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
}
