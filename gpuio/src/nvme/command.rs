//! The commands that the host sends, and the status that any command ends with.

use std::fmt;

use crate::store::Op;

pub const COMMAND_LEN: usize = 64;
pub const COMPLETION_LEN: usize = 16;

/// The 16 dwords of a command, without its identifier.
#[derive(Clone, Copy)]
pub struct Command(pub [u32; COMMAND_LEN / 4]);

/// What Identify returns (CNS).
#[derive(Clone, Copy)]
pub enum Subject {
    Namespace(u32),
    Controller,
    ActiveNamespaces,
}

/// The flag with which a new queue is one range of bus addresses. No flag asks for interrupts.
const CONTIGUOUS: u32 = 1;

impl Command {
    /// `dwords` are those from dword 10 on.
    fn new(opcode: u32, namespace: u32, prp: [u64; 2], dwords: &[u32]) -> Self {
        let mut command = [0; 16];
        command[..2].copy_from_slice(&[opcode, namespace]);
        command[6..10].copy_from_slice(prp.map(halves).as_flattened());
        command[10..][..dwords.len()].copy_from_slice(dwords);
        Self(command)
    }

    pub fn identify(subject: Subject, page: u64) -> Self {
        let (code, namespace) = match subject {
            Subject::Namespace(namespace) => (0, namespace),
            Subject::Controller => (1, 0),
            Subject::ActiveNamespaces => (2, 0),
        };
        Self::new(0x06, namespace, [page, 0], &[code])
    }

    /// Set Features for the Number of Queues.
    pub fn ask_for_queues(pairs: usize) -> Self {
        let last = pairs as u32 - 1;
        Self::new(0x09, 0, [0; 2], &[0x07, last << 16 | last])
    }

    pub fn create_completion_queue(id: u16, entries: usize, start: u64) -> Self {
        Self::new(0x05, 0, [start, 0], &[(entries as u32 - 1) << 16 | u32::from(id), CONTIGUOUS])
    }

    /// The queue's completions go to the completion queue with the same `id`.
    pub fn create_submission_queue(id: u16, entries: usize, start: u64) -> Self {
        let id = u32::from(id);
        Self::new(0x01, 0, [start, 0], &[(entries as u32 - 1) << 16 | id, id << 16 | CONTIGUOUS])
    }

    pub fn delete_submission_queue(id: u16) -> Self {
        Self::new(0x00, 0, [0; 2], &[id.into()])
    }

    pub fn delete_completion_queue(id: u16) -> Self {
        Self::new(0x04, 0, [0; 2], &[id.into()])
    }

    pub fn flush(namespace: u32) -> Self {
        Self::new(0x00, namespace, [0; 2], &[])
    }

    /// A read or a write of `count` logical blocks.
    pub fn transfer(op: Op, namespace: u32, prp: [u64; 2], first: u64, count: u32) -> Self {
        let [low, high] = halves(first);
        Self::new(if op == Op::Write { 0x01 } else { 0x02 }, namespace, prp, &[low, high, count - 1])
    }
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// The status field of a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatusField(pub u16);

impl StatusField {
    /// The status code with its type, and without the bits about retries and logs.
    fn code(self) -> u16 {
        self.0 & 0x7ff
    }

    pub fn is_success(self) -> bool {
        self.0 == 0
    }

    pub fn remedy(self) -> &'static str {
        match self.code() {
            0x004 | 0x013 => "look for IOMMU faults in `dmesg`, and stage the lines through host memory",
            0x020 | 0x182 | 0x286 => "unlock the drive, or take its write protection off",
            _ => "give the drive back to Linux's driver, and read `nvme error-log` and `nvme smart-log`",
        }
    }
}

impl fmt::Display for StatusField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.code() {
            0x001 => "invalid opcode",
            0x002 => "invalid field in the command",
            0x004 => "data transfer error",
            0x006 => "internal error",
            0x007 | 0x008 => "command aborted",
            0x00b => "invalid namespace or format",
            0x013 => "invalid PRP offset",
            0x01d => "sanitize in progress",
            0x020 => "the namespace is write-protected",
            0x080 => "LBA out of range",
            0x081 => "capacity exceeded",
            0x082 => "the namespace is not ready",
            0x084 => "format in progress",
            0x101 => "invalid queue identifier",
            0x102 => "invalid queue size",
            0x182 => "write to a read-only range",
            0x280 => "write fault",
            0x281 => "unrecovered read error",
            0x286 => "access denied",
            0x287 => "deallocated or unwritten block",
            _ => "error",
        };
        write!(f, "{name} (NVMe status {:#x})", self.code())
    }
}
