"""More histories than the suite has time for: `python -m tests.simulation twins 100000`."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulation import history, in_place, lines, twins

SIMULATIONS = {
    "promises": lambda seed: history.play(seed).state,
    "twins": lambda seed: twins.play(seed).excuse or "alike",
    "promises-in-place": lambda seed: history.play(seed, of=in_place.InPlaceHistory).state,
    "twins-in-place": lambda seed: in_place.compare(seed)[0].ending,
    "lines": lambda seed: lines.play(seed) and "alike",
}

parser = argparse.ArgumentParser(prog="python -m tests.simulation")
parser.add_argument("simulation", choices=SIMULATIONS)
parser.add_argument("count", type=int)
parser.add_argument("first_seed", type=int, nargs="?", default=0)
args = parser.parse_args()

results = Counter()
for seed in range(args.first_seed, args.first_seed + args.count):
    try:
        results[SIMULATIONS[args.simulation](seed)] += 1
    except Exception as error:
        results["failed"] += 1
        where = traceback.extract_tb(error.__traceback__)[-1]
        print(f"seed {seed}: {type(error).__name__} at `{where.line}`", flush=True)
print(f"{args.count} histories from seed {args.first_seed}: {dict(results)}")
sys.exit("failed" in results)
