"""What a turn runs in tasks. None of it changes the turn, except by a message."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any

from greenroom.actors.agent import messages
from greenroom.actors.agent.messages import EffectDone, StartScript
from greenroom.actors.journal.questions import noted
from greenroom.actors.turn import questions
from greenroom.actors.turn.middleware import around_script, passes_middleware
from greenroom.actors.turn.preparing import prepare
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import Effect, Handler, current_effect
from greenroom.handlers.models.final_answer import check_last, unchecked_answer
from greenroom.handlers.options import Options
from greenroom.protocol.data import Json
from greenroom.protocol.errors import AgentStopped


async def serve(turn: OpenTurn, effect: Effect, handler: Handler, payload: Json) -> None:
    current_effect.set(effect)
    try:
        result = await (
            handler(effect, payload) if turn.playback is None else turn.playback.serve(effect, handler, payload)
        )
    except Exception as error:
        result = error
    except asyncio.CancelledError:
        if effect.active:
            _abandon(turn)
        raise
    turn.post(EffectDone(turn, effect, result))


async def await_step(turn: OpenTurn, started: StartScript, step: Callable[[], Awaitable[str]]) -> None:
    try:
        answer: str | Exception = await step()
    except Exception as error:
        answer = error
    turn.post(messages.Stepped(turn, started, answer))


async def await_script(turn: OpenTurn, started: StartScript) -> Json:
    assert started.ended is not None
    turn.post(started)
    try:
        result, left_behind = await started.ended
    except asyncio.CancelledError:
        turn.post(messages.StopScript(turn, started))
        raise
    if question_ids := noted(effect.notes for effect in left_behind):
        await questions.withdraw(turn, question_ids, "its script ended")
    if isinstance(result, Exception):
        raise result
    return result


async def run_preparations(turn: Any, options: Options) -> None:
    turn.post(messages.Prepared(turn, await prepare(turn, options)))


async def run_middleware(
    turn: OpenTurn, options: Options, own_script: Callable[[Context, asyncio.Future[Any]], StartScript]
) -> Json:
    async def proceed() -> Json:
        # Middleware may have set context variables, such as a span.
        value = await await_script(turn, own_script(copy_context(), turn.loop.asyncio.create_future()))
        return await conclude(turn, options, value)

    return await around_script(turn, options.middleware.turn, proceed)


async def conclude(turn: Any, options: Options, value: Json) -> Json:
    for conclusion in options.conclusions:
        value = await conclusion(turn, value)
    if (answer := unchecked_answer(turn, value)) is not None:
        await check_last(turn, answer)
    return value


async def report_value(turn: OpenTurn, work: Callable[..., Awaitable[Json]], *arguments: object) -> None:
    """Run what gives the turn its value: `run_middleware` or, without any, `conclude`."""
    try:
        result = await work(turn, *arguments)
    except Exception as error:
        result = error
    except asyncio.CancelledError:
        if turn.ending is None:
            _abandon(turn)
        raise
    turn.post(messages.Concluded(turn, result))


async def check_joining(turn: OpenTurn, request_id: str, options: Options) -> None:
    request = turn.journal.conversation.joining.get(request_id)
    passed = request is not None and await passes_middleware(turn, request, options.middleware.turn)
    turn.post(messages.Checked(turn, request_id, passed))


def _abandon(turn: OpenTurn) -> None:
    """A task was cancelled, and not by the turn."""
    turn.post(messages.JournalFailed(turn.journal, AgentStopped("the runtime's event loop is shutting down")))
