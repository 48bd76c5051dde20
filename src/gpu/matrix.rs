//! Every GPU with every adapter. The adapter writes to itself, between the GPU and the host, so the figure is
//! that of the way across PCIe, and needs no other host. A line for host memory alone shows the adapter's limit.

use std::collections::VecDeque;

use railgauge_transfer::{
    Batch, Gpu, Memory, QueuePair, QueuePairOptions, Request, Result, Transport, Verbs,
};

use super::row::{GpuRow, Measure, Route};
use super::{Lab, Study};
use crate::bench::step;
use crate::director::Skipped;
use crate::payload::{self, Payload};
use crate::results::{AdapterRecord, Figures, human_size, spelled};
use crate::site::adapter;
use crate::site::pcie::Slot;
use crate::stats::{Pace, host_time};

const DEPTH: usize = 32;

pub(super) fn study(lab: &mut Lab) -> Result<()> {
    let flags = &lab.flags.adapter;
    let devices = adapter::named_or_rails(flags);
    // With no active port, opening the default one says why.
    let devices = devices.iter().cloned().map(Some).chain(devices.is_empty().then_some(None));
    let adapters = devices
        .map(|device| Ok(adapter::open_port(flags, device)?.with_relaxed_ordering()))
        .collect::<Result<Vec<_>>>()?;
    if let Some(note) = adapter::left_out(flags, &lab.facts.host) {
        lab.output.add_finding(note);
    }
    let ends: Vec<_> = lab.gpus.iter().copied().map(Some).chain([None]).collect();
    let (sizes, mut skipped, mut rows) = (lab.sizes(&[4 << 20]), Skipped::default(), 0);
    let progress = lab.output.start_progress(2 * sizes.len() * ends.len() * adapters.len());
    for (bytes, reads_gpu) in sizes.into_iter().flat_map(|bytes| [(bytes, true), (bytes, false)]) {
        for (&gpu, verbs) in ends.iter().flat_map(|gpu| adapters.iter().map(move |verbs| (gpu, verbs))) {
            // Host memory is there to be compared with. Alone, it would pass for a result.
            if gpu.is_none() && rows == 0 {
                continue;
            }
            let route = Route(if reads_gpu { [gpu, None] } else { [None, gpu] });
            let name = format!("{} {route} through {}", human_size(bytes), verbs.port());
            progress.start_row(&name);
            match cell(lab, verbs, &route, bytes) {
                Ok((row, fault)) => {
                    lab.add_row(GpuRow { reads_gpu: Some(reads_gpu), ..row }, fault).map(|()| rows += 1)?
                }
                // One pairing that does not work is a result, and the others are still wanted.
                Err(error) => step(&lab.watch).map(|()| skipped.add(name, error))?,
            }
        }
    }
    skipped.findings(rows)?.into_iter().for_each(|finding| lab.output.add_finding(finding));
    Ok(())
}

fn cell(lab: &mut Lab, verbs: &Verbs, route: &Route, bytes: usize) -> Result<(GpuRow, Option<String>)> {
    let slot = Slot::of_adapter(&lab.flags.adapter.sysfs, &verbs.port().device);
    let cpu = lab.move_near(&slot)?;
    lab.facts.check_free(2 * bytes)?;
    let window =
        |end: Option<Gpu>| verbs.window(bytes, end.map_or(Memory::Host, |gpu| Memory::Gpu(gpu.ordinal())));
    let (from, to, payload) =
        (window(route.0[0])?, window(route.0[1])?, Payload { seed: Payload::random_seed(), len: bytes });
    payload.fill(&from, &lab.watch).and_then(|()| payload::wipe(&to, &lab.watch))?;
    let mut options = QueuePairOptions::default();
    (options.send_depth, options.inline, options.watch) = (DEPTH, 0, lab.watch.clone());
    let pair = verbs.queue_pair(&options)?;
    let own = pair.address();
    let mut pair = pair.connect(&own)?;
    let mut idle = (0..DEPTH)
        .map(|_| pair.batch(from.clone(), [Request::write(0..bytes, to.remote())]))
        .collect::<Result<_>>()?;
    let mut pace = Pace::new(lab.flags.effort.effort());
    while let Some(lap) = pace.next_lap() {
        let start = step(&lab.watch).map(|()| host_time())?;
        write(&mut pair, &mut idle, lap.count)?;
        pace.record(lap, (host_time() - start).as_secs_f64());
    }
    let fault = lab.find_fault(payload, &to, || write(&mut pair, &mut idle, 1))?;
    let row = GpuRow {
        device: Some(verbs.port().to_string()),
        link: Some(AdapterRecord::from(verbs.port()).link),
        distance: route.0[0].or(route.0[1]).map(|gpu| lab.slot(gpu).distance(&slot).0),
        gpu_access: from.gpu_direct().or(to.gpu_direct()).map(spelled),
        ..GpuRow::new(Study::Matrix, Measure::Bw, route, bytes, cpu, Figures::new(&pace, 1, bytes))
    };
    Ok((row, fault))
}

fn write(pair: &mut QueuePair<Verbs>, idle: &mut VecDeque<Batch<Verbs>>, count: u64) -> Result<()> {
    for _ in 0..count {
        let batch = idle.pop_front().map_or_else(|| pair.wait(), Ok)?;
        pair.post(batch)?;
    }
    while idle.len() < DEPTH {
        idle.push_back(pair.wait()?);
    }
    Ok(())
}
