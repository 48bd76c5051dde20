//! Asynchronous I/O from inside GPU kernels.
