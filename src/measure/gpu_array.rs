//! Arrays in GPU memory that no adapter reaches.

use std::marker::PhantomData;

use bytemuck::Pod;
use railgauge_transfer::{Gpu, Memory, Result, Shm, Transport, Window};

pub struct Array<T> {
    window: Window,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Pod> Array<T> {
    pub fn zeros(gpu: Gpu, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>()).max(1);
        let window = Shm::new().unshared().window(bytes, Memory::Gpu(gpu.ordinal()))?;
        Ok(Self { window, len, values: PhantomData })
    }

    pub fn copy_of(gpu: Gpu, values: &[T]) -> Result<Self> {
        let array = Self::zeros(gpu, values.len())?;
        array.write(0, values).map(|()| array)
    }

    /// Where the value at `index` is, for a kernel.
    pub fn address(&self, index: usize) -> u64 {
        assert!(index <= self.len);
        self.window.as_ptr() as u64 + (index * size_of::<T>()) as u64
    }

    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        self.window.write(index * size_of::<T>(), bytemuck::cast_slice(values))
    }

    pub fn read(&self, index: usize, len: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); len];
        self.window.read(index * size_of::<T>(), bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.read(0, self.len)
    }

    /// Zeroes the array, so that no run is credited with an earlier one's results.
    pub fn clear(&self) -> Result<()> {
        self.write(0, &vec![T::zeroed(); self.len])
    }
}
