//! Rank 0 writes one message to every other rank. The time of loading it into the NIC counts.

use railgauge_transfer::{Job, Memory, QueuePair, Request, Result, Transport, Watch, Window};

use super::Task;
use super::experiment::Experiment;
use crate::measure::{PreparedBatch, connect, payload};
use crate::model::Mem;

pub(super) struct Fanout<T: Transport> {
    /// The source on rank 0, and the landing elsewhere.
    message: Window,
    /// The copy in NIC memory, with the loopback write that makes it.
    loaded: Option<(Window, PreparedBatch<T>)>,
    batches: Vec<PreparedBatch<T>>,
    _target: Option<QueuePair<T>>,
}

impl<T: Transport> Fanout<T> {
    pub(super) fn new(job: &mut Job, transport: &T, task: &Task) -> Result<Self> {
        let (message, mut loaded) = (transport.window(task.case.bytes, Memory::Host)?, None);
        let mut connections =
            connect::star(job, transport, job.size(), &connect::options(job.watch()), Some(&message))?;
        if job.rank() > 0 {
            let _target = connections.pop().map(|(pair, _)| pair);
            return Ok(Self { message, loaded, batches: Vec::new(), _target });
        }
        task.payload().fill(&message, job.watch())?;
        if task.case.mem[0] == Mem::Nic {
            let copy = transport.window(message.len(), Memory::Nic)?;
            loaded =
                Some((copy.clone(), PreparedBatch::loopback_write(transport, job.watch(), &message, &copy)?));
        }
        let source = loaded.as_ref().map_or(&message, |(copy, _)| copy);
        let batches = connections.into_iter().map(|(pair, landing)| {
            let write = Request::write(0..source.len(), landing.expect("each peer sends its window"));
            PreparedBatch::new(pair, source.clone(), [write])
        });
        Ok(Self { batches: batches.collect::<Result<_>>()?, message, loaded, _target: None })
    }
}

impl<T: Transport> Experiment for Fanout<T> {
    fn once(&mut self) -> Result<()> {
        self.loaded.iter_mut().try_for_each(|(_, batch)| batch.run())?;
        self.batches.iter_mut().try_for_each(PreparedBatch::post)?;
        self.batches.iter_mut().try_for_each(PreparedBatch::wait)
    }

    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(self.batches.is_empty().then_some(&self.message))
    }

    fn wipe_stages(&mut self, watch: &Watch) -> Result<()> {
        self.loaded.iter().try_for_each(|(copy, _)| payload::wipe(copy, watch))
    }
}
