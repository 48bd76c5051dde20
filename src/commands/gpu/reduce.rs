//! The kernels with which collectives reduce, against the bandwidth of the GPU's memory.

use railgauge_collectives::{Datatype, GpuReduction, Operator};
use railgauge_transfer::{Gpu, Memory, Result, Shm, Transport, Window};

use super::row::{GpuRow, Measure, Route};
use super::{GpuNode, Study};
use crate::measure::payload::{Bytes, Terms};
use crate::measure::{Payload, time_rounds};
use crate::model::{Figures, human_size};
use crate::options::values::OPERATORS;

const SIZES: [usize; 2] = [1 << 20, 256 << 20];
/// Two operands are read, and the result is written.
const PASSES: usize = 3;
/// From so many times the cache's size on, the cache hardly helps.
const PAST_THE_CACHE: usize = 4;

pub(super) fn study(node: &mut GpuNode) -> Result<()> {
    let datatypes = node.flags.datatype.clone().map_or(Datatype::ALL.into(), |names| names.0);
    let operators = node.flags.reduce.clone().map_or(OPERATORS.into(), |names| names.0);
    let reductions = datatypes.iter().flat_map(|&it| operators.iter().map(move |&operator| (it, operator)));
    let reductions = Vec::from_iter(reductions);
    let sizes = node.sizes(&SIZES);
    node.progress.expect_rows(node.gpus.len() * sizes.len() * reductions.len());
    let gpus = node.gpus.clone().into_iter();
    for (gpu, &bytes) in gpus.flat_map(|gpu| sizes.iter().map(move |bytes| (gpu, bytes))) {
        let name = format!("a reduction of {} on {gpu}", human_size(bytes));
        let window = || Shm::new().unshared().window(bytes.next_multiple_of(8), Memory::Gpu(gpu.ordinal()));
        let windows = window().and_then(|one| Ok([one, window()?, window()?]));
        let Some(windows) = node.skip_if_too_large(&name, windows)? else { continue };
        for &reduction in &reductions {
            node.progress.start_row(&name);
            measure(node, gpu, reduction, &windows, bytes.next_multiple_of(reduction.0.size()))?;
        }
    }
    Ok(())
}

fn measure(
    node: &mut GpuNode,
    gpu: Gpu,
    (datatype, operator): (Datatype, Operator),
    windows: &[Window; 3],
    bytes: usize,
) -> Result<()> {
    let (cpu, mut stream) = (node.move_near(&node.slot(gpu))?, gpu.stream()?);
    let kernel = GpuReduction::load(gpu, datatype, operator)?;
    let terms = Terms::new(datatype, operator, 2, Payload::random_seed());
    let part = |index: usize| Bytes::Gpu { ordinal: gpu.ordinal(), window: &windows[index], range: 0..bytes };
    (0..2).try_for_each(|rank| terms.of_rank(rank).fill(part(rank), &node.watch))?;
    part(2).fill_with(0)?;
    let [one, other, to] = windows.each_ref().map(Window::as_ptr);
    let estimate = time_rounds(node.flags.sampling.stop_rule(), &node.watch, |count| {
        // SAFETY: the windows are this GPU's, apart, and outlive the stream.
        (0..count).try_for_each(|_| unsafe { kernel.launch(&mut stream, [one, other], to, bytes) })?;
        stream.wait()
    })?;
    let fault =
        if node.flags.sampling.verifies() { terms.reduced().compare(part(2), &node.watch)? } else { None };
    let figures = Figures::new(&estimate, 1, bytes);
    let (moved, info) = (figures.gbit_per_s * PASSES as f64, gpu.info());
    let peak = Some(info.memory_gbit_per_s)
        .filter(|&peak| peak > 0.0 && PASSES * bytes >= PAST_THE_CACHE * info.cache_bytes);
    let row = GpuRow {
        datatype: Some(datatype),
        reduce: Some(operator),
        memory_gbit_per_s: Some(moved),
        memory_percent: peak.map(|peak| 100.0 * moved / peak),
        ..GpuRow::new(Study::Reduce, Measure::Bw, &Route([Some(gpu); 2]), bytes, cpu, figures)
    };
    node.add_row(row, fault.map(|mismatch| mismatch.to_string()))
}
