import array
import asyncio
import gc
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref

import numpy
import pytest
import railgauge
import torch


def whole(region):
    return region.pages(region.nbytes, [0])


def test_the_example_moves_its_pages_over_two_adapters(run):
    assert run("yardsticks/refmlx5/run python python/examples/kv_cache.py").stdout == "2000 pages landed over 2 rails\n"


def test_pages_of_several_arrays_land_in_a_tensor_without_a_copy(ends):
    sender, receiver, peer = ends
    keys, values = numpy.arange(40, dtype=numpy.float32).reshape(10, 4), -torch.arange(8.0)
    cache = torch.zeros(6, 4, requires_grad=True)
    ticket, landing = peer.expect(receiver.register(cache, "writable").pages(16, torch.tensor([5, 0, 3])))
    pages = railgauge.Pages(
        [sender.register(keys).pages(16, numpy.array([9, 1])), sender.register(values).ranges([(8, 24)])]
    )
    assert pages.nbytes == 48 and not landing.done()
    sender.write(ticket, pages).wait()
    landing.wait()
    assert cache[[5, 0, 3]].tolist() == [keys[9].tolist(), keys[1].tolist(), values[2:6].tolist()]
    assert not cache[[1, 2, 4]].any() and not landing.cancel()


def test_read_only_memory_is_read_and_never_written(ends, tmp_path):
    sender, receiver, peer = ends
    (tmp_path / "weights").write_bytes(b"weights!")
    with open(tmp_path / "weights", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with pytest.raises(railgauge.InvalidInputError, match="read-only"):
        receiver.register(mapped, "writable")
    weights, copy = receiver.register(mapped, "Readable"), sender.allocate(8)
    ticket, offer = peer.offer(whole(weights))
    sender.read(ticket, whole(copy)).wait()
    offer.wait()
    assert bytes(copy) == b"weights!" and memoryview(weights).readonly and not memoryview(copy).readonly


def test_an_array_in_flight_stays_alive_and_in_place(ends):
    sender, receiver, peer = ends
    cache, growing = numpy.zeros(1 << 20, numpy.uint8), bytearray(b"\1" * (1 << 20))
    alive = weakref.ref(cache)
    ticket, landing = peer.expect(whole(receiver.register(cache, "writable")))
    del cache
    gc.collect()
    assert alive() is not None
    source = sender.register(growing)
    with pytest.raises(BufferError):
        growing.append(0)
    kept = alive()
    # Nothing keeps the writer's end, and it goes on all the same.
    sender.write(ticket, whole(source))
    landing.wait()
    assert kept.all()
    del kept
    landing.wait()
    assert alive() is None


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda engine: engine.register(numpy.zeros((4, 4))[:, 1]), ValueError, "try: `numpy.ascontiguousarray"),
        (lambda engine: engine.register(torch.zeros(4, 4).T), ValueError, "not contiguous"),
        (lambda engine: engine.register(numpy.array([None])), ValueError, "Python objects"),
        (lambda engine: engine.register(numpy.float64(0), "writable"), ValueError, "read-only"),
        (lambda engine: engine.register([1, 2]), TypeError, "not list"),
        (lambda engine: engine.register(b""), ValueError, "no bytes"),
        (lambda engine: engine.register(b"a", "rw"), ValueError, "local, readable or writable"),
        (lambda engine: engine.register(array.array("i", [1])).pages(4, [1]), ValueError, "page 1: the region has 1"),
        (lambda engine: engine.register(b"a").pages(1, [-1]), ValueError, "could not use -1 as a page"),
        (lambda engine: engine.register(b"a").pages(1, iter(int, 1)), ValueError, "more than 500000 pages"),
        (lambda engine: engine.write("hello", railgauge.Pages([])), ValueError, "could not read a ticket"),
        (lambda engine: engine.connect("nonsense"), ValueError, "HOST:PORT"),
        (lambda engine: engine.accept(0.01), TimeoutError, "for a peer to connect"),
        (lambda engine: engine.accept(-1), ValueError, "a timeout of -1"),
        (lambda engine: railgauge.Engine(secret=""), ValueError, "RAILGAUGE_SECRET"),
        (lambda engine: railgauge.Engine(secret="x").connect(engine.listen("127.0.0.1:0")), ConnectionError, "secret"),
        (lambda engine: engine.close() or engine.listen("127.0.0.1:0"), ValueError, "closed"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(mistake, kind, words):
    with railgauge.Engine() as engine, pytest.raises(kind, match=words) as raised:
        mistake(engine)
    assert isinstance(raised.value, railgauge.Error) or kind is TypeError
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_wait_releases_the_gil_and_ends_on_a_signal(ends):
    sender, receiver, peer = ends
    ticket, landing = peer.expect(whole(receiver.allocate(4, "writable")))
    with pytest.raises(railgauge.TimeoutError):
        landing.wait(0.01)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        landing.wait(60)
    signal.signal(signal.SIGINT, previous)
    threading.Timer(0.05, sender.write, [ticket, whole(sender.register(b"abcd"))]).start()
    landing.wait(60)


def test_asyncio_awaits_many_and_a_timeout_cancels(ends):
    sender, receiver, peer = ends
    bytes_ = numpy.random.default_rng(1).integers(1, 256, 3000, numpy.uint8)
    source, cache = sender.register(bytes_), receiver.allocate(3000, "writable")

    async def move(page):
        ticket, landing = peer.expect(cache.pages(1, [page]))
        await asyncio.gather(landing, landing, sender.write(ticket, source.pages(1, [page])))

    async def give_up():
        async def indirectly(landing):
            await landing

        # A deadline that has passed cancels the task before its first step.
        for wrap, timeout in [(lambda it: it, 0.01), (lambda it: it, 0), (indirectly, 0.01)]:
            ticket, landing = peer.expect(cache.pages(1, [0]))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(wrap(landing), timeout)
            assert landing.done()
            with pytest.raises(railgauge.CancelledError, match="does not expect"):
                await sender.write(ticket, source.pages(1, [1]))

    async def main():
        await asyncio.gather(*map(move, range(3000)))

    files = len(os.listdir("/proc/self/fd"))
    asyncio.run(main())
    asyncio.run(give_up())
    gc.collect()
    assert bytes(cache) == bytes_.tobytes() and len(os.listdir("/proc/self/fd")) <= files


def test_a_killed_peer_ends_what_is_awaited():
    with railgauge.Engine() as engine:
        script = f"import railgauge; peer = railgauge.Engine().connect({engine.listen('127.0.0.1:0')!r}); input()"
        with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
            peer = engine.accept(60)
            _, landing = peer.expect(whole(engine.allocate(4, "writable")))

            async def main():
                asyncio.get_running_loop().call_later(0.01, process.kill)
                await landing

            with pytest.raises(railgauge.PeerLostError, match="it ended"):
                asyncio.run(main())
            with pytest.raises(ConnectionError):
                peer.check()
