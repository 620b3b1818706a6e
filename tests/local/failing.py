"""A training program that fails in the way that its first argument names, in rank 1."""

import argparse
import ctypes
import http.server
import os
import signal
import threading
from pathlib import Path

import torch
import torch.distributed as dist


class Data(torch.utils.data.Dataset):
    def __init__(self, way):
        self.way = way

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.way == "loader-killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return {}["label"]


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path.split("/")[-1]))


def ask_hub(status):
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
    import huggingface_hub

    huggingface_hub.model_info(f"acme/{status}", token=False)


def train_with_trainer():
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16)
    rows = [{"input_ids": [1, 2, token], "labels": [1, 2, 3]} for token in (3, 4, 5, 99)]
    arguments = transformers.TrainingArguments("out", use_cpu=True, per_device_train_batch_size=1)
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, None, rows).train()


def train_with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    lightning.Trainer(max_steps=1).fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 5)))


def fail(way):
    if way.startswith("loader"):
        list(torch.utils.data.DataLoader(Data(way), num_workers=1))
    elif way == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif way == "segfault":
        ctypes.string_at(0)
    elif way == "full":
        with Path("/dev/full").open("wb") as checkpoint:
            torch.save(torch.ones(99_999), checkpoint)
    elif way == "memory":
        torch.ones(2**50)
    elif way == "gpu":
        torch.ones(1).cuda()
    elif way in ("401", "429"):
        ask_hub(way)
    elif way == "trainer":
        train_with_trainer()
    elif way == "lightning":
        train_with_lightning()
    raise ValueError("the shard has no labels")


def main(rank, way):
    print("warning: No module named 'flash_attn'; using eager attention")
    if rank is None:
        fail(way)
    dist.init_process_group("gloo", rank=rank, world_size=2)
    dist.barrier()
    if rank == 1:
        fail(way)
    dist.barrier()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("way")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--spawn", action="store_true")
    given = parser.parse_args()
    if given.spawn:
        torch.multiprocessing.spawn(main, (given.way,), nprocs=2)
    main(None if given.alone else int(os.environ["RANK"]), given.way)
