//! Striped files and devices, through io_uring.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::types::{Fixed, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use nix::errno::Errno;
use railgauge_transfer::{Error, ErrorKind, Result, Window};
use slab::Slab;

use super::files::Member;
use super::{Backend, Done, Op, Transfer};

struct Started {
    transfer: Transfer,
    /// The operations that have yet to complete. A flush has one for every member.
    parts_left: usize,
    is_ok: bool,
}

pub struct Uring {
    ring: IoUring,
    members: Arc<[Member]>,
    stripe_shift: u32,
    depth: usize,
    started: Slab<Started>,
    /// Entries that the kernel has not been given yet.
    waiting: VecDeque<squeue::Entry>,
    /// The memory that the kernel may be reading or writing.
    memory: Option<Window>,
    failure: Option<(Op, Error)>,
}

impl Uring {
    pub fn new(members: Arc<[Member]>, stripe: u64, depth: usize) -> Result<Self> {
        let descriptors: Vec<_> = members.iter().map(|member| member.file.as_raw_fd()).collect();
        let entries = depth.next_power_of_two() as u32;
        // The proxy polls, so a completion need not interrupt it. Linux before 5.19 always does.
        let ring = (IoUring::builder().setup_coop_taskrun().setup_taskrun_flag().build(entries))
            .or_else(|_| IoUring::new(entries))
            .and_then(|ring| ring.submitter().register_files(&descriptors).map(|()| ring))
            .map_err(|cause| {
                Error::new(ErrorKind::Unavailable, format!("could not set up io_uring: {cause}")).with_source(cause).with_remedy(
                    "Linux 5.6 or later, `sysctl kernel.io_uring_disabled=0`, and a container that allows it",
                )
            })?;
        Ok(Self {
            ring,
            members,
            stripe_shift: stripe.ilog2(),
            depth,
            started: Slab::with_capacity(depth),
            waiting: VecDeque::with_capacity(depth),
            memory: None,
            failure: None,
        })
    }

    /// The member that has the byte at `offset`, and where.
    #[inline]
    fn locate(&self, offset: u64) -> (u32, u64) {
        let (stripe, members) = (offset >> self.stripe_shift, self.members.len() as u64);
        let within = offset & ((1 << self.stripe_shift) - 1);
        ((stripe % members) as u32, ((stripe / members) << self.stripe_shift) + within)
    }

    fn submit(&mut self) {
        const ENOUGH_WORK: usize = 32;
        // The drive sees nothing of a batch until all of it is prepared, so a drive that is short of work gets small
        // batches.
        let most = if self.started.len() < self.waiting.len() + ENOUGH_WORK { 2 } else { usize::MAX };
        let mut queue = self.ring.submission();
        let fitting = self.waiting.len().min(queue.capacity() - queue.len()).min(most);
        for entry in self.waiting.drain(..fitting) {
            // SAFETY: the entries point into `self.memory`, which is kept, or leaked, while any is in flight.
            unsafe { queue.push(&entry) }.expect("it fits");
        }
        let needs_submit = !queue.is_empty() || queue.cq_overflow() || queue.taskrun();
        drop(queue);
        if needs_submit {
            // What the kernel does not take now stays in the ring for the next poll, until the timeout.
            let _ = self.ring.submit();
        }
    }

    #[cold]
    fn note_failure(&mut self, transfer: Transfer, member: usize, result: i32) {
        let Transfer { op, len, .. } = transfer;
        let at = self.locate(transfer.offset).1;
        let action = match op {
            Op::Read => format!("read {len} bytes at {at} of"),
            Op::Write => format!("write {len} bytes at {at} of"),
            Op::Flush => "flush".into(),
        };
        let errno = Errno::from_raw(-result);
        let cause = if result < 0 { errno.desc().into() } else { format!("it ended after {result}") };
        let message = format!("could not {action} {}: {cause}", self.members[member].path.display());
        let error = match errno {
            Errno::EINVAL => Error::new(ErrorKind::InvalidInput, message)
                .with_remedy("lines and offsets that are multiples of the drive's sector, such as 4 KiB"),
            _ => Error::new(ErrorKind::Transfer, message),
        };
        let error = if result < 0 { error.with_source(errno) } else { error };
        if self.failure.as_ref().is_none_or(|(earlier, _)| *earlier == Op::Read) {
            self.failure = Some((op, error));
        }
    }
}

impl Backend for Uring {
    fn room(&self) -> usize {
        self.depth - self.started.len()
    }

    fn is_idle(&self) -> bool {
        self.started.is_empty()
    }

    fn start(&mut self, memory: &Window, transfers: &[Transfer], _: &mut Vec<Done>) {
        let kept = self.memory.get_or_insert_with(|| memory.clone());
        assert!(kept.as_ptr() == memory.as_ptr() && memory.memory().is_in_host());
        for &transfer in transfers {
            let Transfer { op, offset, address, len, .. } = transfer;
            let parts_left = if op == Op::Flush { self.members.len() } else { 1 };
            let key = self.started.insert(Started { transfer, parts_left, is_ok: true }) as u64;
            let named = |entry: squeue::Entry, member: u32| entry.user_data(key | u64::from(member) << 32);
            if op == Op::Flush {
                let sync = |member| opcode::Fsync::new(Fixed(member)).flags(FsyncFlags::DATASYNC).build();
                self.waiting.extend((0..parts_left as u32).map(|member| named(sync(member), member)));
                continue;
            }
            assert!(address.saturating_add(len as usize) <= memory.len());
            let ((member, at), bytes) = (self.locate(offset), memory.as_ptr().wrapping_add(address));
            let entry = match op {
                Op::Read => opcode::Read::new(Fixed(member), bytes, len).offset(at).build(),
                _ => opcode::Write::new(Fixed(member), bytes, len).offset(at).build(),
            };
            self.waiting.push_back(named(entry, member));
        }
    }

    fn poll(&mut self, done: &mut Vec<Done>) {
        self.submit();
        while let Some(completion) = { self.ring.completion().next() } {
            let (key, member) =
                (completion.user_data() as u32 as usize, (completion.user_data() >> 32) as usize);
            let started = &mut self.started[key];
            let transfer = started.transfer;
            let is_ok = completion.result() == if transfer.op == Op::Flush { 0 } else { transfer.len as i32 };
            (started.parts_left, started.is_ok) = (started.parts_left - 1, started.is_ok && is_ok);
            if started.parts_left == 0 {
                done.push(transfer.done(self.started.remove(key).is_ok));
            }
            if !is_ok {
                self.note_failure(transfer, member, completion.result());
            }
        }
        if self.is_idle() {
            self.memory = None;
        }
    }

    fn last_failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(_, error)| error)
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // The memory is leaked if requests are in flight. Closing a ring does not wait for a hung drive, which may
        // write to it later.
        std::mem::forget(self.memory.take());
    }
}
