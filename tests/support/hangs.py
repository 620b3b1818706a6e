"""A PyTorch program that goes wrong in the way that its argument names. Rank 1 is at fault.

It is one file, to be copied into a pod. It prints `fault at TIME` as the fault begins. Tests take
what the monitor must say from `expected`, which needs no PyTorch.
"""

import ctypes
import os
import random
import re
import signal
import sys
import threading
import time
from pathlib import Path

GOOD_STEPS = 20
_WAIT = r"Ranks? 0( and 2)? waits? in all_reduce #\d+ for rank 1 \(\S+( on \S+)?\), which "
_RANK_1 = r"[Rr]ank 1 \(\S+( on \S+)?\)"
# The reason, and the message. {name} is the line that is marked with that name.
CASES = {
    "lock": ("RankStuck", _WAIT + r"is at {lock} in load_batch\.$"),
    "loop": ("RankStuck", _WAIT + r"is at {loop} in load_batch\.$"),
    "heartbeat": ("RankStuck", _WAIT + r"is at {heartbeat} in load_batch\.$"),
    "read": ("RankStuck", _WAIT + r"is at {read} in load_batch\.$"),
    "gil": ("RankStuck", _WAIT + r"is at {gil} in load_batch, with the GIL held\.$"),
    "stopped": ("RankStuck", _WAIT + "is stopped"),
    "loader": ("RankStuck", _WAIT + "waits at .* DataLoader worker that is at {loader} in __get"),
    "raised": ("RankStuck", _WAIT + "raised KeyError: 'label' at {raised} .* has not exited"),
    "left": ("RankStuck", _WAIT + "has reached the end of the program, held up by a thread"),
    "exited": ("RankStuck", _WAIT + r"has exited\.$"),
    "chain": ("RankStuck", r"Rank 2 waits in broadcast .* rank 1 .*{lock}.* Rank 0 is held up"),
    "everyone": ("RankStuck", r"No rank makes progress\. Ranks 0.* at {lock}"),
    "operation": ("CollectiveMismatch", rf"in all_reduce #\d+ at .*, but {_RANK_1} is in barrier"),
    "size": ("CollectiveMismatch", rf"with Float\[4\] .*, but {_RANK_1} called it with Float\[0\]"),
    "absent": ("RendezvousStuck", _RANK_1 + " has not joined, and is at {absent} .* From ranks"),
    "world": ("RendezvousStuck", r"The world size is 4, but the job has \d ranks"),
    "name": ("RendezvousStuck", f"From {_RANK_1}, the name .* does not resolve"),
    "slow": ("SlowRank", rf"about \d+% of their time waiting for {_RANK_1}, .* at {{slow}} in"),
}


def expected(case):
    """The reason and a pattern for the message. `chain` needs three ranks, others two or three."""
    reason, pattern = CASES[case]
    for number, line in enumerate(Path(__file__).read_text().splitlines(), 1):
        if mark := re.search(r"  # at (\w+)$", line):
            pattern = pattern.replace(f"{{{mark[1]}}}", rf"\S*hangs\.py:{number}")
    return reason, pattern


def announce():
    print(f"fault at {time.time():.1f}", flush=True)


def wait_for_ever():
    threading.Event().wait()


def load_batch(fault):
    if fault in ("lock", "chain", "everyone"):
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()  # at lock
    elif fault == "loop":
        os.nice(5)
        while True: pass  # fmt: skip  # noqa: E701  # at loop
    elif fault == "heartbeat":
        while True:
            print("still here", flush=True) or time.sleep(0.5)  # at heartbeat
    elif fault == "read":
        os.read(os.pipe()[0], 1)  # at read
    elif fault == "gil":
        ctypes.PyDLL(None).sleep(3600)  # at gil
        sys.exit("the sleep was cut short")
    elif fault == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault in ("raised", "left"):
        threading.Thread(target=wait_for_ever).start()
        if fault == "left":
            sys.exit(0)
        raise KeyError("label")  # at raised
    elif fault == "exited":
        # The child keeps the connections open. With NCCL the others would not notice either.
        if not os.fork():
            time.sleep(120)
        os._exit(0)
    elif fault == "slow":
        time.sleep(0.3)  # at slow


class Samples:
    def __init__(self, is_faulty):
        self.is_faulty = is_faulty

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if self.is_faulty and index == GOOD_STEPS:
            threading.Event().wait()  # at loader
        return index


def join(case, rank):
    if case == "world":
        os.environ["WORLD_SIZE"] = "4"
    elif case == "name" and rank == 1:
        os.environ["MASTER_ADDR"] = "no..such..name"  # not even valid, so no server is asked
    elif case == "absent" and rank == 1:
        announce()
        time.sleep(3600)  # at absent
    dist.init_process_group("gloo")


def train(case):
    rank = int(os.environ["RANK"])
    join(case, rank)
    if case == "chain":
        first, second = dist.new_group([1, 2]), dist.new_group([0, 2])
    batches = range(10**6)
    if case == "loader":
        batches = torch.utils.data.DataLoader(Samples(rank == 1), num_workers=1)
    gradient = torch.zeros(4)
    for step, _ in enumerate(batches):
        time.sleep(0.1)
        is_faulty = step >= GOOD_STEPS and (rank == 1 or case == "everyone")
        if rank == 1 and step == GOOD_STEPS - (case == "loader"):
            announce()
        load_batch(case if is_faulty else "")
        if case == "chain":
            if rank in (1, 2):
                dist.broadcast(gradient, 1, first)
            if rank in (0, 2):
                dist.all_reduce(gradient, group=second)
        elif is_faulty and case == "operation":
            dist.barrier()
        elif is_faulty and case == "size" and step == GOOD_STEPS:
            dist.all_reduce(gradient[:0])  # with any other size, gloo aborts
        else:
            dist.all_reduce(gradient)


def save_checkpoint(seconds):
    time.sleep(seconds)


def evaluate(model, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        model(torch.ones(8, 16))
        time.sleep(0.05)


def train_well(seconds):
    """Real DDP with uneven steps. Rank 0 saves every 100 steps, and evaluates every 150."""
    dist.init_process_group("gloo")
    rank, chance = dist.get_rank(), random.Random(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    end, step, is_over = time.monotonic() + seconds, 0, torch.zeros(1)
    while not is_over:
        step += 1
        time.sleep(chance.uniform(2, 4) if chance.random() < 0.01 else chance.uniform(0.02, 0.4))
        model(torch.ones(8, 16)).sum().backward()
        if rank == 0 and step % 100 == 0:
            print("checkpoint", flush=True)
            save_checkpoint(chance.uniform(12, 20))
        if rank == 0 and step % 150 == 0:
            print("evaluation", flush=True)
            evaluate(model.module, chance.uniform(15, 30))
        is_over[0] = time.monotonic() > end
        dist.broadcast(is_over, 0)
    dist.destroy_process_group()


if __name__ == "__main__":
    import torch
    import torch.distributed as dist

    train_well(float(sys.argv[2])) if sys.argv[1] == "healthy" else train(sys.argv[1])
