//! MPI's collectives on `MPI_COMM_WORLD`, whose ranks are the job's. An error in one ends the job.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Datatype, MPI_Op};
use railgauge_collectives::{Collective, Datatype, Layout, Operator};

use crate::commands::coll::case::Case;
use crate::measure::payload::Bytes;

pub struct MpiCall {
    collective: Collective,
    /// Elements in a block.
    count: c_int,
    datatype: MPI_Datatype,
    operator: MPI_Op,
    root: c_int,
    /// Each rank's count and offset in an allgatherv.
    counts: Vec<c_int>,
    starts: Vec<c_int>,
}

fn is_running() -> bool {
    let mut flag = 0;
    // SAFETY: it may be called at any time.
    unsafe { ffi::MPI_Initialized(&mut flag) };
    flag != 0
}

/// The first words of the MPI library's name and version.
pub fn library() -> Option<String> {
    let version = mpi::environment::library_version().ok()?;
    Some(Vec::from_iter(version.split([',', '\n', '\0']).next()?.split_whitespace()).join(" "))
}

impl MpiCall {
    /// None where the ranks did not meet through MPI, or where it has no such call: on a GPU, for 16-bit floats,
    /// and from 2 GiB on.
    pub fn new(case: &Case, layout: &Layout) -> Option<Self> {
        if !is_running()
            || !layout.memory().is_in_host()
            || c_int::try_from(case.volume(layout.ranks()).0).is_err()
        {
            return None;
        }
        // SAFETY: the handles are constants.
        let (datatype, operator) = unsafe {
            let datatype = match case.reduction.map(|(datatype, _)| datatype) {
                None => ffi::RSMPI_UINT8_T,
                Some(Datatype::I32) => ffi::RSMPI_INT32_T,
                Some(Datatype::I64) => ffi::RSMPI_INT64_T,
                Some(Datatype::F32) => ffi::RSMPI_FLOAT,
                Some(Datatype::F64) => ffi::RSMPI_DOUBLE,
                Some(_) => return None,
            };
            match case.reduction.map(|(_, operator)| operator) {
                Some(Operator::Min) => (datatype, ffi::RSMPI_MIN),
                Some(Operator::Max) => (datatype, ffi::RSMPI_MAX),
                _ => (datatype, ffi::RSMPI_SUM),
            }
        };
        let counts = Vec::from_iter((0..layout.ranks()).map(|rank| case.share_of(rank) as c_int));
        let starts = counts
            .iter()
            .scan(0, |end: &mut c_int, &count| Some(std::mem::replace(end, end.wrapping_add(count))))
            .collect();
        let count = (case.bytes / case.reduction.map_or(1, |(datatype, _)| datatype.size())) as c_int;
        Some(Self {
            collective: case.collective,
            count,
            datatype,
            operator,
            root: case.root.unwrap_or(0) as c_int,
            counts,
            starts,
        })
    }

    pub fn barrier(&self) {
        // SAFETY: MPI is running, on this thread.
        unsafe { ffi::MPI_Barrier(ffi::RSMPI_COMM_WORLD) };
    }

    /// The operands have the lengths of the case's call.
    #[inline]
    pub fn run(&self, operands: [Bytes; 2]) {
        let [Bytes::Host(input), Bytes::Host(output)] = operands else {
            unreachable!("the buffers are in the host")
        };
        let (given, from, to) = (input.len() as c_int, input.as_ptr().cast(), output.as_mut_ptr().cast());
        let Self { count, datatype, operator, root, .. } = *self;
        // SAFETY: MPI is running, on this thread, and the counts are those of the operands.
        unsafe {
            let world = ffi::RSMPI_COMM_WORLD;
            match self.collective {
                Collective::Allgather => {
                    ffi::MPI_Allgather(from, count, datatype, to, count, datatype, world)
                }
                Collective::Allgatherv => ffi::MPI_Allgatherv(
                    from,
                    given,
                    datatype,
                    to,
                    self.counts.as_ptr(),
                    self.starts.as_ptr(),
                    datatype,
                    world,
                ),
                Collective::Allreduce => ffi::MPI_Allreduce(from, to, count, datatype, operator, world),
                Collective::ReduceScatter => {
                    ffi::MPI_Reduce_scatter_block(from, to, count, datatype, operator, world)
                }
                Collective::Broadcast => ffi::MPI_Bcast(to, count, datatype, root, world),
                Collective::Alltoall => ffi::MPI_Alltoall(from, count, datatype, to, count, datatype, world),
                Collective::Reduce => ffi::MPI_Reduce(from, to, count, datatype, operator, root, world),
                Collective::Gather => {
                    ffi::MPI_Gather(from, count, datatype, to, count, datatype, root, world)
                }
                _ => ffi::MPI_Barrier(world),
            }
        };
    }
}
