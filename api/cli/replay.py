"""`greenroom replay`: a sample of a store's conversations, played against the code as it is."""

from __future__ import annotations

import argparse
import asyncio
import json
import math
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from greenroom.cli.inspect import table
from greenroom.cli.target import add_target_arguments, read_target
from greenroom.cli.terminal import as_line, as_text, standard_streams
from greenroom.handlers.checks import check_count
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.configuring import changed
from greenroom.protocol.errors import Error, UsageError
from greenroom.protocol.usage import ModelCall, Usage
from greenroom.replaying import Difference, play
from greenroom.runtime import Runtime

_PAGE = 1000
_BAR = 30


class _Row(NamedTuple):
    agent: str
    status: str
    turns: int = 0
    differences: tuple[Difference, ...] = ()
    note: str | None = None


class _Cap:
    """What all the replays may spend together. Each has an event loop of its own."""

    def __init__(self, dollars: float) -> None:
        self._most, self._lock = dollars, threading.Lock()
        self.spent = 0.0
        self.refusal: str | None = None

    async def allow(self) -> bool:
        if self.spent >= self._most:
            self.refusal = self.refusal or f"The replay stopped at --max-cost {self._most:g}."
        return self.refusal is None

    async def count(self, calls: list[ModelCall]) -> None:
        cost = await on_thread(lambda: Usage.of(calls).cost) if calls else 0
        if cost is None and self._most < math.inf:
            self.refusal = f"The price of {calls[-1].model or 'the model'} is not known. Give --max-cost inf to go on."
        with self._lock:
            self.spent += cost or 0


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add_target_arguments(parser)
    parser.add_argument("--prefix", default="", help="only conversations whose names start with this, such as support/")
    parser.add_argument("--sample", type=int, default=100, metavar="N", help="how many (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=8, metavar="N", help="how many at once (default: %(default)s)")
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--llm", metavar="MODEL", help="ask this model, in place of the recorded replies")
    model.add_argument("--live", action="store_true", help="ask the models that the agents are defined with")
    parser.add_argument("--max-cost", type=float, default=1, metavar="DOLLARS", help="in all (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def run(arguments: argparse.Namespace) -> int:
    check_count("--sample", arguments.sample, 1)
    check_count("--jobs", arguments.jobs, 1)
    if not arguments.max_cost >= 0:
        raise UsageError(f"--max-cost is a number of dollars; got {arguments.max_cost}")
    cap = _Cap(arguments.max_cost)
    with read_target(arguments) as runtime:
        names = _sample(runtime, arguments)
        if not names:
            raise UsageError("the store has no conversation of an agent or a kind that the target defines")
        rows = asyncio.run(_replay_all(runtime, names, arguments, cap))
    with standard_streams():
        if arguments.json:
            listed = [row._asdict() | {"differences": [each.to_dict() for each in row.differences]} for row in rows]
            print(json.dumps({"conversations": listed, "cost": cap.spent, "stopped": cap.refusal}))
        else:
            print("\n".join(_report(rows, cap)))
    return 0 if all(row.status == "same" for row in rows) else 1


def _sample(runtime: Runtime, arguments: argparse.Namespace) -> list[str]:
    names, after = list[str](), None
    while page := runtime.summaries(arguments.prefix, after, _PAGE):
        names += [each.name for each in page if runtime._registry.options_of(each.name) is not None]
        after = page[-1].name
    return sorted(random.Random(arguments.seed).sample(names, min(arguments.sample, len(names))))


async def _replay_all(runtime: Runtime, names: list[str], arguments: argparse.Namespace, cap: _Cap) -> list[_Row]:
    waiting, rows = iter(names), list[_Row]()

    async def work() -> None:
        for name in waiting:
            rows.append(_Row(name, "skipped") if cap.refusal else await _replay_one(runtime, name, arguments, cap))
            _show_progress(len(rows), len(names))

    await asyncio.gather(*(work() for _ in range(min(arguments.jobs, len(names)))))
    return sorted(rows, key=lambda row: row.agent)


async def _replay_one(runtime: Runtime, name: str, arguments: argparse.Namespace, cap: _Cap) -> _Row:
    options = runtime._registry.options_of(name)
    assert options is not None
    if arguments.llm is not None:
        options = changed(options, {"llm": arguments.llm})
    try:
        recording = await (await runtime.aio.get(name)).aio.record()
        result = await play(recording, options, arguments.live or arguments.llm is not None, None, cap)
    except Error as error:
        return _Row(name, "skipped") if cap.refusal else _Row(name, "failed", note=str(error))
    status = "same" if result.same else "differs"
    return _Row(name, status, len(result.turns), result.differences, " ".join(result.missing) or None)


def _show_progress(done: int, count: int) -> None:
    """On the real standard error, since the command's own spells out a carriage return."""
    if sys.__stderr__ is not None and sys.__stderr__.isatty():
        line = f"[{'#' * (_BAR * done // count):{_BAR}}] {done}/{count}"
        print(f"\r{line}" if done < count else f"\r{' ' * len(line)}\r", end="", file=sys.__stderr__, flush=True)


def _report(rows: list[_Row], cap: _Cap) -> Iterator[str]:
    """A difference that many conversations share, such as a changed prompt, is printed for the first."""
    shown = set[tuple[str, str]]()
    for row in rows:
        texts = {(each.summary, str(each).partition("\n")[2]): str(each) for each in row.differences}
        if new := [text for hallmark, text in texts.items() if hallmark not in shown] + [row.note] * bool(row.note):
            yield from (as_line(row.agent), *(as_text(str(text)) for text in new), "")
        shown.update(texts)
    cells = [
        (
            as_line(row.agent),
            str(row.turns),
            row.status,
            ", ".join(dict.fromkeys(each.kind for each in row.differences)),
        )
        for row in rows
    ]
    yield from table(("NAME", "TURNS", "RESULT", "IN"), cells)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in rows).items())
    yield as_line(f"{counts}. Spent ${cap.spent:.4f}. {cap.refusal or ''}".rstrip())
