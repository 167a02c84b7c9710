"""Times the features through each way into an agent, at a usual size and at ten times that, as a Markdown table.

    python benchmarks/wide.py [REGEX]      only the rows that match, such as 'image.*HTTP'

Figures are CPU time. Growth is the large figure over the usual one, so 10 is linear, and less means that fixed costs
count. It exits 1 if a row grows more than twice as fast as its input, which leaves room for noise and caches.
"""

import argparse
import gc
import itertools
import re
import sys
from functools import partial

from timing import temporary_store
from wide_cases.command_line import COMMANDS
from wide_cases.faces import FACES
from wide_cases.jobs import JOBS
from wide_cases.turns import STYLES, TURNS

import greenroom

TURNS_EACH = 7
TOLERANCE = 2


def time_turn(case, face, style, size):
    with case(size, style) as (options, message):
        return face(options, message, TURNS_EACH)


def time_job(case, on_disk, size):
    with temporary_store() as store, greenroom.Runtime(store if on_disk else None) as rt:
        return case(rt, size)


def time_command(case, size):
    with temporary_store() as store:
        return case(store, size)


def rows():
    """What grows, how it is reached, a function from a size to a timer, and the two sizes."""
    for (title, (case, *sizes)), face, style in itertools.product(TURNS.items(), FACES, STYLES):
        yield f"{title}, in a turn", f"{face}, {style}", partial(time_turn, case, FACES[face], STYLES[style]), *sizes
    for (title, (case, *sizes)), store in itertools.product(JOBS.items(), ("memory", "SQLite")):
        yield title, f"blocking, {store}", partial(time_job, case, store == "SQLite"), *sizes
    for title, (case, *sizes) in COMMANDS.items():
        yield title, "command line", partial(time_command, case), *sizes


def milliseconds(measure, size):
    gc.collect()  # An earlier row's garbage is not this row's cost.
    return measure(size).cpu * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="", metavar="REGEX", type=re.compile)
    only, too_fast = parser.parse_args().only, 0
    print("| Input | Through | Usual | ms | Large | ms | Growth |\n|---|---|--:|--:|--:|--:|--:|")
    for title, way, measure, usual, large in rows():
        if not only.search(f"{title} {way}"):
            continue
        measure(usual // 10)  # Imports and caches are not what is measured.
        low, high = milliseconds(measure, usual), milliseconds(measure, large)
        outgrows = high / low > TOLERANCE * large / usual
        too_fast += outgrows
        growth = f"**{high / low:.1f}**" if outgrows else f"{high / low:.1f}"
        print(f"| {title} | {way} | {usual:,} | {low:,.2f} | {large:,} | {high:,.2f} | {growth} |", flush=True)
    sys.exit(f"\n{too_fast} row(s) grew faster than the input." if too_fast else 0)


if __name__ == "__main__":
    main()
