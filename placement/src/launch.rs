//! A plan in the forms that launchers take. `slots[r]` is rank r's slot.

use crate::Machine;

/// The text of a file for Open MPI's `--rankfile`. Slot i of a host gets its i-th run of `cores_per_slot` cores.
///
/// # Panics
/// If a slot is not the machine's.
pub fn rankfile(machine: &Machine, slots: &[u32], cores_per_slot: std::num::NonZeroU32) -> String {
    let cores = u64::from(cores_per_slot.get());
    let line = |(rank, &slot)| {
        let location = machine.locate(slot);
        let first = u64::from(location.index) * cores;
        let last = if cores > 1 { format!("-{}", first + cores - 1) } else { String::new() };
        format!("rank {rank}={} slot={first}{last}\n", location.host)
    };
    slots.iter().enumerate().map(line).collect()
}

/// The text of a `SLURM_HOSTFILE`, for use with `srun --distribution=arbitrary`: each rank's host, on a line of its
/// own.
///
/// # Panics
/// If a slot is not the machine's.
pub fn slurm_hostfile(machine: &Machine, slots: &[u32]) -> String {
    slots.iter().map(|&slot| format!("{}\n", machine.locate(slot).host)).collect()
}

/// A bash script that runs its arguments with only the rank's GPU visible.
///
/// # Panics
/// If a slot is not the machine's.
pub fn gpu_script(machine: &Machine, slots: &[u32]) -> String {
    let line = |slots: &[u32]| {
        Vec::from_iter(slots.iter().map(|&slot| machine.locate(slot).index.to_string())).join(" ")
    };
    include_str!("gpu-script.sh").replace("@GPUS@", &Vec::from_iter(slots.chunks(32).map(line)).join("\n  "))
}
