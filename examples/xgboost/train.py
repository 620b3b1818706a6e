"""Grow one forest from generated data that is divided between the replicas.

Rank 0 starts XGBoost's tracker on MASTER_PORT, and every rank then joins through it.
"""

import hashlib
import os
import socket

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

FEATURES = 8


def rows(rank):
    """Each rank gets its own data."""
    inputs = np.random.default_rng(rank).normal(size=(2000, FEATURES))
    return xgboost.DMatrix(inputs, inputs @ np.linspace(-1, 1, FEATURES))


def train(rank):
    data, history = rows(rank), {}
    model = xgboost.train(
        {"max_depth": 4}, data, 40, evals=[(data, "own")], evals_result=history, verbose_eval=False
    )
    for step, loss in enumerate(history["own"]["rmse"], 1):
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {loss:.4f}")
    print(f"rank {rank} weights {hashlib.sha256(model.save_raw()).hexdigest()[:12]}")


def main():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    host, port = socket.gethostbyname(os.environ["MASTER_ADDR"]), int(os.environ["MASTER_PORT"])
    if rank == 0:
        tracker = RabitTracker(n_workers=size, host_ip=host, port=port, sortby="task")
        tracker.start()
    # The Master's container may be up well before its tracker is, so the others keep trying.
    with xgboost.collective.CommunicatorContext(
        dmlc_tracker_uri=host, dmlc_tracker_port=port, dmlc_task_id=f"{rank:05}", dmlc_retry=8
    ):
        train(rank)
    if rank == 0:
        tracker.wait_for()


if __name__ == "__main__":
    main()
