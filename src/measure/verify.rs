//! Checking that a row's payloads really arrived.
//!
//! Every timed message is the same, so a path that stopped moving data after the warm-up would leave the right bytes
//! behind. The check therefore looks at what the timed messages left, empties it, sends once more, and looks again.

use railgauge_transfer::{Job, Result, Watch, Window};

use super::{Payload, payload};

/// One rank's part in the transfers of a row.
pub trait Verify {
    /// For each of this rank's streams, what has arrived wrong. All ranks call it together.
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>>;
    /// Empties the memory that messages land in or pass through.
    fn wipe(&mut self, watch: &Watch) -> Result<()>;
    /// Sends to every place once more.
    fn send_again(&mut self) -> Result<()>;
}

/// Collective: returns, for each of this rank's streams, the first fault that either check found.
pub fn verify(job: &mut Job, transfers: &mut impl Verify) -> Result<Vec<Option<String>>> {
    job.barrier()?;
    let timed = transfers.find_faults(job)?;
    transfers.wipe(job.watch())?;
    job.barrier()?;
    transfers.send_again()?;
    job.barrier()?;
    let again = transfers.find_faults(job)?;
    Ok(timed.into_iter().zip(again).map(|(timed, again)| timed.or(again)).collect())
}

/// The simplest transfer: one payload that lands in one window of this process.
pub struct Landing<'a, F> {
    pub payload: Payload,
    pub window: &'a Window,
    pub send: F,
}

impl<F: FnMut() -> Result<()>> Verify for Landing<'_, F> {
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>> {
        Ok(vec![self.payload.fault_in(self.window, job.watch())?])
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        payload::wipe(self.window, watch)
    }

    fn send_again(&mut self) -> Result<()> {
        (self.send)()
    }
}
