//! Tensors by way of DLPack, which needs no particular version of PyTorch.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use railgauge_transfer::{Gpu, Memory};

use crate::array::{Array, datatype, not_contiguous};
use crate::error::{detached, invalid};

pub const INT: u8 = 0;
pub const FLOAT: u8 = 2;
pub const BFLOAT: u8 = 4;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;

/// `DLTensor`, with which the contents of a capsule named "dltensor" begin.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. It may be null if the tensor is contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// The capsule is kept and never renamed, so its own destructor releases the tensor.
pub fn import(object: &Bound<PyAny>) -> PyResult<Array> {
    let py = object.py();
    // PyTorch exports no tensor that has a gradient. The detached one shares its bytes.
    let has_gradient = object.getattr_opt("requires_grad")?.map(|it| it.is_truthy()).transpose()?;
    let object = if has_gradient == Some(true) { object.call_method0("detach")? } else { object.clone() };
    let (device_type, device): (i32, Option<usize>) = object.call_method0("__dlpack_device__")?.extract()?;
    let (memory, ready) = match (device_type, device) {
        (CPU | CUDA_HOST, _) => (Memory::Host, None),
        (CUDA, Some(gpu)) => (Memory::Gpu(gpu), Some(detached(py, || Gpu::open(gpu)?.stream())?)),
        _ => {
            let cause = format!("could not use a tensor on a device of DLPack's type {device_type}");
            return Err(invalid(cause, "a tensor in the host, or in the memory of a CUDA GPU"));
        }
    };
    // The producer makes the stream wait for the work that it has queued.
    let stream = ready.iter().map(|stream| ("stream", stream.as_raw().addr())).into_py_dict(py)?;
    let capsule = object.call_method("__dlpack__", (), Some(&stream))?.cast_into::<PyCapsule>()?;
    // SAFETY: a capsule of this name holds a tensor, for as long as it lives.
    let tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() };
    let item_bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if !item_bits.is_multiple_of(8) {
        return Err(invalid(
            "could not use a tensor whose elements are no whole bytes",
            "a view of it as uint8",
        ));
    }
    Ok(Array {
        start: tensor.data.wrapping_add(tensor.byte_offset as usize),
        len: tensor.contiguous_elements().ok_or_else(not_contiguous)? * (item_bits / 8),
        memory,
        is_writable: true,
        item_len: item_bits / 8,
        datatype: datatype(tensor.type_code, item_bits / 8).filter(|_| tensor.lanes == 1),
        ready,
        _export: capsule.into_any().unbind(),
    })
}

impl Tensor {
    /// The number of elements, if they follow each other in row-major order.
    fn contiguous_elements(&self) -> Option<usize> {
        let mut elements = 1;
        let mut is_contiguous = true;
        for dimension in (0..self.dimensions as usize).rev() {
            // SAFETY: both lists have an entry for each dimension.
            let (extent, stride) = unsafe {
                (
                    *self.shape.add(dimension),
                    if self.strides.is_null() { elements } else { *self.strides.add(dimension) },
                )
            };
            is_contiguous &= extent == 1 || stride == elements;
            elements *= extent;
        }
        (is_contiguous || elements == 0).then_some(elements as usize)
    }
}
