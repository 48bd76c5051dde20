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


def mean_seconds(world: railgauge.Communicator, is_ours: bool, nbytes: int) -> float:
    """The mean over the calls and the ranks. The input is rewritten before each call, and the result is checked."""
    # Each library has its own barrier, so that the other's threads are asleep.
    barrier: Callable[[], object] = world.barrier if is_ours else gloo.barrier
    allreduce: Callable[[torch.Tensor], object] = world.allreduce if is_ours else gloo.all_reduce
    tensor, total = torch.empty(nbytes // 4), 0.0
    calls = min(200, (256 << 20) // nbytes)
    for call in range(-3, calls):
        tensor.fill_(world.rank + 1)
        barrier()
        start = time.perf_counter()
        allreduce(tensor)
        total += (time.perf_counter() - start) * (call >= 0)
    assert (tensor == world.size * (world.size + 1) // 2).all()
    mean = torch.tensor(total / calls, dtype=torch.float64)
    world.allreduce(mean, "avg")
    return float(mean)


def row(world: railgauge.Communicator, nbytes: int) -> list[str]:
    rounds = [[mean_seconds(world, it, nbytes) for it in (True, False)] for _ in range(ROUNDS)]
    figures = [f"{1e6 * statistics.median(column):.0f}" for column in zip(*rounds)]
    return [str(nbytes), *figures, f"{statistics.median(theirs / ours for ours, theirs in rounds):.1f}"]


with railgauge.Communicator() as communicator:
    gloo.init_process_group("gloo")
    rows = [row(communicator, nbytes) for nbytes in SIZES]
    if communicator.rank == 0:
        print(f"{communicator.size} ranks on {machine()}, with PyTorch {torch.__version__}.\n")
        print(table(["Bytes", "Ours, µs", "Gloo, µs", "Times as fast"], rows))
    gloo.destroy_process_group()
