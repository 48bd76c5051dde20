//! The tests of the binary that need no root and no tools: its input, its output, shared memory, and its sources.

mod findings;
#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;
mod input;
mod output;
mod shared_memory;
mod structure;
