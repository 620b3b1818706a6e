"""`train.py` with a bug: in the first attempt, rank 1 deadlocks as it loads a batch."""

import os
import threading

import train

cache_lock = threading.Lock()
make_batch = train.batch


def load_batch(step, rank):
    with cache_lock:
        if (step, rank, os.environ["DRAWBAR_ATTEMPT"]) == (35, 1, "0"):
            cache_lock.acquire()  # it holds the lock already
        return make_batch(step, rank)


train.batch = load_batch
train.main()
