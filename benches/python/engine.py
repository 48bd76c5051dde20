"""Times 2,000 scattered pages of 32 KiB between two processes on refmlx5, beside Mooncake. Prints a page of results.

pip install ./python numpy mooncake-transfer-engine-non-cuda && python benches/python/engine.py
"""

import importlib
import importlib.metadata
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy
import railgauge
from common import REPOSITORY, ROUNDS, machine, table

PAGES, PAGE = 2000, 32 << 10
WIRE_GBIT = 7.8
DOORBELLS = ["trap", "poll", "caller"]
# Mooncake's best of these is the one that counts.
MOONCAKE_SETTINGS = [{"MC_WORKERS_PER_CTX": "1"}, {"MC_WORKERS_PER_CTX": "1", "MC_NUM_QP_PER_EP": "1"}, {}]


def scattered() -> list[int]:
    return random.sample(range(2 * PAGES), PAGES)


def cache() -> Any:
    return numpy.ones(2 * PAGES * PAGE, numpy.uint8)


def open_mooncake(memory: Any) -> Any:
    engine = importlib.import_module("mooncake.engine").TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "mlx5_0,mlx5_1") == 0
    assert engine.register_memory(memory.ctypes.data, memory.nbytes) == 0
    return engine


def receive(tool: str, address: str) -> None:
    """Answers each line of its input with what the writer needs for one transfer."""
    memory = cache()
    if tool == "mooncake":
        port = (_mooncake := open_mooncake(memory)).get_rpc_port()
        for _ in sys.stdin:
            print(json.dumps([port, [memory.ctypes.data + page * PAGE for page in scattered()]]), flush=True)
        return
    engine = railgauge.Engine(secret="a benchmark", shared_memory=False)
    peer, region = engine.connect(address), engine.register(memory, "writable")
    for _ in sys.stdin:
        pages = scattered()
        start = time.perf_counter()
        ticket, landing = peer.expect(region.pages(PAGE, pages))
        print(json.dumps([ticket, time.perf_counter() - start]), flush=True)
        landing.wait()


def write(tool: str, count: int) -> None:
    """Prints the median seconds of a transfer: in the writer's call, and in the receiver's before it."""
    memory, address = cache(), ""
    transfer: Callable[[Any], tuple[float, float]]
    if tool == "mooncake":
        mooncake = open_mooncake(memory)

        def transfer(answer: Any) -> tuple[float, float]:
            sources, lengths = [memory.ctypes.data + page * PAGE for page in scattered()], [PAGE] * PAGES
            start = time.perf_counter()
            assert mooncake.batch_transfer_sync_write(f"127.0.0.1:{answer[0]}", sources, answer[1], lengths) == 0
            return time.perf_counter() - start, 0.0
    else:
        engine = railgauge.Engine(secret="a benchmark", shared_memory=False)
        address, region = engine.listen("127.0.0.1:0"), engine.register(memory)

        def transfer(answer: Any) -> tuple[float, float]:
            pages = scattered()
            start = time.perf_counter()
            engine.write(answer[0], region.pages(PAGE, pages)).wait()
            return time.perf_counter() - start, answer[1]

    command = [sys.executable, __file__, "receive", tool, address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as receiver:
        assert receiver.stdin and receiver.stdout
        times = []
        for _ in range(5 + count):
            receiver.stdin.write("\n")
            times.append(transfer(json.loads(receiver.stdout.readline())))
    print(json.dumps([statistics.median(column) for column in zip(*times[5:])]), flush=True)


def measure(yardstick: list[str], tool: str, count: int, settings: dict[str, str]) -> list[float]:
    """Runs in a network namespace of its own, since Mooncake listens on every interface."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, f"{REPOSITORY}/yardsticks/refmlx5/{yardstick[0]}", *yardstick[1:]]
    command += [sys.executable, __file__, "write", tool, str(count)]
    ended = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300, check=True)
    seconds: list[float] = json.loads(ended.stdout)
    return seconds


def host_time(doorbell: str) -> list[str]:
    discarding = {"REFMLX5_DOORBELL": doorbell, "REFMLX5_DISCARD": "1"}
    ours, expecting, theirs = [], [], []
    for _ in range(ROUNDS):
        seconds = measure(["run"], "railgauge", 100, discarding)
        ours.append(seconds[0])
        expecting.append(seconds[1])
        theirs.append(min(measure(["run"], "mooncake", 30, discarding | it)[0] for it in MOONCAKE_SETTINGS))
    ratio = statistics.median(our / their for our, their in zip(ours, theirs))
    figures = [f"{1e6 * statistics.median(column):.0f}" for column in (ours, expecting, theirs)]
    return [f"`{doorbell}`", *figures, f"{1e6 * min(theirs):.0f}", f"{ratio:.2f}"]


def on_wire(tool: str) -> list[str]:
    cluster = ["cluster", "--nodes", "1", "--gbit", str(WIRE_GBIT)]
    rounds = [measure(cluster, tool, 10, MOONCAKE_SETTINGS[0])[0] for _ in range(ROUNDS)]
    gbit_per_s = 8e-9 * PAGES * PAGE / statistics.median(rounds)
    return [tool, f"{gbit_per_s:.2f}", f"{100 * gbit_per_s / (2 * WIRE_GBIT):.1f}%"]


def main() -> None:
    version = importlib.metadata.version("mooncake-transfer-engine-non-cuda")
    print(f"`python benches/python/engine.py` on {machine()}, with Mooncake {version}.\n")
    header = ["Doorbells", "Our write, µs", "Our `expect`, µs", "Mooncake, µs", "Its best round", "Write over Mooncake"]
    print(table(header, [host_time(doorbell) for doorbell in DOORBELLS]), end="\n\n", flush=True)
    print(table(["Engine", "Gb/s", "Of both wires"], [on_wire("railgauge"), on_wire("mooncake")]))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif sys.argv[1] == "receive":
        receive(*sys.argv[2:])
    else:
        write(sys.argv[2], int(sys.argv[3]))
