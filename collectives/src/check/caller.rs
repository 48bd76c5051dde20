//! What a rank's caller does around a call: it gives the input, compares the output, and reuses the memory of both.

use super::value::{Data, Value};
use super::{Proof, World};
use crate::Collective;
use crate::schedule::{Address, Space};

impl World<'_> {
    pub(super) fn enter(&mut self, rank: usize, number: usize) -> Proof {
        let call = &self.calls[number][rank];
        self.entries.insert((number, rank), self.clocks[rank].now(rank));
        let input_len = call.input_len(rank, self.layout.ranks());
        let (place, len) = match self.programs[number][rank].input_in_output {
            _ if call.collective == Collective::Broadcast && rank == call.root => {
                (Space::Output.at(0), call.bytes)
            }
            Some(offset) => (Space::Output.at(offset), input_len),
            None => (Space::Input.at(0), input_len),
        };
        self.clobber(rank, number)?;
        self.write(rank, Address { rank, place }, Data::of(len, Value::input(number, rank, 0)), None)
    }

    /// The size of the rank's input or output.
    pub(super) fn operand_len(&self, rank: usize, number: usize, space: Space) -> usize {
        let (call, program, ranks) =
            (&self.calls[number][rank], &self.programs[number][rank], self.layout.ranks());
        match (space, program.input_in_output) {
            (Space::Input, None) => call.input_len(rank, ranks),
            (Space::Input, Some(_)) => program.extent[Space::Input as usize],
            (_, None) => call.result_len(rank, ranks),
            (_, Some(_)) => call.len_in_place(rank, ranks),
        }
    }

    /// Overwrites the rank's input and output with garbage, as a caller may between calls.
    fn clobber(&mut self, rank: usize, number: usize) -> Proof {
        for space in [Space::Input, Space::Output] {
            let garbage = Data::of(self.operand_len(rank, number, space), Value::default());
            self.write(rank, Address { rank, place: space.at(0) }, garbage, None)?;
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, rank: usize, number: usize) -> Proof {
        let (call, ranks) = (&self.calls[number][rank], self.layout.ranks());
        let start = Address { rank, place: Space::Output.at(0) };
        let output = self.read(rank, start, call.result_len(rank, ranks), None)?;
        output.compare(&Data::expected(&self.calls[number], number, rank), Value::has_terms_of)?;
        if call.collective == Collective::Allreduce {
            let first = self.results.entry(number).or_insert_with(|| output.clone());
            output
                .compare(first, Value::eq)
                .map_err(|_| "its result is reduced in another order than a peer's")?;
        }
        let has_seen =
            |other| self.entries.get(&(number, other)).is_some_and(|&it| self.clocks[rank].has_seen(it));
        if call.collective == Collective::Barrier && !(0..ranks).all(has_seen) {
            return Err("it leaves before all have entered".into());
        }
        self.clobber(rank, number)
    }
}
