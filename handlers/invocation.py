"""Running a user's function so that a crash or a question never repeats its side effects."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import msgspec

from greenroom.handlers.concurrency.calling import NotStarted, Overdue, call, take_thread
from greenroom.handlers.effect import Effect
from greenroom.handlers.state_changes import Changes, author
from greenroom.protocol.data import Json, JsonObject, clean_text, copy, to_plain
from greenroom.protocol.errors import OutcomeUnknown, ToolError, UsageError
from greenroom.protocol.replies import Decision, Question

RUNNING = "running"
"""The note that says a function has begun. Only a question clears it, so a crash never runs the function twice."""


class _Interrupted(BaseException):
    """Unwinds a function that has asked a question, past any `except Exception`."""


class _Attempt(msgspec.Struct):
    """One run of the function from its top."""

    effect: Effect
    answers: list[tuple[Json, Json]]
    """Each question that has been answered and not yet asked in this run, with its answer."""
    once: JsonObject
    changes: Changes
    question: tuple[Json, float | None] | None = None


_attempt: ContextVar[_Attempt] = ContextVar("greenroom.attempt")


async def invoke(
    effect: Effect, function: Callable[[], Any], *, on_loop: bool, timeout: float | None, idempotent: bool
) -> Any:
    """Record the intent, run the function, and run it again after each question that it asks.

    Raises what the function raised, or `OutcomeUnknown` if it timed out or an earlier run of it was cut off.
    """
    turn = effect.turn
    if effect.notes.get(RUNNING) and not (idempotent or effect.ended):
        raise unknown_outcome("was cut off")
    answers: list[tuple[Json, Json]] = []
    while True:
        name = f"question {len(answers)}"
        if name in effect.notes:
            answers.append(_answer(*await turn.ask(effect, name, "input", None)))
            continue
        leave = await effect.gate() if effect.gate else None
        attempt = _Attempt(effect, answers.copy(), effect.notes.copy(), Changes(effect.key))
        _attempt.set(attempt)
        author.set(attempt.changes)
        job, is_called = None, False
        try:
            if not on_loop:  # Before the intent, so that a call which is cut off as it waits is known not to have run.
                job = await take_thread(turn.threads, timeout)
            effect.ended = False
            effect.note(RUNNING, True)
            if turn.durable:
                await turn.commit()
            if not effect.active:  # The turn has stopped, so the intent may not be recorded. The cancel is on its way.
                raise asyncio.CancelledError
            is_called = True
            value = await call(function, job, timeout)
        except NotStarted as error:
            raise ToolError(f"The call did not run: {error}.") from None
        except Overdue:
            raise unknown_outcome(f"did not finish within {timeout} s") from None
        except (Exception, _Interrupted, BaseExceptionGroup):
            if attempt.question is None:
                effect.ended = True
                raise
        finally:
            if job is not None and not is_called:
                job.abandon()
            if leave is not None:
                leave()
        if attempt.question is None:
            effect.ended = True
            return value
        effect.note(RUNNING, False)
        turn.working_state.undo(attempt.changes)
        turn.working_state.save(turn)
        answers.append(_answer(*await turn.ask(effect, name, "input", *attempt.question)))


def unknown_outcome(what_happened: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The call {what_happened}. Its outcome is unknown: it may or may not have had its effect. "
        "Check before you repeat it."
    )


def refusal(decision: Decision) -> ToolError:
    """What the model is told of a question that did not get a yes."""
    what = {"denied": "was denied", "expired": "expired before anyone answered"}.get(decision.verdict, "was withdrawn")
    return ToolError(f"The request {what}" + (f": {decision.reason}" if decision.reason else "."))


def interrupt(payload: object = None, *, expires: float | None = None) -> Any:
    """Ask a person, from a tool, and return the answer. The question lapses after `expires` seconds.

    The function unwinds here, and runs again from its top once there is an answer, perhaps in another process.
    Its changes to `state` are undone meanwhile. Wrap any other side effect that comes before the question in `once`.
    """
    attempt = _current("interrupt")
    if attempt.question is None:
        question = to_plain(payload, "the question's payload", attempt.effect.options.limits.message_mb)
        for index, (asked, answer) in enumerate(attempt.answers):
            if asked == question:  # An answer is only for the question that was shown.
                del attempt.answers[index]
                return copy(answer)
        attempt.question = question, check_seconds("expires", expires)
        attempt.effect.turn.working_state.undo(attempt.changes)  # Now, before another thread builds on them.
    raise _Interrupted


def once(key: str, function: Callable[[], Any]) -> Any:
    """Call the function, unless an earlier run of this same call did, and return its result as JSON data.

    For an async function, await what this returns.
    """
    attempt = _current("once")
    name, effect = f"once {clean_text(str(key))}", attempt.effect
    if name in attempt.once:
        value, awaited = attempt.once[name]
        return _ready(copy(value)) if awaited else copy(value)

    def record(result: object, awaited: bool) -> Json:
        # If the result cannot be stored, the work is still done, and must not be repeated.
        attempt.once[name] = entry = [None, awaited]
        try:
            entry[0] = to_plain(result, f"the result of once({key!r})", effect.options.limits.message_mb)
        finally:
            effect.turn.loop.call_if_open(effect.note, name, entry)
        return copy(entry[0])

    async def record_later(pending: Awaitable[object]) -> Json:
        with effect.turn.working_state.keeping(attempt.changes):
            return record(await pending, True)

    with effect.turn.working_state.keeping(attempt.changes):
        result = function()
    return record_later(result) if inspect.isawaitable(result) else record(result, False)


def check_seconds(name: str, seconds: float | None) -> float | None:
    if seconds is not None and (type(seconds) not in (int, float) or not seconds >= 0):
        raise UsageError(f"{name} is a number of seconds, or None; got {seconds!r}")
    return seconds


async def _ready(value: Json) -> Json:
    return value


def _answer(question: Question, decision: Decision) -> tuple[Json, Json]:
    if decision.verdict not in ("answered", "approved"):
        raise refusal(decision)
    return question.payload, True if decision.verdict == "approved" else decision.value


def _current(caller: str) -> _Attempt:
    attempt = _attempt.get(None)
    if attempt is None or not attempt.effect.active:
        raise UsageError(f"greenroom.{caller} works only inside a function that an agent is running, such as a tool")
    return attempt
