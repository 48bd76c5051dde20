use railgauge_transfer::*;

fn misuse(mut pair: QueuePair<Verbs>, buffer: Buffer) -> Result<()> {
    let bytes = buffer.as_slice().unwrap();
    pair.receive(buffer)?;
    assert_eq!(bytes[0], 0);
    Ok(())
}

fn main() {}
