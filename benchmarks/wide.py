"""Times the features through each way into an agent, at a usual size and at ten times that, as Markdown tables.

    python benchmarks/wide.py [REGEX]      only the rows that match, such as 'image.*HTTP'

Figures are CPU time; a cluster's is that of the caller and its one shard. A row that names a `greenroom` command is a
whole process; any other `command line` row is one line piped into a chat that has started. Growth is the large figure
over the usual one, so 10 is linear, and less means that fixed costs count. It exits 1 if a row fails, or grows more
than twice as fast as its input, which leaves room for noise and caches.

A summary follows the rows. It has the large size only, and the slower of plain and async callables.
"""

import argparse
import gc
import itertools
import logging
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from timing import Timer, temporary_store
from wide_cases.calls import CALLERS, CALLS
from wide_cases.command_line import COMMANDS
from wide_cases.faces import FACES
from wide_cases.jobs import JOBS
from wide_cases.routes import REQUESTS, ROUTES, time_route
from wide_cases.runtimes import RUNTIMES, shared
from wide_cases.turns import STYLES, TURNS

TIMES = 5
TOLERANCE = 2


class Row(NamedTuple):
    title: str
    """What grows."""
    face: str
    style: str
    measure: Callable[[int], Timer]
    usual: int
    large: int

    @property
    def way(self):
        return f"{self.face}, {self.style}" if self.style else self.face


class Figures(NamedTuple):
    row: Row
    usual_ms: float
    large_ms: float

    @property
    def growth(self):
        return self.large_ms / self.usual_ms

    @property
    def outgrows(self):
        return self.growth > TOLERANCE * self.row.large / self.row.usual

    @property
    def marked_growth(self):
        return f"**{self.growth:.1f}**" if self.outgrows else f"{self.growth:.1f}"


def time_turn(case, face, style, size):
    with case(size, style) as (options, message):
        return face(options, message, TIMES)


def time_job(case, place, size):
    with place() as where:
        return case(where, size)


def rows():
    for title, (case, *sizes, faces) in TURNS.items():
        for face, style in itertools.product(faces, STYLES):
            yield Row(f"{title}, in a turn", face, style, partial(time_turn, case, FACES[face], STYLES[style]), *sizes)
    for title, (case, *sizes, faces) in CALLS.items():
        for face in faces:
            yield Row(title, face, "", partial(CALLERS[face], case, TIMES), *sizes)
    for title, (case, *sizes, runtimes) in JOBS.items():
        for runtime in runtimes:
            yield Row(title, runtime, "", partial(time_job, case, RUNTIMES[runtime]), *sizes)
    for (title, (case, *sizes)), (name, route) in itertools.product(REQUESTS.items(), ROUTES.items()):
        yield Row(f"{title}, on the {name} route", "HTTP", "", partial(time_route, case, route, TIMES), *sizes)
    for title, (case, *sizes) in COMMANDS.items():
        yield Row(title, "command line", "", partial(time_job, case, temporary_store), *sizes)


def measure(row):
    def milliseconds(size):
        gc.collect()  # An earlier row's garbage is not this row's cost.
        return row.measure(size).cpu * 1000

    row.measure(row.usual // 10)  # Imports and caches are not what is measured.
    return Figures(row, milliseconds(row.usual), milliseconds(row.large))


def print_line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(words, numbers):
    print_line(*words, *numbers)
    print_line(*["---"] * len(words), *["--:"] * len(numbers))


def short(ms):
    return f"{ms:,.{0 if ms >= 10 else 1 if ms >= 1 else 2}f}"


def print_summary(results):
    faces = [face for face in FACES if any(each.row.face == face for each in results)]
    print("\nMilliseconds of CPU at the large size:\n")
    print_head(["Input"], [*faces, "Worst growth"])
    for title in dict.fromkeys(each.row.title for each in results):
        same = [each for each in results if each.row.title == title]
        slowest = {each.row.face: short(each.large_ms) for each in sorted(same, key=lambda each: each.large_ms)}
        worst = max(same, key=lambda each: each.growth)
        print_line(f"{worst.row.large:,} {title}", *(slowest.get(face, "") for face in faces), worst.marked_growth)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="", metavar="REGEX", type=re.compile)
    only = parser.parse_args().only
    chosen = [row for row in rows() if only.search(f"{row.title} {row.way}")]
    logging.getLogger("greenroom").setLevel(logging.ERROR)  # Some rows close a runtime in the middle of its turns.
    results = []
    print_head(["Input", "Through"], ["Usual", "ms", "Large", "ms", "Growth"])
    with shared:
        # The cluster comes last, so that Ray's threads and its shard are in no other row's time.
        for row in sorted(chosen, key=lambda row: row.face.startswith("cluster")):
            try:
                results.append(figures := measure(row))
            except Exception:
                print(f"{row.title} ({row.way}) failed:", traceback.format_exc(), file=sys.stderr)
                continue
            sizes = f"{row.usual:,}", f"{figures.usual_ms:,.2f}", f"{row.large:,}", f"{figures.large_ms:,.2f}"
            print_line(row.title, row.way, *sizes, figures.marked_growth)
    print_summary(results)
    failed, too_fast = len(chosen) - len(results), sum(each.outgrows for each in results)
    if failed or too_fast:
        sys.exit(f"\n{failed} row(s) failed, and {too_fast} grew faster than the input.")


if __name__ == "__main__":
    main()
