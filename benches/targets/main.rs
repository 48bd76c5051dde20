//! Measures Railgauge's targets beside its peers, and writes them to `results/targets.md`.
//!
//!     cargo bench --bench targets [-- NAME...]
//!
//! With names, only those targets run and nothing is written. The two sides alternate, because a virtual
//! machine's speed changes within seconds. Nothing else should be running.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "it serves other benchmarks too")]
mod common;
mod tools;

use std::fmt::Write;
use std::time::Instant;

use common::median;
use tools::Tools;

const ROUNDS: usize = 9;
/// The two sides differ by less there than one round does from the next.
const LATENCY_ROUNDS: usize = 31;

/// One line of the table.
struct Outcome {
    setting: String,
    target: &'static str,
    ours: String,
    peer: String,
    is_met: bool,
}

type Target = fn(&Tools) -> Vec<Outcome>;

fn main() {
    let targets: [(&str, Target); 5] = [
        ("bandwidth", bandwidth),
        ("latency", latency),
        ("rate", message_rate),
        ("sweep", sweep),
        ("shm", shared_memory),
    ];
    let names: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    let tools = Tools::build();
    let mut table = String::from("| On | Target | Railgauge | Beside it | Met |\n|---|---|---|---|---|\n");
    for (_, measure) in
        targets.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|wanted| wanted == name))
    {
        for Outcome { setting, target, ours, peer, is_met } in measure(&tools) {
            let line = format!("| {setting} | {target} | {ours} | {peer} | {} |", common::verdict(is_met));
            println!("{line}");
            writeln!(table, "{line}").unwrap();
        }
    }
    if names.is_empty() {
        let text = format!(
            include_str!("page.md"),
            machine = tools::machine(),
            rounds = ROUNDS,
            latency_rounds = LATENCY_ROUNDS,
            table = table
        );
        std::fs::write(common::repository().join("results/targets.md"), text).unwrap();
    }
}

fn alternate<A, B>(
    rounds: usize,
    mut ours: impl FnMut() -> A,
    mut peer: impl FnMut() -> B,
) -> (Vec<A>, Vec<B>) {
    (0..rounds).map(|_| (ours(), peer())).unzip()
}

/// For each round, the percentage by which its worst size misses `gbit`.
fn misses(rounds: &[Vec<f64>], gbit: f64) -> Vec<f64> {
    rounds
        .iter()
        .map(|rates| rates.iter().map(|rate| 100.0 * (rate / gbit - 1.0).abs()).fold(0.0, f64::max))
        .collect()
}

fn describe_misses(misses: &[f64]) -> String {
    format!("off by {:.2}% (worst round {:.2}%)", median(misses), misses.iter().copied().fold(0.0, f64::max))
}

fn bandwidth(tools: &Tools) -> Vec<Outcome> {
    let at = |gbit: f64, wire: &str, flags: &str| {
        let wire = format!("REFWIRE_GBIT={gbit} {wire}");
        let ours = || tools.railgauge(Some(&wire), &format!("bw --sizes 64K,1M,8M {flags}"), "/gbit_per_s");
        let size = |(bytes, count)| {
            tools.perftest(&wire, &format!("ib_write_bw --report_gbits -s {bytes} -n {count}"))[0][3]
        };
        let (ours, peer) =
            alternate(ROUNDS, ours, || [(65_536, 5000), (1 << 20, 500), (8 << 20, 100)].map(size).to_vec());
        let (ours, peer) = (misses(&ours, gbit), misses(&peer, gbit));
        Outcome {
            setting: format!(
                "`refwire` at {gbit} Gb/s, {}",
                format!("`bw --sizes 64K,1M,8M {flags}`").replace(" `", "`")
            ),
            target: "every size within 1%",
            is_met: median(&ours) <= 1.0,
            ours: describe_misses(&ours),
            peer: format!("perftest {}", describe_misses(&peer)),
        }
    };
    vec![at(10.0, "", ""), at(100.0, "REFWIRE_DISCARD=1", "--no-verify")]
}

fn latency(tools: &Tools) -> Vec<Outcome> {
    let of = |(op, truth): (&str, f64)| {
        let wire = "REFWIRE_LATENCY_US=50";
        let ours = || {
            common::document(Some(wire), &format!("lat --op {op} --sizes 8"))["results"][0]["latency_us"]
                .clone()
        };
        let (ours, peer) =
            alternate(LATENCY_ROUNDS, ours, || tools.perftest(wire, &format!("ib_{op}_lat -s 8")).remove(0));
        let figure =
            |name: &str| ours.iter().map(|latency| latency[name].as_f64().unwrap()).collect::<Vec<_>>();
        let least = |values: Vec<f64>| values.into_iter().fold(f64::INFINITY, f64::min);
        let (p50, typical) = (figure("p50"), peer.iter().map(|columns| columns[4]).collect::<Vec<_>>());
        let excess = median(&p50.iter().zip(&typical).map(|(ours, peer)| ours - peer).collect::<Vec<_>>());
        Outcome {
            setting: format!("`refwire` at 50 µs, `lat --op {op} --sizes 8`; the truth is {truth} µs"),
            target: "never under it, and no further over than perftest",
            ours: format!(
                "p50 {:.2} µs ({excess:+.2} on perftest), least sample {:.2}",
                median(&p50),
                least(figure("min"))
            ),
            peer: format!(
                "perftest {:.2} µs, least sample {:.2}",
                median(&typical),
                least(peer.iter().map(|columns| columns[2]).collect())
            ),
            is_met: least(figure("min")) >= truth && excess <= 0.0,
        }
    };
    [("write", 50.0), ("send", 50.0), ("read", 100.0)].map(of).into()
}

fn message_rate(tools: &Tools) -> Vec<Outcome> {
    let wire = "REFWIRE_DISCARD=1";
    let ours = || tools.railgauge(Some(wire), "bw --sizes 8 --no-verify", "/mmsg_per_s")[0];
    let tuned = || tools.perftest(wire, "ib_write_bw -s 8 -l 64 -Q 64 -I 8 -N -n 25600000")[0][4];
    let (ours, peers) = alternate(ROUNDS, ours, || (tools.bare_loop(), tuned()));
    let (bare, tuned): (Vec<_>, Vec<_>) = peers.into_iter().unzip();
    let ratio =
        |peer: &[f64]| median(&ours.iter().zip(peer).map(|(ours, peer)| ours / peer).collect::<Vec<_>>());
    vec![Outcome {
        setting: "`refwire` discarding, `bw --sizes 8 --no-verify`".into(),
        target: "90% of `bare_loop.c`, and ahead of tuned perftest",
        ours: format!(
            "{:.1} Mmsg/s: {:.0}% of the loop, {:.2} times perftest",
            median(&ours),
            100.0 * ratio(&bare),
            ratio(&tuned)
        ),
        peer: format!("loop {:.1}; perftest `-l 64 -Q 64 -I 8 -N` {:.1}", median(&bare), median(&tuned)),
        is_met: ratio(&bare) >= 0.9 && ratio(&tuned) > 1.0,
    }]
}

fn sweep(tools: &Tools) -> Vec<Outcome> {
    const SIZES_UNDER_64K: usize = 15;
    let wire = "REFWIRE_DISCARD=1 REFWIRE_GBIT=100";
    let timed = |run: &dyn Fn() -> Vec<f64>| {
        let start = Instant::now();
        (run().split_off(SIZES_UNDER_64K), start.elapsed().as_secs_f64())
    };
    let ours = || timed(&|| tools.railgauge(Some(wire), "bw --sizes 2..8M --no-verify", "/gbit_per_s"));
    let peer = || {
        timed(&|| {
            tools.perftest(wire, "ib_write_bw -a --report_gbits").iter().map(|columns| columns[3]).collect()
        })
    };
    let (ours, peer) = alternate(ROUNDS, ours, peer);
    let speed_up = median(&ours.iter().zip(&peer).map(|(ours, peer)| peer.1 / ours.1).collect::<Vec<_>>());
    let [(our_misses, our_time), (peer_misses, peer_time)] = [ours, peer].map(|rounds| {
        let (rates, seconds): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        (misses(&rates, 100.0), median(&seconds))
    });
    vec![Outcome {
        setting: "`refwire` discarding at 100 Gb/s, `bw --sizes 2..8M --no-verify`".into(),
        target: "4 times sooner than `ib_write_bw -a`, within 1% from 64 KiB",
        ours: format!("{our_time:.2} s, {speed_up:.1} times sooner, {}", describe_misses(&our_misses)),
        peer: format!("perftest {peer_time:.1} s, {}", describe_misses(&peer_misses)),
        is_met: speed_up >= 4.0 && median(&our_misses) <= 1.0,
    }]
}

/// The cores of a virtual machine are sometimes near each other and sometimes far. Each is its own target.
fn shared_memory(tools: &Tools) -> Vec<Outcome> {
    const FAR_US: f64 = 0.15;
    let round = |_| {
        let before = tools.cache_line();
        let ours = tools.railgauge(None, "lat --sizes 8 --transport shm", "/latency_us/p50")[0];
        let after = tools.cache_line();
        ((before / after - 1.0).abs() < 0.25).then_some((ours, (before + after) / 2.0))
    };
    let (near, far): (Vec<_>, Vec<_>) =
        (0..10 * ROUNDS).filter_map(round).partition(|(_, line)| *line < FAR_US);
    let outcome = |(cores, rounds): (&str, Vec<(f64, f64)>)| {
        let ratio = median(&rounds.iter().map(|(ours, line)| ours / line).collect::<Vec<_>>());
        let (ours, lines): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        Outcome {
            setting: format!("Shared memory, `lat --sizes 8`, cores {cores} ({} rounds)", ours.len()),
            target: "at most 1.15 times a cache line",
            ours: format!("p50 {:.3} µs, {ratio:.2} times", median(&ours)),
            peer: format!("`limits.c` {:.3} µs", median(&lines)),
            is_met: ratio <= 1.15,
        }
    };
    [("near", near), ("far apart", far)]
        .into_iter()
        .filter(|(_, rounds)| rounds.len() >= 7)
        .map(outcome)
        .collect()
}
