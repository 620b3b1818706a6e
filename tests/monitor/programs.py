"""Programs in real frameworks that hang, or only seem to."""

# For frameworks that are judged by their stacks alone. Rank 1 stops at step 20.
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
TRAINER = """
import time, torch
from transformers import Trainer, TrainerCallback, TrainingArguments
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        time.sleep(0.1)
        return {"loss": super().forward(x).pow(2).mean()}
class Evaluate(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        if state.global_step == 20 and state.is_world_process_zero:
            trainer.evaluate(samples[:32])
samples = [{"x": torch.ones(4), "labels": torch.ones(1)}] * 4000
args = TrainingArguments("out", use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True)
trainer = Trainer(Model(4, 1), args, train_dataset=samples, callbacks=[Evaluate()])
trainer.train()
"""
LIGHTNING = """
import time, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, step):
        time.sleep(0.1)
        if step == 20 and self.global_rank == 0:
            self.trainer.save_checkpoint("last.ckpt")
        return self.layer(batch).pow(2).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, enable_progress_bar=False
)
trainer.fit(Model(), torch.utils.data.DataLoader([torch.ones(4)] * 4000))
"""
# Each of its three waits is longer than a hang may last at that point.
SLOW_START = """
import http.server, threading, time, urllib.request
import torch, torch.distributed as dist
import models
class Trickle(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        for _ in range(280):
            self.wfile.write(bytes(4096))
            time.sleep(0.25)
dist.init_process_group("gloo")
rank = dist.get_rank()
if rank == 0:
    server = http.server.HTTPServer(("127.0.0.1", 0), Trickle)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    urllib.request.urlretrieve(f"http://127.0.0.1:{server.server_port}", "data.bin")
dist.barrier()
for _ in range(30):
    time.sleep(0.1)
    dist.all_reduce(torch.zeros(4))
dist.destroy_process_group()
time.sleep(20 * (rank == 0))
"""
