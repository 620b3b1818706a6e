"""Fit a linear model to generated data, with each batch sharded over all the processes.

JAX does not read the job's variables itself, so the program passes them on.
"""

import hashlib
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FEATURES = 8
STEPS = 40


def batch(step, rank):
    """Each process gets its own data."""
    inputs = np.random.default_rng([step, rank]).normal(size=(128, FEATURES))
    return inputs, inputs @ np.linspace(-1, 1, FEATURES)


@jax.jit
def train_step(weights, inputs, targets):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((inputs @ w - targets) ** 2))(weights)
    return weights - 0.05 * gradient, loss


def main():
    rank = int(os.environ["PROCESS_ID"])
    jax.distributed.initialize(
        coordinator_address=f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}",
        num_processes=int(os.environ["NUM_PROCESSES"]),
        process_id=rank,
    )
    by_row = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))

    weights = np.zeros(FEATURES)
    for step in range(1, STEPS + 1):
        data = [jax.make_array_from_process_local_data(by_row, part) for part in batch(step, rank)]
        weights, loss = train_step(weights, *data)
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {float(loss):.4f}")

    print(f"rank {rank} weights {hashlib.sha256(np.asarray(weights).tobytes()).hexdigest()[:12]}")
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
