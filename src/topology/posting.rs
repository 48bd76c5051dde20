//! Whether a rank can post in the way that a row asks for.

use railgauge_gpuio::{GpuQueuePairs, PostingOptions};
use railgauge_transfer::{Error, Gpu, QueuePairOptions, Result, Transport, Verbs, Watch};

use super::Topology;
use crate::model::{Doorbell, Post, unavailable};

/// The options of a queue pair that a GPU can take over. Its adapter has to post directly.
pub fn gpu_pair_options(depth: usize, watch: &Watch) -> QueuePairOptions {
    let mut options = QueuePairOptions::default();
    (options.send_depth, options.receive_depth, options.inline) = (depth, 1, 0);
    options.lands_outside_host = true;
    options.watch = watch.clone();
    options
}

/// Hands a queue pair to the GPU, and posts nothing.
pub fn try_gpu_posting(gpu: Gpu, verbs: &Verbs, doorbell: Doorbell) -> Result<()> {
    let verbs = verbs.with_direct_posting()?;
    let pair = verbs.queue_pair(&gpu_pair_options(1, &Watch::default()))?;
    let own = pair.address();
    let mut options = PostingOptions::default();
    (options.doorbell, options.lands_on_gpu) = (doorbell.into(), false);
    GpuQueuePairs::new(gpu, &verbs, vec![pair.connect(&own)?], &options).map(drop).map_err(name_doorbell_flag)
}

/// The library offers a host thread, and does not know our flag for it.
pub fn name_doorbell_flag(error: Error) -> Error {
    match error.remedy().filter(|remedy| remedy.contains("a host thread")).map(String::from) {
        Some(remedy) => error.with_remedy(remedy + ": --doorbell host"),
        None => error,
    }
}

impl Topology {
    pub fn check_posting(&self, post: Post, ranks: impl IntoIterator<Item = usize>) -> Result<()> {
        let check = |rank: usize| match (post, self.adapters.get(rank)) {
            (Post::Verbs, _) => Ok(()),
            (_, None) => Err(unavailable("has no adapter to post to")),
            (Post::Direct, Some(adapter)) => adapter.direct_posting.clone(),
            (Post::Gpu, _) => {
                self.gpus[rank].as_ref().map_err(Error::clone)?.posting.clone().unwrap_or(Ok(()))
            }
        };
        ranks.into_iter().try_for_each(|rank| check(rank).map_err(|error| self.name_rank(rank, error)))
    }
}
