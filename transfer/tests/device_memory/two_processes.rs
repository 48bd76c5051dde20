//! GPU memory that another process has open by CUDA IPC. The stand-in ends a process that frees it too early.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use super::*;

const LEN: usize = 5000;

#[test]
#[ignore = "needs the stand-in GPU; `on_the_stand_in_gpu` runs it"]
fn the_owner_frees_its_memory_only_once_the_peer_has_gone() {
    let gpu = Gpu::open(0).unwrap();
    let all_free = gpu.free_bytes().unwrap();
    let window = Shm::new().window(LEN, GPU).unwrap();
    window.write(0, &pattern(LEN)).unwrap();
    let mut peer = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "peer_that_maps_a_window"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut to_peer = peer.stdin.take().unwrap();
    let mut from_peer = BufReader::new(peer.stderr.take().unwrap()).lines();
    let mut key = postcard::to_stdvec(&window.remote()).unwrap();
    key.resize(64, 0);
    to_peer.write_all(&key).unwrap();
    assert_eq!(from_peer.next().unwrap().unwrap(), "mapped");

    drop(window);
    assert!(gpu.free_bytes().unwrap() < all_free);
    to_peer.write_all(b"\n").unwrap();
    assert_eq!(from_peer.next().unwrap().unwrap(), "intact");
    // The peer never closes the memory, so this also shows that one which dies leaks nothing.
    peer.kill().and_then(|()| peer.wait()).unwrap();
    assert_eq!(gpu.free_bytes().unwrap(), all_free);
}

#[test]
#[ignore = "the test above runs it"]
fn peer_that_maps_a_window() {
    let mut key = [0; 64];
    std::io::stdin().read_exact(&mut key).unwrap();
    let window = Shm::new().map(&postcard::from_bytes(&key).unwrap()).unwrap();
    eprintln!("mapped");
    std::io::stdin().read_exact(&mut [0]).unwrap();
    assert_eq!(contents(&window), pattern(LEN));
    eprintln!("intact");
    _ = std::io::stdin().read(&mut [0]);
}
