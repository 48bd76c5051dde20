use railgauge_transfer::*;

fn misuse(mut pair: QueuePair<Verbs>, mut batch: Batch<Verbs>) -> Result<()> {
    pair.post(batch)?;
    batch.write(0, b"late")
}

fn main() {}
