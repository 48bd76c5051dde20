//! The shared-memory transport: the posting core copies straight between the two processes' memory.

mod inbox;
mod receiver;
mod segment;
mod sender;

use serde::{Deserialize, Serialize};

use self::receiver::ShmReceiver;
use self::segment::Purpose;
pub(crate) use self::segment::{Segment, SegmentId};
use self::sender::ShmSender;
use crate::backend::Backend;
use crate::memory::{Region, Registration};
use crate::{Error, ErrorKind, Limits, Memory, QueuePairOptions, QueuePairType, Result, Transport};

/// Transfers between processes of one user on one host, with the operations of an RC queue pair.
///
/// Its memory has no name in any file system, so none outlives its processes. Each buffer and each receive
/// queue holds one file descriptor. A request runs during its post; a send that finds no receive runs
/// during a later post or poll. The last byte of a write lands last.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Shm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShmAddress {
    pub(crate) number: u32,
    inbox: SegmentId,
    inbox_is_shared: bool,
}

impl Shm {
    /// The transport needs no device, so this cannot fail.
    pub fn new() -> Self {
        Self
    }
}

impl Transport for Shm {
    fn limits(&self) -> Limits {
        let depth = 1 << 20;
        Limits {
            message: isize::MAX as usize,
            datagram: 0,
            queue_depth: depth,
            shared_receive_depth: depth,
            atomics: true,
        }
    }

    fn with_relaxed_ordering(&self) -> Self {
        Self
    }
}

impl Backend for Shm {
    type Sender = ShmSender;
    type Receiver = ShmReceiver;

    fn domain(&self) -> u64 {
        0
    }

    fn allocate(&self, len: usize, memory: Memory, exposed: bool) -> Result<Region> {
        let (segment, mapping) =
            Segment::create(len, memory, if exposed { Purpose::Window } else { Purpose::Buffer })?;
        Ok(Region::new(mapping, len, Registration::Shm(segment), self.domain()))
    }

    fn create_pair(
        &self,
        options: &QueuePairOptions,
        shared: Option<&ShmReceiver>,
    ) -> Result<(ShmSender, Option<ShmReceiver>)> {
        if options.kind != QueuePairType::Rc {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "could not make a UC or UD queue pair on shared memory",
            ));
        }
        if let Some(shared) = shared {
            return Ok((ShmSender::new(shared.inbox_id(), true), None));
        }
        let own = ShmReceiver::new(options.receive_depth)?;
        Ok((ShmSender::new(own.inbox_id(), false), Some(own)))
    }

    fn create_shared_receiver(&self, depth: usize) -> Result<ShmReceiver> {
        ShmReceiver::new(depth)
    }
}
