"""A Python function as a node."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Generic

from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.graphs.messages import message_id
from greenroom.handlers.features.graphs.nodes.base import Node, NodeResult, Visit
from greenroom.handlers.features.graphs.nodes.policy import NodePolicy, Runner
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.playback import GOTO
from greenroom.protocol.data import Json, clean_text, copy
from greenroom.protocol.errors import UsageError
from greenroom.protocol.events import Retry
from greenroom.protocol.generics import DepsT


class NodeContext(Generic[DepsT]):
    """What a node's function gets if it has a second parameter."""

    def __init__(self, effect: Effect, *, again: bool) -> None:
        self.agent: str = effect.turn.agent
        """The agent's name."""
        self.id: str = effect.id
        """Unique in the store, and the same if this run of the node is repeated, so it serves as an idempotency key."""
        self.context: Json = copy(effect.turn.context)
        """What the caller gave as `context` for this turn."""
        self.deps: DepsT = effect.turn.deps
        """The turn's dependencies, or `None`."""
        self._effect = effect
        self._draft = Draft(message_id(effect.id), effect.turn, None)
        self._again = again
        self._open = True

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the result any more. A thread cannot be stopped, so a long node should look."""
        return not (self._open and self._effect.active)

    def write(self, text: str) -> None:
        """Send subscribers a `chunk` event, under the id that the node's first new message will get."""
        if not isinstance(text, str):
            raise UsageError(f"write takes text; got {type(text).__name__}")
        self._effect.turn.loop.call_if_open(self._emit, text)

    def _emit(self, text: str) -> None:
        if not self.cancelled:
            if self._again:
                self._again = False
                self._effect.turn.emit(Retry, self._draft.id, "the node is running again")
            self._draft.add_text(text)


class FunctionNode(Node):
    passes = ()  # From a user's function, our errors are its own affair.

    def __init__(self, function: Callable[..., Any], policy: NodePolicy, goto: tuple[str, ...] | None) -> None:
        self.goto = goto
        self._function = function
        self._is_idempotent = policy.idempotent
        self._takes_context = _count_parameters(function) == 2
        self._runner = Runner(policy, on_loop=is_async(function))

    async def run(self, visit: Visit) -> NodeResult:
        """The graph's checkpoint names the node, and its result holds the patches, so little else is recorded."""
        effect, playback = visit.effect, visit.effect.turn.playback
        if playback is None:
            patches, goto = await self._run(visit)
        else:
            run = partial(self._run, visit)
            patches, goto = await playback.call(effect, "node", visit.name, None, run, self._is_idempotent)
        if goto:
            choices = goto if isinstance(goto, list | tuple) else [goto]
            effect.note(GOTO, [clean_text(choice) for choice in choices if isinstance(choice, str)])
        return patches, goto

    async def _run(self, visit: Visit) -> NodeResult:
        if not self._takes_context:
            return await self._runner.run(visit, lambda: self._function(visit.view()), visit.given)
        effect, resumed = visit.effect, bool(visit.effect.notes)
        contexts: list[NodeContext] = []

        def attempt() -> Any:
            if contexts:
                contexts[-1]._open = False  # It may have timed out, and still be running.
            contexts.append(context := NodeContext(effect, again=resumed or bool(contexts)))
            return self._function(visit.view(), context)

        return await self._runner.run(visit, attempt, [visit.given, effect.turn.agent])


def _count_parameters(function: Callable[..., Any]) -> int:
    """How many arguments it needs: the state, and perhaps the context."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        return 1
    for count in (1, 2):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return count
    raise UsageError(f"a node's function takes the state, and optionally a context; this one takes {signature}")
