//! The fields of a row that say who wrote its requests.

use serde::{Deserialize, Serialize};

use super::{Doorbell, Post};

/// A row whose requests the provider wrote has none of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Posting {
    /// It is text, since a job's ranks may also be `mixed`.
    post: Option<String>,
    doorbell: Option<Doorbell>,
    /// Whether this path has yet to be tried on real devices.
    experimental: Option<bool>,
}

impl Posting {
    /// The GPU writes the commands of NVMe drives.
    pub const TO_DRIVES: Self = Self { post: None, doorbell: None, experimental: Some(true) };

    pub fn new(post: Post, doorbell: Doorbell) -> Self {
        Self {
            post: (post != Post::Verbs).then(|| post.to_string()),
            doorbell: (post == Post::Gpu).then_some(doorbell),
            experimental: (post == Post::Gpu).then_some(true),
        }
    }

    pub fn is_by_gpu(&self) -> bool {
        self.doorbell.is_some()
    }

    /// Its parts of a table's heading.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let poster = match self.doorbell {
            Some(Doorbell::Gpu) => Some("posted by the GPU"),
            Some(Doorbell::Host) => Some("posted by the GPU, rung by a host thread"),
            None => self.post.as_ref().filter(|post| *post == "direct").map(|_| "posted directly"),
        };
        poster.into_iter().chain(self.experimental.map(|_| "experimental")).map(String::from)
    }
}
