"""Requests in flight. Each has a task of its own, so that it can wait for a person while its turn is paused."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import types

from greenroom.handlers.effect import Effect

HOLD_SECONDS = 3600
"""How long a request is kept open for an answer."""


@dataclass(eq=False)
class Elicitation:
    """A server's question in the middle of a request, which is how the protocol asked before its 2026 version."""

    params: types.ElicitRequestParams
    answer: asyncio.Future[types.ElicitResult | types.ErrorData]

    def settle(self, answer: types.ElicitResult | types.ErrorData) -> None:
        if not self.answer.done():  # The server may have stopped waiting.
            self.answer.set_result(answer)

    def refuse(self, reason: str) -> None:
        self.settle(types.ErrorData(code=types.INVALID_REQUEST, message=reason))


@dataclass(eq=False)
class _Call:
    effect: Effect
    task: asyncio.Task[Any]
    asked: asyncio.Future[Elicitation]
    expiry: asyncio.TimerHandle | None = None


class Calls:
    """The requests on one connection, by the id of their effect."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self._unclaimed: list[Elicitation] = []

    async def start(self, effect: Effect, request: Coroutine[Any, Any, Any]) -> Any:
        """The request's result, or an `Elicitation` to give `resume` the answer to."""
        task = asyncio.create_task(request)
        task.add_done_callback(self._ended)
        call = self._calls[effect.id] = _Call(effect, task, task.get_loop().create_future())
        return await self._follow(call)

    def holds(self, effect: Effect) -> bool:
        return effect.id in self._calls

    def latest(self, effect: Effect) -> Effect:
        """An effect is made anew after a pause, and progress belongs to the one that is running."""
        return self._calls[effect.id].effect if self.holds(effect) else effect

    async def resume(self, effect: Effect, answer: types.ElicitResult) -> Any:
        call = self._calls[effect.id]
        assert call.expiry is not None
        call.expiry.cancel()
        call.asked.result().settle(answer)
        call.effect, call.asked = effect, call.task.get_loop().create_future()
        return await self._follow(call)

    async def elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        """The SDK's callback."""
        elicitation = Elicitation(params, asyncio.get_running_loop().create_future())
        self._unclaimed.append(elicitation)
        self._match()
        return await elicitation.answer

    def close(self) -> None:
        for call in list(self._calls.values()):
            self._drop(call)

    async def _follow(self, call: _Call) -> Any:
        try:
            await asyncio.wait([call.task, call.asked], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._drop(call)
            raise
        if call.task.done():
            self._drop(call)
            return call.task.result()
        call.expiry = call.task.get_loop().call_later(HOLD_SECONDS, partial(self._drop, call))
        return call.asked.result()

    def _drop(self, call: _Call) -> None:
        self._calls.pop(call.effect.id, None)
        if call.expiry is not None:
            call.expiry.cancel()
        if call.asked.done():
            call.asked.result().settle(types.ElicitResult(action="cancel"))
        if call.task.cancel():  # A question that may be this call's must not fall to the next one.
            self._refuse_unclaimed("A call that may have asked this was given up.")

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Nobody may come back for it.
        self._match()

    def _match(self) -> None:
        """A question does not name its request, and must never reach another conversation.

        A request that has asked cannot end. So questions wait until the other requests have, and only askers are left.
        """
        self._unclaimed = [each for each in self._unclaimed if not each.answer.done()]
        if not self._unclaimed:
            return
        running = [call for call in self._calls.values() if not (call.task.done() or call.asked.done())]
        if len(self._unclaimed) < len(running):
            return
        if len({(call.effect.turn.agent, call.effect.turn.id) for call in running}) == 1:
            for call in running:
                call.asked.set_result(self._unclaimed.pop(0))
        self._refuse_unclaimed("The client cannot tell which call asks this. Try again.")

    def _refuse_unclaimed(self, reason: str) -> None:
        while self._unclaimed:
            self._unclaimed.pop().refuse(reason)
