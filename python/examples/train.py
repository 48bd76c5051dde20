"""Fits a line with data-parallel SGD: `torchrun --nproc-per-node 2 train.py`."""

import railgauge
import torch

with railgauge.Communicator() as world:
    torch.manual_seed(world.rank)
    model = torch.nn.Linear(4, 1)
    for parameter in model.parameters():
        world.broadcast(parameter, root=0)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(100):
        inputs = torch.randn(32, 4)
        optimiser.zero_grad()
        loss = (model(inputs).squeeze() - inputs.sum(dim=1)).square().mean()
        torch.autograd.backward(loss)
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        for work in [world.allreduce(gradient, "avg", async_op=True) for gradient in gradients]:
            work.wait()
        optimiser.step()
    if world.rank == 0:
        print("weights:", model.weight.detach().round(decimals=2).tolist())
