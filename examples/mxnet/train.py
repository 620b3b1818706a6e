"""Fit a linear model to generated data, through MXNet's parameter server.

Every role runs this file. In the scheduler and the servers, `import mxnet` reads DMLC_ROLE,
serves until the workers have finished, and exits. Only workers get past it.
"""

import argparse
import hashlib
import time

import mxnet as mx
import numpy as np

FEATURES = 8
BATCH_SIZE = 128


def batch(step, rank):
    """Each worker gets its own data."""
    inputs = np.random.default_rng([step, rank]).normal(size=(BATCH_SIZE, FEATURES))
    return mx.nd.array(inputs), mx.nd.array(inputs @ np.linspace(-1, 1, FEATURES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()

    store = mx.kv.create("dist_sync")
    model = mx.gluon.nn.Dense(1, in_units=FEATURES)
    model.initialize(mx.init.Zero())
    parameters = model.collect_params()
    trainer = mx.gluon.Trainer(parameters, "sgd", {"learning_rate": 0.05}, kvstore=store)
    squared_error = mx.gluon.loss.L2Loss()

    for step in range(1, args.steps + 1):
        inputs, targets = batch(step, store.rank)
        with mx.autograd.record():
            loss = squared_error(model(inputs), targets)
        loss.backward()
        trainer.step(BATCH_SIZE * store.num_workers)
        if step == 1 or step % 10 == 0:
            print(f"rank {store.rank} step {step} loss {loss.mean().asscalar():.4f}", flush=True)
        time.sleep(args.step_seconds)

    weights = b"".join(parameter.data().asnumpy().tobytes() for parameter in parameters.values())
    print(f"rank {store.rank} weights {hashlib.sha256(weights).hexdigest()[:12]}", flush=True)


if __name__ == "__main__":
    main()
