"""Programs for frameworks that are judged by their stacks alone. Rank 1 stops at step 20."""

_PAUSE = """
import os, sys, threading, time
def pause(rank, step):
    time.sleep(0.1)
    if rank == 1 and step == 20:
        print(f"fault at {time.time():.1f}", flush=True)
        threading.Event().wait()
"""
JAX = f"""{_PAUSE}
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
rank = int(os.environ["RANK"])
address = os.environ["MASTER_ADDR"] + ":" + os.environ["MASTER_PORT"]
jax.distributed.initialize(address, int(os.environ["WORLD_SIZE"]), rank)
rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
total = jax.jit(lambda batch: batch.sum())
for step in range(10**6):
    pause(rank, step)
    float(total(jax.make_array_from_process_local_data(rows, np.ones(4))))
"""
TENSORFLOW = f"""{_PAUSE}
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
learn = tf.function(lambda: strategy.run(lambda: weight.assign_add(1.0)))
for step in range(10**6):
    pause(strategy.cluster_resolver.task_id, step)
    learn()
"""
MXNET = f"""{_PAUSE}
import mxnet as mx
store = mx.kv.create("dist_sync")
value = mx.nd.ones(4)
store.init(1, value)
for step in range(10**6):
    pause(int(os.environ["WORKER"]), step)
    store.pushpull(1, value)
    value.wait_to_read()
"""
