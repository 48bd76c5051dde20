//! The GPUs' own copies, which are the ceiling for what GPUDirect can move.

use railgauge_transfer::{ErrorKind, Gpu, GpuStream, Memory, Result, Shm, Transport, Window};

use super::row::{GpuRow, Measure, Route};
use super::{Lab, Study};
use crate::bench::step;
use crate::director::Skipped;
use crate::payload::Payload;
use crate::results::{Figures, human_size};
use crate::stats::{Distribution, Pace, Stopwatch, host_time};

const SIZES: [usize; 6] = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];

pub(super) fn study(lab: &mut Lab) -> Result<()> {
    let ends = || lab.gpus.iter().copied().map(Some);
    let with_host = ends().flat_map(|gpu| [[None, gpu], [gpu, None]]);
    let routes: Vec<_> =
        with_host.chain(ends().flat_map(|from| ends().map(move |to| [from, to]))).map(Route).collect();
    let (sizes, mut skipped, mut rows) = (lab.sizes(&SIZES), Skipped::default(), 0);
    let progress = lab.output.start_progress(2 * routes.len() * sizes.len());
    for measure in [Measure::Bw, Measure::Lat] {
        for (route, &bytes) in routes.iter().flat_map(|route| sizes.iter().map(move |bytes| (route, bytes))) {
            let name = format!("a copy of {} {route}", human_size(bytes));
            progress.start_row(&name);
            let copier = route.0[0].or(route.0[1]).expect("a route has a GPU");
            let cpu = lab.move_near(&lab.slot(copier))?;
            let windows = match allocate(lab, route, copier, bytes) {
                Err(error) if error.kind() == ErrorKind::OutOfResources => {
                    skipped.add(name, error);
                    continue;
                }
                windows => windows?,
            };
            let ([from, to], mut stream) = (&windows, copier.stream()?);
            let peer = route.0[1].filter(|to| to.ordinal() != copier.ordinal());
            let peer_access = peer
                .map(|peer| Ok(copier.enable_peer_access(peer)? & peer.enable_peer_access(copier)?))
                .transpose()?;
            let payload = Payload { seed: Payload::random_seed(), len: bytes };
            payload.fill(from, &lab.watch)?;
            let figures = time(lab, measure, &mut stream, &windows)?;
            let fault = lab.find_fault(payload, to, || {
                stream.copy(from, 0..bytes, to, 0).and_then(|()| stream.wait())
            })?;
            lab.add_row(
                GpuRow { peer_access, ..GpuRow::new(Study::Copy, measure, route, bytes, cpu, figures) },
                fault,
            )?;
            rows += 1;
        }
    }
    skipped.findings(rows)?.into_iter().for_each(|finding| lab.output.add_finding(finding));
    Ok(())
}

fn allocate(lab: &Lab, route: &Route, copier: Gpu, bytes: usize) -> Result<[Window; 2]> {
    if route.0.iter().any(Option::is_none) {
        lab.facts.check_free(bytes)?;
    }
    let window = |end: Option<Gpu>| {
        Shm::new()
            .window(bytes, end.map_or(Memory::Pinned(copier.ordinal()), |gpu| Memory::Gpu(gpu.ordinal())))
    };
    Ok([window(route.0[0])?, window(route.0[1])?])
}

fn time(lab: &Lab, measure: Measure, stream: &mut GpuStream, [from, to]: &[Window; 2]) -> Result<Figures> {
    let (mut pace, mut stopwatch, mut samples) =
        (Pace::new(lab.flags.effort.effort()), Stopwatch::new(), Distribution::new());
    let bytes = from.len();
    while let Some(lap) = pace.next_lap() {
        step(&lab.watch)?;
        let seconds = match measure {
            Measure::Lat => stopwatch
                .time_each(lap.count, || stream.copy(from, 0..bytes, to, 0).and_then(|()| stream.wait()))?,
            Measure::Bw => {
                let start = host_time();
                (0..lap.count).try_for_each(|_| stream.copy(from, 0..bytes, to, 0))?;
                stream.wait().map(|()| (host_time() - start).as_secs_f64())?
            }
        };
        if !lap.is_warm_up {
            samples.record(stopwatch.picoseconds());
        }
        pace.record(lap, seconds);
    }
    Ok(Figures {
        latency_us: (measure == Measure::Lat).then(|| samples.in_microseconds()),
        ..Figures::new(&pace, 1, bytes)
    })
}
