//! How the ranks agree on a new call, and compile it.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use railgauge_transfer::{Result, Window};

use super::cache::{Compiled, Review};
use super::operand::{Operand, are_slices, kind_of_buffers};
use super::{Communicator, Outcome};
use crate::executor::{Cursor, Plan, Progress, Resources, SAME_CALLS};
use crate::names::named_enum;
use crate::{Call, invalid};

named_enum! {
    /// What chose an algorithm.
    Chooser, "chooser" {
        /// The call named it.
        Caller = "user",
        /// A measurement in the [`Tuning`](crate::Tuning).
        Tuning = "tuning",
        /// The cost model.
        Model = "model",
    }
}

impl Communicator<'_> {
    /// Makes the call's plan the current one, compiling it if need be. All ranks make the same calls, so either all
    /// find it or all compile it.
    #[inline(always)]
    pub(super) fn fetch_plan(&mut self, call: &Call, input: &Operand, output: &Operand) -> Result<()> {
        if !self.plans.select(call, input.number, output.number) {
            return self.compile(call, [*input, *output]);
        }
        // The operands are passed by reference because a wide copy of them would stall on the narrow stores that
        // built them.
        let [of_input, of_output] = &self.plans.current().requirements;
        of_input.check(call, input, "input")?;
        of_output.check(call, output, "output")
    }

    #[cold]
    #[inline(never)]
    fn compile(&mut self, call: &Call, operands: [Operand; 2]) -> Result<()> {
        let requirements = self.member.check(call, operands)?;
        let layout = self.layout();
        let are_slices = are_slices(call, operands);
        let buffers = kind_of_buffers(are_slices);
        let scheduled = call.clone().on_slices(are_slices == [true; 2]);
        let (algorithm, chooser) = match self.tuning.choose(layout, call, buffers) {
            _ if call.algorithm.is_some() => (self.machine.choose(layout, call)?, Chooser::Caller),
            Some(algorithm) => (algorithm, Chooser::Tuning),
            None => (self.machine.choose_for(layout, &scheduled, are_slices)?, Chooser::Model),
        };
        let mut program = algorithm.program(&scheduled, layout, self.rank());
        let numbers = operands.map(|operand| operand.number);
        let identity = (call, algorithm, numbers);
        let digest = digest_of(&identity) as u32;
        let [input, output] = operands.map(|operand| operand.describe());
        let description = format!("{} from {input} to {output}", call.clone().with_algorithm(algorithm));

        let plan = self.agree(&identity, description).and_then(|_still_mapped| {
            let plan = self.network.compile(&mut self.job, (call, digest), &mut program, operands)?;
            self.network.start_proxy().map(|()| plan)
        });
        let compiled = Compiled {
            call: call.clone(),
            numbers,
            requirements,
            digest,
            outcome: Outcome { algorithm, chooser, buffers },
            plan: plan.map_err(|error| self.job.fail(error))?,
            rails: program.links.iter().filter_map(|&link| self.network.endpoint.rail_if_far(link)).collect(),
            steps: program.steps.len(),
        };
        self.plans.add(compiled, operands.iter().flat_map(|operand| operand.buffer));
        Ok(())
    }

    /// Checks that all ranks are about to make the same `call`. All have to call it, and afterwards all have finished
    /// their earlier calls and stopped their proxies. It also [forgets](Self::forget_plans) the plans that any rank
    /// cannot keep, and returns their windows.
    pub(super) fn agree(&mut self, call: &impl Hash, description: String) -> Result<Vec<Window>> {
        self.network.stop_proxy()?;
        // A peer that is in a different, cached call is waiting on a link. This message shows it the mismatch, so
        // that it fails at once.
        let notices = Plan::signals(&mut self.network.channels, false)?;
        self.run_control_plan(&notices)?;
        let digest = digest_of(call);
        let all = self.job.gather((digest, description, self.plans.review()))?;
        if let Some((rank, (_, other, _))) = all.iter().enumerate().find(|(_, other)| other.0 != digest) {
            let detail = if *other == all[0].1 { ", with other sizes, ports or leaders" } else { "" };
            return Err(invalid(format!("called {}, and rank {rank} called {other}{detail}", all[0].1))
                .with_remedy(SAME_CALLS));
        }
        let unwanted = self.job.broadcast(Some(Review::decide(all.iter().map(|(.., review)| review))))?;
        let notices = Plan::signals(&mut self.network.channels, true)?;
        self.run_control_plan(&notices)?;
        Ok(self.forget_plans(unwanted))
    }

    /// Runs a plan that touches no payload.
    pub(super) fn run_control_plan(&mut self, plan: &Plan) -> Result<()> {
        let mut progress = Progress::new(Cursor::new(self.stamp(0), std::ptr::null(), std::ptr::null_mut()));
        let resources = Resources {
            plan,
            channels: &mut self.network.channels,
            watch: &self.watch,
            waiting: self.waiting,
        };
        // SAFETY: the plan has no pointers.
        unsafe { progress.run(resources, true) }.map(drop)
    }

    /// Drops the plans at some indexes, which have to be the same on all ranks. Returns their windows. The caller
    /// keeps those until the next barrier, because peers may still have them mapped.
    pub(super) fn forget_plans(&mut self, indexes: BTreeSet<usize>) -> Vec<Window> {
        let plans = self.plans.remove(indexes).into_iter();
        plans.flat_map(|plan| plan.release(&mut self.network.channels)).collect()
    }
}

fn digest_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
