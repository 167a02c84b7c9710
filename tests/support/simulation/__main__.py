"""A long run, from the folder `tests`: python -m support.simulation FIRST_SEED COUNT"""

import sys

from support.simulation.world import simulate

first, count = map(int, sys.argv[1:])
failed = 0
for seed in range(first, first + count):
    if faults := simulate(seed).faults:
        failed += 1
        print(f"seed {seed}: {faults[0]}", flush=True)
print(f"{count - failed} passed, {failed} failed")
sys.exit(bool(failed))
