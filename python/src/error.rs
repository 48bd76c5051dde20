//! The libraries' errors as the package's exceptions.

use pyo3::prelude::*;
use railgauge_transfer::{Error, ErrorKind};

pub fn exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidInput => "InvalidInputError",
        ErrorKind::PeerLost | ErrorKind::RankLost => "PeerLostError",
        ErrorKind::Cancelled => "CancelledError",
        ErrorKind::Timeout => "TimeoutError",
        _ => "Error",
    };
    Python::attach(|py| {
        let make = || {
            py.import("railgauge._errors")?
                .call_method1(class, (error.to_string(), error.remedy(), error.rank()))
        };
        make().map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn invalid(cause: impl Into<String>, remedy: &str) -> PyErr {
    exception(Error::new(ErrorKind::InvalidInput, cause).with_remedy(remedy))
}

/// Runs `call` without the GIL.
pub fn detached<T: Send>(py: Python, call: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    py.detach(call).map_err(exception)
}
