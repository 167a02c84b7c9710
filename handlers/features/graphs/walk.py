"""The host's side of one run of a graph: the handlers for the effects of graph.js.

The state is never stored. It is the input with the recorded patches merged in, so after a restart it is merged again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from greenroom.handlers.effect import Effect, Handler, Held, TurnView
from greenroom.handlers.features.graphs.control import END, START, Send
from greenroom.handlers.features.graphs.messages import add_messages, identified
from greenroom.handlers.features.graphs.nodes.base import Visit
from greenroom.handlers.features.graphs.plan import Plan
from greenroom.handlers.features.graphs.state import GraphState, Reducer, StateView, Write, explain
from greenroom.handlers.invocation import invoke
from greenroom.handlers.tools.lazy import reading_result
from greenroom.protocol.data import Json, JsonObject, copy, encode, to_plain
from greenroom.protocol.errors import LimitExceeded, NodeError, RecoveryError, UsageError
from greenroom.protocol.feature_events import NodeEnd, NodeStart, StateUpdate
from greenroom.protocol.limits import MB, over


class Walk:
    """A result's held value is `[step, node, patches, the arguments of its Sends]`."""

    def __init__(
        self,
        plan: Plan,
        values: JsonObject,
        inherited: Mapping[str, Reducer],
        source: str,
        *,
        within: Visit | None = None,
        chatting: bool = False,
    ) -> None:
        """`source` is unique to this run. `within` is the node that this graph is the subgraph of."""
        self.plan = plan
        self.reducers = {**inherited, **plan.reducers}
        self.state = GraphState(plan.defaults | values, self.reducers, f"{source}.in")
        self.chatting: bool = within.walk.chatting if within else chatting
        self.written: dict[str, list[Json]] = {}
        """Every value merged so far, by key."""
        self._scope = f"{within.effect.key}." if within else ""
        self._path = f"{within.name}/" if within else ""
        self._merged = 0
        self._merging = asyncio.Lock()
        self._failure: str | None = None
        """Why a merge failed. The error itself would hold the turn, through its traceback, and keep it alive."""

    def handlers(self) -> dict[str, Handler]:
        return {"graph.node": self.node, "graph.route": self.route}

    async def node(self, effect: Effect, payload: list[Any]) -> Held:
        step, merged, (name, *send) = payload
        if name == START:
            return self._exit(effect, self.plan.exits[START], step, START, [], ())
        turn, limits, path = effect.turn, effect.options.limits, self._path + name
        node = self.plan.nodes.get(name)
        if node is None:
            raise RecoveryError(f"the node {path!r} is gone since this turn reached it, so the graph cannot go on")
        if over(step, limits.graph_steps):
            raise LimitExceeded(f"the graph reached Limits.graph_steps={limits.graph_steps} before the node {path!r}")
        await self.merge(turn, merged)
        given = self._held(turn, send[0])[3][send[1]] if send else self.state.values
        if turn.listening:
            await turn.pace()
            turn.emit(NodeStart, effect.id, path, step)
        try:
            patches, goto = await node.run(Visit(self, effect, path, given))
            self._identify_messages(patches, effect.id)
            result = self._exit(effect, self.plan.exits[name], step, name, patches, goto)
        except Exception as error:
            if isinstance(error, node.passes) or not effect.active:
                raise
            raise NodeError(f"the node {path!r} failed: {explain(error)}") from error
        if turn.listening and effect.active:
            for patch in patches:
                turn.emit(StateUpdate, effect.id, path, copy(patch))
            turn.emit(NodeEnd, effect.id, path, step)
        return result

    async def route(self, effect: Effect, payload: list[Any]) -> Held:
        step, merged, name, index = payload
        routes = self.plan.routes.get(name, ())
        if index >= len(routes):
            raise RecoveryError(f"the route from {self._path + name!r} is gone since this turn reached it")
        await self.merge(effect.turn, merged)
        route, values = routes[index], self.state.values
        choose = reading_result(effect, lambda: route.function(StateView(values)), on_loop=route.on_loop)
        try:
            returned = await invoke(effect, choose, on_loop=route.on_loop, timeout=None, idempotent=True)
            return self._exit(effect, {}, step, name, [], [route.resolve(choice) for choice in _listed(returned)])
        except Exception as error:
            if not effect.active:
                raise
            raise NodeError(f"the route from {self._path + name!r} failed: {explain(error)}") from error

    async def merge(self, turn: TurnView, last: int) -> None:
        """Bring the state up to the result numbered `last`. Of a step's effects, the first does it for all."""
        if self._merged >= last:
            return
        async with self._merging:
            if self._failure is not None:
                raise NodeError(self._failure)
            try:
                for writes in self._writes_by_step(turn, last):
                    await self.state.merge(writes, turn.threads)
            except NodeError as error:
                self._failure = str(error)
                raise
            self._merged = last

    def _writes_by_step(self, turn: TurnView, last: int) -> Iterator[dict[str, list[Write]]]:
        writes: dict[str, list[Write]] = {}
        current = None
        for number in range(self._merged + 1, last + 1):
            if f"{self._scope}{number}" not in turn.results:  # A checkpoint, or the append of a chat's message.
                continue
            step, name, patches, _ = self._held(turn, number)
            if step != current and writes:
                yield writes
                writes = {}
            current = step
            for patch in patches:
                for key, value in patch.items():
                    writes.setdefault(key, []).append((self._path + name, value))
                    self.written.setdefault(key, []).append(value)
        if writes:
            yield writes

    def _held(self, turn: TurnView, number: int) -> Any:
        return turn.results[f"{self._scope}{number}"].value

    def _identify_messages(self, patches: list[JsonObject], source: str) -> None:
        """Ids are given before a patch is recorded, so that merging it again gives the same state."""
        for index, patch in enumerate(patches):
            for key, value in patch.items():
                if self.reducers.get(key) is add_messages:
                    patch[key] = identified(value, f"{source}.{index}" if index else source)

    def _checked(self, choice: Any) -> Any:
        name = choice.node if isinstance(choice, Send) else choice
        if not isinstance(name, str) or not (name in self.plan.nodes or choice == END):
            raise UsageError(f"it chose {self.plan.unknown(name)}")
        return choice

    def _exit(self, effect: Effect, edges: JsonObject, step: int, name: str, patches: list[Json], goto: Any) -> Held:
        shown = edges | {"at": int(effect.key.removeprefix(self._scope))}
        arguments = []
        if goto is not None and goto != ():
            choices = [self._checked(choice) for choice in _listed(goto)]
            sends = [choice for choice in choices if isinstance(choice, Send)]
            if names := [choice for choice in choices if not isinstance(choice, Send) and choice != END]:
                shown["next"] = [*edges.get("next", ()), *names]
            if sends:
                shown["sends"] = [send.node for send in sends]
                arguments = to_plain([send.arg for send in sends], "the arguments of the Sends")
        value = [step, name, patches, arguments]
        limit = effect.options.limits.message_mb
        if over(len(encode(value)), limit, MB):
            raise UsageError(f"its result is over Limits.message_mb={limit}")
        return Held(value, shown)


def _listed(choice: Any) -> list[Any]:
    return list(choice) if isinstance(choice, list | tuple) else [choice]
