//! A reliable side channel between the two ends of a flow, on the transport itself. Unlike the job's
//! connections it takes microseconds, and keeps both cores awake.

use std::collections::VecDeque;

use railgauge_transfer::{
    Address, Batch, Memory, QueuePair, QueuePairOptions, Request, Result, Transport, Unconnected, Watch,
    Window,
};

const MESSAGE_LEN: usize = 16;
const OUTGOING: usize = 8;

/// Round trips that follow one another with no pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub trips: u64,
    pub is_timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ControlMessage {
    /// The target is polling.
    Ready,
    Block(Block),
    /// No more blocks follow in this round.
    Over,
    /// The target has posted `count` more receives on a queue.
    Credit {
        queue: usize,
        count: u64,
    },
    /// The round is over, and this many messages were sent in it.
    Sent(u64),
    /// This many of the round's messages arrived.
    Arrived(u64),
}

impl ControlMessage {
    fn encode(self) -> [u8; MESSAGE_LEN] {
        let (kind, count) = match self {
            Self::Ready => (0, 0),
            Self::Over => (0, 1),
            Self::Block(Block { trips, is_timed }) => (1, trips << 1 | u64::from(is_timed)),
            Self::Sent(count) => (2, count),
            Self::Arrived(count) => (3, count),
            Self::Credit { queue, count } => (4 + queue as u128, count),
        };
        (kind << 64 | u128::from(count)).to_le_bytes()
    }

    fn decode(bytes: [u8; MESSAGE_LEN]) -> Self {
        let word = u128::from_le_bytes(bytes);
        match ((word >> 64) as usize, word as u64) {
            (0, 0) => Self::Ready,
            (0, _) => Self::Over,
            (1, count) => Self::Block(Block { trips: count >> 1, is_timed: count & 1 == 1 }),
            (2, count) => Self::Sent(count),
            (3, count) => Self::Arrived(count),
            (kind, count) => Self::Credit { queue: kind - 4, count },
        }
    }
}

pub(super) struct UnconnectedControl<T: Transport> {
    pair: Unconnected<T>,
    /// The outgoing messages, then the incoming ones.
    messages: Window,
}

impl<T: Transport> UnconnectedControl<T> {
    /// Has room for all the credits that `queues` receive queues can have under way.
    pub(super) fn new(transport: &T, queues: usize, watch: &Watch) -> Result<Self> {
        let mut options = QueuePairOptions::default();
        let incoming = (8 * queues + 8).min(transport.limits().queue_depth);
        (options.send_depth, options.receive_depth, options.inline, options.watch) =
            (OUTGOING, incoming, MESSAGE_LEN, watch.clone());
        Ok(Self {
            pair: transport.queue_pair(&options)?,
            messages: transport.window((OUTGOING + incoming) * MESSAGE_LEN, Memory::Host)?,
        })
    }

    pub(super) fn address(&self) -> Address {
        self.pair.address()
    }

    pub(super) fn connect(self, peer: &Address) -> Result<Control<T>> {
        let (mut pair, messages) = (self.pair.connect(peer)?, self.messages);
        let place = |index| index * MESSAGE_LEN..(index + 1) * MESSAGE_LEN;
        pair.receive_each(messages.clone(), (OUTGOING..messages.len() / MESSAGE_LEN).map(place))?;
        let batch = |index| pair.batch(messages.clone(), [Request::send(place(index))]);
        let idle = (0..OUTGOING).map(batch).collect::<Result<_>>()?;
        Ok(Control { pair, messages, idle, sent: 0 })
    }
}

pub(super) struct Control<T: Transport> {
    pair: QueuePair<T>,
    messages: Window,
    idle: VecDeque<Batch<T>>,
    sent: usize,
}

impl<T: Transport> Control<T> {
    pub(super) fn send(&mut self, message: ControlMessage) -> Result<()> {
        let batch = self.idle.pop_front().map_or_else(|| self.pair.wait(), Ok)?;
        self.messages.write(self.sent % OUTGOING * MESSAGE_LEN, &message.encode())?;
        self.sent += 1;
        self.pair.post(batch)
    }

    pub(super) fn poll(&mut self) -> Result<Option<ControlMessage>> {
        // A message that could not be delivered shows up here.
        self.idle.extend(self.pair.poll()?);
        let Some(received) = self.pair.poll_receive()? else { return Ok(None) };
        let (start, mut bytes) = (received.payload.start, [0; MESSAGE_LEN]);
        self.messages.read(start, &mut bytes)?;
        self.pair.receive_each(self.messages.clone(), std::iter::once(start..start + MESSAGE_LEN))?;
        Ok(Some(ControlMessage::decode(bytes)))
    }

    pub(super) fn wait(&mut self, watch: &Watch, awaited: &str) -> Result<ControlMessage> {
        let mut spinner = watch.spinner();
        loop {
            match self.poll()? {
                Some(message) => return Ok(message),
                None => _ = spinner.spin(awaited)?,
            }
        }
    }
}
