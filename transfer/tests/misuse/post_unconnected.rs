use railgauge_transfer::*;

fn misuse(mut pair: Unconnected<Verbs>, buffer: Buffer) -> Result<()> {
    pair.send(buffer)
}

fn main() {}
