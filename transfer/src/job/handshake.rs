//! The handshake by which a client and a server prove to each other that they belong to one job.
//!
//! The server speaks first, so a client sends nothing to a port that some other service holds. All messages have a
//! fixed length, and the key itself is never sent.

use std::io::{self, Read, Write};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Error;

/// The first bytes that a server sends. They end in the protocol's version.
pub(crate) const MAGIC: &[u8; 12] = b"railgauge 2\n";
const NONCE_LEN: usize = 16;
pub(crate) const PROOF_LEN: usize = 32;
/// The room for a serialised [`Hello`] with the longest host name.
const HELLO_LEN: usize = 128;
pub(crate) const SIGNED_HELLO_LEN: usize = HELLO_LEN + PROOF_LEN;

pub(crate) type Nonce = [u8; NONCE_LEN];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// A random number that lets the server pair up the two connections of one client.
    pub client_id: Nonce,
    pub is_heartbeat: bool,
    pub rank: Option<usize>,
    pub host: String,
}

/// The messages that rank 0 sends an admitted client until all ranks have arrived.
#[derive(Serialize, Deserialize)]
pub(crate) enum Admission {
    Waiting,
    Welcome { rank: usize, host_of_rank_0: String, timeout: Duration },
    Failed(Error),
}

#[derive(Clone)]
pub(crate) struct Key([u8; 32]);

impl Key {
    /// Ranks share a key only if they agree on all of `parts`.
    pub(crate) fn new(parts: &[&str]) -> Self {
        Self(Sha256::digest(parts.join("\0")).into())
    }

    /// The key of a job that is split from this key's.
    pub(super) fn derive(&self, nonce: &Nonce) -> Self {
        Self(self.mac(b"split", nonce, &[]).finalize().into_bytes().into())
    }

    fn mac(&self, role: &[u8], challenge: &Nonce, hello: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("any length of key will do");
        mac.chain_update(role).chain_update(challenge).chain_update(hello)
    }

    /// Runs the client's side of the handshake. A refusal is [`io::ErrorKind::InvalidData`].
    pub(crate) fn authenticate(&self, stream: &mut (impl Read + Write), hello: &Hello) -> io::Result<()> {
        let refusal = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
        let (mut magic, mut challenge, mut answer) = ([0; MAGIC.len()], [0; NONCE_LEN], [0; PROOF_LEN]);
        stream.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(refusal("another program, or another version, listens there"));
        }
        stream.read_exact(&mut challenge)?;
        let signed_hello = self.signed_hello(&challenge, hello);
        stream.write_all(&signed_hello)?;
        stream.read_exact(&mut answer)?;
        if !self.accepts(&challenge, &signed_hello, &answer) {
            return Err(refusal("the ranks that meet there belong to another job, or have other settings"));
        }
        Ok(())
    }

    fn signed_hello(&self, challenge: &Nonce, hello: &Hello) -> [u8; SIGNED_HELLO_LEN] {
        let mut signed_hello = [0; SIGNED_HELLO_LEN];
        let (body, proof) = signed_hello.split_at_mut(HELLO_LEN);
        let host = hello.host.chars().take(64).filter(char::is_ascii).collect();
        postcard::to_slice(&Hello { host, ..*hello }, body).expect("a hello fits");
        proof.copy_from_slice(&self.mac(b"guest", challenge, body).finalize().into_bytes());
        signed_hello
    }

    /// Verifies that the client knows the key. If so, returns its hello and the server's proof to send back.
    pub(crate) fn answer(
        &self,
        challenge: &Nonce,
        signed_hello: &[u8; SIGNED_HELLO_LEN],
    ) -> Option<(Hello, [u8; PROOF_LEN])> {
        let (body, proof) = signed_hello.split_at(HELLO_LEN);
        self.mac(b"guest", challenge, body).verify_slice(proof).ok()?;
        Some((
            postcard::from_bytes(body).ok()?,
            self.mac(b"host", challenge, body).finalize().into_bytes().into(),
        ))
    }

    fn accepts(
        &self,
        challenge: &Nonce,
        signed_hello: &[u8; SIGNED_HELLO_LEN],
        answer: &[u8; PROOF_LEN],
    ) -> bool {
        self.mac(b"host", challenge, &signed_hello[..HELLO_LEN]).verify_slice(answer).is_ok()
    }
}
