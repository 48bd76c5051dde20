//! The Rust mirrors of the structures in `include/railgauge/rdma.cuh`.

use railgauge_transfer::{RemoteWindow, Result, Window};

use crate::store::invalid;

pub const QUEUE_PAIR_LEN: usize = 256;
/// Where the part of a `QueuePair` starts that the kernels change.
const STATE_OFFSET: usize = 128;

/// A kernel's `railgauge::rdma::Local`: the start of a window that an adapter has registered.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LocalAddress {
    address: u64,
    key: u32,
    reserved: u32,
}

/// A kernel's `railgauge::rdma::Remote`: the start of a peer's window.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RemoteAddress(LocalAddress);

impl LocalAddress {
    /// # Errors
    /// The window is not registered with an adapter.
    pub fn of(window: &Window) -> Result<Self> {
        let key =
            window.local_key().ok_or_else(|| invalid("could not post from a window that no adapter has"))?;
        Ok(Self { address: window.as_ptr() as u64, key, reserved: 0 })
    }

    pub(super) fn at(self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, ..self }
    }

    /// Its bytes, for a table in GPU memory.
    pub fn words(self) -> [u64; 2] {
        [self.address, self.key.into()]
    }
}

impl RemoteAddress {
    /// # Errors
    /// The window is not registered with an adapter.
    pub fn of(window: &RemoteWindow) -> Result<Self> {
        let (address, key) = window
            .address_and_key()
            .ok_or_else(|| invalid("could not post to a window that no adapter has"))?;
        Ok(Self(LocalAddress { address, key, reserved: 0 }))
    }

    /// Its bytes, for a table in GPU memory.
    pub fn words(self) -> [u64; 2] {
        self.0.words()
    }
}

/// The part of a `QueuePair` that never changes. The addresses are those that a kernel uses.
pub struct Description {
    pub ring: u64,
    pub record: u64,
    pub completions: u64,
    pub completion_record: u64,
    pub doorbell: u64,
    pub is_stopped: u64,
    pub sink: LocalAddress,
    pub number: u32,
    pub blocks: usize,
    pub entries: usize,
    pub entry_stride: usize,
    pub depth: usize,
    pub timeout: u32,
    pub needs_flush: bool,
    pub marks_offset: usize,
}

impl Description {
    /// A whole `QueuePair`, on which nothing has been posted.
    pub fn bytes(&self) -> Vec<u8> {
        // Every request may make a CQE, whose counter tells only 2^16 requests apart.
        let capacity = self.depth.min(self.blocks).min(self.entries - 1).min(1 << 15);
        let addresses = [
            self.ring,
            self.record,
            self.completions,
            self.completion_record,
            self.doorbell,
            self.is_stopped,
            self.sink.address,
        ];
        let sizes = [self.blocks, self.entries, self.entry_stride, capacity].map(|size| size as u32);
        let numbers = [self.sink.key, self.number]
            .into_iter()
            .chain(sizes)
            .chain([self.timeout, self.needs_flush.into()]);
        let mut bytes = Vec::from_iter(addresses.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(numbers.flat_map(u32::to_le_bytes));
        bytes.extend((self.marks_offset as u64).to_le_bytes());
        bytes.resize(QUEUE_PAIR_LEN, 0);
        bytes
    }
}

pub struct State {
    pub rung: u64,
    pub doorbells: u64,
    /// It is 0 while the pair works.
    pub fault: u32,
}

impl State {
    pub fn of(queue_pair: &[u8]) -> Self {
        let word = |nth: usize| u64::from_le_bytes(queue_pair[STATE_OFFSET..].as_chunks().0[nth]);
        Self { rung: word(1), doorbells: word(3), fault: (word(4) >> 32) as u32 }
    }
}

pub enum Fault {
    Failed { syndrome: u8, vendor: u8 },
    NoCompletion,
    NoSignal,
    Stopped,
    TooLong,
}

impl Fault {
    pub fn decode(fault: u32) -> Self {
        match fault.to_le_bytes() {
            [3, 0, ..] => Self::NoCompletion,
            [3, ..] => Self::NoSignal,
            [4, ..] => Self::Stopped,
            [5, ..] => Self::TooLong,
            [_, vendor, syndrome, _] => Self::Failed { syndrome, vendor },
        }
    }
}
