//! The leave for one transfer, which its issuer sends to a peer.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The first field of a ticket's text, with the version of its format.
const TAG: &str = "rg1";

/// What the holder of a ticket does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Write,
    Read,
}

impl Direction {
    fn verb(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// The leave for one peer to write or read certain pages, once.
///
/// It prints, parses and serialises as one word of under 70 letters, digits and hyphens, however many pages it stands
/// for. It holds no address and no key, so it is of no use to anyone else.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Ticket {
    /// The holder's own name for its link to the issuer.
    pub(super) link: u64,
    pub(super) number: u64,
    pub(super) direction: Direction,
    pub(super) bytes: usize,
}

impl Ticket {
    /// The size of its pages together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn check(&self, direction: Direction, bytes: usize) -> Result<()> {
        let verb = direction.verb();
        if direction != self.direction {
            return Err(Error::invalid(format!(
                "could not {verb} with a ticket to {}",
                self.direction.verb()
            ))
            .with_remedy("`expect` gives a ticket to write, and `offer` one to read"));
        }
        if bytes != self.bytes {
            return Err(Error::invalid(format!(
                "could not {verb} {bytes} bytes with a ticket for {}",
                self.bytes
            ))
            .with_remedy("name as many bytes at each end"));
        }
        Ok(())
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TAG}-{}-{:016x}-{}-{}", self.direction.verb(), self.link, self.number, self.bytes)
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [TAG, verb, link, number, bytes] = Vec::from_iter(text.trim().splitn(6, '-'))[..] else {
                return None;
            };
            Some(Self {
                direction: [Direction::Write, Direction::Read].into_iter().find(|it| it.verb() == verb)?,
                link: u64::from_str_radix(link, 16).ok()?,
                number: number.parse().ok()?,
                bytes: bytes.parse().ok()?,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!("could not read a ticket from \"{:.80}\"", text))
                .with_remedy("pass it on exactly as `expect` or `offer` gave it")
        })
    }
}

impl From<Ticket> for String {
    fn from(ticket: Ticket) -> Self {
        ticket.to_string()
    }
}

impl TryFrom<String> for Ticket {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
