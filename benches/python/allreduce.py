"""Times allreduce of CPU tensors beside Gloo's, in the same processes. Prints a page of results.

torchrun --standalone --nproc-per-node 2 benches/python/allreduce.py
"""

import statistics
import time
from collections.abc import Callable

import railgauge
import torch
import torch.distributed as gloo
from common import ROUNDS, machine, table

SIZES = [4, 1 << 10, 32 << 10, 1 << 20, 16 << 20]
WARM_UP_CALLS = 3


def seconds(world: railgauge.Communicator, is_ours: bool, nbytes: int) -> tuple[float, float]:
    """The mean call and the fastest, each a mean over the ranks. The input is rewritten, and the result is checked."""
    # Each library has its own barrier, so that the other's threads are asleep.
    barrier: Callable[[], object] = world.barrier if is_ours else gloo.barrier
    allreduce: Callable[[torch.Tensor], object] = world.allreduce if is_ours else gloo.all_reduce
    tensor, times = torch.empty(nbytes // 4), []
    for _ in range(WARM_UP_CALLS + min(200, (256 << 20) // nbytes)):
        tensor.fill_(world.rank + 1)
        barrier()
        start = time.perf_counter()
        allreduce(tensor)
        times.append(time.perf_counter() - start)
    assert (tensor == world.size * (world.size + 1) // 2).all()
    calls = torch.tensor(times[WARM_UP_CALLS:], dtype=torch.float64)
    world.allreduce(calls, "avg")
    return float(calls.mean()), float(calls.min())


def row(world: railgauge.Communicator, nbytes: int) -> list[str]:
    rounds = [seconds(world, True, nbytes) + seconds(world, False, nbytes) for _ in range(ROUNDS)]
    our_mean, our_fastest, their_mean, their_fastest = (1e6 * statistics.median(column) for column in zip(*rounds))
    cells = [str(nbytes)]
    for ours, theirs in [(our_mean, their_mean), (our_fastest, their_fastest)]:
        cells += [f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}"]
    return cells


with railgauge.Communicator() as communicator:
    gloo.init_process_group("gloo")
    rows = [row(communicator, nbytes) for nbytes in SIZES]
    if communicator.rank == 0:
        print(f"{communicator.size} ranks on {machine()}, with PyTorch {torch.__version__}.\n")
        print(table(["Bytes", "Our mean, µs", "Gloo's", "Ratio", "Our fastest call, µs", "Gloo's", "Ratio"], rows))
    gloo.destroy_process_group()
