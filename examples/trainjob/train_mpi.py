"""Fit a linear model. Each rank has its own data, and an all-reduce averages their gradients."""

import hashlib
import socket

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
inputs = np.random.default_rng(world.rank).normal(size=(128, 8))
targets, weights = inputs @ np.linspace(-1, 1, 8), np.zeros(8)
lines = [f"runs on {socket.gethostname()}"]

for step in range(1, 41):
    errors = inputs @ weights - targets
    gradient = 2 * inputs.T @ errors / len(errors)
    world.Allreduce(MPI.IN_PLACE, gradient)
    weights -= 0.05 * gradient / world.size
    if step == 1 or step % 10 == 0:
        lines.append(f"step {step} loss {np.mean(errors**2):.4f}")

lines.append(f"weights {hashlib.sha256(weights.round(8).tobytes()).hexdigest()[:12]}")
for rank, theirs in enumerate(world.gather(lines) or ()):
    print("\n".join(f"rank {rank} {line}" for line in theirs))
