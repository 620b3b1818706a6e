"""Fit a linear model to generated data, with DistributedDataParallel over gloo."""

import hashlib

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)  # each rank has its own data
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(1, 41):
    inputs = torch.randn(128, 8)
    loss = (model(inputs).squeeze() - inputs @ torch.linspace(-1, 1, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 1 or step % 10 == 0:
        print(f"rank {rank} step {step} loss {loss.item():.4f}")

weights = model.module.weight.detach().numpy()
print(f"rank {rank} weights {hashlib.sha256(weights.tobytes()).hexdigest()[:12]}")
dist.barrier()
dist.destroy_process_group()
