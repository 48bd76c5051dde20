//! How a guest and the meeting point prove to each other that they belong to one job.
//!
//! The meeting point speaks first, so a guest sends nothing to a port that some other service holds. All
//! messages have a fixed length, and the key itself never travels.

use std::io::{self, Read, Write};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Error;

/// Ends in the protocol's version.
pub(super) const MAGIC: &[u8; 12] = b"railgauge 2\n";
const NONCE_LEN: usize = 16;
pub(super) const PROOF_LEN: usize = 32;
/// Holds a postcard of [`Hello`] with the longest host name.
const HELLO_LEN: usize = 128;
pub(super) const KNOCK_LEN: usize = HELLO_LEN + PROOF_LEN;

pub(super) type Nonce = [u8; NONCE_LEN];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    /// Random, and the same on both connections of one guest.
    pub guest: Nonce,
    pub is_lifeline: bool,
    pub rank: Option<usize>,
    pub host: String,
}

/// What an admitted guest hears until all have arrived.
#[derive(Serialize, Deserialize)]
pub(super) enum Admission {
    Waiting,
    Welcome { rank: usize, host_of_rank_0: String, timeout: Duration },
    Failed(Error),
}

#[derive(Clone)]
pub(super) struct Key([u8; 32]);

impl Key {
    /// Ranks share a key only if they agree on all of `parts`.
    pub(super) fn new(parts: &[&str]) -> Self {
        Self(Sha256::digest(parts.join("\0")).into())
    }

    fn mac(&self, role: &[u8], challenge: &Nonce, hello: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("any length of key will do");
        mac.chain_update(role).chain_update(challenge).chain_update(hello)
    }

    /// The guest's side of the handshake. A refusal is [`io::ErrorKind::InvalidData`].
    pub(super) fn introduce(&self, stream: &mut (impl Read + Write), hello: &Hello) -> io::Result<()> {
        let refusal = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
        let (mut magic, mut challenge, mut answer) = ([0; MAGIC.len()], [0; NONCE_LEN], [0; PROOF_LEN]);
        stream.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(refusal("another program, or another version, listens there"));
        }
        stream.read_exact(&mut challenge)?;
        let knock = self.knock(&challenge, hello);
        stream.write_all(&knock)?;
        stream.read_exact(&mut answer)?;
        if !self.accepts(&challenge, &knock, &answer) {
            return Err(refusal("the ranks that meet there belong to another job, or have other settings"));
        }
        Ok(())
    }

    fn knock(&self, challenge: &Nonce, hello: &Hello) -> [u8; KNOCK_LEN] {
        let mut knock = [0; KNOCK_LEN];
        let (body, proof) = knock.split_at_mut(HELLO_LEN);
        let host = hello.host.chars().take(64).filter(char::is_ascii).collect();
        postcard::to_slice(&Hello { host, ..*hello }, body).expect("a hello fits");
        proof.copy_from_slice(&self.mac(b"guest", challenge, body).finalize().into_bytes());
        knock
    }

    /// The guest's hello and the answer to it, if it knows the key.
    pub(super) fn answer(
        &self,
        challenge: &Nonce,
        knock: &[u8; KNOCK_LEN],
    ) -> Option<(Hello, [u8; PROOF_LEN])> {
        let (body, proof) = knock.split_at(HELLO_LEN);
        self.mac(b"guest", challenge, body).verify_slice(proof).ok()?;
        Some((
            postcard::from_bytes(body).ok()?,
            self.mac(b"host", challenge, body).finalize().into_bytes().into(),
        ))
    }

    fn accepts(&self, challenge: &Nonce, knock: &[u8; KNOCK_LEN], answer: &[u8; PROOF_LEN]) -> bool {
        self.mac(b"host", challenge, &knock[..HELLO_LEN]).verify_slice(answer).is_ok()
    }
}
