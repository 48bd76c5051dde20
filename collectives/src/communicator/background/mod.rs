//! Calls that progress threads run while their caller computes.

mod handle;
mod operands;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use railgauge_transfer::{Error, ErrorKind, Relay, Result};

pub use self::handle::CallHandle;
use self::handle::{Completion, panicked};
pub use self::operands::Operands;
use self::worker::Worker;
use super::Communicator;
use super::streams::{Backoff, Message, Messages};
use crate::executor::{Advance, Waiting};
use crate::{Call, Collective, Layout};

type Task = Box<dyn FnOnce(&mut Communicator<'static>) + Send>;
/// Each call of it advances one send or receive.
type MessageTask = Box<dyn FnMut(&Messages) -> Advance + Send>;

/// A communicator with any number of calls in flight, which make progress while the caller computes. A call owns its
/// memory until it has ended, so no code can free or touch that meanwhile.
///
/// One thread runs the collectives, in the order in which they were started. That order has to be the same on all
/// ranks. Another thread runs all sends and receives side by side, so they wait neither for a collective nor for the
/// messages of another peer or direction. Both threads sleep while they have no call.
///
/// ```no_run
/// use railgauge_collectives::{AsyncCommunicator, Communicator, Operator, Options};
/// use railgauge_transfer::{Job, JobOptions};
///
/// let job = Job::join(&JobOptions::default())?;
/// let communicator = AsyncCommunicator::new(Communicator::from_job(job, &Options::default())?)?;
/// let mut gradient = vec![1.0_f32; 1 << 20];
/// let averaging = communicator.submit(|it| it.allreduce(&mut gradient, Operator::Avg).map(|()| gradient));
/// // The next layer's gradient is computed here.
/// let gradient = averaging.wait()?;
/// communicator.finish()?;
/// # Ok::<(), railgauge_transfer::Error>(())
/// ```
#[doc(alias = "ProcessGroup")]
pub struct AsyncCommunicator {
    rank: usize,
    layout: Layout,
    /// Each call in flight holds a clone.
    relay: Arc<Relay>,
    messages: Arc<Messages>,
    message_worker: Worker<MessageTask, ()>,
    call_worker: Worker<Task, Communicator<'static>>,
}

impl fmt::Debug for AsyncCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncCommunicator")
            .field("rank", &self.rank)
            .field("ranks", &self.layout.ranks())
            .field("in_flight", &self.in_flight())
            .finish_non_exhaustive()
    }
}

impl AsyncCommunicator {
    /// Hands a communicator that [owns its job](Communicator::from_job) to the progress threads. They run on the CPUs
    /// that the caller has.
    ///
    /// # Errors
    /// The system has no thread to spare.
    pub fn new(mut communicator: Communicator<'static>) -> Result<Self> {
        communicator.waiting = Waiting::Sleep;
        let messages = communicator.messages.clone();
        let of_worker = messages.clone();
        Ok(Self {
            rank: communicator.rank(),
            layout: communicator.layout().clone(),
            relay: Arc::new(messages.relay.clone()),
            messages,
            message_worker: Worker::spawn("railgauge-p2p", move |queue| serve_messages(&queue, &of_worker))?,
            call_worker: Worker::spawn("railgauge-calls", move |queue: Receiver<Task>| {
                queue.into_iter().for_each(|task| task(&mut communicator));
                communicator
            })?,
        })
    }

    /// This process's rank, counted from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The ranks and their nodes.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Starts a call, and returns at once. The handle gives the `operands` back, or any error of
    /// [`Communicator::run`].
    pub fn start<O: Operands>(&self, call: &Call, mut operands: O) -> CallHandle<O> {
        let call = call.clone();
        if call.collective == Collective::SendReceive {
            return self.start_message(call, operands);
        }
        self.submit(move |communicator| {
            let (input, output) = operands.operands();
            communicator.run(&call, input, output)?;
            Ok(operands)
        })
    }

    /// Has `work` run on the thread of the collectives, in its turn among them, and returns at once. That is the way
    /// to the typed calls, to [buffers](Communicator::buffer) and to the job. A send or receive in `work` holds up
    /// the later collectives, and a panic fails the job.
    pub fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Communicator<'static>) -> Result<T> + Send + 'static,
    ) -> CallHandle<T> {
        let (mut completion, handle) = Completion::new(self.relay.clone());
        self.call_worker.send(Box::new(move |communicator| completion.finish(work(communicator))));
        handle
    }

    /// Starts a [`Communicator::split`]. The new communicator has progress threads of its own.
    pub fn split(&self, colour: Option<u32>, key: i64) -> CallHandle<Option<Self>> {
        self.submit(move |communicator| communicator.split(colour, key)?.map(Self::new).transpose())
    }

    /// Waits for all calls in flight, and then leaves together with all other ranks. Dropping the communicator instead
    /// fails the job, and ends those calls with an error.
    ///
    /// # Errors
    /// The job has failed.
    pub fn finish(mut self) -> Result<()> {
        let joined = self.message_worker.join().and(self.call_worker.join());
        joined.ok_or_else(|| self.relay.fail(panicked()))?.finish()
    }

    fn in_flight(&self) -> usize {
        Arc::strong_count(&self.relay) - 1
    }

    fn start_message<O: Operands>(&self, call: Call, mut operands: O) -> CallHandle<O> {
        let (mut completion, handle) = Completion::new(self.relay.clone());
        let (input, output) = operands.operands();
        if let Err(refusal) = self.messages.operand_of(&call, [input.0, output.0]) {
            drop(operands);
            completion.finish(Err(refusal));
            return handle;
        }
        let mut message = self.messages.enqueue(&call);
        let mut owned = Some(operands);
        self.message_worker.send(Box::new(move |messages| {
            let operands = owned.as_mut().expect("a message that is over is not advanced");
            match advance_message(messages, &mut message, &call, operands) {
                Ok(Advance::Over) => completion.finish(Ok(owned.take().expect("it is there"))),
                Ok(advance) => return advance,
                Err(error) => {
                    owned = None;
                    completion.finish(Err(messages.relay.fail(error)));
                }
            }
            Advance::Over
        }));
        handle
    }
}

impl Drop for AsyncCommunicator {
    /// Ends the calls in flight, so that the workers can be joined without a wait for other ranks.
    fn drop(&mut self) {
        if self.in_flight() > 0 {
            let error = Error::new(ErrorKind::Interrupted, "dropped its communicator with calls in flight");
            self.relay.fail(error.with_remedy("finish the communicator"));
        }
    }
}

/// The operands are borrowed and checked anew for each advance, since safe code could give others each time.
fn advance_message(
    messages: &Messages,
    message: &mut Message,
    call: &Call,
    operands: &mut impl Operands,
) -> Result<Advance> {
    let (input, output) = operands.operands();
    let operand = messages.operand_of(call, [input.0, output.0])?;
    // SAFETY: it has just been checked against the message's call, and is borrowed.
    unsafe { messages.advance(message, operand.start) }
}

fn serve_messages(queue: &Receiver<MessageTask>, messages: &Messages) {
    while let Ok(first) = queue.recv() {
        let (mut in_flight, mut backoff) = (vec![first], Backoff::default());
        while !in_flight.is_empty() {
            in_flight.extend(queue.try_iter());
            let mut has_moved = false;
            in_flight.retain_mut(|task| {
                let advance = task(messages);
                has_moved |= advance != Advance::Stalled;
                advance != Advance::Over
            });
            backoff.after(if has_moved { Advance::Moved } else { Advance::Stalled });
        }
    }
}
