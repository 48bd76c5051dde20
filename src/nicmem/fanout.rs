//! Rank 0 writes one message to every other rank. The time of loading it into the NIC counts.

use railgauge_transfer::{Job, Memory, QueuePair, Request, Result, Transport, Window};

use super::Task;
use super::trial::Trial;
use super::wiring::{self, Lane};
use crate::payload;
use crate::plan::Mem;

pub(super) struct Fanout<T: Transport> {
    /// The source on rank 0, and the landing elsewhere.
    message: Window,
    /// The copy in NIC memory, with the loopback write that makes it.
    loaded: Option<(Window, Lane<T>)>,
    lanes: Vec<Lane<T>>,
    _target: Option<QueuePair<T>>,
}

impl<T: Transport> Fanout<T> {
    pub(super) fn new(job: &mut Job, transport: &T, task: &Task) -> Result<Self> {
        let (message, mut loaded) = (transport.window(task.case.bytes, Memory::Host)?, None);
        let mut spokes = wiring::star(job, transport, job.size(), &wiring::options(job), Some(&message))?;
        if job.rank() > 0 {
            return Ok(Self {
                message,
                loaded,
                lanes: Vec::new(),
                _target: spokes.pop().map(|(pair, _)| pair),
            });
        }
        task.payload().fill(&message, job.watch())?;
        if task.case.mem[0] == Mem::Nic {
            let copy = transport.window(message.len(), Memory::Nic)?;
            loaded = Some((copy.clone(), Lane::loopback(transport, job, &message, &copy)?));
        }
        let source = loaded.as_ref().map_or(&message, |(copy, _)| copy);
        let lanes = spokes.into_iter().map(|(pair, landing)| {
            Lane::new(
                pair,
                source.clone(),
                [Request::write(0..source.len(), landing.expect("each peer offers one"))],
            )
        });
        Ok(Self { lanes: lanes.collect::<Result<_>>()?, message, loaded, _target: None })
    }
}

impl<T: Transport> Trial for Fanout<T> {
    fn once(&mut self) -> Result<()> {
        self.loaded.iter_mut().try_for_each(|(_, lane)| lane.run())?;
        self.lanes.iter_mut().try_for_each(Lane::post)?;
        self.lanes.iter_mut().try_for_each(Lane::wait)
    }

    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(self.lanes.is_empty().then_some(&self.message))
    }

    fn wipe_stages(&mut self, job: &Job) -> Result<()> {
        self.loaded.iter().try_for_each(|(copy, _)| payload::wipe(copy, job.watch()))
    }
}
