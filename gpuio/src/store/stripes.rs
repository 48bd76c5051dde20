//! How a store's bytes are spread over several files or drives.

use railgauge_transfer::Result;

use super::invalid;

#[derive(Clone, Copy, Debug)]
pub struct Stripes {
    members: u64,
    shift: u32,
}

impl Stripes {
    /// `kind` names the members in an error.
    pub fn new(members: usize, stripe: u64, kind: &str) -> Result<Self> {
        if members == 0 {
            return Err(invalid(format!("could not make a store of no {kind}")));
        }
        if !stripe.is_power_of_two() || !(4096..=1 << 30).contains(&stripe) {
            return Err(invalid(format!(
                "could not stripe by {stripe} bytes: take a power of two from 4 KiB to 1 GiB"
            )));
        }
        Ok(Self { members: members as u64, shift: if members == 1 { 63 } else { stripe.ilog2() } })
    }

    /// The bytes in a stripe. A single member is one stripe, whatever its size.
    pub fn len(&self) -> u64 {
        1 << self.shift
    }

    /// The unit to which each member's length is rounded: a stripe, or a sector if there is only one member.
    pub fn unit(&self) -> u64 {
        if self.members == 1 { 512 } else { self.len() }
    }

    /// The member that has the byte at `offset`, and where.
    #[inline]
    pub fn locate(&self, offset: u64) -> (usize, u64) {
        let stripe = offset >> self.shift;
        let within = offset & (self.len() - 1);
        ((stripe % self.members) as usize, ((stripe / self.members) << self.shift) + within)
    }
}
