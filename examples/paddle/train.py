"""Fit a linear model to generated data, with Paddle's DataParallel.

Nothing here is particular to Drawbar. `paddle.distributed.launch` finds its peers through
PADDLE_MASTER and PADDLE_NNODES, which the job sets, and starts this file.
"""

import hashlib

import numpy as np
import paddle
import paddle.distributed as dist

FEATURES = 8
STEPS = 40


def batch(step, rank):
    """Each rank gets its own data."""
    inputs = np.random.default_rng([step, rank]).normal(size=(128, FEATURES))
    targets = inputs @ np.linspace(-1, 1, FEATURES).reshape(-1, 1)
    return paddle.to_tensor(inputs, "float32"), paddle.to_tensor(targets, "float32")


def main():
    dist.init_parallel_env()
    rank = dist.get_rank()
    paddle.seed(0)
    model = paddle.DataParallel(paddle.nn.Linear(FEATURES, 1))
    optimizer = paddle.optimizer.SGD(0.05, model.parameters())

    for step in range(1, STEPS + 1):
        inputs, targets = batch(step, rank)
        loss = paddle.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {float(loss):.4f}", flush=True)

    weights = b"".join(parameter.numpy().tobytes() for parameter in model.parameters())
    print(f"rank {rank} weights {hashlib.sha256(weights).hexdigest()[:12]}", flush=True)
    dist.barrier()


if __name__ == "__main__":
    main()
