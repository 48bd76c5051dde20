//! The native module of the Python package: a thin layer over the engine and the collectives.
//!
//! Every call that can block releases the GIL. The libraries' own threads never take it: a Python object that one of
//! them drops is released when Python next calls into this module.

mod array;
mod communicator;
mod dlpack;
mod engine;
mod error;
mod pages;
mod transfer;
mod waiting;
mod work;

use pyo3::prelude::*;
use railgauge_transfer::VerbsOptions;

#[pymodule]
mod _native {
    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    use crate::{
        communicator::Communicator,
        engine::{Engine, Peer},
        pages::{Pages, Region},
        transfer::Transfer,
        waiting::Notifier,
        work::Work,
    };
}

fn verbs_options(gid_index: Option<u8>, service_level: u8, traffic_class: u8) -> VerbsOptions {
    let mut options = VerbsOptions::default();
    options.gid_index = gid_index;
    options.service_level = service_level;
    options.traffic_class = traffic_class;
    options
}
