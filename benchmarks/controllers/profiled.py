"""`python -m benchmarks.controllers.profiled FILE ARGS…` is `drawbar ARGS…` under cProfile.

Profiling begins on SIGUSR1, so that imports and the warm-up stay out of it.
"""

import cProfile
import runpy
import signal
import sys

if __name__ == "__main__":
    file, profile = sys.argv.pop(1), cProfile.Profile()
    signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
    try:
        runpy.run_module("drawbar", run_name="__main__")
    finally:
        profile.dump_stats(file)
