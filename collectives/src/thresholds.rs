//! The sizes and counts at which the crate switches from one method to another.

/// A message up to this size is copied through the receiver's ring, with no handshake.
pub const MAX_EAGER_LEN: usize = 4096;
/// The eager limit where one copy could instead go straight from the source to the destination. Beyond it, moving each
/// cache line between the cores twice costs more than the handshake.
pub const EAGER_BEFORE_SINGLE_COPY: usize = 2048;
/// In shared memory, a message that fits this many cache lines has a flag in each, so that all of them
/// travel at once. A longer one is read only after its flag has arrived.
pub const FLAGGED_LINES: usize = 8;
/// The number of messages that a ring holds.
pub const SLOTS: usize = 8;
/// A receiver sends a separate credit once it has taken this many messages without reporting them in one of its own.
pub const CREDIT_EVERY: usize = SLOTS / 2;

/// The most bytes in one bounce buffer. Shorter chunks wait for more signals, and longer ones leave the cache.
pub const MAX_BOUNCE_LEN: usize = 64 << 10;
/// The fewest bytes in one bounce buffer, however many peers a rank has.
pub const MIN_BOUNCE_LEN: usize = 8 << 10;
/// The bytes of all the bounce buffers that a rank uses in turn. They should fit its core's own cache.
pub const BOUNCE_BYTES: usize = 256 << 10;

/// Copies and reductions that share their data are interleaved from this size on, so that it is fetched once.
pub const FUSE_FROM: usize = 8 << 10;
/// Data above this size does not fit a core's own caches. Even a single copy then goes in chunks, with its source
/// prefetched. That is faster than non-temporal stores, even from main memory.
pub const MAX_CACHED_LEN: usize = 1 << 20;
/// Data of this size fits none of the caches that a core can count on.
pub const UNCACHED_LEN: usize = 16 << 20;
/// The bytes in one chunk of interleaved copies: about as many cache lines as a core can have in flight.
pub const CHUNK: usize = 512;
/// How far ahead of a chunk its target is prefetched. Sources are twice as far ahead.
pub const PREFETCH_AHEAD: usize = 1 << 10;

/// A striping algorithm spreads a message over the adapters from this size on.
pub const STRIPE_FROM: usize = 32 << 10;
/// A pipelining algorithm cuts a message into slices of about this size.
pub const PIPELINE_SLICE: usize = 128 << 10;
/// The most slices into which a pipelining algorithm cuts a message.
pub const MAX_SLICES: usize = 32;
/// The bytes that a GPU's adapter carries in the time that one more slice of the pipelined allreduce costs in waits.
pub const GPU_SLICE_COST: usize = 1 << 20;
/// The most slices into which the pipelined allreduce cuts a vector so that its messages are eager.
pub const MAX_EAGER_SLICES: usize = 8;
/// The most operands that a GPU's thread combines at once. It holds all of them in registers.
pub const MAX_OPERANDS: usize = 8;
/// The most tasks in one phase of a GPU's kernel. This bounds the time to find those that are independent.
pub const MAX_TASKS: usize = 64;
/// A phase gets one block of the kernel for this many bytes of results. That is one vector for each thread.
pub const BYTES_PER_BLOCK: usize = 8 << 10;
/// Leaders pack blocks below this size, to send one piece in place of many. It costs a copy.
pub const PACK_BELOW: usize = 8 << 10;
/// The most of an adapter's memory that a call uses. An adapter has about 128 KiB for all processes.
pub const MAX_NIC_BYTES: usize = 32 << 10;

/// An algorithm whose rings take more than this on a rank is not chosen where another needs less memory.
pub const MAX_RING_BYTES: usize = 256 << 20;

/// The most requests in flight on one queue pair.
pub const SEND_DEPTH: usize = 64;
/// A call with more connections than this gets small queues, since each then carries little of its traffic.
pub const MANY_CONNECTIONS: usize = 64;
/// With this depth, a ConnectX's queue pair fits one page.
pub const SMALL_SEND_DEPTH: usize = 8;
/// More RC connections than this overflow an adapter's cache, so a call that needs them uses DC.
pub const MAX_RC_CONNECTIONS: usize = 1024;
/// A DC pair serves one peer at a time, so several pairs share a call's links.
pub const LINKS_OF_A_DC_PAIR: usize = 64;
/// The most writes that are posted with one doorbell.
pub const MAX_CHAIN: usize = 16;

/// The chunks of a stream that can be under way. A ring has to hold the signals of all.
pub const STREAM_SLOTS: usize = 4;
/// The most bytes in one chunk of a stream. All its slots then fit a core's own cache.
pub const MAX_STREAM_CHUNK: usize = 128 << 10;
/// The same on a GPU, where each copy takes microseconds to start.
pub const MAX_GPU_STREAM_CHUNK: usize = 2 << 20;
/// The fewest bytes in one chunk, however many peers a rank has.
pub const MIN_STREAM_CHUNK: usize = 8 << 10;
/// The bytes of the slots in which a rank receives an alltoallv from all its peers.
pub const ALLTOALLV_SLOT_BYTES: usize = 32 << 20;

/// The memory that a communicator's compiled calls may take. A short call takes about 3 KiB.
pub const MAX_PLAN_BYTES: usize = 128 << 20;
