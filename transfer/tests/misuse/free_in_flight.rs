use railgauge_transfer::*;

fn misuse(mut pair: QueuePair<Verbs>, buffer: Buffer) -> Result<()> {
    pair.send(buffer)?;
    drop(buffer);
    Ok(())
}

fn main() {}
