"""The playback of a regenerated turn and its children: the same call gets its old result, and another asks a person."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from greenroom.actors.features.regeneration.earlier import EarlierCalls, load
from greenroom.actors.features.replay import results
from greenroom.actors.features.replay.stand_ins import signature
from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import Effect, Handler
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.invocation import RUNNING, refusal
from greenroom.handlers.options import Options
from greenroom.handlers.playback import PLAYED
from greenroom.handlers.tools.call import ToolCall
from greenroom.protocol.data import Json
from greenroom.protocol.errors import ToolError
from greenroom.protocol.names import depth_of

# Keys of notes on the whole turn
_USED = "used"  # by an effect's id, that of the earlier call whose result it got
_DIVERGED = "diverged"  # something has really run, so a node's state may be other than it was
_APPROVAL = "approval"


class Regenerations:
    """It implements `Playbacks`."""

    def of(self, turn: OpenTurn) -> Regeneration | None:
        if turn.log.request.again is not None:
            return Regeneration(turn, None)
        parent = turn.parent.turn.playback if turn.parent else None
        # A peer has a conversation of its own, and the request to it was checked as a call.
        return Regeneration(turn, parent.root) if isinstance(parent, Regeneration) and depth_of(turn.agent) else None


class Regeneration:
    """It implements `Playback`. What it must know after a pause or a crash is in the regenerated turn's notes."""

    def __init__(self, turn: OpenTurn, root: Regeneration | None) -> None:
        self.root: Regeneration = root or self
        self._turn = turn
        self._earlier: EarlierCalls | None = None
        self._loading = asyncio.Lock()
        self._used: set[str] = set()
        self._is_partial = False
        self._applied: dict[str, int] = {}
        self._adapted: dict[Options, Options] = {}
        self._layers = results.Layer(self._model, self._play_tool), results.Layer(None, self._guard_tool)

    async def serve(self, effect: Effect, handler: Handler, payload: Json) -> Any:
        if effect.options not in self._adapted:
            self._adapted[effect.options] = results.between(self._layers[0], effect.options, self._layers[1])
        effect.options = self._adapted[effect.options]
        return await handler(effect, payload)

    def decide(self, effect: Effect, name: str, kind: str, payload: Json) -> None:
        """People answer."""

    def time_of(self, scope: str) -> int:
        return self._turn.elapsed()

    async def call(
        self, effect: Effect, kind: str, name: str, arguments: Json, run: Callable[[], Awaitable[Any]], idempotent: bool
    ) -> Any:
        if kind == "timer":
            return await run()
        earlier = await self.root._load()
        # A node's argument is the whole state, which is the same only until something really runs.
        is_known = kind != "node" or _DIVERGED not in self.root._turn.log.notes
        if (found := self._take(effect, kind, name, arguments, earlier, is_known)) is not None:
            return results.play(effect, found)
        self._diverge()
        if not idempotent and RUNNING not in effect.notes and self._may_repeat(kind, name, arguments, earlier):
            payload = {"tool": name, "arguments": {} if arguments is None else {"arguments": arguments}}
            _, decision = await effect.turn.ask(effect, _APPROVAL, "approval", payload)
            if decision.verdict != "approved":
                raise refusal(decision)
            if decision.value not in (None, payload["arguments"]):
                raise ToolError(f"The {kind} {name} did not run: only a tool's arguments can be edited.")
        return await run()

    async def _model(self, request: Any, proceed: Proceed) -> Any:
        self._diverge()
        effect, log = request.effect, self._turn.log
        task_id = (log.request.marks or {}).get("from_runtime")
        if task_id and effect.ordinal == 1 and not log.continues:  # It answers a task's result again.
            results.change_state(effect, (await self.root._load()).of_task(task_id), self._applied)
        return await proceed(request)

    async def _play_tool(self, call: ToolCall, proceed: Proceed) -> Any:
        """Outside the middleware, which the recorded result has been through."""
        earlier, tool = await self.root._load(), call.tool
        if tool.stays_inside and not tool.policy.background and not (tool.name in earlier.opaque and tool.reaches()):
            return await proceed(call)
        is_safe = tool.policy.idempotent and not (tool.stays_inside or tool.asks_an_agent)
        if is_safe and "is_retry" in (self.root._turn.log.request.again or ()):  # What it read may be hours old.
            return await proceed(call)
        if (found := self._take(call.effect, "tool", call.name, call.arguments, earlier, True)) is not None:
            if PLAYED not in call.effect.notes and (repeat := getattr(tool, "repeat_changes", None)):
                old_id = self.root._turn.log.notes[_USED][f"{call.effect.id} tool"]
                repeat(self._turn, old_id, earlier.private.get(old_id, ()))
            return results.play(call.effect, found)
        # A sub-agent in the background outlasts this turn, so its own calls are not held against the old ones.
        is_unwatched = tool.policy.background and tool.reaches() and (earlier.ran or earlier.later)
        if is_unwatched or (not is_safe and self._may_repeat("tool", call.name, call.arguments, earlier)):
            call.effect.note("repeats", True)
        return await proceed(call)

    async def _guard_tool(self, call: ToolCall, proceed: Proceed) -> Any:
        """Inside the middleware, so that none of it can waive the approval."""
        if "repeats" in call.effect.notes:
            call.needs_approval = True
        return await proceed(call)

    async def _load(self) -> EarlierCalls:
        async with self._loading:
            if self._earlier is None:
                turn = self._turn
                earlier, tools = await load(turn), await turn.options.tools.gather(turn)
                self._is_partial = any(tool.reaches() for name in earlier.opaque if (tool := tools.find(name)))
                self._used = {*turn.log.notes.get(_USED, {}).values()}
                for used in self._used - earlier.in_children:
                    for key, (place, *_) in earlier.by_id[used].state.items():
                        self._applied[key] = max(place, self._applied.get(key, 0))
                self._earlier = earlier
        return self._earlier

    def _take(
        self, effect: Effect, kind: str, name: str, arguments: Json, earlier: EarlierCalls, is_known: bool
    ) -> RecordedCall | None:
        """Each earlier call answers one new call, which then gets its changes to `state`."""
        root, mark = self.root, f"{effect.id} {kind}"
        call_id = root._turn.log.notes.get(_USED, {}).get(mark)
        has_begun = not {RUNNING if kind == "tool" else "asked", _APPROVAL}.isdisjoint(effect.notes)
        if call_id is None and is_known and not has_begun and effect.active:
            alike = earlier.ids.get(signature(kind, name, arguments), ())
            if (call_id := next((each for each in alike if each not in root._used), None)) is not None:
                root._used.add(call_id)
                root._turn.note(_USED, mark, call_id)
        if call_id is None:
            return None
        if (call_id in earlier.in_children) == (self is not root):
            results.change_state(effect, earlier.by_id[call_id], self._applied)
        return earlier.by_id[call_id]

    def _may_repeat(self, kind: str, name: str, arguments: Json, earlier: EarlierCalls) -> bool:
        """If some of the old turn's calls are not known, any call may."""
        return self.root._is_partial or (kind, name) in earlier.ran or signature(kind, name, arguments) in earlier.later

    def _diverge(self) -> None:
        turn = self.root._turn
        if _DIVERGED not in turn.log.notes and turn.ending is None:
            turn.note(_DIVERGED, _DIVERGED, True)
