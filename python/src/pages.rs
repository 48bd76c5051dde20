//! Regions, and lists of their pages.

use std::ffi::c_int;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use railgauge_transfer::engine;

use crate::error::{exception, invalid};

/// Memory that is registered with an engine. It keeps its array alive, and so does each of its transfers.
///
/// Host memory can be seen through the buffer protocol, as in `numpy.frombuffer(region, dtype)`.
#[pyclass(frozen, module = "railgauge")]
pub struct Region {
    pub region: engine::Region,
    pub is_writable: bool,
}

/// Takes one more than the most, so that a list without an end is refused too.
fn collect<'py, T: FromPyObjectOwned<'py>>(items: &Bound<'py, PyAny>, what: &str) -> PyResult<Vec<T>> {
    let is_short = items.len().is_ok_and(|len| len <= engine::Pages::MAX);
    // An array gives its elements much faster as a list.
    let items =
        if is_short && items.hasattr("tolist")? { items.call_method0("tolist")? } else { items.clone() };
    let extract = |item: PyResult<Bound<'py, PyAny>>| {
        let item = item?;
        item.extract().map_err(|_| invalid(format!("could not use {item:?} as a page"), what))
    };
    items.try_iter()?.take(engine::Pages::MAX + 1).map(extract).collect()
}

#[pymethods]
impl Region {
    /// The size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.region.len()
    }

    /// The pages with these indexes, when the region is divided into pages of `page_bytes`.
    fn pages(&self, page_bytes: usize, indexes: &Bound<PyAny>) -> PyResult<Pages> {
        let indexes = collect::<usize>(indexes, "whole numbers from 0")?;
        self.region.pages(page_bytes, indexes).map(Pages).map_err(exception)
    }

    /// Pages of any sizes, each given as the offsets of its first byte and of the byte after its last.
    fn ranges(&self, ranges: &Bound<PyAny>) -> PyResult<Pages> {
        let ranges = collect::<[usize; 2]>(ranges, "pairs of offsets in bytes, as (start, end)")?;
        self.region.ranges(ranges.into_iter().map(|[start, end]| start..end)).map(Pages).map_err(exception)
    }

    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { region, is_writable } = this.get();
        if !region.memory().is_in_host() {
            return Err(PyBufferError::new_err("the region is on a GPU"));
        }
        let (start, len) = (region.as_ptr().cast(), region.len() as isize);
        // SAFETY: Python passes a view to fill. It holds this object, and so the bytes.
        let status =
            unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, (!is_writable).into(), flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }

    fn __repr__(&self) -> String {
        format!("<railgauge.Region of {} bytes in {:?} memory>", self.region.len(), self.region.memory())
    }
}

/// The pages of one end of a transfer, in order. `Pages(parts)` joins those of several regions.
#[pyclass(frozen, module = "railgauge")]
pub struct Pages(pub engine::Pages);

#[pymethods]
impl Pages {
    #[new]
    fn new(parts: &Bound<PyAny>) -> PyResult<Self> {
        let part = |part: PyResult<Bound<PyAny>>| Ok(part?.cast::<Self>()?.get().0.clone());
        parts.try_iter()?.map(part).collect::<PyResult<_>>().map(Self)
    }

    /// The size of all pages together.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes()
    }

    fn __repr__(&self) -> String {
        format!("<railgauge.Pages of {} bytes>", self.0.bytes())
    }
}
