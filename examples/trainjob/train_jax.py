"""Fit a linear model to generated data, with each batch sharded over all the processes."""

import hashlib
import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rank = int(os.environ["JAX_PROCESS_ID"])
jax.distributed.initialize(
    os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ["JAX_NUM_PROCESSES"]), rank
)
by_row = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
random, weights = np.random.default_rng(rank), np.zeros(8)


@jax.jit
def train_step(weights, inputs):
    targets = inputs @ np.linspace(-1, 1, 8)
    loss, gradient = jax.value_and_grad(lambda w: ((inputs @ w - targets) ** 2).mean())(weights)
    return weights - 0.05 * gradient, loss


for step in range(1, 41):
    inputs = jax.make_array_from_process_local_data(by_row, random.normal(size=(128, 8)))
    weights, loss = train_step(weights, inputs)
    if step == 1 or step % 10 == 0:
        print(f"rank {rank} step {step} loss {float(loss):.4f}")

print(f"rank {rank} weights {hashlib.sha256(np.asarray(weights).tobytes()).hexdigest()[:12]}")
jax.distributed.shutdown()
