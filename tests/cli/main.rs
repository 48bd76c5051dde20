//! The `railgauge` binary, run as its users run it.

mod connectx;
mod faults;
mod harness;
mod input;
mod launchers;
mod lost_ranks;
mod output;
mod refwire;
mod shared_memory;
mod soft_roce;
#[path = "../../transfer/tests/operations/yardsticks.rs"]
mod yardsticks;
