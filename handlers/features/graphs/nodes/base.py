"""What every kind of node has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.graphs.control import Command
from greenroom.handlers.features.graphs.messages import MESSAGES
from greenroom.handlers.features.graphs.state import StateView, isolate
from greenroom.handlers.options import Options
from greenroom.protocol.data import Json, JsonObject, to_json, to_plain
from greenroom.protocol.errors import (
    Error,
    InvalidRequest,
    LimitExceeded,
    ModelError,
    RecoveryError,
    StoreError,
    UsageError,
)

NodeResult = tuple[list[JsonObject], Any]
"""A node's patches, as JSON data that nothing else holds, and where its `Command` leads."""


@dataclass(slots=True)
class Visit:
    """One run of a node."""

    walk: Any
    """The `Walk` that makes the visit. That runs nodes, so they cannot name it in return."""
    effect: Effect
    name: str
    """With the names of the subgraphs around it."""
    given: Json
    """The state, or a `Send`'s argument. It is shared, so a user's code gets only `view()`."""

    def view(self) -> Any:
        return StateView(self.given) if type(self.given) is dict else isolate(self.given)


class Node(ABC):
    goto: tuple[str, ...] | None = ()
    """The nodes that its `Command` may lead to, or `None` if it does not say."""
    subgraph: Any = None
    """The `Plan` that it runs, if it is a graph."""
    children: tuple[Options, ...] = ()
    """The options of the agents that it starts."""
    writes_messages = False
    """Whether it needs `add_messages` to be the reducer of `messages`."""
    passes: tuple[type[Error], ...] = (LimitExceeded, RecoveryError, StoreError)
    """The errors that end the turn as they are. Any other becomes a `NodeError`."""

    @abstractmethod
    async def run(self, visit: Visit) -> NodeResult: ...


def to_result(returned: object) -> NodeResult:
    """Check and copy what a node's function returned."""
    goto: Any = ()
    if isinstance(returned, Command):
        goto, returned = returned.goto, returned.update
    patch = to_plain(returned, "its patch")
    if patch is not None and type(patch) is not dict:
        hint = ". If this function is a model, add it with add_node(name, llm=function)" if type(patch) is str else ""
        raise UsageError(f"a node returns a dict of changes, a Command or None; got {returned!r:.80}{hint}")
    return [patch] if patch else [], goto


def check_whole(stop: str | None, content: str) -> None:
    """The state has no place to mark a reply as cut, and later nodes would take it for the answer."""
    if stop == "length":
        raise ModelError("the model ran out of tokens before its answer was whole; raise max_tokens")
    if stop == "refusal":
        raise InvalidRequest(f"the model refused to answer: {content[:500]}".removesuffix(": "))


@dataclass(frozen=True, slots=True)
class Keys:
    """Where in the state a model or an agent finds its input, and leaves its answer."""

    reads: str = MESSAGES
    writes: str = MESSAGES

    def read(self, visit: Visit) -> list[Json]:
        """The input, as messages. Any other value becomes one message from the user."""
        value = visit.given
        if type(value) is dict:
            if self.reads not in value:
                raise UsageError(f"it reads {self.reads!r}, which its input does not have")
            value = value[self.reads]
        if type(value) is list and value and all(type(item) is dict and "role" in item for item in value):
            return value
        if value in ("", [], None):
            raise UsageError("its input is empty")
        return [{"role": "user", "content": value if type(value) is str else to_json(value, self.reads).decode()}]

    def write(self, content: str, output: Json = None) -> JsonObject:
        if self.writes == MESSAGES:
            if not content and output is not None:
                content = to_json(output, "its output").decode()
            return {MESSAGES: [{"role": "assistant", "content": content}]}
        return {self.writes: content if output is None else output}
