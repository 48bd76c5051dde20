//! Every size at which the crate changes its ways.

/// A message up to this size is copied through the receiver's ring, with no handshake.
pub const EAGER_MOST: usize = 4096;
/// The same where the sender could copy straight to its place. Past this, a second trip of each line between the
/// cores costs more than the handshake.
pub const EAGER_BEFORE_PUSH: usize = 2048;
/// In shared memory, a message that fits this many cache lines has a flag in each, so that all of them
/// travel at once. A longer one is read only after its flag has arrived.
pub const FLAGGED_LINES: usize = 8;
/// Messages that a ring holds.
pub const SLOTS: usize = 8;
/// A receiver that has had no message to report them in reports taken messages once there are this many.
pub const CREDIT_EVERY: usize = SLOTS / 2;

/// Copies and reductions that share their data take turns from this size on, so that it is fetched once.
pub const FUSE_FROM: usize = 8 << 10;
/// Above this size, data is past a core's own caches. Then even a lone copy goes in chunks, and its source is
/// prefetched too. That is faster than non-temporal stores, even from memory.
pub const CACHED_MOST: usize = 1 << 20;
/// The bytes of one turn, whose lines are about as many as a core can have under way.
pub const CHUNK: usize = 512;
/// How far ahead of a chunk its target is prefetched. Sources are twice as far ahead.
pub const PREFETCH_AHEAD: usize = 1 << 10;

/// A striping algorithm spreads a message over the adapters from this size on.
pub const STRIPE_FROM: usize = 32 << 10;
/// A pipelining algorithm cuts a message into slices of about this size.
pub const PIPELINE_SLICE: usize = 128 << 10;
/// And into no more than this many.
pub const MOST_SLICES: usize = 32;
/// Leaders pack blocks below this size, to send one piece in place of many. It costs a copy.
pub const PACK_BELOW: usize = 8 << 10;
/// The most of an adapter's memory that a call uses. It has about 128 KiB for all processes.
pub const NIC_MOST: usize = 32 << 10;

/// An algorithm whose rings take more than this on a rank is not chosen where another needs less memory.
pub const MAX_RING_BYTES: usize = 256 << 20;

/// Requests in flight on one queue pair.
pub const SEND_DEPTH: usize = 64;
/// A call with more connections than this gets small queues, since each then carries little of its traffic.
pub const MANY_CONNECTIONS: usize = 64;
/// With this depth, a ConnectX's queue pair fits one page.
pub const SMALL_SEND_DEPTH: usize = 8;
/// Writes that ring one doorbell.
pub const LONGEST_CHAIN: usize = 16;
/// Compiled calls that a communicator keeps.
pub const KEPT_PLANS: usize = 128;
