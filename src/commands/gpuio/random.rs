//! Random reads and writes of 4 KiB, each to a different block.

use clap::{Args, ValueEnum};
use railgauge_gpuio::{Handle, SessionOptions, Store};
use railgauge_transfer::{Kernel, Result};
use serde::{Deserialize, Serialize};

use super::bench::{Bench, GpuWork, Mode};
use super::data;
use super::device::{Array, Device};
use super::flags::{SizeFlag, count};
use super::row::{Name, Settings};
use crate::model::{Finding, spelled};
use crate::options::values::{Choices, Counts};

const PTX: &str = include_str!("../../../gpuio/kernels/random.ptx");
const REQUEST: usize = 4096;
const TICKETS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    #[default]
    Read,
    Write,
}

#[derive(Debug, Args)]
#[group(skip)]
pub struct Flags {
    /// read, write or both [default: both, or read if the store may not be written]
    #[arg(long, value_name = "OPS")]
    op: Option<Choices<Op>>,
    /// Counts of threads. Each has one request under way, or asynchronously four
    #[arg(long, value_name = "COUNTS", default_value = "128,1024,8192", value_parser = Counts::fixed)]
    threads: Counts,
    /// The requests of a run, or fewer if the data has fewer blocks
    #[arg(long, value_name = "N", default_value = "65536", value_parser = count::<{ 1 << 28 }>)]
    requests: usize,
    #[command(flatten)]
    pub size: SizeFlag,
}

impl Flags {
    pub fn insists_on_writing(&self) -> bool {
        self.op.as_ref().is_some_and(|ops| ops.0.contains(&Op::Write))
    }
}

/// `RandomArgs` of random.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    failure: u64,
    blocks: u64,
    sums: u64,
    buffers: u64,
    threads: u32,
    requests: u32,
    salt: u32,
    reserved: u32,
}

struct Random {
    op: Op,
    kernels: [Kernel; 2],
    flush: Kernel,
    offsets: Vec<u64>,
    blocks: Array<u32>,
    sums: Array<u32>,
    buffers: Array<u8>,
    threads: usize,
    /// Each run writes other bytes than the last.
    salt: u32,
    /// The checksum of each read, once it is needed.
    expected: Vec<u32>,
}

pub fn run(bench: &mut Bench, flags: &Flags, caches: &[SessionOptions]) -> Result<()> {
    if flags.op.is_none() && !bench.store.is_writable() {
        let finding = Finding::info("writes-left-out", "writes are left out, since the store exists");
        bench.reporter.add_finding(finding.remedy("--overwrite"));
    }
    // Reads come first, while the data is as it was made.
    let is_wanted = |op: &Op| {
        flags.op.as_ref().map_or(*op == Op::Read || bench.store.is_writable(), |ops| ops.0.contains(op))
    };
    let ops: Vec<_> = [Op::Read, Op::Write].into_iter().filter(is_wanted).collect();
    let (all, thread_counts) = (bench.bytes / REQUEST as u64, flags.threads.values(0));
    let blocks: Vec<_> =
        (0..all.min(flags.requests as u64)).map(|nth| data::shuffled(nth, all, 1) as u32).collect();
    data::fill(&mut bench.store, bench.bytes, bench.watch)?;
    bench.reporter.progress.expect_rows(ops.len() * caches.len() * thread_counts.len());
    for op in ops {
        let device = &bench.device;
        let kernel = |mode| device.kernel(PTX, &format!("random_{}_{mode}", spelled(op)));
        let most_threads = thread_counts.iter().fold(1, |most, &threads| threads.min(blocks.len()).max(most));
        let mut random = Random {
            op,
            kernels: [kernel("sync")?, kernel("async")?],
            flush: device.gpu.kernel(PTX, "random_flush")?,
            offsets: blocks.iter().map(|&block| u64::from(block) * REQUEST as u64).collect(),
            blocks: device.copy_of(&blocks)?,
            sums: device.zeros(blocks.len())?,
            buffers: device.zeros(most_threads * TICKETS * REQUEST)?,
            threads: 0,
            salt: 0,
            expected: Vec::new(),
        };
        let cases = caches.iter().flat_map(|cache| thread_counts.iter().map(move |threads| (cache, threads)));
        for (cache, &threads) in cases {
            random.threads = threads.min(blocks.len());
            let (threads, steps) = (random.threads, Some(blocks.len()));
            let settings = Settings { workload: Name::Random, op, threads, steps, ..Settings::default() };
            let row = bench.compare(&mut random, cache, settings)?;
            bench.report(row)?;
        }
    }
    Ok(())
}

impl GpuWork for Random {
    fn prepare(&mut self, _: &mut Device, _: &Handle) -> Result<()> {
        self.salt = self.salt.wrapping_add(0x1_0001);
        self.sums.clear()
    }

    fn launch(&mut self, device: &mut Device, handle: &Handle, mode: Mode) -> Result<()> {
        let arguments = Arguments {
            failure: device.failure_address(),
            blocks: self.blocks.address(0),
            sums: self.sums.address(0),
            buffers: self.buffers.address(0),
            threads: self.threads as u32,
            requests: self.offsets.len() as u32,
            salt: self.salt,
            reserved: 0,
        };
        // SAFETY: each request has a block and a sum, and each thread its buffers, which `self` keeps.
        unsafe {
            device.launch(self.kernels[mode as usize], self.threads, handle, arguments)?;
            if self.op == Op::Write { device.launch(self.flush, 1, handle, arguments) } else { Ok(()) }
        }
    }

    fn check(&mut self, store: &mut Store) -> Result<bool> {
        if self.op == Op::Read {
            if self.expected.is_empty() {
                self.expected = data::checksums(store, &self.offsets, REQUEST)?;
            }
            return Ok(self.sums.to_vec()? == self.expected);
        }
        let (mut blocks, mut difference) =
            (self.offsets.iter().map(|offset| (offset / REQUEST as u64) as u32), 0);
        data::visit_stored(store, &self.offsets, REQUEST, |words| {
            let first =
                blocks.next().expect("one for each offset").wrapping_mul(0x9e37_79b9).wrapping_add(self.salt);
            for (nth, word) in words.iter().enumerate() {
                difference |= word ^ first.wrapping_add(nth as u32);
            }
        })?;
        Ok(difference == 0)
    }

    fn kernels(&self, mode: Mode) -> Vec<Kernel> {
        vec![self.kernels[mode as usize]]
    }
}
