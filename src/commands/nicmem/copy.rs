//! One copy on rank 0: by its CPU, or by a loopback write during which the CPU is free.

use railgauge_transfer::{Job, Result, Transport, Watch, Window};

use super::experiment::{Experiment, Extras};
use super::{Task, Variant};
use crate::measure::{Clock, PreparedBatch};
use crate::model::Mem;

pub(super) struct Copy<T: Transport>(Option<Copier<T>>);

struct Copier<T: Transport> {
    from: Window,
    to: Window,
    method: Method<T>,
    watch: Watch,
    clock: &'static Clock,
    ticks: u64,
    free_ticks: u64,
}

enum Method<T: Transport> {
    /// The CPU's copies hold the buffer at the host's end.
    CpuWrite(Vec<u8>),
    CpuRead(Vec<u8>),
    Rdma(Box<PreparedBatch<T>>),
}

impl<T: Transport> Copy<T> {
    pub(super) fn new(job: &Job, transport: &T, task: &Task) -> Result<Self> {
        if job.rank() > 0 {
            return Ok(Self(None));
        }
        let [from, to] = task.case.mem.map(|mem| transport.window(task.case.bytes, mem.memory(None)));
        let (from, to, mut bytes) = (from?, to?, vec![0; task.case.bytes]);
        task.payload().fill(&from, job.watch())?;
        let method = match (task.case.variant, task.case.mem[0]) {
            (Variant::Rdma, _) => {
                Method::Rdma(PreparedBatch::loopback_write(transport, job.watch(), &from, &to)?.into())
            }
            (_, Mem::Nic) => Method::CpuRead(bytes),
            _ => from.read(0, &mut bytes).map(|()| Method::CpuWrite(bytes))?,
        };
        let watch = job.watch().clone();
        Ok(Self(Some(Copier { from, to, method, watch, clock: Clock::get(), ticks: 0, free_ticks: 0 })))
    }
}

impl<T: Transport> Experiment for Copy<T> {
    fn once(&mut self) -> Result<()> {
        let Copier { from, to, method, watch, clock, ticks, free_ticks } =
            self.0.as_mut().expect("only rank 0 is busy");
        let batch = match method {
            Method::CpuWrite(bytes) => return to.write(0, bytes),
            Method::CpuRead(bytes) => return from.read(0, bytes),
            Method::Rdma(batch) => batch,
        };
        // The CPU is free from the end of the post to the start of the poll that succeeds.
        let start = clock.ticks();
        batch.post()?;
        let (posted, mut spinner) = (clock.ticks(), watch.spinner());
        let mut last_poll = posted;
        while !batch.poll()? {
            spinner.spin("a loopback write")?;
            last_poll = clock.ticks();
        }
        *free_ticks += last_poll - posted;
        *ticks += clock.ticks() - start;
        Ok(())
    }

    fn landing(&mut self) -> Result<Option<&Window>> {
        let Some(Copier { to, method, .. }) = &mut self.0 else { return Ok(None) };
        if let Method::CpuRead(bytes) = method {
            to.write(0, bytes)?;
            bytes.fill(0);
        }
        Ok(Some(to))
    }

    fn extras(&mut self) -> Extras {
        let percent = |copier: &Copier<T>| 100.0 * copier.free_ticks as f64 / copier.ticks.max(1) as f64;
        Extras { cpu_free_percent: self.0.as_ref().map(percent), ..Extras::default() }
    }
}
