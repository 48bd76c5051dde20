use railgauge_transfer::*;

fn misuse(window: Window) -> Result<()> {
    let _bytes: &[u8] = window.as_slice().unwrap();
    Ok(())
}

fn main() {}
