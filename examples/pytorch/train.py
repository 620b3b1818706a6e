"""Fit a small network to generated data, with DistributedDataParallel over gloo.

Nothing here is particular to Drawbar. PyTorch finds its peers through MASTER_ADDR,
MASTER_PORT, RANK and WORLD_SIZE, which the job (or torchrun) sets.
"""

import argparse
import hashlib
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8


def batch(step, rank):
    """Each rank gets its own data, and the same again if it repeats a step."""
    generator = torch.Generator().manual_seed(step * 10_000 + rank)
    inputs = torch.randn(128, FEATURES, generator=generator)
    return inputs, inputs @ torch.linspace(-1, 1, FEATURES).unsqueeze(1)


def save(path, step, model, optimizer):
    """Write, then rename: a replica killed half-way leaves the last checkpoint whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, partial)
    partial.replace(path)


def resume(path, model, optimizer):
    """Return the last step saved. Rank 0 reads for all, so that all agree on it."""
    states = [torch.load(path) if dist.get_rank() == 0 and path.exists() else None]
    dist.broadcast_object_list(states)
    if (state := states[0]) is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    say(f"resumed after step {state['step']}")
    return state["step"]


def say(text):
    # One write for each line, because torchrun's processes share their output.
    print(f"rank {dist.get_rank()} {text}\n", end="", flush=True)


def train(steps, step_seconds, checkpoint):
    rank = dist.get_rank()
    say(f"joined a group of {dist.get_world_size()}")
    torch.manual_seed(0)
    model = DistributedDataParallel(
        nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)

    # DDP reorders gradients after its first pass, which changes how their sums round.
    # With that pass out of the way, a resumed run matches an undisturbed one bit for bit.
    model(torch.zeros(1, FEATURES)).sum().backward()

    done = resume(checkpoint, model, optimizer) if checkpoint else 0
    for step in range(done + 1, steps + 1):
        inputs, targets = batch(step, rank)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if checkpoint and rank == 0:
            save(checkpoint, step, model, optimizer)
        if step == 1 or step % 10 == 0:
            say(f"step {step} loss {loss.item():.4f}")
        time.sleep(step_seconds)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    say(f"weights {hashlib.sha256(weights.tobytes()).hexdigest()[:12]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="save and resume here")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    train(args.steps, args.step_seconds, args.checkpoint and args.checkpoint / "checkpoint.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
