//! The kernels with which collectives reduce, against the bandwidth of the GPU's memory.

use railgauge_collectives::{Datatype, GpuReduction, Operator};
use railgauge_transfer::{ErrorKind, Gpu, Memory, Result, Shm, Transport, Window};

use super::row::{GpuRow, Measure, Route};
use super::{Lab, Study};
use crate::bench::step;
use crate::director::Skipped;
use crate::payload::{Bytes, Payload, Terms};
use crate::results::{Figures, human_size};
use crate::stats::{Pace, host_time};

const SIZES: [usize; 2] = [1 << 20, 256 << 20];
/// Two operands are read, and the result is written.
const PASSES: usize = 3;
/// From so many times the cache's size on, the cache hardly helps.
const PAST_THE_CACHE: usize = 4;

pub(super) fn study(lab: &mut Lab) -> Result<()> {
    let datatypes = lab.flags.datatype.clone().map_or(Datatype::ALL.into(), |names| names.0);
    let operators = lab.flags.reduce.clone().map_or(Operator::ALL.into(), |names| names.0);
    let reductions = Vec::from_iter(
        datatypes.iter().flat_map(|&it| operators.iter().map(move |&operator| (it, operator))),
    );
    let (sizes, mut skipped, mut rows) = (lab.sizes(&SIZES), Skipped::default(), 0);
    let progress = lab.output.start_progress(lab.gpus.len() * sizes.len() * reductions.len());
    for (gpu, &bytes) in
        lab.gpus.clone().into_iter().flat_map(|gpu| sizes.iter().map(move |bytes| (gpu, bytes)))
    {
        let name = format!("a reduction of {} on {gpu}", human_size(bytes));
        let window = || Shm::new().window(bytes.next_multiple_of(8), Memory::Gpu(gpu.ordinal()));
        let windows = match window().and_then(|one| Ok([one, window()?, window()?])) {
            Err(error) if error.kind() == ErrorKind::OutOfResources => {
                skipped.add(name, error);
                continue;
            }
            windows => windows?,
        };
        for &reduction in &reductions {
            progress.start_row(&name);
            measure(lab, gpu, reduction, &windows, bytes.next_multiple_of(reduction.0.size()))?;
            rows += 1;
        }
    }
    skipped.findings(rows)?.into_iter().for_each(|finding| lab.output.add_finding(finding));
    Ok(())
}

fn measure(
    lab: &mut Lab,
    gpu: Gpu,
    (datatype, operator): (Datatype, Operator),
    windows: &[Window; 3],
    bytes: usize,
) -> Result<()> {
    let (cpu, mut stream) = (lab.move_near(&lab.slot(gpu))?, gpu.stream()?);
    let (kernel, terms) = (
        GpuReduction::load(gpu, datatype, operator)?,
        Terms::new(datatype, operator, 2, Payload::random_seed()),
    );
    let part = |index: usize| Bytes::Gpu { ordinal: gpu.ordinal(), window: &windows[index], range: 0..bytes };
    (0..2).try_for_each(|rank| terms.of_rank(rank).fill(part(rank), &lab.watch))?;
    part(2).fill_with(0)?;
    let ([one, other, to], mut pace) =
        (windows.each_ref().map(Window::as_ptr), Pace::new(lab.flags.effort.effort()));
    while let Some(lap) = pace.next_lap() {
        step(&lab.watch)?;
        let start = host_time();
        // SAFETY: the windows are this GPU's, apart, and outlive the stream.
        (0..lap.count).try_for_each(|_| unsafe { kernel.launch(&mut stream, [one, other], to, bytes) })?;
        stream.wait()?;
        pace.record(lap, (host_time() - start).as_secs_f64());
    }
    let fault = lab
        .flags
        .effort
        .verifies()
        .then(|| terms.reduced().compare(part(2), &lab.watch))
        .transpose()?
        .flatten();
    let figures = Figures::new(&pace, 1, bytes);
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
    lab.add_row(row, fault.map(|mismatch| mismatch.to_string()))
}
