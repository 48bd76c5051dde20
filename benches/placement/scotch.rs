//! Debian's `scotch_gmap`, on the same graph and the same tree.

use std::fmt::Write;
use std::process::Command;

use railgauge_placement::Traffic;

pub fn version() -> String {
    let output =
        Command::new("scotch_gmap").arg("-V").output().expect("scripts/install-tools installs Scotch");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    text.split_whitespace().skip_while(|&word| word != "version").nth(1).unwrap().into()
}

/// Each rank's slot. `shape` and `distances` go from the outermost level in.
pub fn map(traffic: &Traffic, shape: &[usize], distances: &[f64]) -> Vec<u32> {
    let mut neighbours = vec![Vec::new(); traffic.ranks()];
    for pair in traffic.pairs() {
        assert_eq!(pair.bytes.fract(), 0.0, "Scotch takes whole weights");
        neighbours[pair.low as usize].push(format!("{} {}", pair.bytes, pair.high));
        neighbours[pair.high as usize].push(format!("{} {}", pair.bytes, pair.low));
    }
    let mut graph = format!("0\n{} {}\n0 010\n", traffic.ranks(), 2 * traffic.pairs().len());
    neighbours.iter().for_each(|edges| writeln!(graph, "{} {}", edges.len(), edges.join(" ")).unwrap());
    // A tleaf's distance is the sum of the costs of the levels that a path crosses.
    let mut target = format!("tleaf {}", shape.len());
    for (level, extent) in shape.iter().enumerate() {
        write!(target, " {extent} {}", distances[level] - distances.get(level + 1).unwrap_or(&0.0)).unwrap();
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("graph"), graph).unwrap();
    std::fs::write(folder.path().join("target"), target).unwrap();
    let mut command = Command::new("scotch_gmap");
    let output = command.args(["-b0", "-cbq", "graph", "target"]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut slots = vec![0; traffic.ranks()];
    for line in String::from_utf8(output.stdout).unwrap().lines().skip(1) {
        let (rank, slot) = line.split_once('\t').unwrap();
        slots[rank.parse::<usize>().unwrap()] = slot.parse().unwrap();
    }
    slots
}
