//! From a rank's steps to the phases that a GPU's kernel runs, with a barrier between every two.
//!
//! The steps of one phase run at the same time. Reductions into one result become one task, which reads all its
//! operands at once. Steps on links between nodes are left to the proxy.

use super::{Address, Link, Span, Step};
use crate::Layout;
use crate::thresholds::{MAX_OPERANDS, MAX_TASKS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Memory(Address),
    /// The next message to or from this peer.
    Message(usize),
}

/// Combines the operands `from`, in their order. A signal has none, and the wait for one has no target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Task {
    pub from: Vec<Location>,
    pub to: Option<Location>,
    pub len: usize,
    /// If this is set, the task has no operands, and divides its target.
    pub divisor: Option<u32>,
}

/// Signals order all that is before them, so they never share a phase with payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskKind {
    Signal,
    Wait,
    Send,
    Receive,
    Move,
    Divide,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Tasks of one kind, which do not depend on each other.
    Tasks(Vec<Task>),
    /// A segment of steps for the proxy. The kernel goes on at once unless it `is_awaited`.
    Proxy { steps: Vec<Step>, is_awaited: bool },
}

/// The phases of the `steps` of `rank`.
pub(crate) fn phases(steps: &[Step], layout: &Layout, rank: usize) -> Vec<Phase> {
    let mut phases = Vec::new();
    for phase in single_tasks(steps, layout, rank) {
        match (phases.last_mut(), phase) {
            (Some(Phase::Tasks(tasks)), Phase::Tasks(next)) if can_join(tasks, &next[0]) => {
                tasks.extend(next)
            }
            (_, phase) => phases.push(phase),
        }
    }
    // The proxy is idle when a call has ended, so it never has segments of two calls.
    let last_segment = phases.iter_mut().rfind(|phase| matches!(phase, Phase::Proxy { .. }));
    if let Some(Phase::Proxy { is_awaited, .. }) = last_segment {
        *is_awaited = true;
    }
    phases
}

/// Phases of one task each, and the proxy's segments.
fn single_tasks(steps: &[Step], layout: &Layout, rank: usize) -> Vec<Phase> {
    let mut phases = Vec::new();
    for step in steps {
        let waits = !matches!(step, Step::Post { .. } | Step::Write { .. });
        match (phases.last_mut(), Task::of(step, layout, rank)) {
            (Some(Phase::Tasks(tasks)), Some(task)) if tasks[0].is_continued_by(&task) => {
                tasks[0].from.push(task.from[0]);
            }
            (_, Some(task)) => phases.push(Phase::Tasks(vec![task])),
            (Some(Phase::Proxy { steps, is_awaited }), None) => {
                steps.push(step.clone());
                *is_awaited |= waits;
            }
            (_, None) => phases.push(Phase::Proxy { steps: vec![step.clone()], is_awaited: waits }),
        }
    }
    phases
}

fn can_join(tasks: &[Task], next: &Task) -> bool {
    tasks.len() < MAX_TASKS
        && tasks.iter().all(|task| task.kind() == next.kind() && task.is_independent_of(next))
}

impl Task {
    fn new(from: Vec<Location>, to: Option<Location>, len: usize) -> Self {
        Self { from, to, len, divisor: None }
    }

    /// The task of a step, or `None` if the step is the proxy's.
    fn of(step: &Step, layout: &Layout, rank: usize) -> Option<Self> {
        let own = |place| Location::Memory(Address { rank, place });
        let near = |link: Link| layout.are_near(rank, link.peer).then_some(Location::Message(link.peer));
        let payload = |spans: &[Span]| match *spans {
            [] => (None, 0),
            [Span { place, len }] => (Some(own(place)), len),
            _ => unreachable!("an eager message between GPUs has one piece"),
        };
        Some(match *step {
            Step::Post { link, ref from } => {
                let to = near(link)?;
                let (from, len) = payload(from);
                Self::new(Vec::from_iter(from), Some(to), len)
            }
            Step::Take { link, ref to, with } => {
                let from = [near(link)?].into_iter().chain(with.map(own)).collect();
                let (to, len) = payload(to);
                Self::new(from, to, len)
            }
            Step::Copy { from, to, len } => {
                Self::new(vec![Location::Memory(from)], Some(Location::Memory(to)), len)
            }
            Step::Reduce { from, with, to, len } => {
                Self::new(vec![Location::Memory(from), own(with)], Some(own(to)), len)
            }
            Step::Divide { place, len, divisor } => {
                Self { divisor: Some(divisor), ..Self::new(Vec::new(), Some(own(place)), len) }
            }
            Step::Acquire { .. } | Step::Write { .. } | Step::Flush { .. } => return None,
        })
    }

    pub fn kind(&self) -> TaskKind {
        let has_message = self.from.iter().any(|operand| matches!(operand, Location::Message(_)));
        match self.to {
            _ if self.divisor.is_some() => TaskKind::Divide,
            Some(Location::Message(_)) if self.from.is_empty() => TaskKind::Signal,
            Some(Location::Message(_)) => TaskKind::Send,
            None => TaskKind::Wait,
            Some(Location::Memory(_)) if has_message => TaskKind::Receive,
            Some(Location::Memory(_)) => TaskKind::Move,
        }
    }

    /// Whether `next` reduces one more operand into this task's result.
    fn is_continued_by(&self, next: &Self) -> bool {
        let &[operand, with] = &next.from[..] else { return false };
        let repeats_link = matches!(operand, Location::Message(_)) && self.from.contains(&operand);
        (self.to, self.to, self.len) == (Some(with), next.to, next.len)
            && self.from.len() < MAX_OPERANDS
            && !repeats_link
            && !collide((operand, self.len), (with, self.len))
    }

    fn is_independent_of(&self, other: &Self) -> bool {
        let overwrites = |writer: &Self, user: &Self| {
            let mut used = user.from.iter().chain(&user.to);
            writer.to.is_some_and(|to| used.any(|&used| collide((to, writer.len), (used, user.len))))
        };
        let shares_link =
            self.from.iter().any(|it| matches!(it, Location::Message(_)) && other.from.contains(it));
        !shares_link && !overwrites(self, other) && !overwrites(other, self)
    }
}

/// Whether two locations, each with its length, are the same link or share a byte.
fn collide((one, one_len): (Location, usize), (other, other_len): (Location, usize)) -> bool {
    let (Location::Memory(one), Location::Memory(other)) = (one, other) else { return one == other };
    (one.rank, one.place.space) == (other.rank, other.place.space)
        && one.place.offset < other.place.offset + other_len
        && other.place.offset < one.place.offset + one_len
}
