//! Every GPU with every adapter. The adapter writes to itself, between the GPU and the host, so the figure is that of
//! the PCIe path, and needs no other host. A line for host memory alone shows the adapter's limit.

use railgauge_transfer::{Gpu, Memory, Result, Transport, Verbs};

use super::row::{GpuRow, Measure, Route};
use super::{GpuNode, Study};
use crate::measure::{
    Landing, Length, Payload, WritePipeline, connect, payload, pipeline, report_progress, time_rounds,
};
use crate::model::{AdapterRecord, Figures, human_size, spelled};
use crate::topology::pcie::Slot;
use crate::topology::{Counters, adapter};

pub(super) fn study(node: &mut GpuNode) -> Result<()> {
    let flags = node.adapter;
    let devices = adapter::named_or_rails(flags);
    // With no active port, opening the default one says why.
    let devices = devices.iter().cloned().map(Some).chain(devices.is_empty().then_some(None));
    let adapters = devices
        .map(|device| Ok(adapter::open_port(flags, device)?.with_relaxed_ordering()))
        .collect::<Result<Vec<_>>>()?;
    node.add_findings(adapter::left_out(flags, &node.host_info.host));
    let ports = Vec::from_iter(adapters.iter().map(adapter::device_of));
    let before = Counters::of_each(&flags.sysfs, &ports);
    let ends: Vec<_> = node.gpus.iter().copied().map(Some).chain([None]).collect();
    let sizes = node.sizes(&[4 << 20]);
    node.progress.expect_rows(2 * sizes.len() * ends.len() * adapters.len());
    for (bytes, reads_gpu) in sizes.into_iter().flat_map(|bytes| [(bytes, true), (bytes, false)]) {
        for (&gpu, verbs) in ends.iter().flat_map(|gpu| adapters.iter().map(move |verbs| (gpu, verbs))) {
            // Host memory is only a reference, so it is left out if no GPU could be measured.
            if gpu.is_none() && node.rows_measured == 0 {
                continue;
            }
            let route = Route(if reads_gpu { [gpu, None] } else { [None, gpu] });
            let name = format!("{} {route} through {}", human_size(bytes), verbs.port());
            node.progress.start_row(&name);
            match cell(node, verbs, &route, bytes) {
                Ok((row, fault)) => node.add_row(GpuRow { reads_gpu: Some(reads_gpu), ..row }, fault)?,
                // One pairing that does not work is a result, and the others are still wanted.
                Err(error) => report_progress(&node.watch).map(|()| node.skipped.add(name, error))?,
            }
        }
    }
    for ((port, before), after) in ports.iter().zip(&before).zip(Counters::of_each(&flags.sysfs, &ports)) {
        let part = port.part_of(&node.host_info.host);
        let risen = after.findings_since(before, &port.to_string()).into_iter();
        node.add_findings(risen.map(|finding| finding.blaming([part.clone()])));
    }
    Ok(())
}

fn cell(node: &mut GpuNode, verbs: &Verbs, route: &Route, bytes: usize) -> Result<(GpuRow, Option<String>)> {
    let slot = Slot::of_adapter(&node.adapter.sysfs, &verbs.port().device);
    let cpu = node.move_near(&slot)?;
    node.host_info.check_free(2 * bytes)?;
    let window =
        |end: Option<Gpu>| verbs.window(bytes, end.map_or(Memory::Host, |gpu| Memory::Gpu(gpu.ordinal())));
    let (from, to, payload) = (window(route.0[0])?, window(route.0[1])?, Payload::random(bytes));
    payload.fill(&from, &node.watch).and_then(|()| payload::wipe(&to, &node.watch))?;
    let watch = node.watch.clone();
    let mut options = connect::options(&watch);
    options.send_depth = pipeline::depth(bytes);
    options.inline = 0;
    let mut pair = connect::loopback(verbs, &options)?;
    let mut writes = WritePipeline::new(&mut pair, &from, to.remote(), Length::Count(1))?;
    let estimate = time_rounds(node.flags.sampling.stop_rule(), &watch, |count| writes.write(count, &watch))?;
    let fault = node.find_fault(Landing { payload, window: &to, send: || writes.write(1, &watch) })?;
    let row = GpuRow {
        device: Some(verbs.port().to_string()),
        link: Some(AdapterRecord::from(verbs.port()).link),
        distance: route.0[0].or(route.0[1]).map(|gpu| node.slot(gpu).distance(&slot).0),
        gpu_access: from.gpu_direct().or(to.gpu_direct()).map(spelled),
        ..GpuRow::new(Study::Matrix, Measure::Bw, route, bytes, cpu, Figures::new(&estimate, 1, bytes))
    };
    Ok((row, fault))
}
