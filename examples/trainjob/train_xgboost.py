"""Grow one forest from rows that are divided between the nodes. Rank 0 runs the tracker."""

import hashlib
import os
import socket

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

rank, size = int(os.environ["DMLC_TASK_ID"]), int(os.environ["DMLC_NUM_WORKER"])
host = socket.gethostbyname(os.environ["DMLC_TRACKER_URI"])
port = int(os.environ["DMLC_TRACKER_PORT"])
if rank == 0:
    tracker = RabitTracker(n_workers=size, host_ip=host, port=port, sortby="task")
    tracker.start()

with xgboost.collective.CommunicatorContext(
    dmlc_tracker_uri=host, dmlc_tracker_port=port, dmlc_task_id=f"{rank:05}", dmlc_retry=8
):
    inputs = np.random.default_rng(rank).normal(size=(2000, 8))
    data, history = xgboost.DMatrix(inputs, inputs @ np.linspace(-1, 1, 8)), {}
    model = xgboost.train(
        {"max_depth": 4}, data, 40, evals=[(data, "own")], evals_result=history, verbose_eval=False
    )
    for step, loss in enumerate(history["own"]["rmse"], 1):
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {loss:.4f}")
    print(f"rank {rank} weights {hashlib.sha256(model.save_raw()).hexdigest()[:12]}")

if rank == 0:
    tracker.wait_for()
