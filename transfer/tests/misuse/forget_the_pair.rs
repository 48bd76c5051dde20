use railgauge_transfer::*;

fn misuse(mut pair: QueuePair<Verbs>, mut buffer: Buffer) -> Result<()> {
    pair.receive(buffer)?;
    std::mem::forget(pair);
    buffer.write(0, b"late")
}

fn main() {}
