//! The `.prof` files of Open MPI's monitoring components.

use std::io::BufRead;

use super::{TrafficBuilder, amount};
use crate::error::refuse;
use crate::{Result, text};

pub fn is_start_of(start: &str) -> bool {
    start.lines().any(|line| line.trim() == "# POINT TO POINT" || line.contains(" msgs sent"))
}

pub fn read(text: impl BufRead, traffic: &mut TrafficBuilder) -> Result<()> {
    text::each_line(text, |line, _| match Vec::from_iter(line.split_whitespace())[..] {
        // The application's messages, those inside its collectives, and its one-sided puts and gets.
        ["E" | "I" | "S" | "R", source, destination, bytes, "bytes", messages, "msgs", ..] => {
            let mut rank = |cell| traffic.rank(text::number(cell, "a rank")?);
            let (source, destination) = (rank(source)?, rank(destination)?);
            let count = |cell, what| amount(text::number(cell, what)?, what);
            traffic.add(source, destination, count(bytes, "bytes")?, count(messages, "messages")?)
        }
        ["D", "MPI_COMM_WORLD", "procs:", ranks] => traffic.include_ranks(ranks.split(',').count()),
        // These lines are skipped, because they would count the collectives a second time.
        [] | ["C" | "D" | "O2A" | "A2O" | "A2A", ..] => Ok(()),
        [first, ..] if first.starts_with('#') => Ok(()),
        _ => refuse!("this is not a line of Open MPI's monitoring, such as `E 0 1 4096 bytes 1 msgs sent`"),
    })
}
