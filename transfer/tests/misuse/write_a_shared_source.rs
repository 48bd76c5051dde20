use railgauge_transfer::*;

fn misuse(mut pair: QueuePair<Verbs>, source: SharedBuffer) -> Result<()> {
    pair.send(source.clone())?;
    source.write(0, b"late")
}

fn main() {}
