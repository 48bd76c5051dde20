//! What one row measures.

use serde::{Deserialize, Serialize};

use crate::measure::ROUNDS_OF_A_FIXED_COUNT;
use crate::model::{
    Direction, Doorbell, Mem, Op, PathSettings, Pinning, Post, QpType, StopRule, Test, human_size,
};
use crate::options::SamplingFlags;

/// One row's settings, as the user asked for them. Its [queues](super::QueueConfig) settle those that were left open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub test: Test,
    pub op: Op,
    pub qp_type: QpType,
    pub direction: Direction,
    pub pinning: Pinning,
    pub pairs: usize,
    /// The CPU's threads.
    pub threads: usize,
    /// The threads of the kernel, where a GPU posts.
    pub gpu_threads: usize,
    /// None where the row is posted as the whole job is, by the CPU.
    pub post: Option<Post>,
    pub doorbell: Doorbell,
    pub qps: usize,
    pub depth: Option<usize>,
    pub bytes: usize,
    /// The initiator's memory, then the target's.
    pub mem: [Mem; 2],
    pub srq: bool,
    pub inline: Option<usize>,
    pub chain: Option<usize>,
    /// None where the row has the path of the whole job.
    pub path: Option<PathSettings>,
    /// Requests for each completion.
    pub cq_mod: Option<usize>,
    /// The receives that each receive queue keeps posted.
    pub receives: Option<usize>,
    /// Also find the lowest rate over so many consecutive messages.
    pub lowest_over: Option<u64>,
    pub stop_rule: StopRule,
    pub verify: bool,
    /// The least share of the ceiling that passes, in percent.
    pub min_share: Option<f64>,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} of {}", self.test, self.op, human_size(self.bytes))?;
        if self.mem != [Mem::Host; 2] {
            write!(f, " with mem {},{}", self.mem[0], self.mem[1])?;
        }
        match self.post {
            Some(Post::Direct) => f.write_str(" posted directly")?,
            Some(Post::Gpu) => f.write_str(" posted by the GPU")?,
            _ => {}
        }
        if self.qp_type != QpType::Rc { write!(f, " over {}", self.qp_type) } else { Ok(()) }
    }
}

impl Case {
    /// One pair's writes of 8 bytes, with every other setting at its default.
    pub fn plain(test: Test, sampling: &SamplingFlags) -> Self {
        Self {
            test,
            op: Op::Write,
            qp_type: QpType::Rc,
            direction: Direction::OneWay,
            pinning: Pinning::Cores,
            pairs: 1,
            threads: 1,
            gpu_threads: 0,
            post: None,
            doorbell: Doorbell::Gpu,
            qps: 1,
            depth: None,
            bytes: 8,
            mem: [Mem::Host; 2],
            srq: false,
            inline: None,
            chain: None,
            path: None,
            cq_mod: None,
            receives: None,
            lowest_over: None,
            stop_rule: sampling.stop_rule(),
            verify: sampling.verifies(),
            min_share: None,
        }
    }

    /// The case without the settings among which a sweep marks the best.
    pub fn untuned(self) -> Self {
        Self { inline: None, chain: None, path: None, ..self }
    }

    /// Whether the target answers each message with one of its own.
    pub fn echoes(&self) -> bool {
        self.test == Test::Lat && !self.op.fetches()
    }

    pub fn is_both_ways(&self) -> bool {
        self.direction == Direction::BothWays
    }

    pub fn is_posted_by_gpu(&self) -> bool {
        self.post == Some(Post::Gpu)
    }

    /// Why no GPU can post this row, if one is to.
    pub fn obstacle_to_a_kernel(&self) -> Option<&'static str> {
        Some(if !self.is_posted_by_gpu() {
            return None;
        } else if self.qp_type != QpType::Rc || self.op.uses_receives() {
            "a GPU posts write, read, fadd and cswap over rc"
        } else if self.echoes() && self.is_both_ways() {
            "the latency of a GPU's writes is one-way"
        } else if self.is_staged() || self.mem.contains(&Mem::Nic) {
            "a GPU posts from host, huge or gpu memory"
        } else if self.test == Test::Lat && self.depth > Some(1) {
            "each of a GPU's threads has one round trip in flight: give --threads in place of --depth"
        } else {
            return None;
        })
    }

    pub fn posting_threads(&self) -> usize {
        if self.is_posted_by_gpu() { self.gpu_threads } else { self.threads }
    }

    pub fn is_staged(&self) -> bool {
        self.mem.contains(&Mem::GpuStaged)
    }

    /// A write's arrival is seen from its last byte only in host memory. Elsewhere it takes an immediate, or a
    /// kernel's signal.
    pub fn has_immediate(&self) -> bool {
        if self.is_posted_by_gpu() {
            return false;
        }
        let cannot_be_polled = self.test == Test::Lat && !self.mem.iter().all(|mem| mem.is_in_host());
        self.op == Op::WriteImm || self.op == Op::Write && (cannot_be_polled || self.is_staged())
    }

    pub fn uses_receives(&self) -> bool {
        self.op.uses_receives() || self.has_immediate()
    }

    /// A fixed count of round trips is spread over several rounds, to have an uncertainty.
    pub fn max_iterations(&self, is_warm_up: bool, left: u64) -> u64 {
        let fixed_count = self.stop_rule.iterations.filter(|_| !is_warm_up);
        fixed_count.map_or(left, |count| left.min(count.div_ceil(ROUNDS_OF_A_FIXED_COUNT)))
    }

    /// How many receive queues an end has, if it receives.
    pub fn receive_queues(&self) -> usize {
        if self.srq { 1 } else { self.qps }
    }

    /// Whether the target's cores have work to do.
    pub fn target_is_busy(&self) -> bool {
        self.echoes() || self.uses_receives() || self.is_both_ways()
    }

    /// How many threads initiate at once, on all ranks together.
    pub fn streams(&self) -> usize {
        self.pairs * self.threads * if self.is_both_ways() { 2 } else { 1 }
    }
}
