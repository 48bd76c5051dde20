//! `--traffic`: who sends how much to whom. Each rank sums its own row, and no rank ever holds the whole matrix.

use std::collections::BTreeMap;

use railgauge_collectives::Demand;
use railgauge_transfer::{Job, Result};

use crate::output::Destination;

/// The bytes that this rank sends, by receiver.
#[derive(Default)]
pub struct Traffic(BTreeMap<usize, u128>);

impl Traffic {
    pub fn add(&mut self, demand: Demand) {
        for (receiver, bytes) in demand.sent_bytes {
            *self.0.entry(receiver).or_default() += bytes as u128;
        }
    }

    /// Rank 0 asks the ranks for their rows one at a time, and writes each to `file` as it comes.
    pub fn write(self, job: &mut Job, file: &Destination) -> Result<()> {
        let (mut row, mut failure) = (self.0, None);
        let written = file.write_with(|out| {
            for sender in 0..job.size() {
                if sender > 0 {
                    let answer = job.send_to(sender, &()).and_then(|()| job.receive_from(sender)?);
                    row = answer.map_err(|error| std::io::Error::other(failure.insert(error).clone()))?;
                }
                for (receiver, bytes) in &row {
                    writeln!(out, "{{\"src\":{sender},\"dst\":{receiver},\"bytes\":{bytes}}}")?;
                }
            }
            Ok(())
        });
        failure.map_or(written, Err)
    }

    /// Every other rank's part in [`write`](Self::write).
    pub fn send(self, job: &mut Job) -> Result<()> {
        job.receive_from::<()>(0)??;
        job.send_to(0, &self.0)
    }
}
