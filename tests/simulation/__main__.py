"""`python -m tests.simulation COUNT [FIRST_SEED]`: more histories than the suite has time for."""

import sys
import traceback
from collections import Counter

from tests.simulation.history import play

count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
endings = Counter()
for seed in range(first, first + count):
    try:
        endings[play(seed).state] += 1
    except Exception as error:
        endings["broke a promise"] += 1
        where = traceback.extract_tb(error.__traceback__)[-1]
        print(f"seed {seed}: {type(error).__name__} at `{where.line}`", flush=True)
print(f"{count} histories from seed {first}: {dict(endings)}")
sys.exit("broke a promise" in endings)
