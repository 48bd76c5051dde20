//! A session's memory, and the kernel arguments that point into it.

use railgauge_transfer::{Gpu, Memory, Result, Window};

use crate::layout::{
    CONTROL_LEN, Failure, Handle, QUEUE_STATE_LEN, READ_FAILURE_OFFSET, Service, VERSION,
    WRITE_FAILURE_OFFSET,
};
use crate::options::ticks;
use crate::shared::{ServiceControl, allocate};
use crate::store::Op;
use crate::{SessionOptions, Store};

pub struct Arena {
    pub handle: Handle,
    /// The service kernel's argument, without its queues and its serial.
    pub service: Service,
    pub service_control: ServiceControl,
    /// The memory that the back end reads and writes: the cache's lines, or the staging buffers if the store is
    /// staged.
    pub landing: Window,
    /// All of the state in GPU memory except the lines' bytes. When it is all zeros, the cache is empty.
    state: Window,
    _lines: Window,
}

impl Arena {
    /// Allocates the memory. `options` has to come from [`Store::settle`].
    pub fn new(gpu: Gpu, store: &Store, options: &SessionOptions) -> Result<Self> {
        let (on_gpu, pinned) = (Memory::Gpu(gpu.ordinal()), Memory::Pinned(gpu.ordinal()));
        let lines = allocate(options.capacity, on_gpu)?;
        let staging =
            store.is_staged().then(|| allocate(options.slots() * options.line, pinned)).transpose()?;
        let landing = staging.as_ref().unwrap_or(&lines).clone();
        let service_control = ServiceControl::new(gpu, options.queues)?;

        let lens = [
            CONTROL_LEN,
            options.queues * QUEUE_STATE_LEN,
            options.lines() * 8,
            options.lines() * 4,
            options.lines() * 4,
            options.sets() * 8,
            options.queues * options.backlog_len() * 4,
            options.slots() * 4,
            options.slots() * 4,
        ]
        .map(|len| len.next_multiple_of(128));
        let state = allocate(lens.iter().sum(), on_gpu)?;
        let mut next = state.as_ptr() as u64;
        let [control, queues, words, marks, landed_at, sets, backlogs, slot_lines, free_slots] =
            lens.map(|len| {
                next += len as u64;
                next - len as u64
            });
        let handle = Handle {
            version: VERSION,
            writable: store.is_writable().into(),
            bytes: store.len() - store.len() % options.line as u64,
            data: lines.as_ptr() as u64,
            words,
            marks,
            landed_at,
            sets,
            backlogs,
            queues,
            control,
            set_count: options.sets() as u32,
            ways: options.ways as u32,
            line_shift: options.line.ilog2(),
            queue_count: options.queues as u32,
            backlog_len: options.backlog_len() as u32,
            timeout: ticks(options.timeout),
        };
        let [mode, residents] = service_control.addresses(gpu)?;
        let service = Service {
            queues: 0,
            mode,
            residents,
            staging: staging.map_or(Ok(0), |staging| gpu.address_of_pinned(&staging))?,
            slot_lines,
            free_slots,
            depth: options.depth as u32,
            serial: 0,
            idle_timeout: ticks(options.idle_timeout),
            reserved: 0,
        };
        Ok(Self { handle, service, service_control, landing, state, _lines: lines })
    }

    pub fn fault(&self) -> Result<u32> {
        let mut bytes = [0; 4];
        self.state.read(0, &mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    /// The last read that failed if `op` is a read, and otherwise the last write or flush.
    pub fn failure(&self, op: Op) -> Result<Option<Failure>> {
        let mut bytes = [0; 8];
        self.state
            .read(if op == Op::Read { READ_FAILURE_OFFSET } else { WRITE_FAILURE_OFFSET }, &mut bytes)?;
        Ok(Failure::decode(op, u64::from_le_bytes(bytes)))
    }

    /// Accesses, reads, writes and doorbells, of all queues together.
    pub fn counts(&self) -> Result<[u64; 4]> {
        let mut states = vec![0; self.handle.queue_count as usize * QUEUE_STATE_LEN];
        self.state.read(CONTROL_LEN, &mut states)?;
        let counter = |state: &[u8], nth: usize| u64::from_le_bytes(state.as_chunks().0[nth]);
        Ok(std::array::from_fn(|nth| states.chunks(QUEUE_STATE_LEN).map(|state| counter(state, nth)).sum()))
    }
}
