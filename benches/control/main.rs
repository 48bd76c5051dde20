//! Measures the control plane with 8,192 simulated ranks, and prints the tables of `results/control.md`.
//!
//!     cargo bench --bench control [-- NAME...]
//!
//! `CONTROL_RANKS` sets another number of ranks.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;
#[path = "../../src/commands/scan/coordinator.rs"]
#[expect(dead_code, reason = "only pairs are simulated")]
mod coordinator;
#[path = "../../src/measure/length.rs"]
#[expect(dead_code, reason = "no request is posted")]
mod measure;
#[path = "../../src/model/latency.rs"]
#[expect(dead_code, reason = "no ranks are averaged")]
mod model;
#[path = "../../src/commands/scan/protocol.rs"]
mod protocol;
mod ranks;
#[path = "../../src/commands/scan/rounds.rs"]
#[allow(dead_code, unused_imports, reason = "only pairs are simulated, and its tests are the product's")]
mod rounds;
mod scan;
mod set_up;

/// Prints a measurement's table for so many ranks.
type Print = fn(usize);

const MEASUREMENTS: &[(&str, Print)] = &[("set-up", set_up::print), ("scan", scan::print)];
/// All that the measurements ask simulated ranks to do.
const ROLES: &[ranks::Role] = &[set_up::EXCHANGE, set_up::CONNECT, scan::RANK_PER_NODE, scan::RANK_PER_RAIL];

fn main() {
    if ranks::play_if_asked(ROLES) {
        return;
    }
    let ranks = std::env::var("CONTROL_RANKS").map_or(8192, |text| text.parse().expect("a number of ranks"));
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    println!("On {}", common::machine());
    for (name, print) in MEASUREMENTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            print(ranks);
        }
    }
}
