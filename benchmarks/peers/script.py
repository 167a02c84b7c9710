"""What the fake model does, shared by the fake server and the in-process fakes.

A model name is a script: ``r5-c0-d0-t0`` means 5 tool rounds, 0 stream chunks,
0 ms between chunks, and no typed answer. Every in-process fake lets the loop run
once before it answers, as a real model's client does.
"""

import re
from functools import cache
from typing import NamedTuple

MESSAGE_BYTES = 200
CHUNK = "tok "
TOOL_ARGS_JSON = '{"a": 1, "b": 2}'


class Script(NamedTuple):
    rounds: int = 0
    chunks: int = 0
    delay_ms: int = 0
    typed: int = 0

    @property
    def name(self):
        return f"r{self.rounds}-c{self.chunks}-d{self.delay_ms}-t{self.typed}"


@cache
def parse(name):
    return Script(*map(int, re.fullmatch(r"r(\d+)-c(\d+)-d(\d+)-t(\d)", name).groups()))


def reply(seen):
    """The answer names how many messages the model saw, so dropped history shows."""
    return f"saw {seen} ".ljust(MESSAGE_BYTES, "x")


def answer(script, seen):
    return '{"total": 3}' if script.typed else reply(seen)


def wants_tool(script, seen):
    """Tool workloads start from an empty history: one user message, two more per round."""
    return seen < 1 + 2 * script.rounds
