//! Rank 1 writes a message to rank 0, which forwards it from where it landed, back to rank 1.

use railgauge_transfer::{Job, Memory, Request, Result, Transport, Window};

use super::Task;
use super::experiment::{Experiment, Extras};
use super::load::Load;
use crate::measure::{PreparedBatch, connect};

pub(super) struct Relay<T: Transport>(Option<Endpoint<T>>);

struct Endpoint<T: Transport> {
    batch: PreparedBatch<T>,
    landing: Window,
    /// For the receives, which take no bytes.
    empty: Window,
    forwards: bool,
    load: Option<Load>,
}

impl<T: Transport> Relay<T> {
    pub(super) fn new(job: &mut Job, transport: &T, task: &Task) -> Result<Self> {
        let (bytes, forwards) = (task.case.bytes, job.rank() == 0);
        let memory = task.case.mem[usize::from(forwards)].memory(None);
        let landing = (job.rank() < 2).then(|| transport.window(bytes, memory)).transpose()?;
        let connection =
            connect::star(job, transport, 2, &connect::options(job.watch()), landing.as_ref())?.pop();
        let (Some(landing), Some((mut pair, Some(theirs)))) = (landing, connection) else {
            return Ok(Self(None));
        };
        let source = if forwards { landing.clone() } else { transport.window(bytes, Memory::Host)? };
        if !forwards {
            task.payload().fill(&source, job.watch())?;
        }
        let empty = transport.window(1, Memory::Host)?;
        pair.receive_each(empty.clone(), [0..0, 0..0])?;
        let batch = PreparedBatch::new(pair, source, [Request::write(0..bytes, theirs).with_immediate(0)])?;
        let load =
            (!task.load_cpus.is_empty()).then(|| Load::start(&task.load_cpus, job.watch())).transpose()?;
        Ok(Self(Some(Endpoint { batch, landing, empty, forwards, load })))
    }
}

impl<T: Transport> Experiment for Relay<T> {
    fn once(&mut self) -> Result<()> {
        let Endpoint { batch, empty, forwards, .. } = self.0.as_mut().expect("only ranks 0 and 1 are busy");
        if *forwards {
            batch.pair.wait_receive()?;
        }
        batch.post()?;
        batch.wait()?;
        if !*forwards {
            batch.pair.wait_receive()?;
        }
        batch.pair.receive_each(empty.clone(), std::iter::once(0..0))
    }

    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(self.0.as_ref().map(|end| &end.landing))
    }

    fn extras(&mut self) -> Extras {
        let load = self.0.as_mut().and_then(|end| end.load.take());
        Extras { load_gbit_per_s: load.map(|load| load.gbit_per_s()), ..Extras::default() }
    }
}
