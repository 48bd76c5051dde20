//! Measures the control plane with 8,192 simulated ranks, and prints the tables of `results/control.md`.
//!
//!     cargo bench --bench control [-- NAME...]
//!
//! `CONTROL_RANKS` sets another number of ranks.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;
mod ranks;
mod set_up;

/// Each measurement's name, and the function that prints its table for so many ranks.
const MEASUREMENTS: &[(&str, fn(usize))] = &[("set-up", set_up::print)];
/// All that the measurements ask simulated ranks to do.
const ROLES: &[ranks::Role] = &[set_up::EXCHANGE, set_up::CONNECT];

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
