//! The memory of a NumPy array, a PyTorch tensor or any other object that exports its bytes.

use std::ffi::CString;
use std::ops::Range;

use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use railgauge_collectives::Datatype;
use railgauge_transfer::{GpuStream, Memory};

use crate::dlpack;
use crate::error::invalid;

/// Contiguous bytes, which stay allocated and in place for as long as this lives.
pub struct Array {
    pub start: *mut u8,
    pub len: usize,
    pub memory: Memory,
    pub is_writable: bool,
    pub item_len: usize,
    /// None for elements that cannot be reduced.
    pub datatype: Option<Datatype>,
    /// For GPU memory, a stream that is idle once the work on the array so far is done.
    pub ready: Option<GpuStream>,
    pub _export: Py<PyAny>,
}

// SAFETY: the export keeps the bytes, whichever thread has their address.
unsafe impl Send for Array {}

impl Array {
    pub fn of(object: &Bound<PyAny>) -> PyResult<Self> {
        // SAFETY: the object is alive.
        if unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            return Self::of_buffer(object);
        }
        if object.hasattr("__dlpack__")? {
            return dlpack::import(object);
        }
        let kind = object.get_type().name()?;
        Err(PyTypeError::new_err(format!("expected an array, a tensor or a buffer, not {kind}")))
    }

    pub fn writable(object: &Bound<PyAny>) -> PyResult<Self> {
        let array = Self::of(object)?;
        if !array.is_writable {
            return Err(invalid("could not write to a read-only array", "a writable one, such as its copy"));
        }
        Ok(array)
    }

    /// The view holds the export, so the owner can neither free nor resize its bytes.
    fn of_buffer(object: &Bound<PyAny>) -> PyResult<Self> {
        let view = PyMemoryView::from(object)?;
        // A scalar's buffer has no shape, which PyO3 refuses.
        let is_scalar = view.getattr("ndim")?.extract::<usize>()? == 0;
        let shaped = if is_scalar { view.call_method1("cast", ("B",))? } else { view.clone().into_any() };
        let buffer = PyUntypedBuffer::get(&shaped)?;
        if !buffer.is_c_contiguous() {
            return Err(not_contiguous());
        }
        let code = CString::new(view.getattr("format")?.extract::<String>()?)?;
        let (format, item_len) = (code.to_bytes(), view.getattr("itemsize")?.extract()?);
        if format.contains(&b'O') {
            return Err(invalid("could not use an array of Python objects", "an array of numbers"));
        }
        let foreign_order: &[u8] = if cfg!(target_endian = "little") { b">!" } else { b"<" };
        let datatype = match ElementType::from_format(&code) {
            _ if format.first().is_some_and(|first| foreign_order.contains(first)) => None,
            ElementType::SignedInteger { .. } => datatype(dlpack::INT, item_len),
            ElementType::Float { .. } => datatype(dlpack::FLOAT, item_len),
            _ => None,
        };
        Ok(Self {
            start: buffer.buf_ptr().cast(),
            len: buffer.len_bytes(),
            memory: Memory::Host,
            is_writable: !buffer.readonly(),
            item_len,
            datatype,
            ready: None,
            _export: view.into_any().unbind(),
        })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    pub fn reducible(&self) -> PyResult<Datatype> {
        let remedy = "int32, int64, float16, bfloat16, float32 or float64, in this machine's byte order";
        self.datatype.ok_or_else(|| invalid("could not reduce elements of this type", remedy))
    }
}

/// The datatype of elements with this DLPack code and size.
pub fn datatype(code: u8, item_len: usize) -> Option<Datatype> {
    Some(match (code, item_len) {
        (dlpack::INT, 4) => Datatype::I32,
        (dlpack::INT, 8) => Datatype::I64,
        (dlpack::FLOAT, 2) => Datatype::F16,
        (dlpack::FLOAT, 4) => Datatype::F32,
        (dlpack::FLOAT, 8) => Datatype::F64,
        (dlpack::BFLOAT, 2) => Datatype::Bf16,
        _ => return None,
    })
}

pub fn not_contiguous() -> PyErr {
    invalid(
        "could not use an array that is not contiguous",
        "`numpy.ascontiguousarray(array)` or `tensor.contiguous()`",
    )
}
