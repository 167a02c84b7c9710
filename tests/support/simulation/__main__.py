"""A long run, from the folder `tests`: python -m support.simulation FIRST_SEED COUNT"""

import sys
from collections import Counter

from support.simulation.world import simulate

first, count = map(int, sys.argv[1:])
failed, struck = 0, Counter()
for seed in range(first, first + count):
    ledger = simulate(seed)
    struck.update(list(+ledger.struck))
    if ledger.faults:
        failed += 1
        print(f"seed {seed}: {ledger.faults[0]}", flush=True)
for event, seeds in sorted(struck.items()):
    print(f"{event}: in {seeds} seeds")
print(f"{count - failed} passed, {failed} failed")
sys.exit(bool(failed))
