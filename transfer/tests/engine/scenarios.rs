//! What an engine does when nothing fails, on any path.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use railgauge_transfer::ErrorKind::{Cancelled, InvalidInput, PeerLost};
use railgauge_transfer::Memory;
use railgauge_transfer::engine::*;

use crate::kit::*;

/// Regions of each origin, and a list of their pages with the place of each page's bytes.
struct Scattered {
    regions: Vec<Region>,
    places: Vec<(usize, std::ops::Range<usize>)>,
}

impl Scattered {
    fn new(engine: &Engine, page_len: usize, count: usize, seed: u64) -> Self {
        let len = count * page_len;
        let allocated = engine.allocate(len, Memory::Host, Access::Writable).unwrap();
        allocated.write(0, &pattern(len, seed)).unwrap();
        let regions = vec![
            allocated,
            engine.register(pattern(len, seed + 1), Access::Writable).unwrap(),
            engine.register(pattern(len, seed + 2).into_boxed_slice(), Access::Writable).unwrap(),
        ];
        let place = |page: usize| (page % 3, page / 3 * page_len..(page / 3 + 1) * page_len);
        Self { regions, places: shuffled(3 * count, seed).into_iter().take(count).map(place).collect() }
    }

    fn pages(&self) -> Pages {
        self.places
            .iter()
            .map(|(region, range)| self.regions[*region].ranges([range.clone()]).unwrap())
            .collect()
    }

    fn contents(&self) -> Vec<Vec<u8>> {
        self.regions.iter().map(contents).collect()
    }

    fn bytes(&self) -> Vec<u8> {
        let contents = self.contents();
        self.places.iter().flat_map(|(region, range)| &contents[*region][range.clone()]).copied().collect()
    }

    fn contents_with(&self, mut bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut contents = self.contents();
        for (region, range) in &self.places {
            contents[*region][range.clone()].copy_from_slice(bytes.split_off(..range.len()).unwrap());
        }
        contents
    }
}

pub fn scattered_pages_of_several_regions_land_exactly(path: Path) {
    let ends = Ends::new(path);
    let shapes = [((1, 3), (3, 1)), ((96, 2000), (64, 3000)), ((300_000, 4), (100_000, 12))];
    for (seed, ((from_len, from_count), (to_len, to_count))) in (0..).step_by(10).zip(shapes) {
        for is_read in [false, true] {
            let from = Scattered::new(&ends.sender, from_len, from_count, seed);
            let to = Scattered::new(&ends.receiver, to_len, to_count, seed + 5);
            let (source, expected) = (from.contents(), to.contents_with(&from.bytes()));
            let (at_source, at_target) = if is_read {
                let (ticket, offer) = ends.receiver_as_peer.offer(&from.pages()).unwrap();
                (offer, ends.receiver.read(&ticket, &to.pages()).unwrap())
            } else {
                let (ticket, landing) = ends.sender_as_peer.expect(&to.pages()).unwrap();
                (ends.sender.write(&ticket, &from.pages()).unwrap(), landing)
            };
            ended(&at_target).unwrap();
            assert!(to.contents() == expected && from.contents() == source, "seed {seed}");
            ended(&at_source).unwrap();
        }
    }
    let copied = ends.sender_as_peer.paths().iter().any(|it| it.ports.is_none() && it.bytes > 0);
    assert_eq!(copied, path == Path::InHost);
    ended(&ends.write(&Pages::default(), &Pages::default())).unwrap();
}

pub fn read_only_memory_is_a_source_and_never_a_target(path: Path) {
    // The linker puts this in pages that cannot be written.
    static WEIGHTS: [u8; 5000] = [9; 5000];
    let ends = Ends::new(path);
    assert_fails(ends.sender.register_read_only(&WEIGHTS[..], Access::Writable), InvalidInput, "read-only");
    let weights = ends.sender.register_read_only(&WEIGHTS[..], Access::Readable).unwrap();
    assert_fails(weights.write(0, b"x"), InvalidInput, "read-only");

    let copy = ends.receiver.register([0; 5000], Access::Local).unwrap();
    let (ticket, offer) = ends.receiver_as_peer.offer(&whole(&weights)).unwrap();
    ended(&ends.receiver.read(&ticket, &whole(&copy)).unwrap()).and(ended(&offer)).unwrap();
    assert_fails(ends.sender.read(&ticket, &whole(&weights)), InvalidInput, "read-only");
    assert_fails(ends.receiver_as_peer.expect(&whole(&weights)), InvalidInput, "may not write");
    assert_fails(ends.sender_as_peer.offer(&whole(&copy)), InvalidInput, "may not read");
    assert_eq!(copy.into_inner::<[u8; 5000]>().unwrap(), WEIGHTS);
}

pub fn mistakes_are_refused_and_leave_the_ticket_valid(path: Path) {
    let ends = Ends::new(path);
    let source = ends.sender.register(pattern(64, 1), Access::Local).unwrap();
    let cache = ends.receiver.register(vec![0; 64], Access::Writable).unwrap();
    assert_fails(source.pages(16, [4]), InvalidInput, "page 4: the region has 4 of 16 bytes");
    assert_fails(source.pages(2, [usize::MAX]), InvalidInput, "the region has 32");
    assert_fails(source.pages(0, [0]), InvalidInput, "no bytes");
    assert_fails(source.pages(1, std::iter::repeat(0)), InvalidInput, "more than 500000 pages");
    assert_fails(source.ranges(std::iter::once(60..65)), InvalidInput, "60..65 of 64");
    assert_fails(ends.sender.register(Vec::new(), Access::Local), InvalidInput, "no bytes");
    assert_fails(ends.sender_as_peer.expect(&whole(&source)), InvalidInput, "may not write");

    let (ticket, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    let text = ticket.to_string();
    assert_eq!(format!(" {text}\r\n").parse::<Ticket>().unwrap(), ticket);
    assert_fails(format!("{text}-1").parse::<Ticket>(), InvalidInput, "could not read a ticket");
    let short = source.pages(16, [0]).unwrap();
    assert_fails(ends.sender.write(&ticket, &short), InvalidInput, "write 16 bytes with a ticket for 64");
    assert_fails(ends.sender.read(&ticket, &whole(&source)), InvalidInput, "read with a ticket to write");
    assert_fails(ends.sender.write(&ticket, &whole(&cache)), InvalidInput, "another engine");
    assert_fails(ends.receiver.write(&ticket, &whole(&cache)), PeerLost, "not connected");
    let never_issued = text.replace("-1-64", "-99-64").parse().unwrap();
    assert_fails(ended(&ends.sender.write(&never_issued, &whole(&source)).unwrap()), Cancelled, "not expect");

    ended(&ends.sender.write(&ticket, &whole(&source)).unwrap()).and(ended(&landing)).unwrap();
    assert_eq!(contents(&cache), pattern(64, 1));

    let (ticket, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    let edited = ticket.to_string().replace("-2-64", "-2-16").parse().unwrap();
    assert_fails(ended(&ends.sender.write(&edited, &short).unwrap()), InvalidInput, "damaged");
    assert_fails(ended(&landing), InvalidInput, "damaged");
}

pub fn a_ticket_works_once_and_not_after_its_cancellation(path: Path) {
    let ends = Ends::new(path);
    let source = ends.sender.register(vec![1; 64], Access::Local).unwrap();
    let cache = ends.receiver.register(vec![0; 64], Access::Writable).unwrap();
    let write = |ticket| ended(&ends.sender.write(ticket, &whole(&source)).unwrap());
    let (cancelled, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    assert_fails(landing.cancel(), Cancelled, "the transfer was cancelled");
    let (dropped, _) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    let (used, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    write(&used).and(ended(&landing)).and(landing.cancel()).unwrap();
    cache.write(0, &[2; 64]).unwrap();
    for ticket in [&cancelled, &dropped, &used] {
        assert_fails(write(ticket), Cancelled, "does not expect this transfer");
    }
    assert_eq!(contents(&cache), [2; 64]);
}

pub fn many_threads_share_the_engines(path: Path) {
    let ends = &Ends::new(path);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                (0..25).for_each(|turn| ends.write_and_check(1 + 7 * turn, 4096, 100 * thread + turn as u64))
            });
        }
    });
}

pub fn a_future_needs_no_runtime(path: Path) {
    struct Signal(std::sync::mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let ends = Ends::new(path);
    let source = ends.sender.register(pattern(4 << 20, 5), Access::Local).unwrap();
    let cache = ends.receiver.register(vec![0; 4 << 20], Access::Writable).unwrap();
    let (ticket, mut landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    let (signal, woken) = std::sync::mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(signal)));
    let mut poll = || std::pin::Pin::new(&mut landing).poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending() && poll().is_pending());
    // Nothing waits at the writer's end, so its engine's thread has to do the work.
    let _writing = ends.sender.write(&ticket, &whole(&source)).unwrap();
    woken.recv_timeout(LONG).unwrap();
    assert!(matches!(poll(), Poll::Ready(Ok(()))) && woken.try_recv().is_err());
    assert!(contents(&cache) == pattern(4 << 20, 5));
}

pub fn a_task_that_is_woken_may_drop_other_transfers(path: Path) {
    struct Task(std::sync::Mutex<Vec<Transfer>>, std::sync::mpsc::Sender<()>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().clear();
            self.1.send(()).unwrap();
        }
    }
    let ends = Ends::new(path);
    let cache = ends.receiver.register(vec![0; 8], Access::Writable).unwrap();
    let (signal, woken) = std::sync::mpsc::channel();
    let task = Arc::new(Task(Default::default(), signal));
    for _ in 0..4 {
        let (_, mut landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
        assert!(
            std::pin::Pin::new(&mut landing)
                .poll(&mut Context::from_waker(&task.clone().into()))
                .is_pending()
        );
        task.0.lock().unwrap().push(landing);
    }
    // All four end at once.
    drop(ends.sender);
    (0..4).for_each(|_| woken.recv_timeout(LONG).unwrap());
}

pub fn memory_outlives_its_handles_while_in_flight(path: Path) {
    let ends = Ends::new(path);
    let bytes = Arc::<[u8]>::from(pattern(1 << 20, 6));
    let cache = ends.receiver.register(vec![0; 1 << 20], Access::Writable).unwrap();
    let (ticket, landing) = ends.sender_as_peer.expect(&whole(&cache)).unwrap();
    let cache = cache.into_inner::<Vec<u8>>().expect_err("a transfer uses it");
    let pages = whole(&ends.sender.register_read_only(bytes.clone(), Access::Local).unwrap());
    let writing = ends.sender.write(&ticket, &pages).unwrap();
    drop(pages);
    ended(&writing).and(ended(&landing)).unwrap();
    assert_eq!(Arc::strong_count(&bytes), 1);
    let cache = cache.into_inner::<Box<[u8]>>().expect_err("it is a vector");
    assert!(cache.into_inner::<Vec<u8>>().unwrap() == *bytes);
}

pub fn a_peer_that_leaves_fails_only_its_own_transfers(path: Path) {
    let ends = Ends::new(path);
    let address = ends.receiver.listen("127.0.0.1:0").unwrap();
    let cache = ends.receiver.register(vec![0; 64], Access::Writable).unwrap();
    let mut stranger = options(path);
    stranger.secret = "another".into();
    assert_fails(Engine::new(&stranger).unwrap().connect(address), PeerLost, "another secret");
    stranger.secret.clear();
    assert_fails(Engine::new(&stranger), InvalidInput, "without a secret");

    for drops_its_engine in [false, true] {
        let guest = Engine::new(&options(path)).unwrap();
        let host = guest.connect(address).unwrap();
        let peer = ends.receiver.accept(LONG).unwrap();
        let (_, landing) = peer.expect(&whole(&cache)).unwrap();
        let (_, own) = host.expect(&Pages::default()).unwrap();
        if drops_its_engine {
            drop(guest)
        } else {
            host.disconnect()
        }
        assert_eq!(ended(&own).unwrap_err().kind(), Cancelled);
        assert_fails(ended(&landing), PeerLost, "it left");
        assert_fails(peer.expect(&whole(&cache)), PeerLost, "it left");
        ends.write_and_check(3, 100, 7);
    }
    assert!(ends.receiver.accept(Duration::ZERO).is_none());
    drop(ends.receiver);
    assert_fails(ends.sender.connect(address), PeerLost, "refused");
}

pub fn an_idle_engine_does_not_wake(path: Path) {
    let peer = crate::peer_process::PeerProcess::start(path, LONG);
    let cache = peer.engine.register(vec![0; crate::peer_process::LEN], Access::Writable).unwrap();
    ended(&peer.have_written(&cache)).unwrap();
    let activity = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", peer.id())).unwrap();
        let read =
            |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file)).unwrap();
        let own = threads.map(Result::unwrap).filter(|thread| read(thread, "comm").starts_with("railgauge-"));
        // This holds the time on a CPU, and the number of turns on one.
        Vec::from_iter(own.map(|thread| read(&thread, "schedstat")))
    };
    let is_asleep = |_| {
        let before = activity();
        std::thread::sleep(Duration::from_millis(300));
        !before.is_empty() && before == activity()
    };
    assert!((0..5).any(is_asleep));
}
