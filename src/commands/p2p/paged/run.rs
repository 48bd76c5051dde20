//! One rank's part in a paged row: connecting the engines, timing the transfers and checking the pages.

use std::net::SocketAddr;
use std::time::Duration;

use railgauge_transfer::engine::{Access, Engine, EngineOptions, Pages, Peer, Region, Ticket, Transfer};
use railgauge_transfer::{Error, Job, Result, Shm, Transport, Watch, Window};
use serde::{Deserialize, Serialize};

use super::Case;
use crate::measure::{CountedRounds, Payload, Verify, host_time, payload, report_progress, verify};
use crate::model::{Estimate, Mem, Op};
use crate::topology::{AdapterInfo, LocalDevices};

/// How soon a rank that waits for a transfer notices that the job has failed.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Task {
    pub case: Case,
    /// None for a rank that sits the row out.
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Role {
    pub peer: usize,
    pub is_initiator: bool,
    pub gpu: Option<usize>,
    /// The ranks that have the same number read the same clock.
    pub machine: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Only that of rank 0 covers the row.
    pub estimate: Estimate,
    /// The time of this rank's own transfers.
    pub seconds: f64,
    pub adapters: Vec<AdapterInfo>,
    pub rails: Vec<RailReport>,
    /// What arrived wrong here.
    pub fault: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RailReport {
    /// This rank's port, then its peer's.
    pub ports: [String; 2],
    /// What the timed transfers moved on it.
    pub bytes: u64,
    pub has_failed: bool,
    pub error: Option<Error>,
}

/// What the two ends of a pair tell each other.
#[derive(Clone, Serialize, Deserialize)]
struct Introduction {
    address: SocketAddr,
    /// It decides the payload, and the order of the pages.
    seed: u64,
}

struct End {
    case: Case,
    role: Role,
    // The window drops before the region whose bytes it shows.
    window: Window,
    _region: Region,
    pages: Pages,
    seed: u64,
    peer_seed: u64,
    peer: Peer,
    engine: Engine,
}

/// Collective: measures one row.
pub fn measure(job: &mut Job, local: &LocalDevices, Task { case, role }: &Task) -> Result<Report> {
    let secret = job.broadcast(Some(format!("{:x}{:x}", Payload::random_seed(), Payload::random_seed())))?;
    let (mut adapters, own) = local.rails(case.mem.contains(&Mem::Gpu))?;
    if case.mem.contains(&Mem::Gpu) && !adapters.is_empty() {
        adapters = vec![adapters.swap_remove(own)];
    }
    let mut options = EngineOptions::default();
    options.secret = secret;
    options.timeout = job.watch().timeout();
    options.devices = adapters.iter().map(|adapter| adapter.port().to_string()).collect();
    options.shared_memory = adapters.is_empty();
    options.verbs = local.flags.overrides(local.flags.path());
    let end = match role {
        Some(role) => Some(End::connect(job, case, role, &options)?),
        None => job.swap(job.rank(), None::<Introduction>).map(|_| None)?,
    };
    let mut transfers =
        Transfers { end: end.as_ref(), watch: job.watch().clone(), tickets: Vec::new(), issued: Vec::new() };

    let bytes_by_path = || Vec::from_iter(end.iter().flat_map(|end| end.peer.paths()).map(|path| path.bytes));
    let mut rounds = CountedRounds::new(case.stop_rule);
    let (mut seconds, mut untimed) = (0.0, Vec::new());
    while let Some(round) = job.broadcast(Some(rounds.next_round()))? {
        transfers.issue(job, round.count)?;
        job.barrier()?;
        let start = host_time();
        transfers.run()?;
        let span = start..host_time();
        if round.is_warm_up {
            untimed = bytes_by_path();
        } else {
            seconds += (span.end - span.start).as_secs_f64();
        }
        let spans = job.gather(role.filter(|role| role.is_initiator).map(|role| (role.machine, span)))?;
        if job.rank() == 0 {
            let longest = longest_span(spans.into_iter().flatten().collect());
            rounds.record(round, longest, longest);
        }
    }
    let mut rails = Vec::new();
    for (path, untimed) in end.iter().flat_map(|end| end.peer.paths()).zip(untimed) {
        let (bytes, has_failed) = (path.bytes - untimed, path.failures > 0 || !path.is_up);
        rails.extend(path.ports.map(|it| RailReport {
            ports: it.into(),
            bytes,
            has_failed,
            error: path.error,
        }));
    }
    let mut fault = None;
    if case.verify {
        transfers.issue(job, 1)?;
        fault = verify(job, &mut transfers)?.into_iter().flatten().next();
    }
    // An engine that leaves fails its peer's calls.
    job.barrier()?;
    let adapters = adapters.iter().map(|adapter| AdapterInfo::new(adapter, &local.flags.sysfs)).collect();
    Ok(Report { estimate: rounds.estimate(), seconds, adapters, rails, fault })
}

/// The time from the first start to the last end, on the machine where that is longest.
fn longest_span(mut spans: Vec<(usize, std::ops::Range<Duration>)>) -> f64 {
    spans.sort_by_key(|(machine, span)| (*machine, span.start));
    let of_machine = |spans: &[(usize, std::ops::Range<Duration>)]| {
        spans.iter().map(|(_, span)| span.end - spans[0].1.start).max()
    };
    spans
        .chunk_by(|one, other| one.0 == other.0)
        .filter_map(of_machine)
        .max()
        .unwrap_or_default()
        .as_secs_f64()
}

/// Where each page lies, in the order of the transfer.
fn offsets(case: &Case, seed: u64) -> Vec<usize> {
    let mut offsets = Vec::from_iter((0..case.pages).map(|page| page * case.stride()));
    fastrand::Rng::with_seed(seed).shuffle(&mut offsets);
    offsets
}

impl End {
    fn connect(job: &mut Job, case: &Case, role: &Role, options: &EngineOptions) -> Result<Self> {
        let engine = Engine::new(options)?;
        let (len, memory) =
            (case.pages * case.stride(), case.mem[usize::from(!role.is_initiator)].memory(role.gpu));
        let region = engine.allocate(len, memory, Access::Writable)?;
        // SAFETY: the region outlives the window, and gives out no references.
        let window = unsafe { Shm::new().unshared().register(region.as_ptr(), len, memory)? };
        let seed = Payload::random_seed();
        let pages = region.ranges(offsets(case, seed).into_iter().map(|start| start..start + case.bytes))?;
        if role.is_initiator == (case.op == Op::Write) {
            Payload { seed, len: case.bytes }.fill(&window, job.watch())?;
        } else {
            payload::wipe(&window, job.watch())?;
        }

        let address = engine.listen((job.ip_address(), 0))?;
        let theirs = job.swap(role.peer, Some(Introduction { address, seed }))?.expect("it is in a pair too");
        // A rank on the host of rank 0 may know only its loopback address, which a rank elsewhere cannot reach.
        let dials = match [address, theirs.address].map(|address| address.ip().is_loopback()) {
            [ours, theirs] if ours != theirs => ours,
            _ => role.is_initiator,
        };
        let peer = if dials { engine.connect(theirs.address)? } else { accept(&engine, job.watch())? };
        Ok(Self {
            case: *case,
            role: *role,
            window,
            _region: region,
            pages,
            seed,
            peer_seed: theirs.seed,
            peer,
            engine,
        })
    }

    fn receives_pages(&self) -> bool {
        self.role.is_initiator == (self.case.op == Op::Read)
    }

    fn find_fault(&self, watch: &Watch) -> Result<Option<String>> {
        let payload = Payload { seed: self.peer_seed, len: self.case.bytes };
        let places = offsets(&self.case, self.seed).into_iter().zip(offsets(&self.case, self.peer_seed));
        for (page, (ours, theirs)) in places.enumerate() {
            if let Some(mismatch) = payload.compare(&self.window, ours, theirs, watch)? {
                return Ok(Some(format!("in page {page}, {mismatch}")));
            }
        }
        Ok(None)
    }
}

/// The rank that dials fails the job if it cannot connect.
fn accept(engine: &Engine, watch: &Watch) -> Result<Peer> {
    loop {
        watch.check()?;
        if let Some(peer) = engine.accept(CHECK_INTERVAL) {
            return Ok(peer);
        }
    }
}

/// The engine has its own timeout, so this only has to notice that the job has failed.
fn wait(transfer: &Transfer, watch: &Watch) -> Result<()> {
    loop {
        report_progress(watch)?;
        if let Some(outcome) = transfer.wait_timeout(CHECK_INTERVAL) {
            return outcome;
        }
    }
}

/// The transfers of one round. An initiator has their tickets, and a target has issued them.
struct Transfers<'a> {
    end: Option<&'a End>,
    watch: Watch,
    tickets: Vec<Ticket>,
    issued: Vec<Transfer>,
}

impl Transfers<'_> {
    /// Collective: has each target send its initiator `count` tickets.
    fn issue(&mut self, job: &mut Job, count: u64) -> Result<()> {
        let mut tickets = Vec::new();
        if let Some(End { case, peer, pages, .. }) = self.end.filter(|end| !end.role.is_initiator) {
            let issue = |_| if case.op == Op::Read { peer.offer(pages) } else { peer.expect(pages) };
            (tickets, self.issued) = (0..count).map(issue).collect::<Result<_>>()?;
        }
        self.tickets = job.swap(self.end.map_or(job.rank(), |end| end.role.peer), tickets)?;
        Ok(())
    }

    /// Runs them one at a time.
    fn run(&mut self) -> Result<()> {
        let watch = &self.watch;
        let Some(End { case, engine, pages, .. }) = self.end else { return Ok(()) };
        for ticket in self.tickets.drain(..) {
            let start = if case.op == Op::Read { Engine::read } else { Engine::write };
            wait(&start(engine, &ticket, pages)?, watch)?;
        }
        // The last to end is waited for first, so that a target sleeps through the round.
        self.issued.drain(..).rev().try_for_each(|transfer| wait(&transfer, watch))
    }
}

impl Verify for Transfers<'_> {
    fn find_faults(&mut self, _: &mut Job) -> Result<Vec<Option<String>>> {
        self.end.iter().filter(|end| end.receives_pages()).map(|end| end.find_fault(&self.watch)).collect()
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        self.end
            .iter()
            .filter(|end| end.receives_pages())
            .try_for_each(|end| payload::wipe(&end.window, watch))
    }

    fn send_again(&mut self) -> Result<()> {
        self.run()
    }
}
