"""Checking a turn's answer against `output`. Validators are the user's code, so each runs once, off the loop."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import Any

from greenroom.handlers.concurrency.calling import Overdue, call
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.options import Options
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.data import Json, JsonObject, encode
from greenroom.protocol.errors import OutputError, describe
from greenroom.protocol.limits import over

_PASSED = "passed"
"""The key of the notes that name the answers which `check_answer` has taken, so that a pause does not run it again."""


class Rejected(Invalid):
    """The answer has the right form, and `check_answer` found fault with it."""


async def validate(options: Options, text: str, threads: Threads) -> Any:
    """The answer's value. Raises `Invalid` if the answer is at fault, and `OutputError` if a validator is."""
    assert options.output is not None
    seconds = options.limits.tool_seconds
    try:
        read = partial(options.output.read, text)
        return await call(read, threads, seconds) if options.output.may_block(text) else read()
    except Invalid:
        raise
    except Overdue:
        raise OutputError(f"checking the answer took over Limits.tool_seconds={seconds}") from None
    except Exception as error:
        raise OutputError(f"a validator of `output` raised {describe(error)}") from error


async def accept(turn: TurnView, options: Options, text: str) -> None:
    """The same, once for each text. The turn keeps the value for its reply."""
    if text not in turn.outputs:
        value = text if options.output is None else await validate(options, text, turn.threads)
        if options.check_answer is not None:
            digest = hashlib.sha256(text.encode()).hexdigest()[:32]
            if digest not in turn.notes_on(_PASSED):
                await options.check_answer(turn, value)
                if turn.ending is None:
                    turn.note(_PASSED, digest, True)
        turn.outputs[text] = value


async def review(effect: Effect, reply: JsonObject) -> str | None:
    """What to tell the model if its answer is not valid. Raises once it has been told often enough."""
    if reply["stop"] == "refusal":
        raise OutputError(f"the model refused to answer: {reply['content'][:500]}")
    if reply["stop"] == "length":  # Even if it parses, it may be the start of a longer value.
        raise OutputError("the model ran out of tokens before its answer was whole; raise max_tokens")
    try:
        await accept(effect.turn, effect.options, reply["content"])
    except Invalid as error:
        tries = effect.turn.count_marked("correction") + 1
        if over(tries, effect.options.limits.output_retries):
            raise OutputError(f"the model's answer {_fault(error)} in {tries} tries: {error}") from error
        if isinstance(error, Rejected):
            return f"Your answer was not accepted: {error}\nAnswer again."
        return f"Your answer does not match the schema: {error}. Answer again, with JSON alone."
    return None


def unchecked_answer(turn: TurnView, value: Json) -> str | None:
    """The text of a turn's answer, if it has yet to be checked: a script wrote it, or it came before a restart."""
    if turn.options.output is None and (turn.options.check_answer is None or turn.function != "chat"):
        return None
    text = answer_text(turn, value)
    return None if text in turn.outputs else text


def answer_text(turn: TurnView, value: Json) -> str | None:
    """A chat's script may answer with a message, text or JSON. What another function returns is its own affair."""
    if (message := turn.message_named(value)) is not None:
        return whole_text(message)
    if value is None or turn.function != "chat":
        return None
    return value if isinstance(value, str) else encode(value).decode()


def validated_output(turn: TurnView, value: Json) -> tuple[Any] | None:
    """The typed form of a turn's value. Turn middleware's own answer has none, and stays as it is."""
    text = answer_text(turn, value)
    if text is not None and (text in turn.outputs or turn.message_named(value) is not None):
        return (turn.outputs.get(text),)
    return None


async def check_last(turn: TurnView, text: str) -> None:
    """The model can no longer be asked to put it right."""
    try:
        await accept(turn, turn.options, text)
    except Invalid as error:
        if turn.function == "chat":
            raise OutputError(f"the turn's answer {_fault(error)}: {error}") from error


def _fault(error: Invalid) -> str:
    return "did not pass `validate`" if isinstance(error, Rejected) else "did not match `output`"
