//! Striped files and devices, through io_uring.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::types::{Fixed, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use nix::errno::Errno;
use nix::libc::iovec;
use railgauge_transfer::{Error, ErrorKind, Result, Window};

use super::files::Member;
use super::{Backend, Done, InFlight, Op, Stripes, Transfer, describe};

/// The most that io_uring takes in one registered buffer. A line is aligned to its size, so none lies in two.
const MAX_BUFFER: usize = 1 << 30;
/// The drive sees nothing of a batch until all of it is prepared, so a drive that is short of work gets batches of this
/// size.
const SMALL_BATCH: usize = 2;

pub struct Uring {
    ring: IoUring,
    members: Arc<[Member]>,
    stripes: Stripes,
    in_flight: InFlight,
    /// Entries that the kernel has not been given yet.
    waiting: VecDeque<squeue::Entry>,
    /// The memory that the kernel may be reading or writing.
    memory: Option<Window>,
    /// The memory whose pages the kernel keeps pinned, so that it need not look them up for each request.
    registered: Option<Window>,
}

impl Uring {
    pub fn new(members: Arc<[Member]>, stripes: Stripes, depth: usize) -> Result<Self> {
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
            stripes,
            in_flight: InFlight::new(depth),
            // Every transfer could be a flush, which has an entry for each member.
            waiting: VecDeque::with_capacity(depth * members.len()),
            members,
            memory: None,
            registered: None,
        })
    }

    /// Moves up to `most` of the waiting entries into the ring.
    fn fill_ring(&mut self, most: usize) {
        let mut queue = self.ring.submission();
        let fitting = self.waiting.len().min(queue.capacity() - queue.len()).min(most);
        for entry in self.waiting.drain(..fitting) {
            // SAFETY: the entries point into `self.memory`, which is kept, or leaked, while any is in flight.
            unsafe { queue.push(&entry) }.expect("it fits");
        }
    }

    fn submit(&mut self) {
        const ENOUGH_WORK: usize = 32;
        let is_short_of_work = self.in_flight.len() < self.waiting.len() + ENOUGH_WORK;
        self.fill_ring(if is_short_of_work { SMALL_BATCH } else { usize::MAX });
        let queue = self.ring.submission();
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
        let action = describe(op, len, self.stripes.locate(transfer.offset).1);
        let errno = Errno::from_raw(-result);
        let cause = if result < 0 { errno.desc().into() } else { format!("it ended after {result}") };
        let message = format!("could not {action} {}: {cause}", self.members[member].path.display());
        let error = match errno {
            Errno::EINVAL => Error::new(ErrorKind::InvalidInput, message)
                .with_remedy("lines and offsets that are multiples of the drive's sector, such as 4 KiB"),
            _ => Error::new(ErrorKind::Transfer, message),
        };
        self.in_flight.note_failure(op, if result < 0 { error.with_source(errno) } else { error });
    }
}

impl Backend for Uring {
    fn room(&self) -> usize {
        self.in_flight.room()
    }

    fn is_idle(&self) -> bool {
        self.in_flight.len() == 0
    }

    fn register(&mut self, memory: &Window) {
        self.unregister();
        let buffer = |start: usize| iovec {
            iov_base: memory.as_ptr().wrapping_add(start).cast(),
            iov_len: (memory.len() - start).min(MAX_BUFFER),
        };
        let buffers = Vec::from_iter((0..memory.len()).step_by(MAX_BUFFER).map(buffer));
        // SAFETY: `registered` keeps the memory until it is unregistered, or the ring is closed.
        let outcome = unsafe { self.ring.submitter().register_buffers(&buffers) };
        // Linux refuses more than `ulimit -l`, and requests then pin their own pages.
        self.registered = outcome.is_ok().then(|| memory.clone());
    }

    fn unregister(&mut self) {
        // Before Linux 5.13 the call would wait for requests that have been given up on.
        if self.registered.take().is_some() && self.is_idle() {
            // After a failure the next registration is refused, which costs only speed.
            let _ = self.ring.submitter().unregister_buffers();
        }
    }

    fn start(&mut self, memory: &Window, transfers: &[Transfer], _: &mut Vec<Done>) {
        let kept = self.memory.get_or_insert_with(|| memory.clone());
        assert!(kept.as_ptr() == memory.as_ptr() && memory.memory().is_in_host());
        let is_registered = self.registered.as_ref().is_some_and(|it| it.as_ptr() == memory.as_ptr());
        for &transfer in transfers {
            let Transfer { op, offset, address, len, .. } = transfer;
            let parts = if op == Op::Flush { self.members.len() } else { 1 };
            let key = self.in_flight.insert(transfer, parts);
            let named = |entry: squeue::Entry, member: usize| entry.user_data((key | member << 32) as u64);
            if op == Op::Flush {
                let sync =
                    |member| opcode::Fsync::new(Fixed(member as u32)).flags(FsyncFlags::DATASYNC).build();
                self.waiting.extend((0..parts).map(|member| named(sync(member), member)));
                continue;
            }
            assert!(address.saturating_add(len as usize) <= memory.len());
            let (member, at) = self.stripes.locate(offset);
            let (file, bytes) = (Fixed(member as u32), memory.as_ptr().wrapping_add(address));
            let buffer = (address / MAX_BUFFER) as u16;
            let entry = match (op, is_registered) {
                (Op::Read, true) => opcode::ReadFixed::new(file, bytes, len, buffer).offset(at).build(),
                (Op::Read, false) => opcode::Read::new(file, bytes, len).offset(at).build(),
                (_, true) => opcode::WriteFixed::new(file, bytes, len, buffer).offset(at).build(),
                (_, false) => opcode::Write::new(file, bytes, len).offset(at).build(),
            };
            self.waiting.push_back(named(entry, member));
        }
    }

    fn wait(&mut self) {
        /// The proxy has to notice the end of its session, even if the drive hangs.
        const LONGEST_SLEEP: Timespec = Timespec::new().nsec(20_000_000);
        // Linux before 5.11 cannot limit the sleep.
        if self.waiting.len() > SMALL_BATCH || !self.ring.params().is_feature_ext_arg() {
            return;
        }
        self.fill_ring(SMALL_BATCH);
        if self.ring.completion().is_empty() {
            // One call submits and sleeps. After a timeout or a signal, the next poll goes on from here.
            let _ = self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&LONGEST_SLEEP));
        }
    }

    fn poll(&mut self, done: &mut Vec<Done>) {
        self.submit();
        while let Some(completion) = { self.ring.completion().next() } {
            let (key, member) =
                (completion.user_data() as u32 as usize, (completion.user_data() >> 32) as usize);
            let transfer = self.in_flight.transfer(key);
            let is_ok = completion.result() == if transfer.op == Op::Flush { 0 } else { transfer.len as i32 };
            self.in_flight.finish_part(key, is_ok, done);
            if !is_ok {
                self.note_failure(transfer, member, completion.result());
            }
        }
        if self.is_idle() {
            self.memory = None;
        }
    }

    fn last_failure(&self) -> Option<&Error> {
        self.in_flight.last_failure()
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // The memory is leaked if requests are in flight. Closing a ring does not wait for a hung drive, which may
        // write to it later.
        std::mem::forget(self.memory.take());
    }
}
