import numpy
import pytest
import railgauge
import torch

TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node"


def test_every_call_is_right_under_torchrun(run):
    assert run(f"{TORCHRUN} 3 python/tests/ranks.py calls").stdout.count("done") == 3


def test_every_call_is_right_between_nodes(run):
    cluster = "yardsticks/refmlx5/cluster --nodes 2 --gbit 1 --server dgx-h100 --isolated-rails --reorder"
    assert run(f"{cluster} srun -N2 -n3 python python/tests/ranks.py calls").stdout.count("done") == 3


def test_a_rank_that_dies_is_named(run):
    assert run(f"{TORCHRUN} 2 python/tests/ranks.py death").stdout == "lost 1\n"


def test_the_example_trains(run):
    assert run(f"{TORCHRUN} 2 python/examples/train.py").stdout == "weights: [[1.0, 1.0, 1.0, 1.0]]\n"


def test_tensors_on_a_gpu_are_used_in_place(run):
    assert run("refgpu yardsticks/refmlx5/run python python/tests/on_gpu.py").stdout == "done\n"


def test_a_mistake_has_no_effect_on_a_process_alone():
    values = numpy.ones(4, numpy.float32)
    with railgauge.Communicator() as world:
        for mistake, words in [
            (lambda: world.allreduce(values, "product"), "choose from sum"),
            (lambda: world.allreduce(numpy.ones(4, numpy.uint32)), "elements of this type"),
            (lambda: world.allreduce(numpy.ones(4, ">f4")), "byte order"),
            (lambda: world.allreduce(torch.ones(4, dtype=torch.complex64)), "elements of this type"),
            (lambda: world.allreduce(b"1234"), "read-only"),
            (lambda: world.allgather(values, numpy.ones(4, numpy.int32)), "different types"),
            (lambda: world.allgather(values[:2], values[1:3]), "overlap"),
            (lambda: world.allgather(values, numpy.ones(5, numpy.float32)), "has 20 bytes, and needs 16"),
            (lambda: world.broadcast(values, root=1), "the last rank is 0"),
        ]:
            with pytest.raises(railgauge.InvalidInputError, match=words):
                mistake()
        for array in [values, numpy.array(1.0), numpy.ones(0), torch.ones(0)]:
            assert world.allreduce(array, "avg").done() and (array == 1).all()
        assert (world.rank, world.size) == (0, 1)
    with pytest.raises(ValueError, match="closed"):
        world.barrier()
