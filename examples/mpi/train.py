"""Data-parallel logistic regression. Each rank has its own data, and all share one gradient."""

import hashlib
import os
import socket

import numpy as np
from mpi4py import MPI

FEATURES, SAMPLES, STEPS = 20, 512, 60

world = MPI.COMM_WORLD
truth = np.random.default_rng(0).normal(size=FEATURES)
inputs = np.random.default_rng(1 + world.rank).normal(size=(SAMPLES, FEATURES))
labels = inputs @ truth > 0

# Ranks start from different weights, so they end alike only if they really communicate.
weights = np.random.default_rng(100 + world.rank).normal(scale=0.01, size=FEATURES)
world.Bcast(weights, root=0)

for step in range(STEPS + 1):
    logits = inputs @ weights
    gradient = inputs.T @ (1 / (1 + np.exp(-logits)) - labels) / SAMPLES
    world.Allreduce(MPI.IN_PLACE, gradient)
    weights -= gradient / world.size
    if step % 20 == 0:
        loss = world.allreduce(np.mean(np.logaddexp(0, logits) - labels * logits)) / world.size
        if world.rank == 0:
            print(f"step {step} loss {loss:.4f}", flush=True)

host = os.environ.get("HOSTNAME") or socket.gethostname()
digest = hashlib.sha256(weights.round(8).tobytes()).hexdigest()[:12]
for rank, result in enumerate(world.gather(f"on {host} weights {digest}") or ()):
    print(f"rank {rank} {result}")
