"""The playback of a replay. It answers every call from the recording, and stops the turn at one that it lacks."""

from __future__ import annotations

import asyncio
import heapq
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NoReturn, Protocol

from greenroom.actors.features.children import ASKED
from greenroom.actors.features.replay import results
from greenroom.actors.features.replay.stand_ins import PlayedModel, PlayedTool, signature
from greenroom.actors.features.replay.turns import RecordedInput, RecordedTurn
from greenroom.actors.features.timeline.calls import RecordedCall, by_number
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.effect import Effect, Handler
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.middleware import RateLimit
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.options import Options
from greenroom.handlers.playback import PLAYED, REWRITTEN, REWRITTEN_BY_SCRIPT
from greenroom.handlers.tools.call import ToolCall
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, copy, new_id
from greenroom.protocol.errors import ModelError, ToolError
from greenroom.protocol.names import child_name
from greenroom.protocol.replies import Decision, Question
from greenroom.protocol.usage import ModelCall

_PATIENCE_SECONDS = 5
"""How long a call waits to lose a race that it lost when it was recorded."""
_LOOK_SECONDS = 0.002


class Meter(Protocol):
    """Holds a live model to a cap."""

    async def allow(self) -> bool: ...

    async def count(self, calls: list[ModelCall]) -> None: ...


@dataclass
class Take:
    """What the players of one turn, and of its children, share."""

    is_live: bool
    meter: Meter | None
    join: Callable[[RecordedInput], None]
    recorded: dict[str, RecordedTurn]
    """By id."""
    players: dict[str, Player] = field(default_factory=dict)
    settled: dict[str, tuple[Question, Decision]] = field(default_factory=dict)
    is_cut_short: bool = False
    """Whether it was stopped at a call that the recording cannot answer."""
    is_over_budget: bool = False

    @property
    def root(self) -> RecordedTurn:
        return next(iter(self.recorded.values()))

    def cancel(self) -> None:
        for player in list(self.players.values()):
            player.turn.cancel()


class Player:
    """It implements `Playback`."""

    def __init__(self, take: Take, turn: RunningTurn) -> None:
        self.turn = turn
        self.has_extra_model_call = False
        self.skipped: dict[str, str] = {}
        """By key, the kind of each recorded call that was played whole, so that the calls inside it were not made."""
        self._take = take
        self._recorded = recorded = take.recorded.get(turn.id) or RecordedTurn(
            RecordedInput(turn.id, None), "cancelled"
        )
        self._unused: defaultdict[bytes, dict[str, RecordedCall]] = defaultdict(dict)
        self._models: dict[str, list[RecordedCall]] = {}
        for call in recorded.calls:
            if call.kind == "model":
                self._models.setdefault(call.key, []).append(call)
            else:
                self._unused[signature(call.kind, call.name, call.arguments)][call.key] = call
        self._claimed: dict[tuple[str, str], RecordedCall | None] = {}
        self._attempts: dict[str, deque[RecordedCall]] = {}
        self._replies: dict[str, RecordedCall] = {}
        self._joining = [each for each in recorded.joined if each.before]
        self._applied: dict[str, int] = {}
        self._served: set[str] = set()
        self._line: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = count()
        self._adapted: dict[Options, Options] = {}
        self._layers = results.Layer(self._around_model, self._around_tool), results.Layer(self._model, self._tool)

    async def serve(self, effect: Effect, handler: Handler, payload: Json) -> Any:
        if effect.options not in self._adapted:
            items = [
                each for each in effect.options.middleware.items if self._take.is_live or type(each) is not RateLimit
            ]
            self._adapted[effect.options] = results.between(self._layers[0], effect.options, self._layers[1], items)
        effect.options = self._adapted[effect.options]
        if not self._take.is_live:
            effect.options = effect.options.replace(llm=PlayedModel(partial(self._attempts_of, effect)))
        try:
            with self._without_copies(effect):
                result = await handler(effect, payload)
        finally:
            self._served.add(effect.key)
            await self._let_in(effect)
        if isinstance(result, Message) and (call := self._replies.get(effect.key)):
            if REWRITTEN_BY_SCRIPT in call.notes:
                result.body["content"] = call.result["content"]
            if faults := call.result.get("faults"):
                result.marks = {**(result.marks or {}), "faults": faults}
        return result

    @contextmanager
    def _without_copies(self, effect: Effect) -> Iterator[None]:
        """Middleware is lent a copy of the history, which is checked at each call. The player's own needs none."""
        history = self.turn.history
        is_private = not self._take.is_live and len(effect.options.middleware.model) == len(self._layers)
        if is_private:
            history.lent = history.seen(0, len(history.messages)), []
        try:
            yield
        finally:
            if is_private:
                history.lent = None

    def time_of(self, scope: str) -> int:
        log, times = self.turn.log, self._recorded.clock.get(scope)
        if not times:
            return self.turn.elapsed()
        return times[min(len(log.steps.get(scope, ())), len(times) - 1)] - log.request.time

    async def call(
        self, effect: Effect, kind: str, name: str, arguments: Json, run: Callable[[], Awaitable[Any]], idempotent: bool
    ) -> Any:
        call = self._claim(effect, kind, name, arguments)
        if kind == "timer":
            return await self._sleep(effect, call, run)
        if kind == "agent" and idempotent and call is not None and (child := self._recorded.children.get(call.key)):
            # With its old id, the child's code draws the same random numbers.
            self._take.recorded[child.input.id] = child
            effect.note(ASKED, [child_name(self.turn.agent, name, child.input.id), child.input.id, True])
            return await run()
        return await self._play(effect, call)

    def decide(self, effect: Effect, name: str, kind: str, payload: Json) -> tuple[Question, Decision]:
        if name in effect.notes:
            return self._take.settled[effect.notes[name]]
        is_approval = kind == "approval"
        call = (
            self._claimed.get((effect.key, "tool"))
            if is_approval
            else self._claim(effect, "question", "interrupt", payload)
        )
        decision = next((each.decision for each in (call.questions if call else ()) if each.kind == kind), None)
        if decision is None:  # Approving runs nothing, and the new question is a difference all the same.
            decision = Decision("approved" if is_approval else "withdrawn")
            self._take.is_cut_short |= not is_approval
        turn, asked = self.turn, "approval" if is_approval else "input"
        question = Question(new_id(), turn.root, turn.agent, turn.id, asked, payload, turn.clock.now())  # type: ignore[arg-type]
        effect.note(name, question.id)
        self._take.settled[question.id] = question, decision
        if decision.verdict == "withdrawn" and self._recorded.status != "failed" and not self._has_ended(call):
            self._take.cancel()
        return question, decision

    # Tools and other functions

    def _claim(self, effect: Effect, kind: str, name: str, arguments: Json) -> RecordedCall | None:
        """The recorded call that this one repeats. An older turn may lack its arguments."""
        if (effect.key, kind) not in self._claimed:
            alike = self._unused[signature(kind, name, arguments)] or self._unused[signature(kind, name, None)]
            key = effect.key if effect.key in alike else next(iter(alike), "")
            self._claimed[effect.key, kind] = alike.pop(key, None)
        return self._claimed[effect.key, kind]

    async def _around_tool(self, call: ToolCall, proceed: Proceed) -> Any:
        recorded = self._claim(call.effect, "tool", call.name, call.arguments)
        if (
            recorded is None
            or not self._has_ended(recorded)
            or not self._keeps_rewriting(call.effect, recorded, "tool")
        ):
            result = await proceed(call)
            error = results.error_of(recorded) if recorded and recorded.error and PLAYED in call.effect.notes else None
            if error is not None and not isinstance(error, ToolError):
                raise error  # Middleware refused the result, so that was not stored.
            return result
        try:
            await proceed(call)
        except Exception:  # It may well trip over its own output.
            if PLAYED not in call.effect.notes:
                raise
        return results.tool_result(recorded)

    async def _tool(self, call: ToolCall, proceed: Proceed) -> Any:
        recorded, tool = self._claimed[call.effect.key, "tool"], call.tool
        if recorded is not None and self._recorded.again is not None and recorded.questions:
            call.needs_approval = any(each.kind == "approval" for each in recorded.questions)
        if tool.stays_inside and not tool.policy.background and not (recorded and self._is_opaque(recorded)):
            return await proceed(call)
        return await proceed(replace(call, tool=PlayedTool(tool, partial(self._play, call.effect, recorded))))

    def _is_opaque(self, call: RecordedCall) -> bool:
        """Whether the recording lacks what happened inside it, as older turns do."""
        inside = (each for each in self._recorded.calls if f"{each.key}.".startswith(f"{call.key}."))
        if any(each.kind == "agent" for each in inside):  # If anything was played, it was that agent's answer.
            return self._recorded.is_old
        return PLAYED in call.notes

    async def _play(self, effect: Effect, call: RecordedCall | None) -> Any:
        effect.note(RUNNING, True)
        if call is None or not call.ran:
            await self._stop()
        self.skipped[call.key] = call.kind
        if not self._has_ended(call):
            await self._never_end()
        await self._in_order(call.order)
        results.change_state(effect, call, self._applied)
        return results.play(effect, call)

    async def _sleep(self, effect: Effect, call: RecordedCall | None, wait: Callable[[], Awaitable[Any]]) -> None:
        """A timer rings as soon as all that came before it has. One that never rang is left to lose again."""
        if call is not None and not call.result:
            return await wait()  # type: ignore[no-any-return]
        order = math.inf if call is None or call.order is None else call.order
        earlier = {each.key for each in self._recorded.calls if call and each.order is not None and each.order < order}
        with suppress(TimeoutError):
            async with asyncio.timeout(min(_PATIENCE_SECONDS, effect.notes["until"] - self.turn.clock.now())):
                while not earlier <= self._served:
                    await asyncio.sleep(_LOOK_SECONDS)
        effect.note(PLAYED, True)
        await self._in_order(order)

    # Models

    def _attempts_of(self, effect: Effect) -> deque[RecordedCall]:
        if effect.key not in self._attempts:
            key = effect.key if effect.key in self._models else next(iter(self._models), "")
            self._attempts[effect.key] = deque(self._models.pop(key, ()))
        return self._attempts[effect.key]

    async def _around_model(self, request: ModelRequest, proceed: Proceed) -> Any:
        effect = request.effect
        self._replies.pop(effect.key, None)
        if attempts := self._attempts_of(effect):  # The changes that background tasks made are taken over here.
            results.change_state(effect, attempts[0], self._applied)
        try:
            reply = await proceed(request)
        except Exception:
            if not ((call := self._replies.get(effect.key)) and self._keeps_rewriting(effect, call, "model")):
                raise
            return copy(call.result)
        if (call := self._replies.get(effect.key)) and self._keeps_rewriting(effect, call, "model"):
            return copy(call.result)
        return reply

    async def _model(self, request: ModelRequest, proceed: Proceed) -> Any:
        if self._take.is_live:
            return await self._ask_live(request, proceed)
        effect, attempts = request.effect, self._attempts_of(request.effect)
        while attempts and attempts[0].result and attempts[0].result.get("summary") and not request.summarising:
            attempts.popleft()
        is_next = attempts and (not request.summarising or not attempts[0].result or "summary" in attempts[0].result)
        call = attempts.popleft() if is_next else self._replies.get(effect.key)  # Middleware may ask twice.
        if call is None:
            self.has_extra_model_call = not self._take.root.was_interrupted
            await self._stop()
        if call.result is not None:
            self._replies[effect.key] = call
        ended = partial(self._in_order, call.order) if self._has_ended(call) else self._never_end
        reply = await proceed(replace(request, llm=PlayedModel(lambda: deque([call]), ended)))
        if call.error is not None and not isinstance(error := results.error_of(call), ModelError):
            raise error  # Middleware refused the reply, so that was not stored.
        return reply

    async def _ask_live(self, request: ModelRequest, proceed: Proceed) -> Any:
        meter, before = self._take.meter, len(request.usage)
        if meter is not None and not await meter.allow():
            self._take.is_over_budget = True
            await self._stop()
        try:
            return await proceed(request)
        finally:
            if meter is not None:
                await meter.count(request.usage[before:])

    def _keeps_rewriting(self, effect: Effect, call: RecordedCall, hook: str) -> bool:
        """Only the changed result was stored. It stands, since middleware would now change it a second time."""
        others = [each for each in effect.options.middleware.items if each not in self._layers]
        if keeps := REWRITTEN in call.notes and any(getattr(each, hook, None) for each in others):
            effect.note(REWRITTEN, True)
        return keeps

    # Timing

    @staticmethod
    def _has_ended(call: RecordedCall | None) -> bool:
        if call is None or (call.kind == "model" and call.result and "cancelled" in call.result):
            return False
        return call.error is not None or call.result is not None or (call.order is not None and call.kind != "agent")

    async def _in_order(self, order: float | None) -> None:
        """Of the calls that wait together, the one that finished first does so again."""
        if not self._line:
            self.turn.loop.asyncio.call_soon(self._release)
        released = self.turn.loop.asyncio.create_future()
        heapq.heappush(self._line, (math.inf if order is None else order, next(self._numbers), released))
        await released

    def _release(self) -> None:
        if not (released := heapq.heappop(self._line)[2]).done():
            released.set_result(None)
        if self._line:
            self.turn.loop.asyncio.call_soon(self._release)

    async def _never_end(self) -> NoReturn:
        if not self._recorded.was_interrupted:
            await asyncio.sleep(_PATIENCE_SECONDS)
        await self._stop()

    async def _stop(self) -> NoReturn:
        """Cancel the turn, once the calls beside this one have been made."""
        await self._in_order(None)
        self._take.is_cut_short = True
        self._take.cancel()
        await self.turn.loop.asyncio.create_future()
        raise AssertionError("only a cancel ends the wait")

    async def _let_in(self, effect: Effect) -> None:
        """Send the messages that joined the turn while this effect ran."""
        while (
            effect.active
            and self._joining
            and by_number(effect.key)[1:] == []
            and (self._joining[0].before or 0) <= int(effect.key)
        ):
            self._take.join(joining := self._joining.pop(0))
            await asyncio.sleep(0)
            while self.turn.is_checking and not self.turn.has_taken(joining.id):
                await asyncio.sleep(_LOOK_SECONDS)
