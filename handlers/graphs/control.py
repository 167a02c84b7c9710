"""What nodes and routes return to say where a graph goes next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

START = "__start__"
END = "__end__"


@dataclass(frozen=True, slots=True)
class Send:
    """Run `node` in the next step, on `arg` in place of the state. Each `Send` is a run of its own."""

    node: str
    arg: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    """A node's patch, and where to go next besides along the node's edges."""

    update: Mapping[str, Any] | None = None
    goto: str | Send | Sequence[str | Send] = ()
