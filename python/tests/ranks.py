"""What each rank does in the tests of the collectives."""

import asyncio
import os
import sys

import numpy
import pytest
import railgauge
import torch


def every_call(world, array):
    rank, size = world.rank, world.size
    for op, expected in [("sum", size * (size + 1) / 2), ("avg", (size + 1) / 2), ("min", 1), ("max", size)]:
        values = array([rank + 1.0] * 70_000)
        world.allreduce(values, op)
        assert (values == expected).all(), op
    values = array([rank + 1.0])
    world.reduce(values, "max", root=0)
    assert values[0] == (size if rank == 0 else rank + 1)
    world.broadcast(values, root=0)
    assert values[0] == size

    blocks = array([0.0] * size)
    world.allgather(array([rank]), blocks)
    assert blocks.tolist() == list(range(size))
    world.reduce_scatter(blocks, values)
    assert values[0] == rank * size
    world.gather(values, blocks if rank == 1 else None, root=1)
    assert rank != 1 or blocks.tolist() == [it * size for it in range(size)]
    world.alltoall(array([10 * rank + it for it in range(size)]), blocks)
    assert blocks.tolist() == [10 * it + rank for it in range(size)]
    tokens = array([0.0] * (size * rank))
    world.alltoallv(array([rank] * sum(range(size))), list(range(size)), tokens, [rank] * size)
    assert tokens.tolist() == [it for it in range(size) for _ in range(rank)]

    receiving = world.receive(values, (rank - 1) % size, async_op=True)
    world.send(array([rank]), (rank + 1) % size)
    receiving.wait()
    assert values[0] == (rank - 1) % size


def calls():
    with railgauge.Communicator(timeout=120) as world:
        every_call(world, lambda values: numpy.array(values, numpy.float64))
        every_call(world, lambda values: torch.tensor(values, dtype=torch.bfloat16))
        for dtype in [torch.int32, torch.int64, torch.float16, torch.float32]:
            loss = torch.tensor(world.rank, dtype=dtype)
            world.allreduce(loss, "max")
            assert loss == world.size - 1

        # A scalar is read-only, and an array with no dimensions is not.
        counts, total = numpy.zeros(world.size, numpy.int64), numpy.array(1.0)
        world.allgather(numpy.int64(world.rank), counts)
        world.allreduce(total)
        assert counts.tolist() == list(range(world.size)) and total == world.size
        with pytest.raises(railgauge.InvalidInputError, match="read-only"):
            world.allreduce(counts.mean())

        # Nothing but the call keeps the first array alive.
        world.allreduce(numpy.ones(1 << 20), async_op=True)
        gradients = [torch.full((1000 + layer,), 1.0) for layer in range(20)]

        async def step():
            await asyncio.gather(*(world.allreduce(gradient, async_op=True) for gradient in gradients))

        asyncio.run(step())
        assert all((gradient == world.size).all() for gradient in gradients)

        group = world.split(None if world.rank == 0 else 7, key=-world.rank)
        assert (group is None) == (world.rank == 0)
        if group is not None:
            with group:
                members = numpy.zeros(group.size, numpy.int64)
                group.allgather(numpy.array([world.rank]), members)
                assert members.tolist() == list(range(world.size - 1, 0, -1))
        work = world.split(0).allreduce(total, async_op=True)
        work.wait()
        assert total == world.size**2
        world.barrier()
        print("done", flush=True)


def death():
    world = railgauge.Communicator(timeout=120)
    with pytest.raises(railgauge.PeerLostError, match="rank 1") as raised:
        world.barrier()
        if world.rank == 1:
            os._exit(0)
        world.allreduce(numpy.ones(4))
    print("lost", raised.value.rank, flush=True)


if __name__ == "__main__":
    {"calls": calls, "death": death}[sys.argv[1]]()
