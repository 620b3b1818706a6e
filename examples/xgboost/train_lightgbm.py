"""Grow one forest with LightGBM, from generated data that is divided between the replicas.

LightGBM has no tracker. Every rank needs the IP address and port of every other.
"""

import hashlib
import os
import socket
import time

import lightgbm
import numpy as np

FEATURES = 8


def resolve(name):
    """A Worker's name resolves only once its pod has an address."""
    for _ in range(300):
        try:
            return socket.gethostbyname(name)
        except socket.gaierror:
            time.sleep(1)
    return socket.gethostbyname(name)


def machines():
    """The address and port of each rank."""
    names = os.environ["WORKER_ADDRS"].split(",")
    # On one machine the Workers cannot share a port, so `drawbar run` lists one for each.
    listed = os.environ.get("DRAWBAR_WORKER_PORTS")
    ports = listed.split(",") if listed else [os.environ["WORKER_PORT"]] * len(names)
    master = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    return [(resolve(name), port) for name, port in (master, *zip(names, ports, strict=True))]


def main():
    rank, peers = int(os.environ["RANK"]), machines()
    parameters = {
        "objective": "l2",
        "learning_rate": 0.2,
        "verbosity": -1,
        "tree_learner": "data",
        "pre_partition": True,
        "machines": ",".join(map(":".join, peers)),
        "num_machines": len(peers),
        "local_listen_port": int(peers[rank][1]),
    }
    inputs = np.random.default_rng(rank).normal(size=(2000, FEATURES))
    data, history = lightgbm.Dataset(inputs, inputs @ np.linspace(-1, 1, FEATURES)), {}
    record = lightgbm.record_evaluation(history)
    model = lightgbm.train(parameters, data, 40, valid_sets=[data], callbacks=[record])

    for step, loss in enumerate(history["training"]["l2"], 1):
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {loss:.4f}")
    # The saved model also holds this rank's own port, so its predictions stand in for it.
    predictions = model.predict(np.eye(FEATURES))
    print(f"rank {rank} weights {hashlib.sha256(predictions.tobytes()).hexdigest()[:12]}")


if __name__ == "__main__":
    main()
