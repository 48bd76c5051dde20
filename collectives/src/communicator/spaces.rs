//! The memory behind a call's spaces: the caller's own, or windows that stand in for it.

use std::sync::Arc;

use railgauge_transfer::{Memory, Result, Transport};

use super::buffer::ExportedWindow;
use super::links::Endpoint;
use super::operand::Operand;
use crate::Call;
use crate::executor::AddressMap;
use crate::schedule::Space::{Input, Nic, Output, Scratch};
use crate::schedule::{Program, Space, Step};

/// The window behind each space. It is `None` where the steps run directly on the caller's slice.
type Windows = [Option<Arc<ExportedWindow>>; Space::COUNT];

/// For each space, the internal window that calls use if the caller gives no buffer.
#[derive(Default)]
pub(super) struct Spares(Windows);

impl Spares {
    /// Finds the memory of a call on this rank. If the call is in place, that may change its `program`.
    pub fn memory_for(
        &mut self,
        endpoint: &Endpoint,
        call: &Call,
        program: &mut Program,
        [input, output]: [Operand; 2],
    ) -> Result<(Windows, AddressMap)> {
        let (rank, ranks) = (endpoint.rank, endpoint.layout.ranks());
        let mut address_map = AddressMap {
            rank,
            max_message_len: endpoint
                .adapters
                .iter()
                .map(|adapter| adapter.limits().message)
                .min()
                .unwrap_or(1),
            memory: endpoint.layout.memory(),
            ..AddressMap::default()
        };
        let (mut input_len, mut output_len) = (call.input_len(rank, ranks), call.result_len(rank, ranks));
        let stages_output = is_staged(endpoint, program, Output, &output);
        if input.is_in_place() && input_len > 0 {
            let range = call.input_in_place(rank, ranks);
            // An output that is staged is written only at the end, so the program can stay as it is.
            if stages_output {
                address_map.input_in_output = Some(range.start);
            } else {
                program.make_in_place(rank, range);
                (input_len, output_len) = (0, call.len_in_place(rank, ranks));
            }
        }

        let mut windows = Windows::default();
        let stages_input = input.is_in_place() || is_staged(endpoint, program, Input, &input);
        for (space, operand, len, is_staged) in
            [(Input, input, input_len, stages_input), (Output, output, output_len, stages_output)]
        {
            let index = space as usize;
            if let Some(buffer) = operand.buffer.filter(|_| !is_staged) {
                windows[index] = Some(buffer.exported.clone());
                continue;
            }
            address_map.spaces[index].slice_len = len;
            if is_staged {
                windows[index] = self.window(endpoint, space, len.max(program.extent[index]))?;
            }
        }
        for space in [Scratch, Nic] {
            windows[space as usize] = self.window(endpoint, space, program.extent[space as usize])?;
        }
        add_windows(&mut address_map, endpoint, program, &windows)?;
        Ok((windows, address_map))
    }

    /// The internal window of `space`, grown to `len` bytes if need be. It at least doubles, because older plans keep
    /// the smaller ones allocated.
    fn window(
        &mut self,
        endpoint: &Endpoint,
        space: Space,
        len: usize,
    ) -> Result<Option<Arc<ExportedWindow>>> {
        let Endpoint { layout, shm, adapters, .. } = endpoint;
        let spare = &mut self.0[space as usize];
        let held = spare.as_ref().map_or(0, |spare| spare.window.len());
        if held < len {
            let len = len.max(2 * held);
            *spare = Some(ExportedWindow::new(match space {
                Nic => adapters[layout.nic_memory_rail()].window(len.next_power_of_two(), Memory::Nic)?,
                _ => shm.window(len, layout.memory())?,
            }));
        }
        Ok(spare.clone().filter(|_| len > 0))
    }
}

/// Whether a window has to stand in for the `operand`, because a peer, an adapter or a kernel cannot reach that.
fn is_staged(endpoint: &Endpoint, program: &Program, space: Space, operand: &Operand) -> bool {
    let Some(buffer) = operand.buffer else {
        return program.is_exposed[space as usize] || !endpoint.layout.is_on_host();
    };
    let mut exports = program.exports.iter();
    buffer.is_private
        && exports.any(|&(link, exported)| exported == space && endpoint.rail_if_far(link).is_none())
}

/// Enters the `windows`, and registers each with the adapters that write from it.
fn add_windows(
    address_map: &mut AddressMap,
    endpoint: &Endpoint,
    program: &Program,
    windows: &Windows,
) -> Result<()> {
    for (space_memory, exported) in address_map.spaces.iter_mut().zip(windows) {
        space_memory.window = exported.as_ref().map(|exported| exported.window.clone());
    }
    for step in &program.steps {
        if let Step::Write { link, from, .. } = step
            && let Some(exported) = &windows[from.space as usize]
        {
            let rail = endpoint.rail(*link);
            let attached = exported.on(&endpoint.adapters, rail)?;
            address_map.spaces[from.space as usize].attached.insert(rail, attached);
        }
    }
    Ok(())
}
