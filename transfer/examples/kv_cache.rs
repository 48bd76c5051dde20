//! Moves 2,000 scattered pages of 32 KiB over all near adapters. The two engines would be in two servers.

use railgauge_transfer::Result;
use railgauge_transfer::engine::{Access, Engine, EngineOptions};

const PAGE: usize = 32 << 10;

fn main() -> Result<()> {
    let mut options = EngineOptions::default(); // The secret is in RAILGAUGE_SECRET.
    options.shared_memory = false;
    let (prefill, decode) = (Engine::new(&options)?, Engine::new(&options)?);
    let peer = decode.connect(prefill.listen("127.0.0.1:0")?)?;
    let source = prefill.register(vec![7; 4000 * PAGE], Access::Local)?;
    let cache = decode.register(vec![0; 6000 * PAGE], Access::Writable)?;

    let (ticket, landing) = peer.expect(&cache.pages(PAGE, (0..6000).step_by(3))?)?;
    let request = ticket.to_string(); // This goes to the writer with the request, by any means.
    prefill.write(&request.parse()?, &source.pages(PAGE, (0..4000).step_by(2))?)?.wait()?;
    landing.wait()?;

    let cache: Vec<u8> = cache.into_inner().expect("nothing uses it any more");
    let landed = cache.chunks(PAGE).filter(|page| *page == [7; PAGE]).count();
    println!("{landed} pages landed over {} rails", peer.paths().len());
    Ok(())
}
