//! Rank 0 writes blocks that lie apart to one place on rank 1: packed first, or gathered by the adapter.

use std::ops::Range;

use railgauge_transfer::{
    Job, Limits, Memory, QueuePair, QueuePairType, Request, Result, SharedBuffer, Transport, Watch, Window,
};

use super::experiment::Experiment;
use super::plan::Case;
use super::{Task, Variant};
use crate::measure::{PreparedBatch, connect, payload};

/// An adapter's own limit, such as ConnectX's 30, may hold only for requests without other options.
const MAX_PIECES: usize = 16;

pub enum Strided<T: Transport> {
    Sender {
        source: SharedBuffer,
        blocks: Vec<Range<usize>>,
        packed: Option<Window>,
        batch: PreparedBatch<T>,
    },
    Other {
        landing: Option<Window>,
        _target: Option<QueuePair<T>>,
    },
}

fn block_len(case: &Case) -> usize {
    case.block.expect("this study has blocks")
}

fn pieces(limits: &Limits) -> usize {
    limits.pieces.min(MAX_PIECES)
}

/// How many writes it takes to gather the message.
pub fn requests(case: &Case, limits: &Limits) -> usize {
    case.bytes.div_ceil(block_len(case)).div_ceil(pieces(limits))
}

pub fn max_requests(limits: &Limits) -> usize {
    limits.send_depth(QueuePairType::Rc, pieces(limits))
}

impl<T: Transport> Strided<T> {
    pub fn new(job: &mut Job, transport: &T, task: &Task) -> Result<Self> {
        let (case, limits, mut options) = (&task.case, transport.limits(), connect::options(job.watch()));
        if case.variant == Variant::Gather {
            (options.pieces, options.send_depth) = (pieces(&limits), requests(case, &limits));
        }
        let message = (job.rank() < 2).then(|| transport.window(case.bytes, Memory::Host)).transpose()?;
        let connection = connect::star(job, transport, 2, &options, message.as_ref())?.pop();
        let (message, pair, landing) = match (message, connection) {
            (Some(message), Some((pair, Some(landing)))) if job.rank() == 0 => (message, pair, landing),
            (landing, connection) => {
                return Ok(Self::Other { landing, _target: connection.map(|(pair, _)| pair) });
            }
        };
        task.payload().fill(&message, job.watch())?;
        let starts = (0..case.bytes).step_by(block_len(case));
        let blocks: Vec<_> =
            starts.map(|start| 2 * start..2 * start + block_len(case).min(case.bytes - start)).collect();
        let mut source = transport.buffer(2 * case.bytes, Memory::Host)?;
        let bytes = source.as_mut_slice().expect("it is host memory");
        blocks.iter().try_for_each(|block| message.read(block.start / 2, &mut bytes[block.clone()]))?;
        let source = source.share();
        if case.variant == Variant::Gather {
            let gather = |blocks: &[Range<usize>]| {
                Request::write(blocks[0].clone(), landing.at(blocks[0].start / 2))
                    .gather(blocks[1..].iter().cloned())
            };
            let batch = PreparedBatch::new(pair, source.clone(), blocks.chunks(options.pieces).map(gather))?;
            return Ok(Self::Sender { source, blocks, packed: None, batch });
        }
        let packed = transport.window(case.bytes, case.mem[0].memory(None))?;
        let batch = PreparedBatch::new(pair, packed.clone(), [Request::write(0..case.bytes, landing)])?;
        Ok(Self::Sender { source, blocks, packed: Some(packed), batch })
    }
}

impl<T: Transport> Experiment for Strided<T> {
    fn once(&mut self) -> Result<()> {
        let Self::Sender { source, blocks, packed, batch } = self else {
            unreachable!("only rank 0 is busy")
        };
        if let Some(packed) = packed {
            let bytes = source.as_slice().expect("it is host memory");
            blocks.iter().try_for_each(|block| packed.write(block.start / 2, &bytes[block.clone()]))?;
        }
        batch.run()
    }

    fn landing(&mut self) -> Result<Option<&Window>> {
        Ok(if let Self::Other { landing, .. } = self { landing.as_ref() } else { None })
    }

    fn wipe_stages(&mut self, watch: &Watch) -> Result<()> {
        let Self::Sender { packed: Some(packed), .. } = self else { return Ok(()) };
        payload::wipe(packed, watch)
    }
}
