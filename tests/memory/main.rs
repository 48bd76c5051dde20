//! GPU and NIC memory in the `railgauge` binary, on the stand-ins for a GPU and an adapter.

mod gpu;
#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;
mod nicmem;
mod pairings;
mod server;
