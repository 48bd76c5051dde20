//! A module for each command.

pub mod accept;
pub mod coll;
pub mod compare;
pub mod doctor;
pub mod experts;
pub mod fabric;
pub mod fanout;
pub mod gpu;
pub mod gpuio;
pub mod nccl;
pub mod nicmem;
pub mod p2p;
pub mod perftest;
pub mod place;
pub mod report;
pub mod scan;
pub mod soak;
pub mod suite;
pub mod tune_transport;
